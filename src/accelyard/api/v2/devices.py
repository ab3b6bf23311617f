"""/v2/devices"""

from collections.abc import Awaitable
from functools import partial

from starlette.responses import Response

from accelyard.api.last_lists import Source
from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v2 import versions
from accelyard.api.v2.common import FILTER_ARGUMENTS, links_and_times, list_query, listed
from accelyard.conductor.inventory import devices
from accelyard.model.inventory.records import DeviceRecord

_SEARCHABLE = ("type", "vendor", "hostname")


def index(request: ApiRequest) -> Awaitable[Response]:
    query = request.query(*_SEARCHABLE, *FILTER_ARGUMENTS)
    equal = {name: query[name] for name in _SEARCHABLE if query.get(name)}
    read = partial(request.db.read, devices.list_devices, list_query(request, equal))
    source = Source(
        checksums=lambda ids: request.db.read(devices.devices_checksums, ids),
        read=lambda ids: request.db.read(devices.devices_in, ids),
    )
    return listed(request, "devices", read, _render, source)


def show(request: ApiRequest) -> Response:
    request.query()
    return json_response(
        _render(request, request.db.read(devices.get_device, request.path["uuid"]))
    )


def disable(request: ApiRequest) -> Response:
    return _set_disabled(request, disabled=True)


def enable(request: ApiRequest) -> Response:
    return _set_disabled(request, disabled=False)


def _set_disabled(request: ApiRequest, *, disabled: bool) -> Response:
    request.query()
    request.conductor.devices.set_disabled(request.caller, request.path["uuid"], disabled=disabled)
    return Response(status_code=204)


def _render(request: ApiRequest, device: DeviceRecord) -> dict[str, object]:
    status = {"status": "maintaining" if device.is_quarantined else "enabled"}
    return {
        "uuid": device.uuid,
        "type": device.type,
        "vendor": device.vendor,
        "model": device.model,
        "std_board_info": device.std_board_info,
        "vendor_board_info": device.vendor_board_info,
        "hostname": device.hostname,
        **(status if request.version >= versions.DEVICE_STATUS else {}),
        **links_and_times(request, "devices", device.uuid, device.created_at, device.updated_at),
    }
