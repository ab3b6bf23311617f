"""Make quotas hold for reservations.

At every moment to come, a project's reserved cards and the cards that its claims hold beside them
stay within its quota. Each check runs after its transaction has written what it adds.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from sqlalchemy import Connection

from accelyard.conductor.reservations import fleet
from accelyard.model.allocation.claims import Claim
from accelyard.model.allocation.needs import CardFacts
from accelyard.model.caller import Caller
from accelyard.model.quotas.limits import (
    Limit,
    OverQuota,
    QuotaPromised,
    Quotas,
    number,
    spoken_length,
)
from accelyard.model.reservations.records import Reservation
from accelyard.model.times import spoken
from accelyard.store import bookings, quotas, reservations
from accelyard.store.database import utcnow


def check_reservation(conn: Connection, caller: Caller, new: Reservation) -> None:
    """Refuse a reservation that is over a quota.

    A manager or an admin reserves for a whole project, so only a member is held to the limits of
    one user.
    """
    if not (applying := quotas.locked(conn, new.project_id)):
        return
    user_id = None if caller.is_admin or "manager" in caller.roles else caller.user_id
    longest = applying.longest(new.project_id, user_id)
    if user_id and longest and new.ends_at - new.starts_at > longest:
        allowed = spoken_length(longest.total_seconds())
        raise OverQuota(
            f"{user_id} may claim or reserve for at most {allowed}. The project's "
            "manager or an admin may reserve for longer."
        )
    if limits := applying.limits(new.project_id, user_id):
        _Future(conn, reservations.every_open(conn, new.project_id)).check_reservation(limits, new)


def check_claim(conn: Connection, claim: Claim, applying: Quotas) -> None:
    """Refuse a claim, made or extended, that takes quota which a reservation has been promised.

    The caller has locked the quotas.
    """
    limits = applying.limits(claim.project_id, None)
    if limits and (rows := reservations.every_open(conn, claim.project_id)):
        _Future(conn, rows).check_claim(limits, claim.uuid, claim.expires_at)


class _Future:
    """What one project is known to have at each moment to come."""

    def __init__(self, conn: Connection, rows: Sequence[Reservation]) -> None:
        self._conn, self._rows, self._now = conn, rows, utcnow()
        self._reserved = bookings.cards_of(conn, *(row.id for row in rows))
        self._held = quotas.held_until(conn, rows[0].project_id)

    def check_reservation(self, limits: Sequence[Limit], new: Reservation) -> None:
        if not self._is_far_within(limits):
            added = list(self._cards_of(new).values())
            for moment in self._moments(new.starts_at, new.ends_at):
                self._check_at(limits, added, moment)

    def check_claim(self, limits: Sequence[Limit], uuid: str, until: datetime | None) -> None:
        if not self._is_far_within(limits):
            for moment in self._moments(self._now, until):
                reserved = self._reserved_at(moment, None)
                own = (held for held in self._held if held.claim_uuid == uuid)
                added = [held.facts for held in own if held.device_uuid not in reserved]
                self._check_at(limits, added, moment)

    def _is_far_within(self, limits: Sequence[Limit]) -> bool:
        """Return whether all its cards at once would be allowed, so that none need be read."""
        most = len(self._reserved) + sum(held.facts.share for held in self._held)
        return all(limit.allows(0, most) for limit in limits)

    @cached_property
    def _entries(self) -> list[fleet.Entry]:
        return fleet.read_some(self._conn, self._reserved, placement=False)

    def _cards_of(self, row: Reservation) -> dict[str, CardFacts]:
        wish = row.wish
        usable = (entry for entry in self._entries if not entry.card.out)
        return {entry.card.uuid: entry.facts for entry in usable if wish.has(entry.card)}

    def _moments(self, start: datetime, end: datetime | None) -> list[datetime]:
        """Return the times in that period at which a reservation adds to what the project has."""
        rows = (row for row in self._rows if row.wish.booking.overlaps(start, end))
        return sorted({max(row.starts_at, start) for row in rows})

    def _reserved_at(self, moment: datetime, user_id: str | None) -> dict[str, CardFacts]:
        return {
            uuid: facts
            for row in self._rows
            if row.starts_at <= moment < row.ends_at and user_id in (None, row.user_id)
            for uuid, facts in self._cards_of(row).items()
        }

    def _check_at(self, limits: Sequence[Limit], added: list[CardFacts], moment: datetime) -> None:
        for limit in limits:
            reserved = self._reserved_at(moment, limit.user_id)
            claimed = [
                held.facts
                for held in self._held
                if limit.user_id in (None, held.user_id)
                and held.device_uuid not in reserved
                # An overdue claim has no known end.
                and not (held.expires_at and self._now < held.expires_at <= moment)
            ]
            total, more = limit.counts([*reserved.values(), *claimed]), limit.counts(added)
            if not limit.allows(total - more, more):
                raise QuotaPromised(
                    f"{limit.refusal(0, total)[:-1]} on {spoken(moment)}: "
                    f"{number(limit.counts(reserved.values()))} reserved, and "
                    f"{number(limit.counts(claimed))} claimed beside those."
                )
