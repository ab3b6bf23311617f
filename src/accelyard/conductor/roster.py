"""Keep a line for each host in memory, so that a page about the whole fleet need not read it all.

It decides nothing: binds and claims read the database. Each look first rereads the hosts whose
stamps have changed. Readings change all the time and move no stamp, so a sweep rereads every host.
"""

import threading
import time
from collections import Counter
from weakref import WeakValueDictionary

from accelyard.conductor import lines
from accelyard.model.capacity import Stock
from accelyard.model.roster import HostLine, Likeness
from accelyard.store import stamps
from accelyard.store.database import Database
from accelyard.store.stamps import Key, Stamp

BATCH = 50
# Between sweeps: while somebody is looking, and while only the samples need one.
WATCHED_REST_S = 10
REST_S = 240
# A large fleet is swept less often, to spend no more than this share of the time on it.
DUTY = 0.05


class Roster:
    def __init__(self, db: Database, placement: bool) -> None:
        self._db = db
        self._placement = placement
        self._lines: dict[Key, tuple[Stamp, HostLine]] = {}
        self._likenesses: WeakValueDictionary[object, Likeness] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._to_sweep: list[tuple[Key, Stamp]] = []
        self._swept_at = self._looked_at = float("-inf")
        self._sweep_cost = 0.0

    def hosts(self, *, watching: bool = True) -> list[HostLine]:
        """By name."""
        if watching:
            self._looked_at = time.monotonic()
        with self._lock:
            now, known = self._db.read(stamps.every), self._lines
            for key in known.keys() - now.keys():
                del known[key]
            changed = [(k, stamp) for k, stamp in now.items() if known.get(k, (None,))[0] != stamp]
            for start in range(0, len(changed), BATCH):
                known |= self._read(changed[start : start + BATCH])
            found = [line for _, line in known.values()]
        found.sort(key=lambda line: line.place.name)
        return found

    def sweep(self, eager: bool) -> bool:
        if not self._to_sweep:
            watched = time.monotonic() - self._looked_at < REST_S
            rest = max(WATCHED_REST_S, self._sweep_cost / DUTY) if watched else REST_S
            if not eager and time.monotonic() < self._swept_at + min(rest, REST_S):
                return False
            self._to_sweep, self._sweep_cost = list(self._db.read(stamps.every).items()), 0
        began = time.thread_time()
        batch, self._to_sweep = self._to_sweep[:BATCH], self._to_sweep[BATCH:]
        # If a look has stored a newer line meanwhile, the older stamp makes the next reread it.
        found = self._read(batch) if batch else {}
        with self._lock:
            self._lines |= found
        self._sweep_cost += time.thread_time() - began
        self._swept_at = time.monotonic()
        return bool(self._to_sweep)

    def _read(self, batch: list[tuple[Key, Stamp]]) -> dict[Key, tuple[Stamp, HostLine]]:
        found = self._db.read(lines.read, [key for key, _ in batch], self._placement, self._alike)
        return {key: (stamp, found[key]) for key, stamp in batch if key in found}

    def _alike(self, stock: list[Stock]) -> Likeness:
        shape = frozenset(Counter(one.shape for one in stock).items())
        return self._likenesses.setdefault(shape, Likeness(stock))
