"""Keep in memory what each agent's host has to give, which is all that claims and the queue need.

The cache only advises: binds and claims are decided in the database.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache

from accelyard.conductor.fleet import capacity
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.fleet import HostEquivalenceClass
from accelyard.store import host_versions
from accelyard.store.database import Database
from accelyard.store.host_versions import HostVersion
from accelyard.workers import cpu_time

# So many hosts are read at a time.
BATCH = 50
# With more hosts than this, a run of claims shares one refresh for so long.
FEW_HOSTS = 250
HINT_S = 10


class CachedHost(NamedTuple):
    """A host that has deployables. Each read of the host makes a new one."""

    name: str
    equivalence_class: HostEquivalenceClass
    # Its own deployables, in the order of those of its equivalence class.
    deployable_ids: tuple[int, ...]


class CapacityCache:
    def __init__(self, db: Database, placement: bool) -> None:
        self._db = db
        self._placement = placement
        self._lock = threading.Lock()
        self._versions: dict[int, HostVersion] = {}
        self._hosts: dict[int, CachedHost] = {}
        # A large fleet's deployables would take much memory, so most hosts have only their class's.
        self._deployables = LRUCache[int, list[DeployableCapacity]](FEW_HOSTS)
        self._classes: WeakValueDictionary[object, HostEquivalenceClass] = WeakValueDictionary()
        # The hosts of each equivalence class: id -> name.
        self._members: dict[HostEquivalenceClass, dict[int, str]] = {}
        # When the last refresh began.
        self._fresh_at = -math.inf

    def catch_up(self, *, fully: bool = True) -> None:
        """Refresh the cache. Unless `fully`, a large fleet may be left a few seconds behind."""
        needed_at = time.monotonic()
        if not fully and len(self._versions) > FEW_HOSTS:
            needed_at -= HINT_S
        with self._lock:
            # The threads that have waited for one refresh share the next.
            if self._fresh_at <= needed_at:
                began = time.monotonic()
                versions = self._db.read(host_versions.of_capacity)
                for host_id in self._versions.keys() - versions.keys():
                    self._forget(host_id)
                with cpu_time.for_everybody():
                    self._read(self._changed(versions))
                self._fresh_at = began

    def hosts(self) -> dict[int, CachedHost]:
        """Return the hosts that have deployables, by id and in order of name, with no refresh."""
        with self._lock:
            hosts = list(self._hosts.items())
        return dict(sorted(hosts, key=lambda pair: pair[1].name))

    def alike(self) -> capacity.Alike:
        """Return each class's deployables, with the names of its hosts, with no refresh."""
        with self._lock:
            return [(kind.deployables, [*names.values()]) for kind, names in self._members.items()]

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

    def on_host(self, host_id: int, *, trusting: bool = True) -> list[DeployableCapacity]:
        """Return a host's own deployables as they are now.

        Unless `trusting`, they are read even if the host's version has not changed.
        """
        with self._lock:
            if not (versions := self._db.read(host_versions.of_capacity, [host_id])):
                return []
            if self._changed(versions) or not (trusting and host_id in self._deployables):
                self._read(versions)
            return self._deployables[host_id]

    def note_change(self, host_id: int) -> None:
        """Reread a host that is known to have changed, if the next refresh may be some way off."""
        if len(self._versions) > FEW_HOSTS:
            self.on_host(host_id)

    def classes(
        self, host_ids: Collection[int] | None, *, trusting: bool = True
    ) -> dict[int, HostEquivalenceClass]:
        """Return the class that each of these hosts, or each of all, has now, if it has one."""
        with self._lock:
            versions = self._db.read(host_versions.of_capacity, host_ids)
            self._read(self._changed(versions) if trusting else versions)
            known = self._hosts
            return {key: known[key].equivalence_class for key in versions if key in known}

    def _changed(self, versions: Mapping[int, HostVersion]) -> dict[int, HostVersion]:
        return {key: now for key, now in versions.items() if self._versions.get(key) != now}

    def _read(self, versions: Mapping[int, HostVersion]) -> None:
        """The versions were read first, so a host that changes meanwhile will be read again."""
        ids = list(versions)
        for batch in (ids[start : start + BATCH] for start in range(0, len(ids), BATCH)):
            found = self._db.read(capacity.on_hosts, batch, self._placement)
            for host_id in batch:
                self._keep(host_id, versions[host_id], found.get(host_id, []))

    def _keep(self, host_id: int, version: HostVersion, own: list[DeployableCapacity]) -> None:
        host = self._classify(own) if own else None
        old = self._hosts.get(host_id)
        if not (old and host and old.equivalence_class is host.equivalence_class):
            self._forget(host_id)
        self._versions[host_id], self._deployables[host_id] = version, own
        if host:
            self._hosts[host_id] = host
            self._members.setdefault(host.equivalence_class, {})[host_id] = host.name

    def _forget(self, host_id: int) -> None:
        self._versions.pop(host_id, None)
        if old := self._hosts.pop(host_id, None):
            del self._members[old.equivalence_class][host_id]
            if not self._members[old.equivalence_class]:
                del self._members[old.equivalence_class]

    def _classify(self, own: list[DeployableCapacity]) -> CachedHost:
        shapes = [deployable.shape for deployable in own]
        key = frozenset(Counter(shapes).items())
        alike = self._classes.setdefault(key, HostEquivalenceClass(own, shapes))
        return CachedHost(own[0].offer.host_name, alike, alike.ids_of(own, shapes))
