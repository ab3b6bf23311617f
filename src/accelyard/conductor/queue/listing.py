"""Read the queue, for people and for whatever can make the room that waiters lack."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.claims import lifecycle
from accelyard.model.allocation.claims import Claim, ClaimView
from accelyard.model.allocation.queue_status import WaitCause
from accelyard.model.caller import Caller
from accelyard.store.database import utcnow
from accelyard.store.queue import places, waiters


class QueueMetrics(NamedTuple):
    waiters: dict[WaitCause, int]
    longest_wait_s: float


def page(
    conn: Connection, caller: Caller, skip: int, limit: int
) -> tuple[list[tuple[int, ClaimView]], int]:
    """Return some of the waiters that the caller may see, numbered, and how many wait in all."""
    chosen = [key for key, _ in _in_order(conn, caller.scope, caller.host)][skip : skip + limit]
    claims = waiters.claims_by_id(conn, chosen)
    views = lifecycle.views(conn, [claims[key] for key in chosen if key in claims])
    return list(enumerate(views, skip + 1)), waiters.count(conn)


def lacking_cards(conn: Connection, limit: int) -> list[Claim]:
    """Return the first waiters for which too few suitable cards are free, in the queue's order.

    More such cards would let them start. That is not so for those that wait for anything else.
    """
    lacks = (WaitCause.BUSY, WaitCause.OUT_OF_SERVICE)
    chosen = [key for key, cause in _in_order(conn) if cause in lacks][:limit]
    claims = waiters.claims_by_id(conn, chosen)
    return [claims[key] for key in chosen if key in claims]


def metrics(conn: Connection) -> QueueMetrics:
    causes, now = Counter(cause for _, cause in _in_order(conn)), utcnow()
    return QueueMetrics(
        waiters={cause: causes[cause] for cause in WaitCause},
        longest_wait_s=max((now - (waiters.oldest(conn) or now)).total_seconds(), 0),
    )


def _in_order(
    conn: Connection, project_id: str | None = None, host: str | None = None
) -> list[tuple[int, str]]:
    """Return the ids of waiters, and why each waits. Those that have no place yet come last."""
    ids = sorted(waiters.queued_ids(conn, project_id, host))
    stored = places.of(conn, ids)
    placed = sorted((stored[key].place, key, stored[key].cause) for key in ids if key in stored)
    new = [(key, WaitCause.NEW) for key in ids if key not in stored]
    return [*((key, cause) for _, key, cause in placed), *new]
