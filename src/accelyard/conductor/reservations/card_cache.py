"""Keep the cards that can be reserved in memory, by the same versions as the fleet cache."""

from collections import defaultdict

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.fleet.capacity_cache import BATCH
from accelyard.conductor.reservations import fleet
from accelyard.conductor.reservations.fleet import Entry
from accelyard.store import bookings, host_versions
from accelyard.store.host_versions import HostVersion
from accelyard.workers import cpu_time


class CardCache:
    """It only advises: a reservation's cards are chosen again among the locked hosts."""

    def __init__(self, placement: bool) -> None:
        self._placement = placement
        self._hosts: dict[int, tuple[HostVersion, list[Entry]]] = {}

    def read(self, conn: Connection) -> list[Entry]:
        """Return every card, and reread only the hosts that have changed."""
        # The versions come first, so that a host which changes meanwhile is read again next time.
        every, known = host_versions.every(conn), self._hosts
        versions = {key: version for key, version in every.items() if isinstance(key, int)}
        current = {
            key: same
            for key, version in versions.items()
            if (same := known.get(key)) and same[0] == version
            # Finding a host's compute node moves no version.
            if all(entry.card.out != fleet.NOT_IN_PLACEMENT for entry in same[1])
        }
        changed, fresh = versions.keys() - current.keys(), defaultdict(list)
        # Each named host costs a query, so with many it is quicker to read them all.
        is_few = len(changed) <= max(BATCH, len(versions) // 4)
        with cpu_time.for_everybody():
            for entry in fleet.read(conn, changed if is_few else None, self._placement):
                fresh[entry.card.host_id].append(entry)
        self._hosts = current = current | {key: (versions[key], fresh[key]) for key in changed}
        # Bookings are few, and a reservation's end can change without its hosts.
        booked = bookings.by_device(conn)
        return [
            entry
            if (now := booked.get(entry.card.uuid, ())) == entry.card.bookings
            else entry._replace(card=replace(entry.card, bookings=now))
            for key in sorted(current)
            for entry in current[key][1]
        ]
