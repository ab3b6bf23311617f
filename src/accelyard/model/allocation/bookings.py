"""Until when a card may be had, and by whom, given the reservations that it is promised to.

A holder with no end overlaps everything that is to come. A project's own reservations never stand
in its claims' way. A VM draws on no reservation, so for one the project is None.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec import Struct


class Booking(Struct, frozen=True, kw_only=True):
    """One reservation's time on one card. The card is free again at `ends_at`."""

    reservation_uuid: str
    project_id: str
    starts_at: datetime
    ends_at: datetime

    def overlaps(self, start: datetime, end: datetime | None) -> bool:
        return start < self.ends_at and (end is None or self.starts_at < end)


def obstacle(
    bookings: Iterable[Booking], project_id: str | None, start: datetime, end: datetime | None
) -> Booking | None:
    """Return the first booking that keeps the project from having the card for that time."""
    in_the_way = (
        booking
        for booking in bookings
        if booking.project_id != project_id and booking.overlaps(start, end)
    )
    return min(in_the_way, key=lambda booking: booking.starts_at, default=None)


def free_until(
    bookings: Iterable[Booking], project_id: str | None, start: datetime
) -> datetime | None:
    """Return by when the project must give back a card that it takes at `start`.

    None is no limit. A time that is not after `start` means that it cannot have the card then.
    """
    booking = obstacle(bookings, project_id, start, None)
    return booking.starts_at if booking else None


def earliest_start(
    bookings: Iterable[Booking], project_id: str | None, start: datetime, length: timedelta | None
) -> datetime:
    """Return the first time from `start` on at which the project could have the card so long."""
    for booking in sorted(bookings, key=lambda booking: booking.starts_at):
        if obstacle([booking], project_id, start, None if length is None else start + length):
            start = booking.ends_at
    return start


def is_own(bookings: Iterable[Booking], project_id: str | None, now: datetime) -> bool:
    """Return whether the card is the project's now, by a reservation that has begun."""
    return any(
        booking.project_id == project_id and booking.starts_at <= now < booking.ends_at
        for booking in bookings
    )
