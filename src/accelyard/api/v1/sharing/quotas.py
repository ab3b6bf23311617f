"""/api/v1/quotas and /api/v1/allowance"""

from msgspec import Struct
from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v1.lists import Page, paginate, window
from accelyard.conductor.claims import quotas
from accelyard.conductor.claims.quotas import QuotaView
from accelyard.model.quotas.changes import QuotaChange, QuotaChoice


class QuotaPage(Page):
    quotas: list[QuotaView]


class DeletedQuotas(Struct):
    quotas: list[QuotaView]


class AllowanceQuery(Struct):
    project_id: str | None = None
    user_id: str | None = None


def index(request: ApiRequest) -> Response:
    """List quotas: an admin's all, anyone else's the default and those of their project."""
    after, limit = window(request)
    rows = list(enumerate(request.db.read(quotas.listed, request.caller), 1))
    listed, next_url = paginate(request, rows[after:], limit)
    return json_response(QuotaPage(quotas=listed, next=next_url))


def change(request: ApiRequest) -> Response:
    """Set some limits of a quota, which is made if need be. Claims that are over them go on."""
    request.query()
    return json_response(request.conductor.quotas.change(request.caller, request.json(QuotaChange)))


def delete(request: ApiRequest) -> Response:
    """Delete a quota, and with it those that narrow it to a user or a model."""
    deleted = request.conductor.quotas.delete(request.caller, request.params(QuotaChoice))
    return json_response(DeletedQuotas(quotas=deleted))


def allowance(request: ApiRequest) -> Response:
    """Show the limits that are in force for a project and a user, by default the caller."""
    query = request.params(AllowanceQuery)
    return json_response(
        request.db.read(quotas.allowance, request.caller, query.project_id, query.user_id)
    )
