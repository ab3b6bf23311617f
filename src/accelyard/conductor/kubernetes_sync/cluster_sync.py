"""Follow one cluster, on whichever replica holds its lease, and keep the database equal to it."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.inventory import duplicates
from accelyard.conductor.kubernetes_sync import telemetry_poll
from accelyard.conductor.kubernetes_sync.exported_faults import ExportedFaults
from accelyard.conductor.notify.outbox import tell
from accelyard.conductor.periodic import RENEW_S, Job, JobName, Leadership, LeaseLost
from accelyard.model.events import Action
from accelyard.model.health.faults import HealthPolicy
from accelyard.model.kubernetes.clusters import NodeState, Problem
from accelyard.model.kubernetes.records import LOADING, StaleCause, Staleness
from accelyard.model.loans.on_demand import Demand
from accelyard.model.notices import NoticeKind
from accelyard.store import clusters, events, nodes
from accelyard.store.database import Database, utcnow

if TYPE_CHECKING:  # A server without clusters does not load their client.
    from accelyard.kubernetes.informer import Cluster, Watch
    from accelyard.telemetry.source import Telemetry

LOG = logging.getLogger(__name__)

NODES_PER_STEP = 100
SWEEP_S = 60
# New cards are measured early, but not more often than this.
MIN_POLL_GAP_S = 5


class Source(NamedTuple):
    cluster: "Cluster"
    telemetry: "Telemetry | None"
    telemetry_interval: float
    demand: Demand | None = None


@dataclass(kw_only=True)
class _SyncState:
    """What a replica knows of a cluster, from taking its lease until losing it."""

    leadership: Leadership
    cluster_id: int
    watch: "Watch"
    # As they were last written.
    staleness: Staleness | None = LOADING
    problems: list[Problem] | None = None
    written_at: float = 0
    swept_at: float = 0
    polled_at: float | None = None
    duplicates_due: bool = True
    has_new_cards: bool = False


def _cause(staleness: Staleness | None) -> StaleCause | None:
    return staleness.cause if staleness else None


class ClusterSync:
    """The two jobs of one cluster: one stores its nodes and pods, and one polls its telemetry."""

    def __init__(
        self, db: Database, source: Source, retention: float, health: HealthPolicy
    ) -> None:
        self.name = source.cluster.name
        self._faults = ExportedFaults(health, self.name)
        self._db = db
        self._source = source
        self._retention = timedelta(seconds=retention)
        self._sync: _SyncState | None = None
        self._writing = Job(
            name=JobName.CLUSTER,
            subject=self.name,
            step=self._step,
            interval=RENEW_S,
            every_replica=True,
            close=self._close,
        )
        self._polling = Job(
            name=JobName.TELEMETRY,
            subject=self.name,
            step=self._poll_telemetry,
            interval=1,
            every_replica=True,
        )
        self.jobs = [self._writing, self._polling]

    def _step(self, force: bool) -> bool:
        if not (sync := self._sync or self._take_over()):
            return False
        try:
            return self._write(sync, force)
        except LeaseLost:
            LOG.warning("Another server has taken over cluster %s.", self.name)
            self._sync = None
            sync.watch.stop()
            return False

    def _take_over(self) -> _SyncState | None:
        """Try to take the cluster's lease, and start watching the cluster if that succeeds."""

        def take(conn: Connection) -> tuple[int, list[str]] | None:
            if not leadership.take(conn):
                return None
            cluster_id = clusters.begin_following(conn, self.name)
            return cluster_id, clusters.node_names(conn, cluster_id)

        # A new owner each time, so that a telemetry round from before a lost lease cannot write.
        leadership = Leadership(self._db, clusters.lease_name(self.name))
        if taken := self._db.write(take):
            LOG.info("This server follows cluster %s.", self.name)
            cluster_id, node_names = taken
            watch = self._source.cluster.watch(self._writing.wake.set)
            self._sync = _SyncState(leadership=leadership, cluster_id=cluster_id, watch=watch)
            # Some of them may have been deleted while nobody watched.
            watch.cache.touch(node_names)
        return self._sync

    def _write(self, sync: _SyncState, force: bool) -> bool:
        """Store a batch of changed nodes, and return whether there may be more.

        Nothing is written from a cache that cannot be trusted: the last inventory stays.
        """
        cache, trouble, now = sync.watch.cache, sync.watch.trouble, time.monotonic()
        if force or now > sync.swept_at + SWEEP_S:
            cache.touch(self._db.read(clusters.node_names, sync.cluster_id, with_missing=True))
            sync.swept_at = now
        states = [] if trouble else cache.take(NODES_PER_STEP)
        more = len(states) == NODES_PER_STEP
        staleness = trouble or (sync.staleness if more else None)
        problems = sync.problems if trouble or more else cache.problems()
        due = now > sync.written_at + RENEW_S / 2
        if states or due or (staleness, problems) != (sync.staleness, sync.problems):
            try:
                cards_changed = sync.leadership.write(
                    self._save, sync, states, staleness, problems, due
                )
            except BaseException:
                cache.touch(state.name for state in states)
                raise
            sync.duplicates_due |= cards_changed
            sync.has_new_cards |= cards_changed
            self._log_staleness(sync, staleness)
            sync.staleness, sync.problems = staleness, problems
            sync.written_at = now if due else sync.written_at
        if sync.duplicates_due and not more:
            self._polling.wake.set()
            duplicates.audit(self._db)
            sync.duplicates_due = False
        return more

    def _save(
        self,
        conn: Connection,
        sync: _SyncState,
        states: Sequence[NodeState],
        staleness: Staleness | None,
        problems: list[Problem] | None,
        due: bool,
    ) -> bool:
        """Write the cluster's state and these nodes, and return whether any card has changed."""
        now = utcnow()
        reason = staleness.reason if staleness else None
        if due or (staleness, problems) != (sync.staleness, sync.problems):
            values: dict[str, Any] = {"stale_reason": reason, "followed_at": now}
            values |= {} if staleness else {"heard_at": now}
            values |= {} if problems is None else {"problems": problems}
            clusters.update(conn, sync.cluster_id, **values)
        was_down = _cause(sync.staleness) is StaleCause.FAILED
        is_down = _cause(staleness) is StaleCause.FAILED
        if was_down != is_down:
            action = Action.CLUSTER_STALE if is_down else Action.CLUSTER_RESTORE
            events.record(conn, None, action, self.name, reason)
            if is_down:
                tell(conn, NoticeKind.CLUSTER_SILENT, f"Cluster {self.name} is stale: {reason}")
            else:
                tell(conn, NoticeKind.CLUSTER_RETURNED, f"Cluster {self.name} answers again.")
        cutoff = now - self._retention
        return bool(states) and nodes.save(conn, sync.cluster_id, self.name, states, cutoff)

    def _log_staleness(self, sync: _SyncState, staleness: Staleness | None) -> None:
        if staleness is None and sync.staleness:
            LOG.info("Cluster %s is up to date.", self.name)
        elif staleness and staleness.cause is StaleCause.FAILED and staleness != sync.staleness:
            LOG.warning("Cluster %s is stale. %s", self.name, staleness.reason)

    def _poll_telemetry(self, force: bool) -> None:
        if not (sync := self._sync) or _cause(sync.staleness) is StaleCause.LOADING:
            return
        interval = self._source.telemetry_interval
        gap = min(interval, MIN_POLL_GAP_S) if sync.has_new_cards else interval
        # Without a Prometheus, one round clears what an earlier configuration left.
        due = sync.polled_at is None or (
            self._source.telemetry and time.monotonic() >= sync.polled_at + gap
        )
        if not (due or force):
            return
        sync.polled_at, sync.has_new_cards = time.monotonic(), False
        steps, identified = telemetry_poll.prepare(
            self._db, sync.cluster_id, self._source.telemetry, self._faults
        )
        try:
            with suppress(LeaseLost):
                for step in steps:
                    sync.leadership.write(step)
        finally:
            sync.watch.cache.touch(identified)

    def _close(self) -> None:
        if sync := self._sync:
            sync.watch.stop()
            sync.leadership.give_up()
