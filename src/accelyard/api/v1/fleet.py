"""/api/v1/devices and /api/v1/hosts"""

from collections.abc import Sequence
from datetime import UTC, datetime

from starlette.responses import Response

from accelyard.api.call import Call, integer, json_response
from accelyard.conductor import fleet
from accelyard.model.records import Holder, Host

DEFAULT_LIMIT = 200
MAX_LIMIT = 1000
_DETAILS = (
    *("type", "model_name", "serial", "card_uuid", "memory_mib", "healthy", "health_reason"),
    *("numa_node", "iommu_group", "kernel_driver"),
)
_WORK = ("uuid", "kind", "state", "note", "percent")


def devices(call: Call) -> Response:
    after, limit = _window(call)
    found = call.db.read(fleet.device_page, call.caller, after, limit + 1)
    return _page(call, "devices", [(one.offer.device_id, _device(one)) for one in found], limit)


def hosts(call: Call) -> Response:
    after, limit = _window(call)
    found = call.db.read(fleet.host_page, after, limit + 1)
    return _page(call, "hosts", [(host.id, _host(host)) for host in found], limit)


def _window(call: Call) -> tuple[int, int]:
    query = call.query("limit", "marker")
    limit = integer(query.get("limit", DEFAULT_LIMIT), "limit", 1, MAX_LIMIT)
    return integer(query.get("marker", 0), "marker"), limit


def _page(call: Call, name: str, rows: Sequence[tuple[int, object]], limit: int) -> Response:
    """`rows` has one more than was asked for if there is a next page."""
    following = None
    if len(rows) > limit:
        # Behind a proxy, our API may be reachable only under the prefix that the client used.
        path = call.request.scope["path"]
        following = f"{call.base_url}{path}?limit={limit}&marker={rows[limit - 1][0]}"
    return json_response({name: [item for _, item in rows[:limit]], "next": following})


def _device(device: fleet.DeviceSummary) -> dict[str, object]:
    """What no driver measures is null, not zero."""
    offer, details = device.offer, device.details
    return {
        "uuid": offer.device_uuid,
        "platform": "agent",
        "host": offer.host_name,
        "local_id": offer.address,
        "vendor": offer.vendor,
        "model": offer.model,
        "state": device.state,
        "reason": device.reason,
        **{name: getattr(details, name) for name in _DETAILS},
        "partitions": details.partitions or [],
        "warnings": details.warnings or [],
        "traits": device.traits,
        "slots": device.slots,
        "allocated": {"slots": device.held, "memory_mib": None, "cores": None},
        "holders": [_holder(holder) for holder in device.holders],
        "telemetry": device.readings,
        "work": [{name: getattr(one, name) for name in _WORK} for one in device.work],
    }


def _holder(holder: Holder) -> dict[str, object]:
    return {
        "kind": holder.kind,
        "uuid": holder.uuid,
        "instance_uuid": holder.instance_uuid,
        "project_id": holder.project_id,
        "since": utc(holder.since),
    }


def _host(host: Host) -> dict[str, object]:
    return {
        "name": host.name,
        "enrolment": host.enrolment,
        "compute_node": host.root_name,
        "last_report": utc(host.last_seen_at),
        "silent_since": utc(host.silent_since),
        "problems": host.problems,
    }


def utc(moment: datetime | None) -> datetime | None:
    return moment.replace(tzinfo=UTC, microsecond=0) if moment else None
