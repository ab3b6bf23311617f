"""The quotas page, and the forms that set and delete a quota."""

from msgspec.structs import asdict
from starlette.responses import Response

from accelyard.conductor.claims import quotas
from accelyard.conductor.claims.quotas import QuotaView
from accelyard.dashboard.request import PageRequest
from accelyard.model.errors import NotFound
from accelyard.model.quotas.changes import QuotaChange, QuotaChoice
from accelyard.model.quotas.limits import model_key

_LIMITS = ("cards", "cards_per_user", "longest")


def index(request: PageRequest) -> Response:
    return request.show(
        "quotas",
        quotas=request.db.read(quotas.listed, request.caller),
        allowances=request.db.read(quotas.of_projects, request.caller),
    )


def change(request: PageRequest) -> Response:
    """Show the form for a new quota, or for the one that the query names."""
    quota = _named(request)[0] if request.param("default") or request.param("project_id") else None
    shown = {
        name: "" if (limit := getattr(quota, name, None)) is None else str(limit)
        for name in _LIMITS
    }

    def apply() -> str:
        # A field that was emptied goes back to the default. One that was always empty is not sent.
        cards, cards_per_user, longest = (
            request.entered(name) or ("default" if shown[name] else None) for name in _LIMITS
        )
        choice = _in_query(request) if quota else _in_form(request)
        wanted = QuotaChange(
            **asdict(choice),
            cards=cards,
            cards_per_user=cards_per_user,
            longest=longest,
            new_project=bool(request.entered("new_project")),
        )
        request.conductor.quotas.change(request.caller, wanted)
        return request.url("quotas", done="quota")

    values = {name: request.entered(name) for name in _LIMITS} if request.is_post else shown
    return request.act(apply, "set_quota", quota=quota, limits=values, back=request.url("quotas"))


def delete(request: PageRequest) -> Response:
    def apply() -> str:
        request.conductor.quotas.delete(request.caller, _in_query(request))
        return request.url("quotas", done="quota_deleted")

    return request.act(apply, "delete_quota", quotas=_named(request), back=request.url("quotas"))


def _in_query(request: PageRequest) -> QuotaChoice:
    return QuotaChoice(
        project_id=request.param("project_id") or None,
        default=bool(request.param("default")),
        user_id=request.param("user_id") or None,
        model=request.param("model") or None,
    )


def _in_form(request: PageRequest) -> QuotaChoice:
    return QuotaChoice(
        project_id=request.entered("project_id") or None,
        default=bool(request.entered("default")),
        user_id=request.entered("user_id") or None,
        model=request.entered("model") or None,
    )


def _named(request: PageRequest) -> list[QuotaView]:
    """Return the quota that the query names, and after it those that narrow it."""
    blank = _in_query(request).blank()
    named = [
        quota
        for quota in request.db.read(quotas.listed, request.caller)
        if blank.includes(quota.project_id, quota.user_id, quota.model)
    ]
    first = named and (named[0].user_id, model_key(named[0].model))
    if first != (blank.user_id, model_key(blank.model)):
        raise NotFound("That quota has been deleted.")
    return named
