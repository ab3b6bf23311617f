"""/api/v1/claims"""

from collections.abc import Awaitable

from msgspec import Struct
from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v1.dry_run import writes
from accelyard.api.v1.lists import Scope, paginate, window
from accelyard.api.v1.schemas import ClaimPage
from accelyard.conductor.claims import lifecycle as claim_lifecycle
from accelyard.model.allocation.claims import NewClaim, Text
from accelyard.model.errors import Forbidden


class Extension(Struct, forbid_unknown_fields=True):
    duration: Text


class ClaimFilter(Scope):
    # Of the labels of its host.
    selector: str | None = None


def create(request: ApiRequest) -> Awaitable[Response]:
    """Take cards on one host. A call that is repeated with its `key` gives the same claim."""
    request.query()
    new = request.json(NewClaim)
    return request.run_upstream(
        lambda: json_response(request.conductor.claim(request.caller, request.token, new), 201)
    )


def index(request: ApiRequest) -> Response:
    """List claims: an admin's all, anyone else's those of their project."""
    (after, limit), scope = window(request, ClaimFilter), request.params(ClaimFilter)
    allows = request.context.gate.allows
    if scope.selector is not None and not allows(request.caller, "accelyard:host:get_all"):
        raise Forbidden("A selector needs the policy rule accelyard:host:get_all.")
    rows = request.db.read(
        claim_lifecycle.page,
        request.caller,
        after,
        limit + 1,
        ended_too=scope.all,
        selector=scope.selector,
    )
    listed, next_url = paginate(request, rows, limit)
    return json_response(ClaimPage(claims=listed, next=next_url))


def show(request: ApiRequest) -> Response:
    """Show a claim, by its UUID or the start of that."""
    request.query()
    return json_response(
        request.db.read(claim_lifecycle.show, request.caller, request.path["claim"])
    )


def extend(request: ApiRequest) -> Response:
    """Let a claim run for `duration` from now."""
    duration = request.json(Extension).duration
    return json_response(
        writes(request).extend_claim(request.caller, request.path["claim"], duration)
    )


def release(request: ApiRequest) -> Awaitable[Response]:
    """Give a claim's cards back. It may be repeated."""
    name, conductor = request.path["claim"], writes(request)
    return request.run_upstream(
        lambda: json_response(conductor.release_claim(request.caller, name))
    )
