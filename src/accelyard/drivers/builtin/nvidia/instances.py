"""Work out which of a card's MIG instances can be given to a holder."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from accelyard.drivers.builtin.nvidia import nvidia_smi
from accelyard.drivers.builtin.nvidia.mig import MigState
from accelyard.model.hardware.mig import slot_count
from accelyard.model.hardware.parts import Part


class Usable(NamedTuple):
    """A GPU instance that has one compute instance, which takes all of it."""

    part: Part
    uuid: str
    gpu_instance: int
    compute_instance: int


class Instances(NamedTuple):
    usable: list[Usable]
    # Why each of the others is not offered.
    warnings: list[str]


def of_card(
    card: nvidia_smi.Card, state: MigState, uuids: Mapping[tuple[str, int], tuple[str, str]]
) -> Instances | None:
    """Join the tool's three lists. Return None if they differ, as the card changed between them."""
    listed = {
        index: named for (at, index), named in uuids.items() if at == card.details["card_uuid"]
    }
    if listed.keys() != {device.number for device in card.mig_devices}:
        return None
    if not {device.gpu_instance for device in card.mig_devices}.issubset(state.ids.values()):
        return None
    found = list(_each(card, state, listed))
    return Instances(
        usable=[item for item in found if isinstance(item, Usable)],
        warnings=[item for item in found if isinstance(item, str)],
    )


def _each(
    card: nvidia_smi.Card, state: MigState, listed: Mapping[int, tuple[str, str]]
) -> Iterator[Usable | str]:
    for instance, number in state.ids.items():
        inside = [device for device in card.mig_devices if device.gpu_instance == number]
        if not inside:
            yield f"its {instance} is not offered, as it has no compute instance"
            continue
        device, (name, uuid) = inside[0], listed[inside[0].number]
        # Such compute instances, as `1c.3g.40gb`, share their memory.
        if len(inside) > 1 or "c." in name:
            yield f"its {instance} is not offered, as it is divided into compute instances"
            continue
        part = Part(
            model=instance.profile,
            start=instance.start,
            size=instance.size,
            slots=slot_count(state.card.profiles),
            memory_mib=device.partition.memory_mib,
            listed_as=device.partition.id,
            used_alone=True,
        )
        yield Usable(
            part=part, uuid=uuid, gpu_instance=number, compute_instance=device.compute_instance
        )
