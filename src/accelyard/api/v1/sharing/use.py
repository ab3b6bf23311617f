"""/api/v1/idle_claims and /api/v1/unclaimed_uses"""

from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v1.lists import Page, paginate, window
from accelyard.conductor.use import idle, unclaimed
from accelyard.model.use.idle import IdleClaim
from accelyard.model.use.unclaimed import UnclaimedUse


class IdleClaimPage(Page):
    idle_claims: list[IdleClaim]


class UnclaimedUsePage(Page):
    unclaimed_uses: list[UnclaimedUse]


def idle_claims(request: ApiRequest) -> Response:
    """List the claims whose cards are idle. Anyone but an admin gets their own project's."""
    after, limit = window(request)
    rows = request.db.read(idle.page, request.caller, after, limit + 1)
    listed, next_url = paginate(request, rows, limit)
    return json_response(IdleClaimPage(idle_claims=listed, next=next_url))


def unclaimed_uses(request: ApiRequest) -> Response:
    """List who uses a card that they do not hold. Anyone but an admin gets their own use."""
    after, limit = window(request)
    rows = request.db.read(unclaimed.page, request.caller, after, limit + 1)
    listed, next_url = paginate(request, rows, limit)
    return json_response(UnclaimedUsePage(unclaimed_uses=listed, next=next_url))
