"""/v2/deployables"""

import asyncio
import json
from collections.abc import Awaitable
from functools import lru_cache, partial

from msgspec import Struct
from starlette.responses import Response

from accelyard.api.last_lists import Source
from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v2.common import FILTER_ARGUMENTS, list_query, listed, timestamp
from accelyard.conductor.inventory import devices
from accelyard.conductor.work import lifecycle as work_lifecycle
from accelyard.model.errors import Conflict, Invalid, Unavailable
from accelyard.model.names import require_uuid
from accelyard.model.work import UNDER_WAY, WorkState

CHECK_S = 0.2


class _Image(Struct):
    image_uuid: str


class _Program(Struct):
    value: list[_Image]


def index(request: ApiRequest) -> Awaitable[Response]:
    request.query(*FILTER_ARGUMENTS)
    query = list_query(request, {}, searchable=("name",))
    read = partial(request.db.read, devices.list_deployables, query)
    source = Source(
        checksums=lambda ids: request.db.read(devices.deployables_checksums, ids),
        read=lambda ids: request.db.read(devices.deployables_in, ids),
    )
    return listed(request, "deployables", read, _render, source)


def show(request: ApiRequest) -> Response:
    return json_response(_render(request, _named_in_path(request)))


def program(request: ApiRequest) -> Awaitable[Response]:
    """Program a deployable. As in Cyborg, the answer waits until the agent has finished."""
    body = request.json(list[_Program])
    if not body or not body[0].value:
        raise Invalid('The body must name an image: [{"value": [{"image_uuid": "..."}]}].')
    image = require_uuid(body[0].value[0].image_uuid, "image_uuid")
    deployable, _ = _named_in_path(request)
    return _program(request, deployable.id, image)


async def _program(request: ApiRequest, deployable_id: int, image: str) -> Response:
    args = (request.caller, request.token, deployable_id, image)
    attempt = await request.run_upstream(lambda: request.conductor.program(*args))
    uuid = attempt.uuid
    while attempt.state in UNDER_WAY:
        if request.context.long_polls.closed:
            raise Unavailable(f"The server is stopping. The work goes on: /api/v1/work/{uuid}")
        await asyncio.sleep(CHECK_S)
        attempt = await asyncio.to_thread(lambda: request.db.read(work_lifecycle.get, uuid))
    if attempt.state != WorkState.DONE:
        raise Conflict(f"Programming {attempt.subject} failed: {attempt.reason}")
    return await asyncio.to_thread(show, request)


def _named_in_path(request: ApiRequest) -> devices.DeployableView:
    request.query()
    uuid = require_uuid(request.path["uuid"], "A deployable's id")
    return request.db.read(devices.get_deployable, uuid)


def _render(request: ApiRequest, view: devices.DeployableView) -> dict[str, object]:
    deployable, attributes = view
    uuid = deployable.uuid
    return {
        "uuid": uuid,
        "parent_id": None,
        "root_id": None,
        "name": deployable.name,
        "num_accelerators": deployable.total,
        "device_id": deployable.device_id,
        "attributes_list": _as_text(tuple(attributes)),
        "rp_uuid": deployable.provider_uuid,
        "driver_name": deployable.driver_name,
        # The image may be another project's.
        "bitstream_id": deployable.bitstream_id if request.caller.is_admin else None,
        "links": [
            {"href": f"{request.base_url}/accelerator/v2/deployables/{uuid}", "rel": "self"},
            {"href": f"{request.base_url}/accelerator/deployables/{uuid}", "rel": "bookmark"},
        ],
        "created_at": timestamp(deployable.created_at),
        "updated_at": timestamp(deployable.updated_at),
    }


@lru_cache(256)  # Most cards of a fleet have the same attributes.
def _as_text(attributes: tuple[tuple[str, str], ...]) -> str:
    return json.dumps([{key: value} for key, value in attributes])
