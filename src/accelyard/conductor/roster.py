"""Keep a line for each host in memory, so that a question about the fleet need not read it all.

It only advises: binds and claims are decided in the database. Each look first rereads the hosts
whose stamps have changed. Readings change all the time and move no stamp, so a sweep rereads all.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterable
from weakref import WeakValueDictionary

from accelyard.conductor import lines
from accelyard.model.capacity import Stock
from accelyard.model.roster import HostLine, Likeness
from accelyard.store import stamps
from accelyard.store.database import Database
from accelyard.store.stamps import Key, Stamp

BATCH = 50
# How often a sweep begins: while somebody is looking, and while only the samples need one.
WATCHED_PERIOD_S = 10
PERIOD_S = 240
# Any sweep but the first takes no more than this share of a core, so a large fleet's is slower.
DUTY = 0.05
# With more hosts than this, a run of claims shares one look for so long.
FEW_HOSTS = 250
HINT_S = 10

_Entry = tuple[Stamp, HostLine]


class Roster:
    def __init__(self, db: Database, placement: bool) -> None:
        self._db = db
        self._placement = placement
        self._lines: dict[Key, _Entry] = {}
        self._likenesses: WeakValueDictionary[object, Likeness] = WeakValueDictionary()
        # The hosts of each likeness: id -> name.
        self._members: dict[Likeness, dict[int, str]] = {}
        self._lock = threading.Lock()
        self._to_sweep: list[tuple[Key, Stamp]] = []
        self._sweep_began = self._resting_until = self._watched_at = self._looked_at = -math.inf
        self._hurried = False

    def hosts(self, *, watching: bool = True) -> list[HostLine]:
        """By name. Readings are kept fresher while somebody is `watching`."""
        if watching:
            self._watched_at = time.monotonic()
        with self._lock:
            self._look()
            found = [line for _, line in self._lines.values()]
        found.sort(key=lambda line: line.place.name)
        return found

    def alike(self) -> list[tuple[list[Stock], list[str]]]:
        """What hosts have to offer, each with the names of all that have the same."""
        with self._lock:
            self._look()
            return [(one.stock, [*names.values()]) for one, names in self._members.items()]

    def catch_up(self, *, fully: bool) -> None:
        """Unless `fully`, a large fleet may be left a few seconds behind."""
        with self._lock:
            few = len(self._lines) <= FEW_HOSTS
            if fully or few or time.monotonic() > self._looked_at + HINT_S:
                self._look()

    def examples(self, but: Iterable[int]) -> dict[int, list[Stock]]:
        """A host of each likeness, with stock like its own, as of the last look."""
        with self._lock:
            passed, found = set(but), {}
            for likeness, ids in self._members.items():
                if host_id := next((one for one in ids if one not in passed), None):
                    found[host_id] = likeness.stock
        return dict(sorted(found.items()))

    def reread(self, host_id: int) -> None:
        """For whoever knows that it has changed, when the next look may be some time away."""
        if len(self._lines) > FEW_HOSTS:
            self._keep(self._read([(host_id, ())]))

    def sweep(self, eager: bool) -> bool:
        """A batch at a time, with rests between, so that no page waits behind a whole sweep."""
        now = time.monotonic()
        period = WATCHED_PERIOD_S if now - self._watched_at < PERIOD_S else PERIOD_S
        if eager or (not self._to_sweep and now >= self._sweep_began + period):
            self._to_sweep = list(self._db.read(stamps.every).items())
            self._hurried = eager or self._sweep_began == -math.inf
            self._sweep_began = now
        if not self._to_sweep or (now < self._resting_until and not self._hurried):
            return False
        began = time.thread_time()
        batch, self._to_sweep = self._to_sweep[:BATCH], self._to_sweep[BATCH:]
        self._keep(self._read(batch))
        self._resting_until = now + (time.thread_time() - began) / DUTY
        return self._hurried

    def _keep(self, found: dict[Key, _Entry]) -> None:
        # If a look has stored a newer line meanwhile, the older stamp makes the next reread it.
        with self._lock:
            for key, entry in found.items():
                self._put(key, entry)

    def _look(self) -> None:
        now, known = self._db.read(stamps.every), self._lines
        for key in known.keys() - now.keys():
            self._put(key, None)
        changed = [(k, stamp) for k, stamp in now.items() if known.get(k, (None,))[0] != stamp]
        for start in range(0, len(changed), BATCH):
            for key, entry in self._read(changed[start : start + BATCH]).items():
                self._put(key, entry)
        self._looked_at = time.monotonic()

    def _put(self, key: Key, entry: _Entry | None) -> None:
        old = self._lines[key][1].likeness if key in self._lines else None
        new = entry[1].likeness if entry else None
        if isinstance(key, int) and old is not new:
            if old:
                del self._members[old][key]
                if not self._members[old]:
                    del self._members[old]
            if new and entry:
                self._members.setdefault(new, {})[key] = entry[1].place.name
        if entry:
            self._lines[key] = entry
        else:
            del self._lines[key]

    def _read(self, batch: list[tuple[Key, Stamp]]) -> dict[Key, _Entry]:
        found = self._db.read(lines.read, [key for key, _ in batch], self._placement, self._liken)
        return {key: (stamp, found[key]) for key, stamp in batch if key in found}

    def _liken(self, stock: list[Stock]) -> Likeness:
        shape = frozenset(Counter(one.shape for one in stock).items())
        return self._likenesses.setdefault(shape, Likeness(stock))
