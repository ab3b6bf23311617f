"""/ui/workloads/idle"""

from operator import attrgetter

from starlette.responses import Response

from accelyard.conductor.use import idle, unclaimed
from accelyard.dashboard import listing
from accelyard.dashboard.listing import Orders
from accelyard.dashboard.request import PageRequest
from accelyard.model.use.idle import IdleClaim

_ORDERS: Orders[IdleClaim] = {
    name: attrgetter(name) for name in ("idle_since", "user_id", "project_id", "host", "ends_at")
}


def show(request: PageRequest) -> Response:
    claims = [claim for _, claim in request.db.read(idle.page, request.caller)]
    uses = [use for _, use in request.db.read(unclaimed.page, request.caller)]
    return request.show(
        "idle",
        page=listing.page_of(request, claims, _ORDERS),
        uses=sorted(uses, key=attrgetter("since"))[: listing.PAGE],
        use_count=len(uses),
    )
