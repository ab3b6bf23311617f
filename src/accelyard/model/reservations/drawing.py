"""How a claim chooses among cards of which some are reserved."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from accelyard.model.allocation.bookings import free_until, is_own, obstacle
from accelyard.model.allocation.capacity import RESERVED, DeployableCapacity
from accelyard.model.times import spoken

Host = list[DeployableCapacity]
Choice = tuple[int, Host]
# Chooses a host and cards on it, from those that are free.
Chooser = Callable[[Mapping[int, Host]], Choice | None]
_Test = Callable[[DeployableCapacity], bool]


class Tenure(Struct, frozen=True, kw_only=True):
    """Whose claim it is, and from when to when it would hold its cards."""

    project_id: str
    start: datetime
    end: datetime | None

    def is_barred_from(self, card: DeployableCapacity) -> bool:
        return bool(obstacle(card.bookings, self.project_id, self.start, self.end))

    def draws_on(self, card: DeployableCapacity) -> bool:
        return is_own(card.bookings, self.project_id, self.start)

    def view_of(self, host: Sequence[DeployableCapacity]) -> Host:
        """Return the host without the cards that the claim would not give back in time."""
        return _without(host, self.is_barred_from)


def choose(fleet: Mapping[int, Host], tenure: Tenure, chooser: Chooser) -> Choice | None:
    """Choose cards that no reservation keeps from the claim.

    The project's own reservation comes first, which leaves the other cards to others. Cards that
    are promised for later come last, since the claim might overstay.
    """
    if not any(card.bookings for host in fleet.values() for card in host):
        return chooser(fleet)
    fleet = {key: tenure.view_of(host) for key, host in fleet.items()}
    own = {
        key: host
        for key, host in fleet.items()
        if any(card.free and tenure.draws_on(card) for card in host)
    }
    return _sparing(own, lambda card: not tenure.draws_on(card), chooser) or _sparing(
        fleet, lambda card: bool(card.bookings), chooser
    )


def choose_if_moved(
    fleet: Mapping[int, Host], tenure: Tenure, fixed: Collection[str], chooser: Chooser
) -> Choice | None:
    """Choose as if the reservations that have not begun could move, but not off `fixed` devices."""

    def stays_reserved(card: DeployableCapacity) -> bool:
        limit = free_until(card.bookings, tenure.project_id, tenure.start)
        begun = limit is not None and limit <= tenure.start
        return begun or (card.offer.device_uuid in fixed and tenure.is_barred_from(card))

    fleet = {key: _without(host, stays_reserved) for key, host in fleet.items()}
    return _sparing(fleet, tenure.is_barred_from, chooser)


def shorter_would_fit(fleet: Mapping[int, Host], tenure: Tenure, chooser: Chooser) -> str | None:
    """Say by when the claim would have to end to have room, if that would give it any."""
    limits = {
        free_until(card.bookings, tenure.project_id, tenure.start)
        for host in fleet.values()
        for card in host
        if card.free and tenure.is_barred_from(card)
    }
    for end in sorted(filter(None, limits), reverse=True):
        if end > tenure.start and choose(fleet, replace(tenure, end=end), chooser):
            return f"A claim that ends by {spoken(end)}, when a reservation starts, would fit."
    return None


def _sparing(fleet: Mapping[int, Host], is_dear: _Test, chooser: Chooser) -> Choice | None:
    """Choose with none of the dear cards, or else with as few as the best host allows."""
    if choice := chooser({key: _without(host, is_dear) for key, host in fleet.items()}):
        return choice
    if not (choice := chooser(fleet)):
        return None
    key, host = choice[0], fleet[choice[0]]
    for dear in [card for card in host if card.free and is_dear(card)]:
        fewer = _without(host, dear.__eq__)
        if better := chooser({key: fewer}):
            choice, host = better, fewer
    return choice


def _without(host: Sequence[DeployableCapacity], is_out: _Test) -> Host:
    return [
        replace(card, free=0, state=RESERVED) if card.free and is_out(card) else card
        for card in host
    ]
