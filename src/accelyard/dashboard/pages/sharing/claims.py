"""The forms that make, extend and release a claim."""

from starlette.responses import Response

from accelyard.conductor.allocation import profiles
from accelyard.conductor.claims import lifecycle as claim_lifecycle
from accelyard.conductor.claims.scheduler import NoCapacity
from accelyard.dashboard.pages import profiles as profile_pages
from accelyard.dashboard.request import PageRequest
from accelyard.model.allocation.claims import NewClaim
from accelyard.model.errors import Conflict
from accelyard.model.names import new_uuid


def create(request: PageRequest) -> Response:
    profile = request.db.read(profiles.find, request.path["name"])
    # The form carries the claim's key, so that sending it twice makes one claim.
    once = request.entered("once") or new_uuid()

    def claim() -> str:
        new = NewClaim(
            profile=profile.name,
            host=request.entered("host") or None,
            duration=request.entered("duration") or None,
            release_on_expiry=bool(request.entered("release_on_expiry")),
            project_id=request.entered("project_id") or None,
            new_project=bool(request.entered("new_project")),
            key=once,
        )
        made = request.conductor.claim(request.caller, request.token, new)
        return request.url("workloads", made.uuid, done="claim" if made.state == "active" else None)

    if done := request.attempt(claim):
        return done
    capacity = profile_pages.capacity_of(request, profile)
    no_room = isinstance(request.error, NoCapacity)
    return request.show("claim", profile=profile, once=once, capacity=capacity, no_room=no_room)


def extend(request: PageRequest) -> Response:
    claim = request.db.read(claim_lifecycle.show, request.caller, request.path["uuid"])

    def apply() -> str:
        request.conductor.extend_claim(request.caller, claim.uuid, request.entered("duration"))
        return request.url("workloads", claim.uuid, done="extend")

    return request.act(apply, "extend", claim=claim)


def release(request: PageRequest) -> Response:
    claim = request.db.read(claim_lifecycle.show, request.caller, request.path["uuid"])

    def end() -> str:
        try:
            request.conductor.release_open_claim(request.caller, claim.uuid)
        except Conflict:
            return request.url("workloads", claim.uuid, done="ended")
        return request.url("workloads", claim.uuid, done="release")

    return request.act(end, "release", claim=claim)
