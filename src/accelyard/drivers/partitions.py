"""Turn a card's deployable into one for each of its partitions."""

from msgspec.structs import replace

from accelyard.model.hardware import Deployable, Handle
from accelyard.model.hardware.parts import PARTITION_CLASS, PARTITION_HANDLE, Part


def deployable_for(part: Part, whole: Deployable, address: str, **info: str) -> Deployable:
    """Return the partition's deployable. `info` says how a program reaches it."""
    return replace(
        whole,
        name=f"{whole.name}_{part.model}_{part.start}",
        resource_class=PARTITION_CLASS,
        traits=(*whole.traits, part.trait),
        handles=(Handle(PARTITION_HANDLE, {"id": part.id_on(address), **info}),),
        part=part,
    )
