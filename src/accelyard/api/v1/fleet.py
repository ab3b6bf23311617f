"""/api/v1/devices and /api/v1/hosts"""

from starlette.responses import Response

from accelyard.api.call import Call
from accelyard.api.v1 import clusters
from accelyard.api.v1.lists import page, window
from accelyard.api.v1.lists import utc as utc
from accelyard.conductor import fleet
from accelyard.model.records import Holder, Host

_DETAILS = (
    *("type", "model_name", "serial", "card_uuid", "memory_mib", "healthy", "health_reason"),
    *("numa_node", "iommu_group", "kernel_driver"),
)
_WORK = ("uuid", "kind", "state", "note", "percent")


def devices(call: Call) -> Response:
    after, limit = window(call)
    rows = [
        (key, _device(one) if isinstance(one, fleet.DeviceSummary) else clusters.device(one))
        for key, one in call.db.read(fleet.device_page, call.caller, after, limit + 1)
    ]
    return page(call, "devices", rows, limit)


def hosts(call: Call) -> Response:
    after, limit = window(call)
    rows = [
        (key, _host(one) if isinstance(one, Host) else clusters.host(one))
        for key, one in call.db.read(fleet.host_page, after, limit + 1)
    ]
    return page(call, "hosts", rows, limit)


def _device(device: fleet.DeviceSummary) -> dict[str, object]:
    """What no driver measures is null, not zero."""
    offer, details = device.offer, device.details
    return {
        "uuid": offer.device_uuid,
        "platform": "agent",
        "cluster": None,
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
        "same_card_as": device.twins,
        # A card that nobody holds here is the cluster's to count.
        "counted": not offer.in_cluster or device.held > 0,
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
        "platform": "agent",
        "cluster": None,
        "enrolment": host.enrolment,
        "compute_node": host.root_name,
        "last_report": utc(host.last_seen_at),
        "silent_since": utc(host.silent_since),
        "problems": host.problems,
    }
