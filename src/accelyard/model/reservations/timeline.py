"""What becomes of each card on each of the coming days, as far as is known now."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from enum import StrEnum
from typing import NamedTuple

from accelyard.model.allocation.bookings import Booking
from accelyard.model.reservations.planning import Card, Stay


class Day(NamedTuple):
    """A day of some time zone, or what is left of today."""

    date: date
    start: datetime
    end: datetime


class Use(StrEnum):
    """A card is free only if it is free all day."""

    FREE = "free"
    HELD = "held"
    RESERVED = "reserved"
    OUT = "out"


class Cell(NamedTuple):
    use: Use
    bookings: list[Booking]
    stays: list[Stay]


def days(first: date, count: int, zone: tzinfo, now: datetime) -> list[Day]:
    def midnight(offset: int) -> datetime:
        local = datetime.combine(first + timedelta(offset), time(), zone)
        return local.astimezone(UTC).replace(tzinfo=None)

    return [Day(first + timedelta(n), max(midnight(n), now), midnight(n + 1)) for n in range(count)]


def cell(card: Card, day: Day, now: datetime) -> Cell:
    """Say what the card does on that day. A holder with no known end is there on every day."""
    bookings = [booking for booking in card.bookings if booking.overlaps(day.start, day.end)]
    stays = [
        stay
        for stay in card.stays
        if stay.ends_at is None or stay.is_overdue(now) or stay.ends_at > day.start
    ]
    use = Use.OUT if card.out else Use.RESERVED if bookings else Use.HELD if stays else Use.FREE
    return Cell(use, bookings, stays)
