"""Which units of which hosts are spoken for, and when, while a plan is being made."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from accelyard.model.queue.terms import NEVER, Host, HostKind, Units, Waiter, Way, Window


class Booking(NamedTuple):
    """Units that no later waiter may hold at any time after `start` and before `end`."""

    units: Units
    start: float
    end: float
    waiter_id: int


class Opening(NamedTuple):
    start: float
    units: Units


class Calendar:
    def __init__(self, hosts: Iterable[Host]) -> None:
        self.hosts: dict[int, Host] = {}
        self.of_kind: dict[HostKind, list[Host]] = defaultdict(list)
        self.free: dict[int, Units] = {}
        # The hosts that have free units: their kind -> those units -> the hosts, by id.
        self.with_room: dict[HostKind, dict[Units, dict[int, Host]]] = defaultdict(dict)
        # For each host: what has been started or booked on it in this plan.
        self._booked: dict[int, list[Booking]] = {}
        self._advisory: dict[int, Units] = {}
        # What is kept for waiters whose start is uncertain, on a whole kind or on one host.
        self._kept: dict[HostKind | int, dict[Units, Booking]] = {}
        # How much work the searches for openings have taken.
        self.steps = 0
        for host in hosts:
            self.hosts[host.id] = host
            self.of_kind[host.kind].append(host)
            free = host.kind.usable
            for units, _ in host.busy:
                free &= ~units
            self._set_free(host, free)

    def ahead(self, where: HostKind | int) -> list[Booking]:
        """Return what is booked or kept on a whole kind, or on one host alone."""
        kept = self._kept.get(where)
        booked = self._booked.get(where, []) if isinstance(where, int) else []
        return [*kept.values(), *booked] if kept else booked

    def spoken_for(self, where: HostKind | int, until: float) -> Units:
        """Return the units that a waiter ahead needs before that time."""
        units = 0
        for booking in self.ahead(where):
            if booking.start < until:
                units |= booking.units
        return units

    def first_opening(self, host: Host, way: Way, waiter: Waiter, not_before: float) -> Opening:
        """Return the first time at which the waiter could start there, and the units open then."""
        kind, longest = host.kind, waiter.longest
        # Each is closed to a start that is after its first time and before its second.
        closed = [(units, -NEVER, end) for units, end in host.busy if end > not_before]
        closed += [
            (units, start - longest, end)
            for where in (kind, host.id)
            for units, start, end, _ in self.ahead(where)
            if end > not_before
        ]
        closed += [
            (units, start - waiter.duration, end)
            for units, start, end, project in kind.reserved
            if project != waiter.project
        ]
        for time in sorted({not_before, *(end for *_, end in closed if not_before < end < NEVER)}):
            self.steps += len(closed) + 10
            still_open = kind.usable & way.among
            for units, after, before in closed:
                if after < time < before:
                    still_open &= ~units
            if way.fits(still_open):
                return Opening(time, still_open)
        return Opening(NEVER, 0)

    def is_certain(self, host: Host, units: Units) -> bool:
        """Return whether all that comes first on these units must end on time."""
        doubtful = host.advisory | self._advisory.get(host.id, 0)
        for where in (host.kind, host.id):
            for kept in self._kept.get(where, ()):
                doubtful |= kept
        return not units & doubtful

    def start(self, host: Host, units: Units, waiter: Waiter) -> None:
        self._set_free(host, self.free[host.id] & ~units)
        self.book(host, units, waiter, 0)

    def book(self, host: Host, units: Units, waiter: Waiter, start: float) -> None:
        units &= ~_others_now(host.kind, waiter)
        booking = Booking(units, start, start + waiter.duration, waiter.id)
        self._booked.setdefault(host.id, []).append(booking)
        if not waiter.firm:
            self._advisory[host.id] = self._advisory.get(host.id, 0) | units

    def keep(self, kind: HostKind, units: Units, waiter: Waiter, start: float) -> None:
        """Have these units free at the waiter's start, or from now on if that is not known.

        It holds on every host of the kind, unless the waiter is tied to one.
        """
        units &= ~_others_now(kind, waiter)
        kept = self._kept.setdefault(kind if waiter.host is None else waiter.host, {})
        new = Booking(units, 0 if start == NEVER else start, start, waiter.id)
        old = kept.get(units, new)
        kept[units] = (old if old.start <= new.start else new)._replace(end=max(old.end, new.end))

    def _set_free(self, host: Host, free: Units) -> None:
        groups = self.with_room[host.kind]
        if before := self.free.get(host.id):
            del groups[before][host.id]
            if not groups[before]:
                del groups[before]
        self.free[host.id] = free
        if free:
            groups.setdefault(free, {})[host.id] = host


def reserved_against(kind: HostKind, waiter: Waiter, start: float = 0) -> Units:
    """Return the units that another project's reservation needs before the waiter would end."""
    units, end = 0, start + waiter.duration
    for window in kind.reserved:
        if window.project != waiter.project and window.start < end and start < window.end:
            units |= window.units
    return units


def reserved_for(kind: HostKind, waiter: Waiter) -> Units:
    """Return the units that are reserved for the waiter's project at this moment."""
    return _reserved_now(window for window in kind.reserved if window.project == waiter.project)


def _others_now(kind: HostKind, waiter: Waiter) -> Units:
    """Return the units that another project has reserved now. No waiter keeps it from them."""
    return _reserved_now(window for window in kind.reserved if window.project != waiter.project)


def _reserved_now(windows: Iterable[Window]) -> Units:
    units = 0
    for window in windows:
        if window.start <= 0 < window.end:
            units |= window.units
    return units
