"""Decide which waiters start now and where, and why and how long the others wait.

Waiters are taken in order. One that cannot start books the cards on which it should start first.
If that start hangs on an end that is advisory or unknown, any other suitable cards may turn out to
be free first, so all of them are kept for it. A later waiter gets a booked or kept card only if it
is sure to have been released by then. So nobody is delayed by a waiter behind them.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from accelyard.model.allocation.needs import CardFacts
from accelyard.model.allocation.queue_status import WaitCause
from accelyard.model.queue.calendar import Calendar, reserved_against, reserved_for
from accelyard.model.queue.on_demand import Shaper
from accelyard.model.queue.quota_use import QuotaUse
from accelyard.model.queue.terms import (
    NEVER,
    Charge,
    Demand,
    Host,
    HostKind,
    Plan,
    Start,
    Stay,
    Units,
    Waiter,
    Way,
)

# The search for starting times ends after so much work. Those further back are then treated as if
# their start were unknown, which delays none of them.
MAX_STEPS = 150_000
MAX_OTHER_HOSTS = 3

_Ways = dict[HostKind, list[Way]]
# A time before which a waiter cannot start on a host, the host's id, and which of the ways.
_Candidate = tuple[float, int, int]


class _Ask(NamedTuple):
    """What decides where a waiter may go, apart from its length."""

    demand: Demand
    host: int | None
    # What its quotas forbid for now.
    barred: frozenset[Charge]
    # Its project, if that has a reservation.
    project: str | None


class _Room(NamedTuple):
    host: Host
    way: Way
    units: Units


def plan(
    waiters: Iterable[Waiter],
    hosts: Iterable[Host],
    quotas: QuotaUse | None = None,
    shaper: Shaper | None = None,
) -> Plan:
    """Plan for waiters that are in the order of the queue. `shaper` may change cards for them."""
    return _Planner(Calendar(hosts), quotas, shaper).run(waiters)


class _Planner:
    def __init__(self, calendar: Calendar, quotas: QuotaUse | None, shaper: Shaper | None) -> None:
        self._calendar = calendar
        self._shaper = shaper
        self._quotas = quotas
        self._plan = Plan()
        self._reserving = {window.project for kind in calendar.of_kind for window in kind.reserved}
        self._ways = cache(self._find_ways)
        self._ranked = cache(self._rank_ways)
        self._charges = cache(self._find_charges)
        self._candidates = cache(self._find_candidates)
        self._soonest = cache(self._find_soonest)
        # Room only shrinks in a plan, so what has found none need not look again, unless shorter.
        self._no_room: dict[_Ask, tuple[float, float, WaitCause]] = {}
        self._searches: dict[
            tuple[_Ask, float, float], tuple[list[_Candidate], Iterator[_Candidate]]
        ] = {}
        self._kept_from_now: set[tuple[_Ask, float]] = set()

    def run(self, waiters: Iterable[Waiter]) -> Plan:
        tied = []
        consider = partial(self._shape_for, self._shaper) if self._shaper else self._consider
        for waiter in waiters:
            if stay := consider(waiter):
                self._plan.stays.append(stay)
                if waiter.host is not None and stay.cause is not WaitCause.QUOTA:
                    tied.append(stay)
        self._find_other_hosts(tied)
        return self._plan

    def _shape_for(self, shaper: Shaper, waiter: Waiter) -> Stay | None:
        """Consider a waiter for which a card might be cut or put together."""
        calendar, quotas = self._calendar, self._quotas
        if stay := shaper.serve(waiter, calendar, quotas, partial(self._best_room, waiter)):
            return stay
        if stay := self._consider(waiter):
            shaper.keep_for(stay, calendar, quotas)
        return stay

    def _best_room(self, waiter: Waiter) -> tuple[Sequence[CardFacts], bool] | None:
        """Return the cards on which the waiter could start now, and whether it reserved them."""
        host = None if waiter.host is None else self._calendar.hosts.get(waiter.host)
        if not (charges := self._charges(waiter.demand, host and host.kind)):
            return None
        barred = frozenset(self._quotas.refusals(waiter, charges) if self._quotas else ())
        ask = _Ask(waiter.demand, waiter.host, barred, self._reserving_project(waiter))
        for own in (True, False) if ask.project else (False,):
            for room in self._rooms(waiter, ask, set(), own=own):
                return room.way.charge.cards, own
        return None

    def _consider(self, waiter: Waiter) -> Stay | None:
        host = None if waiter.host is None else self._calendar.hosts.get(waiter.host)
        charges = self._charges(waiter.demand, host and host.kind)
        if not charges or (waiter.host is not None and not host):
            return Stay(waiter, WaitCause.OUT_OF_SERVICE)
        quotas, project = self._quotas, self._reserving_project(waiter)
        refusals = quotas.refusals(waiter, charges) if quotas else {}
        if quotas and len(refusals) == len(charges):
            # It keeps no cards from others, since it could not have them.
            if len(quotas.promised(waiter, charges)) == len(charges):
                # Nor any quota from its project's shorter claims, since its wait may be days.
                return Stay(waiter, WaitCause.QUOTA, NEVER, refusals[charges[0]])
            start = quotas.room_at(waiter, charges[0])
            if start < NEVER:
                ask = _Ask(waiter.demand, waiter.host, frozenset(), project)
                start = max(start, self._first_start(waiter, ask)[0])
            quotas.take(waiter, charges[0], start)
            return Stay(waiter, WaitCause.QUOTA, start, refusals[charges[0]])
        ask = _Ask(waiter.demand, waiter.host, frozenset(refusals), project)
        if (cause := self._try_to_start(waiter, ask)) is None:
            return None
        start, charge = self._book(waiter, ask)
        if quotas:
            charge = charge or next(each for each in charges if each not in refusals)
            quotas.take(waiter, charge, start)
        return Stay(waiter, cause, start)

    def _reserving_project(self, waiter: Waiter) -> str | None:
        return waiter.project if waiter.project in self._reserving else None

    def _try_to_start(self, waiter: Waiter, ask: _Ask) -> WaitCause | None:
        """Start the waiter if it may start now, and otherwise return why not."""
        duration = self._stated(waiter)
        if (failed := self._no_room.get(ask)) and (
            waiter.longest >= failed[0] and duration >= failed[1]
        ):
            return failed[2]
        causes: set[WaitCause] = set()
        # A project draws on its reservation before it takes what others could have.
        room = next(self._rooms(waiter, ask, causes, own=True), None) if ask.project else None
        if not room and (room := next(self._rooms(waiter, ask, causes), None)):
            room = self._sparing(room, waiter, ask)
        if not room:
            telling = (WaitCause.BEHIND, WaitCause.RESERVED)
            cause = next((cause for cause in telling if cause in causes), WaitCause.BUSY)
            self._no_room[ask] = (waiter.longest, duration, cause)
            return cause
        host, units = room.host, room.way.pick(room.units)
        ahead = [*self._calendar.ahead(host.kind), *self._calendar.ahead(host.id)]
        if passed := [(each.start, each.waiter_id) for each in ahead if each.units & units]:
            needed_at, passed_id = min(passed)
            start = Start(waiter, host.id, units, units, room.way.charge, (passed_id, needed_at))
        else:
            unwanted = room.units
            for booking in ahead:
                unwanted &= ~booking.units
            start = Start(waiter, host.id, units, unwanted, room.way.charge)
        self._plan.starts.append(start)
        self._calendar.start(host, units, waiter)
        if self._quotas:
            self._quotas.take(waiter, room.way.charge, 0)
        return None

    def _sparing(self, best: _Room, waiter: Waiter, ask: _Ask) -> _Room:
        """Prefer cards that are promised to nobody for later, since the waiter might overstay."""
        if not best.host.kind.reserved:
            return best
        for host, way, units in self._rooms(waiter, ask, set()):
            for window in host.kind.reserved:
                units &= ~window.units
            if way.fits(units):
                return _Room(host, way, units)
        return best

    def _rooms(
        self, waiter: Waiter, ask: _Ask, causes: set[WaitCause], *, own: bool = False
    ) -> Iterator[_Room]:
        """Yield where the waiter could start now, the best place first, and note what hinders.

        With `own` it looks only at what its project has reserved.
        """
        calendar = self._calendar
        if ask.host is None:
            ranked = self._ranked(ask.demand, ask.barred)
        else:
            only = calendar.hosts[ask.host]
            ranked = [(only.kind, way) for way in self._ways_of(ask)[only.kind]]
        for kind, way in ranked:
            groups = calendar.with_room[kind]
            if ask.host is not None:
                groups = {calendar.free[only.id]: {only.id: only}}
            for free in sorted(groups, key=int.bit_count) if groups else ():
                if not way.fits(units := free & reserved_for(kind, waiter) if own else free):
                    continue
                if not way.fits(units := units & way.among & ~reserved_against(kind, waiter)):
                    causes.add(WaitCause.RESERVED)
                    continue
                causes.add(WaitCause.BEHIND)
                if way.fits(units := units & ~calendar.spoken_for(kind, waiter.longest)):
                    for host in groups[free].values():
                        if way.fits(left := units & ~calendar.spoken_for(host.id, waiter.longest)):
                            yield _Room(host, way, left)

    def _book(self, waiter: Waiter, ask: _Ask) -> tuple[float, Charge | None]:
        """Set cards aside for a waiter that cannot start. Return when it should, and on what."""
        calendar = self._calendar
        start, room = self._first_start(waiter, ask)
        if room is None:
            if (key := (ask, self._stated(waiter))) not in self._kept_from_now:
                self._kept_from_now.add(key)
                self._keep(waiter, ask, NEVER)
            return NEVER, None
        units = room.way.pick(room.units)
        if not calendar.is_certain(room.host, units):
            self._keep(waiter, ask, start)
        calendar.book(room.host, units, waiter, start)
        return start, room.way.charge

    def _keep(self, waiter: Waiter, ask: _Ask, start: float) -> None:
        for kind, ways in self._ways_of(ask).items():
            self._calendar.steps += 10
            units = kind.usable & ~reserved_against(kind, waiter, 0 if start == NEVER else start)
            for way in ways:
                if way.fits(units):
                    self._calendar.keep(kind, units & way.among, waiter, start)

    def _first_start(self, waiter: Waiter, ask: _Ask) -> tuple[float, _Room | None]:
        """Find where the waiter can start first, by the ends that claims have stated.

        Each host has a time before which it cannot. Bookings only put such a time off, so a host
        is looked at again only when its time is the earliest.
        """
        calendar, ways = self._calendar, self._ways(ask.demand, ask.barred)
        if calendar.steps > MAX_STEPS:
            return NEVER, None
        if not (search := self._searches.get(key := (ask, waiter.longest, self._stated(waiter)))):
            search = self._searches[key] = ([], iter(self._candidates(ask)))
        heap, unseen = search
        while calendar.steps <= MAX_STEPS:
            # The hosts come in order, so with one more at each step the heap has the earliest.
            if candidate := next(unseen, None):
                heapq.heappush(heap, candidate)
            if not heap:
                break
            not_before, host_id, index = heap[0]
            host = calendar.hosts[host_id]
            way = ways[host.kind][index]
            start, units = calendar.first_opening(host, way, waiter, not_before)
            if start == not_before:
                return start, _Room(host, way, units)
            heapq.heappop(heap)
            if start < NEVER:
                heapq.heappush(heap, (start, host_id, index))
        return NEVER, None

    def _find_candidates(self, ask: _Ask) -> list[_Candidate]:
        candidates: list[_Candidate] = []
        for kind, ways in self._ways_of(ask).items():
            for index, way in enumerate(ways):
                if ask.host is None:
                    candidates += self._soonest(kind, way.among, way.count, index)
                else:
                    candidates.append((0, ask.host, index))
        self._calendar.steps += len(candidates) // 4
        return sorted(candidates)

    def _find_soonest(
        self, kind: HostKind, among: Units, count: int, index: int
    ) -> list[_Candidate]:
        """For each host of a kind, return when its holders will have left so many of the units."""
        soonest, spare = [], (kind.usable & among).bit_count() - count
        for host in self._calendar.of_kind[kind]:
            time, held = 0.0, 0
            for units, end in sorted(host.busy, key=itemgetter(1), reverse=True):
                if (held := held + (units & among).bit_count()) > spare:
                    time = end
                    break
            if time < NEVER:
                soonest.append((time, host.id, index))
        return sorted(soonest)

    def _find_other_hosts(self, tied: list[Stay]) -> None:
        """Tell those that are tied to a host where else they could start, and delay nobody."""
        found: dict[tuple[_Ask, float, float], list[int]] = {}
        # What finds no room finds none for longer either.
        nowhere: dict[tuple[_Ask, float], float] = {}
        for stay in tied:
            waiter = stay.waiter
            ask = _Ask(waiter.demand, None, frozenset(), self._reserving_project(waiter))
            shortest = nowhere.get((ask, stated := self._stated(waiter)))
            if shortest is not None and waiter.longest >= shortest:
                continue
            if (key := (ask, waiter.longest, stated)) not in found:
                rooms = islice(self._rooms(waiter, ask, set()), MAX_OTHER_HOSTS + 1)
                found[key] = list(dict.fromkeys(room.host.id for room in rooms))
            if hosts := found[key]:
                stay.other_hosts = [key for key in hosts if key != waiter.host][:MAX_OTHER_HOSTS]
            else:
                nowhere[ask, stated] = waiter.longest

    def _stated(self, waiter: Waiter) -> float:
        """Return the waiter's duration, if any reservation makes that matter."""
        return waiter.duration if self._reserving else NEVER

    def _ways_of(self, ask: _Ask) -> _Ways:
        ways = self._ways(ask.demand, ask.barred)
        if ask.host is None:
            return ways
        kind = self._calendar.hosts[ask.host].kind
        return {kind: ways[kind]}

    def _find_ways(self, demand: Demand, barred: frozenset[Charge]) -> _Ways:
        """Return the ways in which each kind of host could meet the demand once claims end."""
        ways = {
            kind: [
                way
                for way in sorted(demand.ways(kind.layout), key=lambda way: way.rank)
                if way.charge not in barred and way.fits(kind.usable)
            ]
            for kind in self._calendar.of_kind
        }
        return {kind: usable for kind, usable in ways.items() if usable}

    def _rank_ways(self, demand: Demand, barred: frozenset[Charge]) -> list[tuple[HostKind, Way]]:
        """Order the ways by what the demand likes, and then so that idle hosts are left whole."""

        def rank(option: tuple[HostKind, Way]) -> tuple[tuple[int, ...], int]:
            free = map(int.bit_count, self._calendar.with_room[option[0]])
            return option[1].rank, min(free, default=0)

        ways = self._ways(demand, barred)
        return sorted(((kind, way) for kind in ways for way in ways[kind]), key=rank)

    def _find_charges(self, demand: Demand, kind: HostKind | None) -> list[Charge]:
        """Return what the demand may cost on one kind of host, or on any."""
        ways = self._ways(demand, frozenset())
        chosen = [ways.get(kind, [])] if kind else ways.values()
        return list(dict.fromkeys(way.charge for each in chosen for way in each))
