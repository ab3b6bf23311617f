"""Keep a view of each host in memory, so that a question about the fleet need not read it all.

Each question first refreshes the hosts whose versions have changed. Readings change all the time
and move no version, so a sweep rereads all hosts. Claims and the queue need no views, and ask only
for the `capacities`, which are refreshed on their own.
"""

import math
import threading
import time

from accelyard.conductor.fleet import cache_loader
from accelyard.conductor.fleet.capacity import Alike
from accelyard.conductor.fleet.capacity_cache import BATCH, CapacityCache
from accelyard.model.fleet import HostView
from accelyard.store import host_versions
from accelyard.store.database import Database
from accelyard.store.host_versions import HostVersion, Key
from accelyard.workers import cpu_time

# How often a sweep begins: while somebody is watching, and while only the samples need one.
WATCHED_PERIOD_S = 10
PERIOD_S = 240
# Any sweep but the first takes no more than this share of a core, so a large fleet's is slower.
DUTY = 0.05

_Entry = tuple[HostVersion, HostView]


class FleetCache:
    def __init__(self, db: Database, placement: bool) -> None:
        self._db = db
        self.capacities = CapacityCache(db, placement)
        self._entries: dict[Key, _Entry] = {}
        self._lock = threading.Lock()
        self._to_sweep: list[tuple[Key, HostVersion]] = []
        self._sweep_began = self._resting_until = self._watched_at = self._refresh_began = -math.inf
        self._hurried = False

    def hosts(self, *, watching: bool = True) -> list[HostView]:
        """Return all hosts, by name. Readings are kept fresher while somebody is `watching`."""
        if watching:
            self.watch()
        arrived = time.monotonic()
        with self._lock:
            # The threads that have waited for one refresh share the next.
            if self._refresh_began <= arrived:
                self._refresh()
            hosts = [host for _, host in self._entries.values()]
        hosts.sort(key=lambda host: host.place.name)
        return hosts

    def watch(self) -> None:
        """Keep the readings fresher for the next few minutes."""
        self._watched_at = time.monotonic()

    def alike(self) -> Alike:
        """Return the deployables of each equivalence class, with the names of its hosts."""
        self.capacities.catch_up()
        return self.capacities.alike()

    def sweep(self, force: bool) -> bool:
        """Reread a batch of hosts. It rests between batches, so that no page waits for a sweep."""
        now = time.monotonic()
        period = WATCHED_PERIOD_S if now - self._watched_at < PERIOD_S else PERIOD_S
        if force or (not self._to_sweep and now >= self._sweep_began + period):
            self._to_sweep = list(self._db.read(host_versions.every).items())
            self._hurried = force or self._sweep_began == -math.inf
            self._sweep_began = now
        if not self._to_sweep or (now < self._resting_until and not self._hurried):
            return False
        began = time.thread_time()
        batch, self._to_sweep = self._to_sweep[:BATCH], self._to_sweep[BATCH:]
        entries = self._read(batch, trusting=False)
        # If a refresh has stored a newer view meanwhile, the older version gets it read again.
        with self._lock:
            self._entries |= entries
            self._refresh_began = -math.inf
        self._resting_until = now + (time.thread_time() - began) / DUTY
        return self._hurried

    def _refresh(self) -> None:
        began = time.monotonic()
        versions, known = self._db.read(host_versions.every), self._entries
        for key in known.keys() - versions.keys():
            del known[key]
        changed = [
            (key, version)
            for key, version in versions.items()
            if known.get(key, (None,))[0] != version
        ]
        with cpu_time.for_everybody():
            for start in range(0, len(changed), BATCH):
                known |= self._read(changed[start : start + BATCH], trusting=True)
        self._refresh_began = began

    def _read(self, batch: list[tuple[Key, HostVersion]], *, trusting: bool) -> dict[Key, _Entry]:
        keys = [key for key, _ in batch]
        ids = [key for key in keys if isinstance(key, int)]
        views = self._db.read(
            cache_loader.read, keys, self.capacities.classes(ids, trusting=trusting)
        )
        return {key: (version, views[key]) for key, version in batch if key in views}
