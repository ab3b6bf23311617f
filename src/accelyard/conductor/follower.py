"""Follow one cluster, on whichever replica holds its lease, and keep the database equal to it."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from sqlalchemy import Connection

from accelyard.conductor import surveys, twins
from accelyard.conductor.background import LEASE_S, RENEW_S, Job
from accelyard.model.cluster_records import LOADING
from accelyard.model.clusters import NodeState, Problem
from accelyard.model.errors import AccelyardError
from accelyard.model.names import new_uuid
from accelyard.store import clusters, history, leases, nodes
from accelyard.store.database import Database, utcnow

if TYPE_CHECKING:  # A server without clusters does not load their client.
    from accelyard.kubernetes.watch import Cluster, Watch
    from accelyard.telemetry.source import Telemetry

LOG = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")

NODES_PER_STEP = 100
SWEEP_S = 60
# New cards are measured early, but not more often than this.
MIN_SURVEY_GAP_S = 5


class Source(NamedTuple):
    cluster: "Cluster"
    telemetry: "Telemetry | None"
    telemetry_interval: float


class _LeaseLost(AccelyardError):
    pass


@dataclass
class _Term:
    """From taking the lease to losing it. Each has its own owner, so none outlives its lease."""

    owner: str
    cluster_id: int
    watch: "Watch"
    # As they were last written.
    reason: str | None = LOADING
    problems: list[Problem] | None = None
    written_at: float = 0
    swept_at: float = 0
    surveyed_at: float | None = None
    twins_due: bool = True
    has_new_cards: bool = False


class Follower:
    def __init__(self, db: Database, source: Source, retention: float) -> None:
        self.name = source.cluster.name
        self._db = db
        self._source = source
        self._retention = timedelta(seconds=retention)
        self._lease = clusters.lease_name(self.name)
        self._term: _Term | None = None
        self._writing = Job(self._lease, self._step, RENEW_S, every_replica=True, close=self._close)
        self._surveying = Job(f"telemetry:{self.name}", self._survey, 1, every_replica=True)
        self.jobs = [self._writing, self._surveying]

    def _step(self, eager: bool) -> bool:
        if not (term := self._term or self._take_over()):
            return False
        try:
            return self._write(term, eager)
        except _LeaseLost:
            LOG.warning("Another server has taken over cluster %s.", self.name)
            self._term = None
            term.watch.stop()
            return False

    def _take_over(self) -> _Term | None:
        def take(conn: Connection) -> tuple[int, list[str]] | None:
            if not leases.take(conn, self._lease, owner, LEASE_S):
                return None
            cluster_id = clusters.begin_following(conn, self.name)
            return cluster_id, clusters.node_names(conn, cluster_id)

        owner = new_uuid()
        if taken := self._db.write(take):
            LOG.info("This server follows cluster %s.", self.name)
            self._term = _Term(owner, taken[0], self._source.cluster.watch(self._writing.wake.set))
            # Some of them may have been deleted while nobody watched.
            self._term.watch.mirror.touch(taken[1])
        return self._term

    def _write(self, term: _Term, eager: bool) -> bool:
        """Nothing is written of a mirror that cannot be trusted: the last inventory stays."""
        mirror, trouble, now = term.watch.mirror, term.watch.trouble, time.monotonic()
        if eager or now > term.swept_at + SWEEP_S:
            mirror.touch(self._db.read(clusters.node_names, term.cluster_id, with_missing=True))
            term.swept_at = now
        states = [] if trouble else mirror.take(NODES_PER_STEP)
        more = len(states) == NODES_PER_STEP
        reason = trouble or (term.reason if more else None)
        problems = term.problems if trouble or more else mirror.problems()
        due = now > term.written_at + RENEW_S / 2
        if states or due or (reason, problems) != (term.reason, term.problems):
            try:
                cards_changed = self._fenced(term, self._save, term, states, reason, problems, due)
            except BaseException:
                mirror.touch(state.name for state in states)
                raise
            term.twins_due |= cards_changed
            term.has_new_cards |= cards_changed
            self._announce(term, reason)
            term.reason, term.problems = reason, problems
            term.written_at = now if due else term.written_at
        if term.twins_due and not more:
            self._surveying.wake.set()
            twins.audit(self._db)
            term.twins_due = False
        return more

    def _save(
        self,
        conn: Connection,
        term: _Term,
        states: Sequence[NodeState],
        reason: str | None,
        problems: list[Problem] | None,
        due: bool,
    ) -> bool:
        now = utcnow()
        if due or (reason, problems) != (term.reason, term.problems):
            values: dict[str, Any] = {"stale_reason": reason, "followed_at": now}
            values |= {} if reason else {"heard_at": now}
            values |= {} if problems is None else {"problems": problems}
            clusters.update(conn, term.cluster_id, **values)
        was_down, is_down = (one not in (None, LOADING) for one in (term.reason, reason))
        if was_down != is_down:
            history.record(
                conn, None, f"cluster.{'stale' if is_down else 'restore'}", self.name, reason
            )
        cutoff = now - self._retention
        return bool(states) and nodes.save(conn, term.cluster_id, self.name, states, cutoff)

    def _announce(self, term: _Term, reason: str | None) -> None:
        if reason is None and term.reason:
            LOG.info("Cluster %s is up to date.", self.name)
        elif reason not in (term.reason, LOADING):
            LOG.warning("Cluster %s is stale. %s", self.name, reason)

    def _survey(self, eager: bool) -> None:
        if not (term := self._term) or term.reason == LOADING:
            return
        interval = self._source.telemetry_interval
        gap = min(interval, MIN_SURVEY_GAP_S) if term.has_new_cards else interval
        # Without a Prometheus, one round clears what an earlier configuration left.
        due = term.surveyed_at is None or (
            self._source.telemetry and time.monotonic() >= term.surveyed_at + gap
        )
        if not (due or eager):
            return
        term.surveyed_at, term.has_new_cards = time.monotonic(), False
        steps, identified = surveys.prepare(self._db, term.cluster_id, self._source.telemetry)
        try:
            with suppress(_LeaseLost):
                for step in steps:
                    self._fenced(term, step)
        finally:
            term.watch.mirror.touch(identified)

    def _fenced(
        self,
        term: _Term,
        work: Callable[Concatenate[Connection, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Each write renews the lease, so a replica that was paused past it writes nothing."""

        def renew_and_work(conn: Connection) -> T:
            if not leases.renew(conn, self._lease, term.owner, LEASE_S):
                raise _LeaseLost
            return work(conn, *args, **kwargs)

        return self._db.write(renew_and_work)

    def _close(self) -> None:
        if term := self._term:
            term.watch.stop()
            self._db.write(leases.give_up, self._lease, term.owner)
