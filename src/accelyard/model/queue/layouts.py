"""Describe a host's deployables as the planner's units, and a need or a profile as its ways."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from msgspec.structs import replace

from accelyard.model.allocation import capacity, need_fit
from accelyard.model.allocation import link_choice as links
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.allocation.needs import CardFacts, Need, facts_of
from accelyard.model.allocation.profiles import Group, amounts, bitstream_requests
from accelyard.model.inventory.device_state import DeviceState
from accelyard.model.queue.terms import Units, Way, charge_for

# A need, or a profile's groups in a form that can be a key.
Wanted = Need | tuple[tuple[tuple[str, str], ...], ...]

# The host will soon say that such a unit is free, or that it is not.
_SETTLING = (DeviceState.CHECKING, DeviceState.PENDING_CLEANING, DeviceState.CLEANING)
# Such a unit should come back, though nobody knows when.
_OCCUPIED = (
    DeviceState.IN_USE,
    DeviceState.PROGRAMMING,
    DeviceState.RESETTING,
    DeviceState.DIAGNOSING,
)
IN_SERVICE = (DeviceState.ALLOCATED, *_SETTLING, *_OCCUPIED)


class Layout:
    """The deployables of hosts that are alike, with a run of units for each."""

    def __init__(self, deployables: Sequence[DeployableCapacity]) -> None:
        self.deployables = [deployable.for_claims() for deployable in deployables]
        self.facts = [facts_of(deployable.offer) for deployable in deployables]
        # For each deployable: all its units, and those that are held.
        self.units: list[Units] = []
        self.held: list[Units] = []
        self.usable = self.settling = self.occupied = 0
        first = 0
        for deployable in self.deployables:
            total, free = deployable.offer.total, deployable.free
            self.units.append(units := _run(first, total))
            self.held.append(held := units & _run(first + free, deployable.held))
            if deployable.state in IN_SERVICE and not deployable.offer.host_driver_problem:
                self.usable |= _run(first, free) | held
                self.occupied |= held
                if deployable.state in _SETTLING:
                    self.settling |= _run(first, free)
                elif deployable.state in _OCCUPIED:
                    self.usable |= units
                    self.occupied |= units & ~_run(first, free)
            first += total
        self.may_be_cut = any(deployable.cuts for deployable in deployables)
        self.ways = lru_cache(256)(self._find_ways)

    def amounts(self, units: Units) -> list[int]:
        """Return how many of these units each deployable has."""
        return [(units & own).bit_count() for own in self.units]

    def _find_ways(self, wanted: Wanted) -> list[Way]:
        if isinstance(wanted, Need):
            return [way for pool in self._pools(wanted) for way in self._ways_in(wanted, pool)]
        groups = [dict(group) for group in wanted]
        return [self._way_for_profile(groups)] if capacity.suits(groups, self.deployables) else []

    def _pools(self, need: Need) -> list[list[DeployableCapacity]]:
        return [pool for pool in need_fit.pools(need, self.deployables) if len(pool) >= need.count]

    def _ways_in(self, need: Need, pool: list[DeployableCapacity]) -> list[Way]:
        """Return a way for each linked set that is large enough, and one for all the pool.

        The first rank better, so that linked cards on any host go before unlinked ones.
        """
        sets = [cards for cards in links.by_set(pool) if len(cards) >= need.count > 1]
        ways = [self._way_for_need(replace(need, linked=True), cards) for cards in sets]
        if need.needs_links or (sets and len(sets[0]) == len(pool) and not links.is_mesh(pool)):
            return ways
        return [*ways, self._way_for_need(need, pool)]

    def _way_for_need(self, need: Need, pool: list[DeployableCapacity]) -> Way:
        liked = min(need.preference(facts_of(card.offer)) for card in pool)
        return Way(
            among=self._units_of(pool),
            count=need.count,
            charge=charge_for(tuple(facts_of(card.offer) for card in pool[: need.count])),
            pick=self._picker(lambda host: need_fit.choose(need, {0: host}), [1] * need.count),
            interchangeable=not (need.needs_links and links.is_mesh(pool)),
            rank=(*liked, not need.needs_links),
        )

    def _way_for_profile(self, groups: list[Group]) -> Way:
        useful = [each for each in self.deployables if any(map(each.may_serve, groups))]
        sizes = [sum(amounts(group).values()) for group in groups]
        plain = sizes[0] == 1 and not bitstream_requests(groups[0])
        return Way(
            among=self._units_of(useful),
            count=sum(sizes),
            charge=charge_for(tuple(map(self._share_for, groups))),
            pick=self._picker(lambda host: capacity.choose(groups, {0: host}), sizes),
            interchangeable=plain and all(group == groups[0] for group in groups),
        )

    def _share_for(self, group: Group) -> CardFacts:
        """Estimate what a group counts for. The transaction that takes the cards counts exactly."""
        offer = next(each.offer for each in self.deployables if each.may_serve(group))
        facts, part = facts_of(offer), sum(amounts(group).values()) / (offer.total or 1)
        return facts._replace(share=facts.share * part)

    def _units_of(self, chosen: list[DeployableCapacity]) -> Units:
        ids = {deployable.offer.deployable_id for deployable in chosen}
        pairs = zip(self.deployables, self.units, strict=True)
        return sum(units for deployable, units in pairs if deployable.offer.deployable_id in ids)

    def _picker(
        self,
        choose: Callable[[list[DeployableCapacity]], tuple[int, list[DeployableCapacity]] | None],
        sizes: list[int],
    ) -> Callable[[Units], Units]:
        """Turn the choice that any claim makes on a host into a choice of units."""

        @cache
        def pick(offered: Units) -> Units:
            host = [
                replace(each, free=free, held=each.held if free < each.offer.total else 0)
                for each, free in zip(self.deployables, self.amounts(offered), strict=True)
            ]
            if not (choice := choose(host)):
                return 0
            wanted = Counter[int]()
            for chosen, size in zip(choice[1], sizes, strict=True):
                wanted[chosen.offer.deployable_id] += size
            return sum(
                lowest(offered & units, wanted[each.offer.deployable_id])
                for each, units in zip(self.deployables, self.units, strict=True)
            )

        return pick


def lowest(units: Units, count: int) -> Units:
    """Return the first `count` of these units."""
    rest = units
    for _ in range(count):
        rest &= rest - 1
    return units ^ rest


def size_of(wanted: Wanted) -> int:
    """Return how many units are asked for."""
    if isinstance(wanted, Need):
        return wanted.count
    return sum(sum(amounts(dict(group)).values()) for group in wanted)


def _run(first: int, count: int) -> Units:
    return ((1 << count) - 1) << first
