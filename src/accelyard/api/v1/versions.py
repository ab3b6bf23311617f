"""/api/v1/versions"""

from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v1.lists import Page, paginate, window
from accelyard.conductor.reporting import versions
from accelyard.conductor.reporting.versions import ProgramVersion, Schemas


class VersionPage(Page):
    schemas: Schemas
    # The servers come first.
    versions: list[ProgramVersion]


def index(request: ApiRequest) -> Response:
    """List the release that each replica and each agent runs."""
    after, limit = window(request)
    programs = request.db.read(versions.servers) + request.db.read(versions.agents)
    listed, next_url = paginate(request, list(enumerate(programs, 1))[after:], limit)
    schemas = request.db.read(versions.schemas)
    return json_response(VersionPage(schemas=schemas, versions=listed, next=next_url))
