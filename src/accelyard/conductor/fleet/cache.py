"""Keep a view of each host in memory, so that a question about the fleet need not read it all.

The cache only advises: binds and claims are decided in the database. Each question first refreshes
the hosts whose versions have changed. Readings change all the time and move no version, so a sweep
rereads all hosts.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Container, Iterable
from weakref import WeakValueDictionary

from accelyard.conductor.fleet import cache_loader
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.fleet import HostEquivalenceClass, HostView
from accelyard.store import host_versions
from accelyard.store.database import Database
from accelyard.store.host_versions import HostVersion, Key

BATCH = 50
# How often a sweep begins: while somebody is watching, and while only the samples need one.
WATCHED_PERIOD_S = 10
PERIOD_S = 240
# Any sweep but the first takes no more than this share of a core, so a large fleet's is slower.
DUTY = 0.05
# With more hosts than this, a run of claims shares one refresh for so long.
FEW_HOSTS = 250
HINT_S = 10

_Entry = tuple[HostVersion, HostView]


class FleetCache:
    def __init__(self, db: Database, placement: bool) -> None:
        self._db = db
        self._placement = placement
        self._entries: dict[Key, _Entry] = {}
        self._classes: WeakValueDictionary[object, HostEquivalenceClass] = WeakValueDictionary()
        # The hosts of each equivalence class: id -> name.
        self._members: dict[HostEquivalenceClass, dict[int, str]] = {}
        self._lock = threading.Lock()
        self._to_sweep: list[tuple[Key, HostVersion]] = []
        self._sweep_began = self._resting_until = self._watched_at = self._refreshed_at = -math.inf
        self._hurried = False

    def hosts(self, *, watching: bool = True) -> list[HostView]:
        """Return all hosts, by name. Readings are kept fresher while somebody is `watching`."""
        if watching:
            self.watch()
        with self._lock:
            self._refresh()
            hosts = [host for _, host in self._entries.values()]
        hosts.sort(key=lambda host: host.place.name)
        return hosts

    def watch(self) -> None:
        """Keep the readings fresher for the next few minutes."""
        self._watched_at = time.monotonic()

    def alike(self) -> list[tuple[list[DeployableCapacity], list[str]]]:
        """Return the deployables of each equivalence class, with the names of its hosts."""
        with self._lock:
            self._refresh()
            return [(kind.deployables, [*names.values()]) for kind, names in self._members.items()]

    def catch_up(self, *, fully: bool) -> None:
        """Refresh the cache. Unless `fully`, a large fleet may be left a few seconds behind."""
        with self._lock:
            few = len(self._entries) <= FEW_HOSTS
            if fully or few or time.monotonic() > self._refreshed_at + HINT_S:
                self._refresh()

    def examples(
        self, but: Iterable[int] = (), among: Container[int] | None = None
    ) -> dict[int, list[DeployableCapacity]]:
        """Return a host of each equivalence class and the class's deployables, with no refresh."""
        with self._lock:
            passed, examples = set(but), {}
            for kind, ids in self._members.items():
                allowed = (key for key in ids if among is None or key in among)
                if host_id := next((key for key in allowed if key not in passed), None):
                    examples[host_id] = kind.deployables
        return dict(sorted(examples.items()))

    def reread(self, host_id: int) -> None:
        """Reread a host that is known to have changed, if the next refresh may be some way off."""
        if len(self._entries) > FEW_HOSTS:
            self._keep(self._read([(host_id, ())]))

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
        self._keep(self._read(batch))
        self._resting_until = now + (time.thread_time() - began) / DUTY
        return self._hurried

    def _keep(self, entries: dict[Key, _Entry]) -> None:
        # If a refresh has stored a newer view meanwhile, the older version gets it read again.
        with self._lock:
            for key, entry in entries.items():
                self._put(key, entry)

    def _refresh(self) -> None:
        versions, known = self._db.read(host_versions.every), self._entries
        for key in known.keys() - versions.keys():
            self._put(key, None)
        changed = [
            (key, version)
            for key, version in versions.items()
            if known.get(key, (None,))[0] != version
        ]
        for start in range(0, len(changed), BATCH):
            for key, entry in self._read(changed[start : start + BATCH]).items():
                self._put(key, entry)
        self._refreshed_at = time.monotonic()

    def _put(self, key: Key, entry: _Entry | None) -> None:
        old = self._entries[key][1].equivalence_class if key in self._entries else None
        new = entry[1].equivalence_class if entry else None
        if isinstance(key, int) and old is not new:
            if old:
                del self._members[old][key]
                if not self._members[old]:
                    del self._members[old]
            if new and entry:
                self._members.setdefault(new, {})[key] = entry[1].place.name
        if entry:
            self._entries[key] = entry
        else:
            del self._entries[key]

    def _read(self, batch: list[tuple[Key, HostVersion]]) -> dict[Key, _Entry]:
        keys = [key for key, _ in batch]
        views = self._db.read(cache_loader.read, keys, self._placement, self._classify)
        return {key: (version, views[key]) for key, version in batch if key in views}

    def _classify(self, deployables: list[DeployableCapacity]) -> HostEquivalenceClass:
        shape = frozenset(Counter(deployable.shape for deployable in deployables).items())
        return self._classes.setdefault(shape, HostEquivalenceClass(deployables))
