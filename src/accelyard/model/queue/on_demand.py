"""Cut cards into MIG instances, and put them together again, as the queue's waiters need.

The planner asks here about each waiter in its turn. So a card changes for the first waiter that it
can serve, and is kept from those behind one that waits for it to empty. Nothing changes unless a
waiter needs it, and what was made for one is not undone before it has had time to start.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, cast

from msgspec.structs import replace

from accelyard.model.allocation import capacity, need_fit, shapes
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.allocation.needs import CardFacts, Need, card_facts, facts_of
from accelyard.model.allocation.profiles import amounts
from accelyard.model.allocation.queue_status import WaitCause
from accelyard.model.queue.calendar import Calendar
from accelyard.model.queue.flexible_cards import Change, Flexible, Make, Shape, Step, on_host
from accelyard.model.queue.layouts import Layout, Wanted, lowest, size_of
from accelyard.model.queue.quota_use import QuotaUse
from accelyard.model.queue.terms import NEVER, Charge, Host, Stay, Units, Waiter, charge_for

_Cards = dict[str, Flexible]
_Rank = tuple[int, ...]
# Cards that are free for a waiter, and whether its project has reserved them.
_Room = tuple[Sequence[CardFacts], bool]


class _Kind(NamedTuple):
    """A shape in which some of a host's cards could meet a demand, were they all free."""

    # The name of a MIG profile, or None for whole cards.
    profile: str | None
    rank: _Rank
    charge: Charge


class _Option(NamedTuple):
    """Steps after which a waiter can start on a host."""

    kind: _Kind
    steps: list[Step]
    # The host's cards after them, and the units that the waiter takes or that they undo.
    cards: _Cards
    units: Units


_Places = list[tuple[Host, Wanted, list[_Kind]]]


class _Candidates:
    """The hosts and shapes that may serve one demand, in a heap by the least that each could cost.

    A cost only rises in a plan, unless a card of that host has been given another shape.
    """

    def __init__(self, places: _Places, barred: Container[Charge]) -> None:
        self._places = {
            host.id: (host, wanted, [kind for kind in kinds if kind.charge not in barred])
            for host, wanted, kinds in places
        }
        self._heap: list[tuple[_Rank, list[tuple[int, ...]], int, int]] = []
        for host, _, _ in places:
            self.look_again(host)

    def look_again(self, host: Host) -> None:
        if place := self._places.get(host.id):
            for index, kind in enumerate(place[2]):
                heapq.heappush(self._heap, (kind.rank, [], index, host.id))

    def best(
        self,
        find: Callable[[Host, Wanted, _Kind], _Option | None],
        is_good: Callable[[_Rank], bool],
    ) -> tuple[Host, _Option] | None:
        """Return the best shape's cheapest option, if that shape is good enough."""
        while self._heap and is_good(self._heap[0][0]):
            entry = rank, least, index, host_id = self._heap[0]
            while self._heap and self._heap[0] == entry:
                heapq.heappop(self._heap)
            host, wanted, kinds = self._places[host_id]
            if option := find(host, wanted, kinds[index]):
                cost = sorted((step.cost for step in option.steps), reverse=True)
                heapq.heappush(self._heap, (rank, cost, index, host_id))
                if cost == least:
                    return host, option
        return None


