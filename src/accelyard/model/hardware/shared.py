"""Describe an accelerator that many hosts reach over a network."""

from collections.abc import Iterable
from typing import Any

from accelyard.model import names
from accelyard.model.errors import Invalid, quoted
from accelyard.model.hardware import MAX_HANDLES, Deployable, Device, Handle, HandleKind

# The attribute of its deployable, and the field of each handle, that says where to reach it.
ENDPOINT = "endpoint"


def shared_device(
    name: str,
    *,
    endpoint: str,
    slots: int,
    resource_class: str,
    traits: Iterable[str] = (),
    hosts: Iterable[str] = (),
    problem: str | None = None,
    **facts: Any,
) -> Device:
    """Return a device whose slots can be held from any host that reaches it.

    Every host must report it under the same name. `hosts` reach it too, though they may not report
    it. `problem` says why this host cannot reach it now. `facts` are other fields of `Device`.
    """
    if not 1 <= slots <= MAX_HANDLES:
        raise Invalid(f"The shared device {quoted(name)} must have 1 to {MAX_HANDLES} slots.")
    if "@" in endpoint:
        raise Invalid(
            f"The endpoint of {quoted(name)} has a user's name or password, which every holder "
            "would see. Leave out the part before the '@'."
        )
    handles = tuple(
        Handle(HandleKind.SHARED, {"id": f"{name}/{slot}", "slot": str(slot), ENDPOINT: endpoint})
        for slot in range(slots)
    )
    deployable = Deployable(
        name=provider_name(name),
        driver_name="shared",
        resource_class=resource_class,
        handles=handles,
        traits=(*traits, names.custom("shared", name)),
        extra_attributes={ENDPOINT: endpoint},
    )
    facts = {"type": "FPGA", "vendor": "unknown", "product_id": "shared", "model": name, **facts}
    return Device(
        address=name,
        deployables=(deployable,),
        reached_from=tuple(hosts),
        host_driver_problem=problem,
        **facts,
    )


def provider_name(name: str) -> str:
    return f"{names.SHARED_HOST}_{name}"
