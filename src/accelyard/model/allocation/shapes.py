"""What a card that is cut on demand could be, as deployables that do not exist yet."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.hardware import HandleKind, mig
from accelyard.model.hardware.mig import MigInstance, MigProfile
from accelyard.model.hardware.parts import PARTITION_CLASS, PARTITION_HANDLE, Part
from accelyard.model.inventory.device_state import DeviceState

_WHOLE_CLASS = "PGPU"


def as_whole(card: DeployableCapacity) -> DeployableCapacity:
    """Return the card of this deployable as it would be whole and free."""
    traits = card.traits - {card.offer.part.trait} if card.offer.part else card.traits
    offer = replace(card.offer, resource_class=_WHOLE_CLASS, handle_type=HandleKind.PCI, part=None)
    return replace(card, offer=offer, traits=traits, free=1, held=0, state=DeviceState.ALLOCATED)


def as_instance(card: DeployableCapacity, profile: MigProfile, start: int) -> DeployableCapacity:
    """Return a free instance of that profile, on the card of this deployable."""
    whole = as_whole(card)
    part = Part(
        model=profile.name,
        start=start,
        size=profile.size,
        slots=mig.slot_count(card.cuts),
        memory_mib=profile.memory_mib,
        used_alone=True,
    )
    offer = replace(
        whole.offer, resource_class=PARTITION_CLASS, handle_type=PARTITION_HANDLE, part=part
    )
    return replace(whole, offer=offer, traits=whole.traits | {part.trait})


def instance_of(card: DeployableCapacity) -> MigInstance | None:
    """Return the MIG instance that this deployable is, or None if it is the whole card."""
    part = card.offer.part
    return MigInstance(profile=part.model, start=part.start, size=part.size) if part else None


def other_shapes(host: Sequence[DeployableCapacity]) -> Iterator[list[DeployableCapacity]]:
    """Yield the host with all such cards whole, and then with all cut into each profile."""
    cards = {card.offer.address: card for card in host if card.cuts}.values()
    if not cards:
        return
    fixed = [card for card in host if not card.cuts]
    yield [*fixed, *map(as_whole, cards)]
    for name in dict.fromkeys(profile.name for card in cards for profile in card.cuts):
        instances = [
            as_instance(card, profile, start)
            for card in cards
            for profile in card.cuts
            if profile.name == name
            for start in profile.starts[: mig.how_many_fit(profile, ())]
        ]
        yield [*fixed, *instances]