class Shaper:
    def __init__(
        self,
        hosts: Iterable[tuple[Host, Layout, Mapping[str, Shape]]],
        waiters: Iterable[Waiter],
    ) -> None:
        """`hosts` has those with cards that may change now, and the cards' shapes by address."""
        self._hosts: dict[int, Host] = {}
        self._layouts: dict[int, Layout] = {}
        self._cards: dict[int, _Cards] = {}
        unlike = {_key(waiter): waiter for waiter in waiters}.values()
        for host, layout, known in hosts:
            checked = {
                address: shape._replace(is_fresh=_is_awaited(host, layout, address, unlike))
                for address, shape in known.items()
                if shape.is_fresh
            }
            if cards := on_host(layout, {**known, **checked}):
                self._hosts[host.id], self._layouts[host.id] = host, layout
                self._cards[host.id] = cards
        self._found: dict[object, _Places] = {}
        self._charges: dict[object, list[Charge]] = {}
        self._candidates: dict[object, _Candidates] = {}
        # The demands for which all that suits them has been kept.
        self._kept: set[object] = set()

    def changes(self) -> list[Change]:
        """Return what must be asked of the cards, for all the waiters so far."""
        cards = (card for host in self._cards.values() for card in host.values())
        return list(filter(None, (card.change for card in cards)))

    def serve(
        self,
        waiter: Waiter,
        calendar: Calendar,
        quotas: QuotaUse | None,
        room: Callable[[], _Room | None],
    ) -> Stay | None:
        """Have cards change for the waiter, if that lets it start, or spares a larger card.

        `room` returns the cards on which it could start as things are.
        """
        if not (places := self._places(waiter)):
            return None
        barred = quotas.refusals(waiter, self._charges[_key(waiter)]) if quotas else {}
        if (key := (_key(waiter), frozenset(barred))) not in self._candidates:
            self._candidates[key] = _Candidates(places, barred)
        candidates = self._candidates[key]
        beats = _beats(places[0][1], room())
        best = candidates.best(partial(self._option, calendar), lambda rank: beats(rank, None))
        if not best or not all(beats(best[1].kind.rank, step) for step in best[1].steps):
            return None
        host, option = best
        self._cards[host.id] = option.cards
        for others in self._candidates.values():
            others.look_again(host)
        calendar.start(host, option.units, waiter)
        if quotas:
            quotas.take(waiter, option.kind.charge, 0)
        return Stay(waiter, WaitCause.RESHAPING)

    def keep_for(self, stay: Stay, calendar: Calendar, quotas: QuotaUse | None) -> None:
        """Keep from later waiters the cards that could serve this one once their holders go."""
        waiter = stay.waiter
        if stay.cause is WaitCause.RESHAPING or not (places := self._places(waiter)):
            return
        charges = self._charges[_key(waiter)]
        barred = quotas.refusals(waiter, charges) if quotas else {}
        if len(barred) == len(charges):
            if stay.cause is WaitCause.OUT_OF_SERVICE:
                stay.cause, stay.detail = WaitCause.QUOTA, barred[charges[0]]
            return
        if stay.cause in (WaitCause.OUT_OF_SERVICE, WaitCause.QUOTA):
            stay.cause, stay.detail, stay.start = WaitCause.BUSY, None, NEVER
        if (key := (_key(waiter), frozenset(barred))) in self._kept:
            return
        self._kept.add(key)
        for host, _, kinds in places:
            if names := {kind.profile for kind in kinds if kind.charge not in barred}:
                self._cards[host.id] = {
                    address: _keep(card, names, calendar, host, stay)
                    for address, card in self._cards[host.id].items()
                }

    def _places(self, waiter: Waiter) -> _Places:
        """Return the hosts on which a change could ever serve the waiter, and in which shapes."""
        if (key := _key(waiter)) not in self._found:
            asked = ((host, _wanted_on(waiter, host)) for host in self._hosts.values())
            self._found[key] = [
                (host, wanted, kinds)
                for host, wanted in asked
                if wanted is not None
                if (kinds := _kinds(self._layouts[host.id], wanted, (*self._cards[host.id],)))
            ]
            charges = (kind.charge for *_, kinds in self._found[key] for kind in kinds)
            self._charges[key] = list(dict.fromkeys(charges))
        return self._found[key]

    def _option(
        self, calendar: Calendar, host: Host, wanted: Wanted, kind: _Kind
    ) -> _Option | None:
        # A waiter ahead counts on its units as they are, however far off its start is.
        taken = calendar.spoken_for(host.kind, NEVER) | calendar.spoken_for(host.id, NEVER)
        for window in host.kind.reserved:
            taken |= window.units
        return self._find_option(host.id, calendar.free[host.id] & ~taken, wanted, kind)

    def _find_option(
        self, host_id: int, free: Units, wanted: Wanted, kind: _Kind
    ) -> _Option | None:
        """Take the cheapest step, again and again, until the waiter fits."""
        layout, cards = self._layouts[host_id], dict(self._cards[host_id])
        steps: list[Step] = []
        undone = 0
        while len(steps) < size_of(wanted):
            useful = (card for card in cards.values() if _suits(wanted, card.made, kind.profile))
            possible = filter(None, (card.step_to(kind.profile, free) for card in useful))
            if not (step := min(possible, key=lambda step: step.cost, default=None)):
                return None
            steps.append(step)
            cards[step.card.address], undone = step.card, undone | step.undone
            counts = zip(layout.deployables, layout.amounts(free & ~undone), strict=True)
            real = [replace(deployable, free=count) for deployable, count in counts]
            if chosen := _choose(wanted, [*real, *(step.made for step in steps)]):
                amount = Counter[int]()
                for deployable, count in chosen:
                    amount[id(deployable.offer)] += count
                if not any(amount[id(step.made.offer)] for step in steps):
                    return None  # It fits as things are.
                taken = sum(
                    lowest(free & units, amount[id(deployable.offer)])
                    for deployable, units in zip(real, layout.units, strict=True)
                )
                return _Option(kind, steps, cards, taken | undone)
        return None


