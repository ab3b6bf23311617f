"""What `nvidia-smi -q -x` says of each card. Any value may be absent, or `N/A`."""

import re
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from accelyard.drivers.sysfs import label, mark
from accelyard.drivers.tools import DriverError
from accelyard.model.errors import Invalid
from accelyard.model.hardware import MAX_PARTITIONS, Partition
from accelyard.model.pci import PciAddress
from accelyard.model.readings import Readings

# The schema has changed twice.
_POWER = (
    "gpu_power_readings/instant_power_draw",
    "gpu_power_readings/power_draw",
    "power_readings/power_draw",
)
_UNSAID = ("", "n/a", "[n/a]", "no", "none")
_SYMPTOMS = {
    "gpu_reset_status/reset_required": "reset required",
    "gpu_reset_status/drain_and_reset_recommended": "drain and reset recommended",
    "gpu_recovery_action": "recovery action",
    "remapped_rows/remapped_row_failure": "row remapping failed",
}


class Card(NamedTuple):
    # Fields of a Device.
    details: dict[str, Any]
    readings: Readings


def parse(output: bytes) -> dict[PciAddress, Card]:
    try:
        return {
            PciAddress.parse(gpu.findtext("pci/pci_bus_id") or gpu.get("id", "")): _card(gpu)
            for gpu in ElementTree.fromstring(output).iterfind("gpu")
        }
    except (ElementTree.ParseError, Invalid) as error:
        raise DriverError(f"nvidia-smi's answer cannot be read: {error}") from None


def _card(gpu: Element) -> Card:
    symptoms = [
        f"{name}: {text}"
        for path, name in _SYMPTOMS.items()
        if (text := gpu.findtext(path, "").strip()).lower() not in _UNSAID
        and "deprecated" not in text.lower()
    ]
    memory = _number(gpu, "fb_memory_usage/total")
    uuid = gpu.findtext("uuid", "").strip()
    details = {
        "model_name": mark(gpu.findtext("product_name")),
        # In place of a value that it cannot get, the tool prints the error.
        "card_uuid": uuid if re.fullmatch("GPU-[0-9a-f-]{36}", uuid) else None,
        "memory_mib": _whole(memory),
        "healthy": False if symptoms else None if memory is None else True,
        "health_reason": label("; ".join(symptoms)),
        "partitions": tuple(map(_instance, gpu.findall("mig_devices/mig_device")[:MAX_PARTITIONS])),
    }
    readings = Readings(
        utilization_percent=_number(gpu, "utilization/gpu_util"),
        memory_used_mib=_number(gpu, "fb_memory_usage/used"),
        memory_total_mib=memory,
        temperature_c=_number(gpu, "temperature/gpu_temp"),
        power_w=_number(gpu, *_POWER),
    )
    return Card(details, readings)


def _instance(mig: Element) -> Partition:
    ids = (_whole(_number(mig, name)) for name in ("gpu_instance_id", "compute_instance_id"))
    return Partition(
        "MIG {}.{}".format(*ids),
        _whole(_number(mig, "fb_memory_usage/total")),
        _whole(_number(mig, "device_attributes/shared/multiprocessor_count")),
    )


def _number(element: Element, *paths: str) -> float | None:
    """The first that has one. It comes with its unit: `15360 MiB`."""
    for path in paths:
        if match := re.match(r"\s*([0-9]{1,9}(\.[0-9]+)?)( |$)", element.findtext(path, "")):
            return float(match[1])
    return None


def _whole(number: float | None) -> int | None:
    return None if number is None else int(number)
