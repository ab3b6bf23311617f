"""What the queue's planner is given, and what it answers.

A host's units are the bits of an integer: one for a whole card, and one for each share of a shared
one. Times are seconds from now, and a time that is not known is NEVER.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from accelyard.model.allocation.needs import CardFacts
from accelyard.model.allocation.queue_status import WaitCause

NEVER = math.inf

Units = int


class Window(NamedTuple):
    """A time for which a reservation gives some units to one project."""

    units: Units
    start: float
    end: float
    project: str


@dataclass(frozen=True, eq=False)
class HostKind:
    """Stands for hosts that differ only in which units claims hold, and until when."""

    # What `Demand.ways` is asked about.
    layout: Hashable
    # The units that are free, or will be when claims and cleaning end.
    usable: Units
    reserved: tuple[Window, ...] = ()


class Host(Struct, gc=False):
    id: int
    kind: HostKind
    # The usable units that are not free, and when they should be.
    busy: list[tuple[Units, float]]
    # Those of them that nothing will free on time, if their holder stays.
    advisory: Units = 0


@dataclass(frozen=True, eq=False)
class Charge:
    """The cards that count against a quota. Get one from `charge_for`."""

    cards: tuple[CardFacts, ...]


# Equal charges are one object, which is quicker to look up.
charge_for = lru_cache(4096)(Charge)


@dataclass(frozen=True, eq=False)
class Way:
    """One way to meet a demand on a kind of host, such as with one of its models."""

    among: Units
    count: int
    charge: Charge
    # Chooses the best `count` of the units that it is offered, or returns 0 if no choice will do.
    pick: Callable[[Units], Units]
    # Any `count` of `among` will do, so `pick` need not be asked whether there is a choice.
    interchangeable: bool = True
    # Where there is a choice, the lowest is taken.
    rank: tuple[int, ...] = ()

    def fits(self, units: Units) -> bool:
        units &= self.among
        return units.bit_count() >= self.count and (self.interchangeable or bool(self.pick(units)))


@dataclass(frozen=True, eq=False)
class Demand:
    """What is asked for. Waiters that ask for the same share one, which keeps a pass quick."""

    # The ways to meet it on hosts of a layout.
    ways: Callable[[Hashable], Sequence[Way]]
    # About how many cards it takes.
    size: float
    # The need or the profile itself, or None if it may not go to hosts of a layout.
    wanted_on: Callable[[Hashable], Hashable | None] = lambda _: None


class Waiter(Struct, frozen=True, gc=False):
    # Those that came earlier have lower ids.
    id: int
    project: str
    user: str
    demand: Demand
    # The one host that it may run on.
    host: int | None = None
    duration: float = NEVER
    # It is released when its duration is over. Any other claim may keep its cards for ever.
    firm: bool = False
    # How long it has been the first of its user's waiters.
    first_for: float = 0
    # False for a claim that is refused unless it can start now.
    waits: bool = True

    @property
    def longest(self) -> float:
        """The longest that it can keep its cards."""
        return self.duration if self.firm else NEVER


class Start(Struct, frozen=True, gc=False):
    waiter: Waiter
    host: int
    units: Units
    # Any of these, which include `units`, would do as well for the other waiters.
    room: Units
    charge: Charge
    # If it passes a waiter that these units are kept for: that one's id, and when it needs them.
    passes: tuple[int, float] | None = None


class Stay(Struct, gc=False):
    waiter: Waiter
    cause: WaitCause
    start: float = NEVER
    # Such as which quota it waits for.
    detail: str | None = None
    other_hosts: Sequence[int] = ()


@dataclass
class Plan:
    starts: list[Start] = field(default_factory=list)
    # Those that go on waiting, in the order of the queue.
    stays: list[Stay] = field(default_factory=list)