def _key(waiter: Waiter) -> object:
    return waiter.demand, waiter.host, waiter.waits


def _wanted_on(waiter: Waiter, host: Host) -> Wanted | None:
    """Return what the waiter asks for, or None if no card of that host may change for it."""
    if not waiter.waits or waiter.host not in (None, host.id):
        return None
    return cast(Wanted | None, waiter.demand.wanted_on(host.kind.layout))


def _is_awaited(host: Host, layout: Layout, address: str, waiters: Iterable[Waiter]) -> bool:
    """Return whether some waiter could use a free piece of that card as it is."""
    free = [card for card in layout.deployables if card.offer.address == address and card.free]
    asked = filter(None, (_wanted_on(waiter, host) for waiter in waiters))
    return any(_serves(wanted, card) for wanted in asked for card in free)


def _beats(wanted: Wanted, room: _Room | None) -> Callable[[_Rank, Step | None], bool]:
    """Return a test of whether a step toward a shape of some rank is better than that room.

    The shape must suit the waiter better, and no card is cut to spare a smaller one.
    """
    if room is None:
        return lambda _rank, _step: True
    cards, is_reserved = room
    if not isinstance(wanted, Need) or is_reserved:
        return lambda _rank, _step: False
    rank, largest = max(map(wanted.preference, cards)), max(card.sold_mib or 0 for card in cards)

    def beats(other: _Rank, step: Step | None) -> bool:
        cut = card_facts(step.made.offer).sold_mib if step and step.cuts_whole_card else 0
        return other < rank and (cut or 0) <= largest

    return beats


def _keep(
    card: Flexible, names: set[str | None], calendar: Calendar, host: Host, stay: Stay
) -> Flexible:
    """Keep a card for a waiter, from when it may be able to serve it."""
    if None not in names and names.isdisjoint(profile.name for profile in card.example.cuts):
        return card
    if not (card.shape.is_fresh or card.shape.is_changing):
        ends = [end for units, end in host.busy if units & card.all_units]
        # Any holder that leaves may make room for an instance, and all must go for a whole card.
        start = (max if names == {None} else min)(ends, default=NEVER)
        tied = replace(stay.waiter, host=host.id)
        calendar.keep(host.kind, card.all_units, tied, min(start, stay.start))
    return replace(card, is_kept=True)


@lru_cache(1024)
def _kinds(layout: Layout, wanted: Wanted, addresses: tuple[str, ...]) -> list[_Kind]:
    """List the shapes in which the cards at these addresses could help to meet the demand."""
    host = [
        replace(card, free=card.offer.total, held=0, cuts=card.cuts if is_ours else ())
        for card, units in zip(layout.deployables, layout.units, strict=True)
        if (is_ours := card.offer.address in addresses) or units & layout.usable
    ]
    kinds = []
    for variant in shapes.other_shapes(host):
        if not (made := [card for card in variant if card.cuts and _serves(wanted, card)]):
            continue
        if _choose(wanted, variant):
            facts = facts_of(made[0].offer)
            rank = wanted.preference(facts) if isinstance(wanted, Need) else ()
            # Of profiles with the same memory, the one with the fewest slices leaves most room.
            order = (facts.share, facts.partition or "")
            charge = charge_for((facts,) * size_of(wanted))
            kinds.append((order, _Kind(facts.partition, rank, charge)))
    return [kind for _, kind in sorted(kinds, key=lambda pair: pair[0])]


@lru_cache(4096)
def _suits(wanted: Wanted, make: Make, profile: str | None) -> bool:
    made = make(profile, None)
    return made is not None and _serves(wanted, made)


def _serves(wanted: Wanted, card: DeployableCapacity) -> bool:
    if isinstance(wanted, Need):
        return wanted.meets(facts_of(card.offer))
    return any(card.may_serve(dict(group)) for group in wanted)


def _choose(
    wanted: Wanted, host: Sequence[DeployableCapacity]
) -> list[tuple[DeployableCapacity, int]]:
    """Return what a claim would be given on the host: deployables, and how much of each."""
    if isinstance(wanted, Need):
        choice = need_fit.choose(wanted, {0: host})
        return [(card, 1) for card in choice[1]] if choice else []
    groups = [dict(group) for group in wanted]
    choice = capacity.choose(groups, {0: host})
    sizes = (sum(amounts(group).values()) for group in groups)
    return list(zip(choice[1], sizes, strict=True)) if choice else []
