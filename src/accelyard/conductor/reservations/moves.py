"""Move reservations to other cards.

A move is planned on a read of the whole fleet, with no lock. Its transaction then locks only the
hosts that the plan touches, and plans again on those.
"""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection

from accelyard.conductor.reservations import fleet, lifecycle
from accelyard.model.allocation.bookings import obstacle
from accelyard.model.events import Action
from accelyard.model.notices import NoticeKind
from accelyard.model.reservations import planning
from accelyard.model.reservations.planning import Card
from accelyard.model.reservations.records import OPEN, Reservation
from accelyard.store import bookings, hosts, reservations
from accelyard.store.database import Database, utcnow


class _Stuck(Exception):
    """A reservation cannot leave these devices. It undoes the moves of the others."""

    def __init__(self, device_uuids: set[str]) -> None:
        self.device_uuids = device_uuids


class Mover:
    """Clears cards of reservations for one request. It reads the fleet once, and only if needed."""

    def __init__(self, db: Database, placement: bool) -> None:
        self._db = db
        self._placement = placement
        self._entries: list[fleet.Entry] | None = None

    def clear(
        self,
        devices: Collection[str],
        project_id: str | None,
        start: datetime,
        end: datetime | None,
    ) -> set[str]:
        """Move every reservation that keeps the project from these devices for that time, or none.

        Return the devices that could not be cleared. One that has begun is never moved for others.
        """
        in_the_way: dict[str, set[str]] = {}
        for device, booked in self._db.read(bookings.by_device, devices).items():
            for booking in booked:
                if obstacle([booking], project_id, start, end):
                    in_the_way.setdefault(booking.reservation_uuid, set()).add(device)
        if not in_the_way:
            return set()
        if self._entries is None:
            self._entries = self._db.read(fleet.read, None, self._placement)
        host_ids: set[int] = set()
        for uuid, on_devices in in_the_way.items():
            reservation = self._db.read(reservations.get, uuid)
            if not (reservation and (cards := _elsewhere(self._entries, reservation, devices))):
                return on_devices
            host_ids |= {card.host_id for card in cards}
        try:
            self._db.write(self._move, in_the_way, host_ids, devices)
        except _Stuck as stuck:
            return stuck.device_uuids
        self._entries = None
        return set()

    def _move(
        self,
        conn: Connection,
        in_the_way: dict[str, set[str]],
        host_ids: set[int],
        avoid: Collection[str],
    ) -> None:
        rows = [row for uuid in sorted(in_the_way) if (row := reservations.get(conn, uuid))]
        host_ids = host_ids | bookings.hosts_of(conn, [row.id for row in rows])
        hosts.lock(conn, *host_ids)
        for reservation in rows:
            reservations.update(conn, reservation)
            entries = fleet.read(conn, host_ids, self._placement)
            if not (cards := _elsewhere(entries, reservation, avoid)):
                raise _Stuck(in_the_way[reservation.uuid])
            exchange(conn, reservation, lifecycle.own_cards(entries, reservation), cards)


def exchange(conn: Connection, reservation: Reservation, old: list[Card], new: list[Card]) -> None:
    """Give a reservation other cards, and record that.

    Its project is told if it has begun, since only then does it matter where they are.
    """
    before, after = ({card.uuid for card in cards} for cards in (old, new))
    lifecycle.set_cards(conn, reservation, new)
    if added := [card for card in new if card.uuid not in before]:
        gone = lifecycle.named([card for card in old if card.uuid not in after])
        detail = f"{lifecycle.named(added)} in place of {gone or 'what has gone'}"
        lifecycle.record(conn, None, Action.RESERVATION_MOVE, reservation, detail)
        if reservation.starts_at <= utcnow():
            text = f"It now has {detail}."
            lifecycle.tell_project(conn, NoticeKind.RESERVATION_MOVED, reservation, text)


def _elsewhere(
    entries: list[fleet.Entry], reservation: Reservation, avoid: Collection[str]
) -> list[Card] | None:
    if reservation.state not in OPEN or reservation.starts_at <= (now := utcnow()):
        return None
    others = [entry for entry in entries if entry.card.uuid not in avoid]
    wish = reservation.wish
    return planning.choose(fleet.meeting(others, reservation.need, wish), wish, now)
