"""What reservations demand of a claim, in the transaction that makes or extends it."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection

from accelyard.model.allocation.bookings import free_until, obstacle
from accelyard.model.allocation.claims import Claim
from accelyard.model.errors import Conflict
from accelyard.model.times import spoken
from accelyard.store import bookings
from accelyard.store.database import utcnow


class InTheWay(Conflict):
    """A claim would keep these devices into a reservation, which might be moved."""

    def __init__(self, claim: Claim, devices: Collection[str], until: datetime) -> None:
        super().__init__(f"The cards of claim {claim.uuid} are reserved for another project.")
        self.project_id = claim.project_id
        self.devices = devices
        self.until = until


def why_not(conn: Connection, claim: Claim, devices: Collection[str]) -> str | None:
    """Say why the claim may not have these devices until its expiry. Their host is locked."""
    booked = [booking for many in bookings.by_device(conn, devices).values() for booking in many]
    if booking := obstacle(booked, claim.project_id, utcnow(), claim.expires_at):
        return f"The cards are reserved for another project from {spoken(booking.starts_at)}."
    return None


def leave_by(conn: Connection, project_id: str, devices: Collection[str]) -> datetime | None:
    """Return when the first of these devices is reserved for another project, if ever."""
    booked = (booking for many in bookings.by_device(conn, devices).values() for booking in many)
    return free_until(booked, project_id, utcnow())


def capped(
    conn: Connection, claim: Claim, devices: Collection[str], until: datetime, *, at_once: bool
) -> datetime:
    """Return how long reservations let a claim run. Refuse if that is no longer than it has.

    Unless `at_once`, it raises InTheWay instead of either, so that the caller can try a move.
    """
    if not (limit := leave_by(conn, claim.project_id, devices)) or until <= limit:
        return until
    if not at_once:
        raise InTheWay(claim, devices, until)
    if limit <= max(utcnow(), claim.expires_at or until):
        raise Conflict(
            f"Claim {claim.uuid} cannot be extended: its cards are reserved for another project "
            f"from {spoken(limit)}. Make a new claim."
        )
    return limit
