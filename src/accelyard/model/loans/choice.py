"""Which cards must be lent together, and which of those bundles make up a count."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.allocation.needs import Need, facts_of
from accelyard.model.hardware import HandleKind
from accelyard.model.inventory.device_state import DeviceState
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.reservations.drawing import Tenure

T = TypeVar("T")


class Bundle(NamedTuple):
    """Cards of one host that are lent and returned together."""

    cards: tuple[DeployableCapacity, ...]

    @property
    def size(self) -> int:
        return len(self.cards)

    @property
    def host_id(self) -> int:
        return self.cards[0].offer.host_id

    @property
    def deployable_ids(self) -> frozenset[int]:
        return frozenset(card.offer.deployable_id for card in self.cards)

    @property
    def models(self) -> frozenset[str]:
        return frozenset(facts_of(card.offer).model for card in self.cards)

    @property
    def is_free(self) -> bool:
        return all(card.for_claims().free for card in self.cards)

    def meets(self, need: Need) -> bool:
        return all(can_be_lent(c.offer) and need.meets(facts_of(c.offer)) for c in self.cards)

    def is_barred(self, tenure: Tenure) -> bool:
        return any(map(tenure.is_barred_from, self.cards))


def can_be_lent(offer: DeployableStatus) -> bool:
    """Return whether a DRA driver can give it to one pod after another."""
    never_erased = offer.is_drive and not offer.cleaning
    is_function = offer.handle_kind in (HandleKind.PCI, HandleKind.TEST_PCI)
    return bool(is_function or offer.part) and not (offer.whole or never_erased)


def bundles(
    host: Sequence[DeployableCapacity],
    iommu_groups: Mapping[int, int],
    on_nvswitch: Collection[str],
) -> list[Bundle]:
    """Join the cards of one IOMMU group, and all those on a host's NVSwitches.

    `iommu_groups` is by device id, and `on_nvswitch` has addresses. A partition goes alone, since
    lending it changes no driver.
    """
    present = [card for card in host if not card.offer.missing_since]

    def group_of(card: DeployableCapacity) -> Hashable:
        return iommu_groups.get(card.offer.device_id, card.offer.device_uuid)

    whole = [card for card in present if not card.offer.part]
    switched = {group_of(card) for card in whole if card.offer.address in on_nvswitch}
    moved = {group_of(card) for card in whole}
    joined: dict[Hashable, list[DeployableCapacity]] = defaultdict(list)
    for card in present:
        group = group_of(card)
        if group not in moved:
            group = ("partition", card.offer.deployable_id)
        joined["nvswitch" if group in switched else group].append(card)
    return [Bundle(tuple(cards)) for cards in joined.values()]


def best_first(need: Need, tenure: Tenure, free: Iterable[Bundle]) -> list[Bundle]:
    """Order bundles as a claim would choose, so that a loan breaks into few idle hosts."""
    listed, room = list(free), defaultdict[int, int](int)
    for bundle in listed:
        room[bundle.host_id] += bundle.size

    def rank(bundle: Bundle) -> tuple[object, ...]:
        cards, on_host = bundle.cards, room[bundle.host_id]
        return (
            not all(map(tenure.draws_on, cards)),
            any(card.bookings for card in cards),
            max(need.preference(facts_of(card.offer)) for card in cards),
            any(card.state == DeviceState.CHECKING for card in cards),
            # The smallest host that has them all, or else the largest hosts.
            (0, on_host) if on_host >= need.count else (1, -on_host),
            bundle.host_id,
            cards[0].offer.numa_node or 0,
            cards[0].offer.address,
        )

    return sorted(listed, key=rank)


def totals(sizes: Iterable[int]) -> list[int]:
    """Return every count that some of these sizes add up to, the least first."""
    reach = 1
    for size in sizes:
        reach |= reach << size
    return [count for count in range(1, reach.bit_length()) if reach >> count & 1]


def exactly(count: int, sized: Sequence[tuple[T, int]]) -> list[T] | None:
    """Pick items whose sizes add up to the count, the earliest that can. None if none do."""
    mask, reach = (2 << count) - 1, [1]
    for _, size in reversed(sized):
        reach.append((reach[-1] | reach[-1] << size) & mask)
    if not reach.pop() >> count & 1:
        return None
    picked = []
    for (item, size), rest in zip(sized, reversed(reach), strict=True):
        if size <= count and rest >> (count - size) & 1:
            picked.append(item)
            count -= size
    return picked


def why_not_exactly(count: int, sizes: Sequence[int]) -> str:
    """Say which counts can be had, when there are enough cards and they do not add up."""
    possible = totals(sizes)
    nearest = [total for total in possible if total < count][-1:]
    nearest += [total for total in possible if total > count][:1]
    return (
        "The cards of an IOMMU group go together, and so do those of a host with NVSwitches. "
        f"Ask for {' or '.join(map(str, nearest))}."
    )
