"""Reservations as they are asked for, stored and shown."""

from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct

from accelyard.model import names
from accelyard.model.allocation.bookings import Booking
from accelyard.model.allocation.claims import Text
from accelyard.model.allocation.needs import Need
from accelyard.model.reservations.planning import Wish

SHORTEST = timedelta(minutes=1)
LONGEST = timedelta(days=366)
FURTHEST = timedelta(days=731)
MAX_OPEN_PER_PROJECT = 200


class ReservationState(StrEnum):
    # Its start is still to come.
    BOOKED = "booked"
    ACTIVE = "active"
    ENDED = "ended"
    # Nobody used it.
    LAPSED = "lapsed"
    DELETED = "deleted"


OPEN = (ReservationState.BOOKED, ReservationState.ACTIVE)


class NewReservation(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    count: int
    # Such as "2026-01-31T12:00:00Z", "monday 9:00" or "now".
    start: Text
    # Such as "3d".
    duration: Text
    # Of `start` and of the times in a refusal, such as "Europe/Paris". The default is UTC.
    time_zone: Text | None = None
    # These mean what they do for a claim.
    models: tuple[Text, ...] = ()
    min_memory: Text | None = None
    vendor: Text | None = None
    host: Text | None = None
    selector: Text | None = None
    mixed_models: bool = False
    # Whose it is, if not the caller's. For admins.
    project_id: Text | None = None
    # The project is meant as it is written, though it looks like a mistake.
    new_project: bool = False
    # What it is for.
    note: Text | None = None
    # A second call with the same key gets the same reservation.
    key: Text | None = None

    def __post_init__(self) -> None:
        for name in ("project_id", "note", "key"):
            if (text := getattr(self, name)) is not None:
                names.check_text(text, name)

    @property
    def need(self) -> Need:
        return Need.parse(
            count=self.count,
            models=self.models,
            min_memory=self.min_memory,
            vendor=self.vendor,
            host=self.host,
            selector=self.selector,
            mixed_models=self.mixed_models,
        )


class Reservation(Struct, frozen=True):
    id: int
    uuid: str
    state: str
    project_id: str
    user_id: str
    need: Need
    note: str | None
    starts_at: datetime
    ends_at: datetime
    created_at: datetime
    ended_at: datetime | None
    generation: int
    missing: int
    problem: str | None
    unused_since: datetime | None
    unused_uptime: float | None
    warned: bool

    @property
    def wish(self) -> Wish:
        booking = Booking(
            reservation_uuid=self.uuid,
            project_id=self.project_id,
            starts_at=self.starts_at,
            ends_at=self.ends_at,
        )
        return Wish(booking=booking, count=self.need.count)

    def lapses_after(self, longest: timedelta) -> timedelta | None:
        """Return how long it may go unused: half its length, within the operator's limit."""
        return min((self.ends_at - self.starts_at) / 2, longest) if longest else None


class ReservedCard(Struct, frozen=True, kw_only=True):
    device_uuid: str
    host: str
    address: str
    model: str
    # A claim of the reservation's project holds it.
    in_use: bool
    # Why it cannot be counted on. It is replaced as soon as another card will do.
    problem: str | None


class ReservationView(Struct, frozen=True, kw_only=True):
    uuid: str
    state: ReservationState
    project_id: str
    user_id: str
    count: int
    need: Need
    asked_for: str
    note: str | None
    starts_at: datetime
    ends_at: datetime
    created_at: datetime
    ended_at: datetime | None
    # Until the start they may be exchanged for others. It has none once it is over.
    cards: list[ReservedCard]
    hosts: list[str]
    # How many of its cards cannot be counted on and have no replacement, and why.
    missing: int
    problem: str | None
    # When it lapses, unless its project claims one of its cards before.
    lapses_at: datetime | None
