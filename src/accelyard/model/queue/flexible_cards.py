"""A card that is cut on demand, and the steps that it can take while a plan is being made."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from accelyard.model.allocation import shapes
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.hardware import mig
from accelyard.model.hardware.mig import MigInstance
from accelyard.model.inventory.device_state import DeviceState
from accelyard.model.queue.layouts import IN_SERVICE, Layout
from accelyard.model.queue.terms import Units

# A card's instances, or None if it is whole.
Instances = tuple[MigInstance, ...] | None
# One of them, or None for the whole card.
Piece = MigInstance | None

# Returns a card whole, or an instance of a profile at a start or any. None if it lacks the profile.
Make = Callable[[str | None, int | None], DeployableCapacity | None]

_place_one = lru_cache(4096)(mig.place_one)


class Shape(NamedTuple):
    """What is stored of a card's layout."""

    record_id: int
    # What it has or, while it is changing, what it will have.
    instances: Instances
    is_changing: bool = False
    # It has just changed, and no holder has come for it yet.
    is_fresh: bool = False


class Change(NamedTuple):
    record_id: int
    before: Instances
    after: Instances


class Flexible(Struct, frozen=True, eq=False):
    shape: Shape
    # One of its deployables, and the unit of each of them.
    example: DeployableCapacity
    units: Mapping[Piece, Units]
    held: frozenset[Piece]
    made: Make
    # What it is to be, and which of that the waiters so far are to have.
    planned: Instances
    promised: frozenset[Piece] = frozenset()
    # A waiter waits for its holders to go, so it does not change for those behind that one.
    is_kept: bool = False

    @property
    def address(self) -> str:
        return self.example.offer.address

    @property
    def all_units(self) -> Units:
        return sum(self.units.values())

    @property
    def change(self) -> Change | None:
        """What to ask of it now. One that is changing takes no further request until it is done."""
        if self.shape.is_changing or self.planned == self.shape.instances:
            return None
        return Change(self.shape.record_id, before=self.shape.instances, after=self.planned)

    def step_to(self, name: str | None, free: Units) -> "Step | None":
        """Return the least change that gives one more instance of that profile, or the whole card.

        It undoes only pieces whose units are in `free`.
        """
        pieces: tuple[Piece, ...] = (None,) if self.planned is None else self.planned
        if self.shape.is_changing:
            for piece in pieces:
                if _name(piece) == name and piece not in self.held | self.promised:
                    return self._step(piece, self.planned, cost=(0,))
        may_undo = not (self.shape.is_changing or self.shape.is_fresh)
        idle = [
            piece
            for piece in pieces
            if may_undo and self.units.get(piece, 0) & free and _name(piece) != name
        ]
        staying = [piece for piece in pieces if piece not in idle]
        if self.is_kept or None in staying:
            return None
        if name is None:
            return None if staying else self._step(None, None, cost=(1, len(idle)))
        kept, profiles = tuple(filter(None, staying)), self.example.cuts
        if not (new := _place_one(profiles, name, kept)):
            return None
        spare = (piece for piece in idle if piece and not set(piece.slots) & set(new.slots))
        planned = tuple(sorted((*kept, *spare, new), key=lambda instance: instance.start))
        # The fullest card comes first, so that others stay whole or can become so.
        room = mig.slot_count(profiles) - sum(instance.size for instance in kept)
        return self._step(new, planned, cost=(3 if self.planned is None else 2, room))

    def _step(self, piece: Piece, planned: Instances, cost: tuple[int, ...]) -> "Step":
        made = self.made(_name(piece), piece.start if piece else None)
        assert made
        remaining: tuple[Piece, ...] = (None,) if planned is None else planned
        return Step(
            card=replace(self, planned=planned, promised=self.promised | {piece}),
            made=made,
            undone=sum(units for old, units in self.units.items() if old not in remaining),
            cuts_whole_card=self.planned is None and planned is not None,
            cost=cost,
        )


class Step(NamedTuple):
    # The card afterwards, and the deployable that the waiter will find on it.
    card: Flexible
    made: DeployableCapacity
    # The units that it will no longer have.
    undone: Units
    cuts_whole_card: bool
    # The lowest is taken.
    cost: tuple[int, ...]


def on_host(layout: Layout, known: Mapping[str, Shape]) -> dict[str, Flexible]:
    """Return, by address, those of the known cards that are in service and not reserved."""
    by_address = defaultdict(list)
    for card, units in zip(layout.deployables, layout.units, strict=True):
        if card.cuts and card.offer.address in known:
            by_address[card.offer.address].append((card, units))
    cards = {}
    for address, pieces in by_address.items():
        shape = known[address]
        # A card in MIG mode is unusable while it has no instance.
        states = (*IN_SERVICE, DeviceState.RESHAPING)
        if all(
            (card.state in states or (card.state == DeviceState.UNUSABLE and shape.instances == ()))
            and not (card.bookings or card.offer.host_driver_problem)
            for card, _ in pieces
        ):
            is_changing = any(card.state == DeviceState.RESHAPING for card, _ in pieces)
            cards[address] = Flexible(
                shape=shape._replace(is_changing=shape.is_changing or is_changing),
                example=pieces[0][0],
                units={shapes.instance_of(card): units for card, units in pieces},
                held=frozenset(shapes.instance_of(card) for card, _ in pieces if card.held),
                made=_maker(layout, address),
                planned=shape.instances,
            )
    return cards


@lru_cache(1024)
def _maker(layout: Layout, address: str) -> Make:
    """Hosts that are alike share the answers, which are most of a plan's work."""
    card = next(card for card in layout.deployables if card.offer.address == address)

    @cache
    def make(name: str | None, start: int | None) -> DeployableCapacity | None:
        if name is None:
            return shapes.as_whole(card)
        for profile in card.cuts:
            if profile.name == name:
                return shapes.as_instance(
                    card, profile, profile.starts[0] if start is None else start
                )
        return None

    return make


def _name(piece: Piece) -> str | None:
    return piece.profile if piece else None
