"""/api/v1/whoami and /api/v1/free_cards"""

from datetime import UTC, datetime

from msgspec import Struct
from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v1.lists import Page, paginate, window
from accelyard.model.people.users import Role
from accelyard.model.tally import FreeCards, free_by_host


class Identity(Struct, frozen=True, kw_only=True):
    name: str
    project_id: str
    roles: list[str]
    # The host that vouches for the caller, who may then use only its cards.
    host: str | None


class Link(Struct):
    url: str


class FreeCardsPage(Page):
    free_cards: list[FreeCards]


def whoami(request: ApiRequest) -> Response:
    """Say who the caller is taken to be."""
    request.query()
    caller, ranks = request.caller, list(Role)
    roles = [
        *(role.value for role in ranks if role in caller.roles),
        *sorted(caller.roles - {*ranks}),
    ]
    return json_response(
        Identity(name=caller.user_id, project_id=caller.project_id, roles=roles, host=caller.host)
    )


def new_link(request: ApiRequest) -> Response:
    """Make a link that signs one browser in to the dashboard, as the caller."""
    request.query()
    code = request.context.logins.new_link(request.caller, request.token)
    base, port = request.base_url, request.context.dashboard_port()
    # The dashboard has a port of its own where browsers refuse the API's.
    if port and base.endswith(f":{request.http.scope['server'][1]}"):
        base = f"{base.rpartition(':')[0]}:{port}"
    return json_response(Link(url=f"{base}/ui/enter?code={code}"), 201)


def revoke_own_token(request: ApiRequest) -> Response:
    """Revoke the token that this call carries."""
    request.query()
    request.context.logins.revoke_own(request.caller, request.token)
    return Response(status_code=204)


def free_cards(request: ApiRequest) -> Response:
    """Count the free cards of each model on each managed host. No holder is named."""
    after, limit = window(request)
    fleet = request.conductor.fleet_cache.hosts(watching=False)
    rows = free_by_host(fleet, request.caller.project_id, datetime.now(UTC))
    listed, next_url = paginate(request, list(enumerate(rows, 1))[after : after + limit + 1], limit)
    return json_response(FreeCardsPage(free_cards=listed, next=next_url))
