"""/ui/versions"""

from collections import Counter
from operator import attrgetter

from starlette.responses import Response

from accelyard.conductor.reporting import versions
from accelyard.conductor.reporting.versions import ProgramVersion
from accelyard.dashboard.listing import Orders, page_of
from accelyard.dashboard.request import PageRequest

_ORDERS: Orders[ProgramVersion] = {name: attrgetter(name) for name in ("version", "name")}


def show(request: PageRequest) -> Response:
    agents = sorted(request.db.read(versions.agents), key=attrgetter("name"))
    return request.show(
        "versions",
        schemas=request.db.read(versions.schemas),
        servers=request.db.read(versions.servers),
        counts=Counter(agent.version or "unknown" for agent in agents).most_common(),
        page=page_of(request, agents, _ORDERS),
    )
