"""Keep Placement equal to the database: changed hosts at once, and all of them in an audit.

It works from state, never from a list of changes, so it converges after any outage.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Container
from functools import cache
from typing import NamedTuple

from accelyard.conductor.openstack_sync import compute_nodes, mdev_support, sharing_providers
from accelyard.conductor.openstack_sync.provider_plan import plan_host
from accelyard.conductor.openstack_sync.providers import ProviderWriter
from accelyard.model.errors import Conflict, Unavailable
from accelyard.model.inventory.records import DeployableStatus, Host
from accelyard.openstack.peer import Refused
from accelyard.openstack.placement import CONCURRENT_UPDATE, Placement, Provider
from accelyard.store import deployables, hosts
from accelyard.store.database import Database

LOG = logging.getLogger(__name__)
HOSTS_PER_STEP = 10
CONFLICT_ATTEMPTS = 4
MAX_DELAY_S = 15
# With more hosts than this, an audit that finds nothing wrong takes only this share of a core.
FEW_HOSTS = 250
DUTY = 0.05


class _Retry(NamedTuple):
    revision: int
    delay: float
    due: float


class Publisher:
    def __init__(self, db: Database, placement: Placement, audit_interval: float) -> None:
        self._db = db
        self._placement = placement
        self._writer = ProviderWriter(placement)
        self._audit_interval = audit_interval
        self._next_audit = 0.0
        self._to_audit: deque[int] = deque()
        self._is_paced = False
        self._resting_until = 0.0
        self._retries: dict[int, _Retry] = {}

    def step(self, force: bool) -> bool:
        if force:
            self._retries.clear()
        if force or (not self._to_audit and time.monotonic() >= self._next_audit):
            self._to_audit = deque(self._db.read(hosts.ids))
            self._is_paced = not force and len(self._to_audit) > FEW_HOSTS
            self._next_audit = time.monotonic() + self._audit_interval
        changed = self._db.read(hosts.unpublished)
        batch = [host_id for host_id, revision in changed.items() if self._due(host_id, revision)]
        # Hosts that keep failing go last, or many of them would starve the rest.
        batch.sort(
            key=lambda host_id: self._retries.get(host_id, _Retry(revision=0, delay=0, due=0)).due
        )
        every_provider = cache(self._placement.providers)
        for host_id in batch[:HOSTS_PER_STEP]:
            self._publish(host_id, every_provider)
        return self._audit(changed, every_provider) or bool(batch)

    def _audit(self, changed: Container[int], every_provider: Callable[[], list[Provider]]) -> bool:
        """Compare a few more hosts, unless it is resting. Return whether more are due at once."""
        if self._is_paced and time.monotonic() < self._resting_until:
            return False
        began, writes = time.thread_time(), self._writer.writes
        for _ in range(min(HOSTS_PER_STEP, len(self._to_audit))):
            self._next_audit = time.monotonic() + self._audit_interval
            if (host_id := self._to_audit.popleft()) not in changed:
                self._publish(host_id, every_provider)
        if self._is_paced and self._writer.writes == writes:
            self._resting_until = time.monotonic() + (time.thread_time() - began) / DUTY
            return False
        return bool(self._to_audit)

    def _due(self, host_id: int, revision: int) -> bool:
        retry = self._retries.get(host_id)
        if retry and retry.revision != revision:
            del self._retries[host_id]
            return True
        return retry is None or retry.due <= time.monotonic()

    def _publish(self, host_id: int, every_provider: Callable[[], list[Provider]]) -> None:
        host = self._db.read(hosts.get, host_id)
        try:
            problems = self._sync_with_retries(host, every_provider)
        except (Conflict, Refused, Unavailable) as error:
            self._finish(host, str(error))
            if _is_outage(error):
                raise
        else:
            self._finish(host, " ".join(problems)[:4000] or None)

    def _finish(self, host: Host, problem: str | None) -> None:
        """Record how publishing a host ended, and when to try again if it failed."""
        retry = self._retries.pop(host.id, None)
        if problem:
            delay = min(2 * retry.delay if retry else 1, MAX_DELAY_S)
            self._retries[host.id] = _Retry(
                revision=host.revision, delay=delay, due=time.monotonic() + delay
            )
            if problem != host.publish_problem:
                LOG.warning("Host %s is not fully in Placement. %s", host.name, problem)
        current = self._db.read(hosts.get, host.id)
        again = bool(problem) or current.revision != host.revision
        if (current.unpublished, current.publish_problem) != (again, problem):
            self._db.write(hosts.mark_published, host.id, host.revision, problem)

    def _sync_with_retries(
        self, host: Host, every_provider: Callable[[], list[Provider]]
    ) -> list[str]:
        for _ in range(CONFLICT_ATTEMPTS - 1):
            try:
                return self._sync(host, every_provider)
            except Refused as error:
                if error.reason != CONCURRENT_UPDATE:
                    raise
            host = self._db.read(hosts.get, host.id)
        return self._sync(host, every_provider)

    def _sync(self, host: Host, every_provider: Callable[[], list[Provider]]) -> list[str]:
        """Write a host's providers, and return their problems. One failure stops no other."""
        if host.is_shared:
            tree = self._placement.providers()
            problems = self._write(host, self._db.read(deployables.on_host, host.id), None, tree)
            return problems + sharing_providers.sync_aggregates(self._db, self._placement, host)
        tree = self._placement.providers(in_tree=host.root_uuid) if host.root_uuid else []
        root = next((provider for provider in tree if provider.uuid == host.root_uuid), None)
        problems = []
        if root is None and (host.revoked_at or not self._db.read(deployables.on_host, host.id)):
            return []
        if root is None or (host.provider_name or root.name).lower() != root.name.lower():
            try:
                root = compute_nodes.find_root(self._db, self._placement, host, every_provider)
                tree = self._placement.providers(in_tree=root.uuid)
            except Conflict as error:
                if root is None:
                    raise
                problems.append(str(error))  # Its providers are in use, so they are still updated.
        offers = self._db.read(deployables.on_host, host.id)
        offers = mdev_support.follow_compute_node(self._db, self._placement, host, root, offers)
        return problems + self._write(host, offers, root, tree)

    def _write(
        self,
        host: Host,
        offers: list[DeployableStatus],
        root: Provider | None,
        tree: list[Provider],
    ) -> list[str]:
        by_uuid, problems = {provider.uuid: provider for provider in tree}, []
        for wanted in plan_host(self._db, host, offers, root, tree):
            try:
                self._writer.sync(wanted, by_uuid.get(wanted.uuid), root.uuid if root else None)
            except (Conflict, Refused) as error:
                if getattr(error, "reason", None) == CONCURRENT_UPDATE:
                    raise
                problems.append(f"{wanted.name}: {error}")
        return problems


def _is_outage(error: Exception) -> bool:
    """Return whether other hosts would fail too. A 500 may be about this host alone."""
    if isinstance(error, Refused):
        return error.status in (401, 403, 502, 503, 504)
    return isinstance(error, Unavailable)
