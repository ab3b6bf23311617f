"""Read the queue, for lists, pages and metrics."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.claims import lifecycle
from accelyard.model.allocation.claims import ClaimState, ClaimView
from accelyard.model.allocation.queue_status import WaitCause
from accelyard.model.caller import Caller
from accelyard.store.database import utcnow
from accelyard.store.queue import places, waiters


class QueueMetrics(NamedTuple):
    waiters: dict[WaitCause, int]
    longest_wait_s: float


class Line(NamedTuple):
    claims: list[ClaimView]
    # How many wait that the caller may see, and how many in all.
    visible: int
    total: int


class Own(NamedTuple):
    """One user's open claims. Each list may have been cut short."""

    holding: list[ClaimView]
    more_holding: bool
    waiting: list[ClaimView]
    more_waiting: bool


def page(conn: Connection, caller: Caller, skip: int, limit: int) -> Line:
    """Return some of the waiters that the caller may see, in order."""
    ids = [key for key, _ in _in_order(conn, waiters.queued_ids(conn, caller.scope, caller.host))]
    return Line(_views(conn, ids[skip : skip + limit]), len(ids), waiters.count(conn))


def own(conn: Connection, caller: Caller, limit: int) -> Own:
    states = waiters.open_of_user(conn, caller.project_id, caller.user_id, caller.host)
    holding = [key for key, state in states.items() if state != ClaimState.QUEUED]
    waiting = [key for key, _ in _in_order(conn, states.keys() - holding)]
    return Own(
        holding=_views(conn, holding[:limit]),
        more_holding=len(holding) > limit,
        waiting=_views(conn, waiting[:limit]),
        more_waiting=len(waiting) > limit,
    )


def metrics(conn: Connection) -> QueueMetrics:
    causes, now = Counter(cause for _, cause in _in_order(conn, waiters.queued_ids(conn))), utcnow()
    return QueueMetrics(
        waiters={cause: causes[cause] for cause in WaitCause},
        longest_wait_s=max((now - (waiters.oldest(conn) or now)).total_seconds(), 0),
    )


def _views(conn: Connection, ids: list[int]) -> list[ClaimView]:
    claims = waiters.claims_by_id(conn, ids)
    return lifecycle.views(conn, [claims[key] for key in ids if key in claims])


def _in_order(conn: Connection, queued: Collection[int]) -> list[tuple[int, str]]:
    """Order waiters, and say why each waits. Those that have no place yet come last."""
    ids = sorted(queued)
    stored = places.of(conn, ids)
    placed = sorted((stored[key].place, key, stored[key].cause) for key in ids if key in stored)
    new = [(key, WaitCause.NEW) for key in ids if key not in stored]
    return [*((key, cause) for _, key, cause in placed), *new]
