"""Describe lent cards as the devices of a ResourceSlice."""

from typing import Any

from accelyard.agent.lending.ledger import Entry
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.hardware import Deployable, Device, plain_names
from accelyard.model.hardware.vendors import vendor_name

_MAX_TEXT = 64
_TYPES = {str: "string", int: "int", bool: "bool"}


def attributes_of(
    device: Device, deployable: Deployable, function: PciFunction | None
) -> dict[str, str | int | bool]:
    """Return what a claim can select a card by. What is unknown is left out."""
    model, part = device.model_name or device.model, deployable.part
    above = function.path.resolve().parents if function else ()
    attributes: dict[str, str | int | bool | None] = {
        "type": device.type.lower(),
        "vendor": vendor_name(device.vendor),
        "model": model,
        "shortModel": plain_names.short(model),
        "pciAddress": str(function.address) if function else None,
        "numaNode": device.numa_node,
        "driverVersion": device.driver_version,
        "partition": part is not None,
        "profile": part.model if part else None,
        "parentUUID" if part else "uuid": device.card_uuid,
        # Other drivers publish this too, so a claim can ask for a NIC under the same root.
        "resource.kubernetes.io/pcieRoot": next(
            (folder.name for folder in above if folder.parent.name == "devices"), None
        ),
    }
    return {name: value for name, value in attributes.items() if value is not None}


def slice_device(entry: Entry) -> dict[str, Any]:
    """Return the card just as the API server will store it."""
    assert entry.offer
    order = entry.order
    attributes = {
        **entry.offer.attributes,
        "loan": order.loan_uuid,
        "linkedSet": order.linked_set,
        "pcieSwitch": order.pcie_switch,
        "nearNic": order.near_nic,
    }
    device: dict[str, Any] = {
        "name": entry.name,
        "attributes": {
            name: {_TYPES[type(value)]: _shortened(value) if isinstance(value, str) else value}
            for name, value in attributes.items()
            if value is not None
        },
    }
    if mib := entry.offer.memory_mib:
        device["capacity"] = {"memory": {"value": _quantity(mib)}}
    return device


def _shortened(text: str) -> str:
    return text.encode()[:_MAX_TEXT].decode(errors="ignore")


def _quantity(mib: int) -> str:
    """Write a size in the largest unit that divides it, as the API server does."""
    for unit, size in (("Pi", 1 << 30), ("Ti", 1 << 20), ("Gi", 1 << 10)):
        if mib % size == 0:
            return f"{mib // size}{unit}"
    return f"{mib}Mi"
