"""The form that claims cards by need."""

from datetime import UTC, datetime

from starlette.responses import Response

from accelyard.conductor.claims import quotas
from accelyard.dashboard import rules
from accelyard.dashboard.request import PageRequest
from accelyard.model.allocation.claims import NewClaim
from accelyard.model.allocation.on_offer import models_on_offer
from accelyard.model.errors import Invalid, quoted
from accelyard.model.names import new_uuid
from accelyard.model.reservations.drawing import Tenure


def create(request: PageRequest) -> Response:
    # The form carries the claim's key, so that sending it twice makes one claim.
    once = request.entered("once") or new_uuid()
    ticked = [name for name in request.form.getlist("model") if isinstance(name, str)]

    def claim() -> str:
        new = NewClaim(
            count=_count(request.entered("count") or "1"),
            models=ticked,
            min_memory=request.entered("min_memory") or None,
            vendor=request.entered("vendor") or None,
            mixed_models=bool(request.entered("mixed_models")),
            linked=bool(request.entered("linked")),
            near_nic=bool(request.entered("near_nic")),
            host=request.entered("host") or None,
            selector=request.entered("selector") or None,
            duration=request.entered("duration") or None,
            release_on_expiry=bool(request.entered("release_on_expiry")),
            queue=bool(request.entered("queue")),
            project_id=request.entered("project_id") or None,
            new_project=bool(request.entered("new_project")),
            key=once,
        )
        made = request.conductor.claim(request.caller, request.token, new)
        return request.url("workloads", made.uuid, done="claim" if made.state == "active" else None)

    if done := request.attempt(claim):
        return done
    now = datetime.now(UTC).replace(tzinfo=None)
    at_once = Tenure(project_id=request.caller.project_id, start=now, end=now)
    alike = request.conductor.fleet_cache.alike()
    fleet = ((at_once.view_of(host), len(names)) for host, names in alike)
    may_see_quota = request.may(rules.QUOTAS)
    return request.show(
        "claim_by_need",
        once=once,
        ticked=ticked,
        models=models_on_offer(fleet),
        allowance=request.db.read(quotas.allowance, request.caller) if may_see_quota else None,
    )


def _count(text: str) -> int:
    if text.isdecimal() and len(text) < 10:
        return int(text)
    raise Invalid(f"The count of cards must be a whole number, not {quoted(text)}.")
