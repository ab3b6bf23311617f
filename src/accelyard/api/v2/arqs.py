"""/v2/accelerator_requests"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v2 import versions
from accelyard.api.v2.common import MAX_LISTED, comma_list, links_and_times, listed
from accelyard.conductor.allocation import arqs
from accelyard.conductor.allocation.binding import NeedsImages
from accelyard.model.allocation.arqs import RESOLVED, Arq, ArqState, Binding
from accelyard.model.errors import Forbidden, Invalid, NotFound, Overloaded, quoted
from accelyard.model.names import check_text, require_uuid
from accelyard.web.errors import Unresolved

_REQUIRED_PATHS = ("/hostname", "/device_rp_uuid", "/instance_uuid")
_PROJECT_PATH = "/project_id"
_REREAD_S = 0.25


class _Create(Struct):
    device_profile_name: str


class _Operation(Struct):
    op: Literal["add", "remove"]
    path: str
    value: str | None = None


def index(request: ApiRequest) -> Response | Awaitable[Response]:
    query = request.query("instance", "bind_state")
    if query.get("bind_state", "resolved") != "resolved":
        raise Invalid(f"bind_state can only be 'resolved', not {quoted(query['bind_state'])}.")

    def wanted(candidates: list[Arq]) -> list[Arq]:
        return [arq for arq in candidates if "bind_state" not in query or arq.state in RESOLVED]

    if "instance" not in query:
        return listed(
            request, "arqs", lambda: wanted(request.db.read(arqs.visible, request.caller)), _render
        )
    instance_uuid = require_uuid(query["instance"], "instance")
    instance_arqs = request.db.read(arqs.of_instance, request.caller, instance_uuid)
    if len(wanted(instance_arqs)) < len(instance_arqs):
        raise Unresolved("Some of the instance's accelerator requests are still being bound.")
    if request.caller.via_service and _any_waiting(instance_arqs):
        return _for_nova(request, instance_uuid, instance_arqs)
    return json_response({"arqs": [_render(request, arq) for arq in instance_arqs]})


async def _for_nova(request: ApiRequest, instance_uuid: str, instance_arqs: list[Arq]) -> Response:
    """Answer an unshelve's read only when its binds have ended, as `bind_deadline` makes them.

    Nova reads once and then waits for events, which it drops until the instance has a host. In an
    unshelve, the instance gets its host only after that wait.
    """
    unshelving = False
    with suppress(Overloaded):  # An error here would abort an ordinary build.
        unshelving = await request.run_upstream(
            partial(request.conductor.is_being_unshelved, instance_uuid)
        )
    while unshelving and _any_waiting(instance_arqs) and not request.context.long_polls.closed:
        await asyncio.sleep(_REREAD_S)
        instance_arqs = await asyncio.to_thread(
            request.db.read, arqs.of_instance, request.caller, instance_uuid
        )
    return json_response({"arqs": [_render(request, arq) for arq in instance_arqs]})


def _any_waiting(instance_arqs: list[Arq]) -> bool:
    return any(arq.state == ArqState.BIND_STARTED for arq in instance_arqs)


def show(request: ApiRequest) -> Response:
    request.query()
    uuid = require_uuid(request.path["uuid"], "An accelerator request's id")
    return json_response(_render(request, request.db.read(arqs.get, request.caller, uuid)))


def create(request: ApiRequest) -> Response:
    request.query()
    made = request.conductor.create_arqs(request.caller, request.json(_Create).device_profile_name)
    return json_response({"arqs": [_render(request, arq) for arq in made]}, 201)


def patch(request: ApiRequest) -> Response | Awaitable[Response]:
    """Bind or unbind the ARQs that the body names.

    A UUID in the path, which openstacksdk sends, is ignored.
    """
    request.query()
    body = request.json(dict[str, list[_Operation]])
    if not 1 <= len(body) <= MAX_LISTED:
        raise Invalid(f"The body must name 1 to {MAX_LISTED} accelerator requests.")
    wanted = {
        require_uuid(uuid, "Each key of the body"): _binding(request, operations)
        for uuid, operations in body.items()
    }
    if len(wanted) < len(body):
        raise Invalid("The body names one accelerator request twice.")

    def with_images(needed: NeedsImages) -> Response:
        request.conductor.patch_with_images(request.caller, request.token, wanted, needed.wanted)
        return Response(status_code=202)

    try:
        request.conductor.patch_arqs(request.caller, wanted)
    except NeedsImages as needed:
        return request.run_upstream(partial(with_images, needed))
    return Response(status_code=202)


def delete(request: ApiRequest) -> Response:
    query = request.query("arqs", "instance")
    selectors = [text for text in (*request.path.values(), *query.values()) if text.strip(", ")]
    if len(selectors) != 1:
        raise Invalid("Say what to delete with exactly one of ?arqs=, ?instance= and the path.")
    if query.get("instance"):
        instance_uuid = require_uuid(query["instance"], "instance")
        request.conductor.delete_arqs_of_instance(request.caller, instance_uuid)
        return Response(status_code=204)
    wanted = comma_list(selectors[0], "accelerator requests")
    if unknown := request.conductor.delete_arqs(request.caller, wanted):
        rest = " The others were deleted." if len(unknown) < len(set(wanted)) else ""
        raise NotFound(f"There is no accelerator request {quoted(unknown[0])}.{rest}")
    return Response(status_code=204)


def _binding(request: ApiRequest, operations: list[_Operation]) -> Binding | None:
    """Return the binding that the operations ask for, or None for an unbind.

    In an unbind, removing any one path clears everything.
    """
    if len({operation.op for operation in operations}) != 1:
        raise Invalid("An accelerator request's operations must be all 'add' or all 'remove'.")
    values = {operation.path: operation.value or "" for operation in operations}
    if len(values) < len(operations):
        raise Invalid("An accelerator request's operations name one path twice.")
    for path in values:
        if path == _PROJECT_PATH:
            versions.require(request, versions.PROJECT_IN_BIND, f"The path {path}")
            if not request.caller.is_admin:
                raise Forbidden(f"Only an admin may set {path}.")
        elif path not in _REQUIRED_PATHS:
            raise Invalid(
                f"The path must be one of {', '.join(_REQUIRED_PATHS)}, not {quoted(path)}."
            )
    if operations[0].op == "remove":
        return None
    for path in (*_REQUIRED_PATHS, *values):
        if not values.get(path):
            raise Invalid(f"A bind needs a value for {path}.")
        check_text(values[path], path)
    return Binding(
        hostname=values["/hostname"],
        provider_uuid=require_uuid(values["/device_rp_uuid"], "/device_rp_uuid"),
        instance_uuid=require_uuid(values["/instance_uuid"], "/instance_uuid"),
        project_id=values.get(_PROJECT_PATH),
    )


def _render(request: ApiRequest, arq: Arq) -> dict[str, object]:
    if arq.state == ArqState.BIND_STARTED:  # Its handle is not ready, so nobody may attach it.
        arq = replace(arq, handle_type=None, handle_uuid=None, handle_info=None)
    return {
        "uuid": arq.uuid,
        "state": arq.state,
        "device_profile_name": arq.profile_name,
        "device_profile_group_id": arq.group_index,
        "hostname": arq.hostname,
        "device_rp_uuid": arq.provider_uuid,
        "instance_uuid": arq.instance_uuid,
        "project_id": arq.project_id,
        "attach_handle_type": arq.handle_type or "",
        "attach_handle_uuid": arq.handle_uuid,
        "attach_handle_info": arq.handle_info or {},
        **links_and_times(
            request, "accelerator_requests", arq.uuid, arq.created_at, arq.updated_at
        ),
    }
