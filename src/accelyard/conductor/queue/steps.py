"""The transactions that move one waiter on. Each does nothing if it comes too late."""

from datetime import datetime, timedelta

from sqlalchemy import Connection

from accelyard.conductor.claims import lifecycle, waiting
from accelyard.conductor.notify.outbox import tell
from accelyard.model.allocation.claims import OPEN, Claim, ClaimState, ClaimView
from accelyard.model.allocation.queue_status import GONE_AFTER_S, RECONNECT_S
from accelyard.model.caller import Caller
from accelyard.model.events import Action
from accelyard.model.notices import Holders, NoticeKind
from accelyard.model.times import spoken
from accelyard.store import claims, events
from accelyard.store.database import Replay, utcnow
from accelyard.store.queue import waiters
from accelyard.store.queue.waiters import WaiterRow


def begin_placing(
    conn: Connection, claim_id: int, passes: tuple[int, datetime] | None, *, placement: bool
) -> Claim | None:
    """Take a claim that is queued for this pass to place. Return None if another has."""
    claim, row = _read(conn, claim_id)
    if not (claim and row and claim.state == ClaimState.QUEUED):
        return None
    now = utcnow()
    expires_at = now + timedelta(seconds=claim.duration_s) if claim.duration_s else None
    claims.update(conn, claim, state=ClaimState.PLACING, expires_at=expires_at, allocated=placement)
    passed_id, leave_by = passes or (None, None)
    _update(conn, row, tried_at=now, passed_id=passed_id, leave_by=leave_by)
    return claims.get(conn, claim.uuid)


def note_passing(conn: Connection, claim: Claim, passes: tuple[int, datetime] | None) -> None:
    """Note which waiter a claim passes that never was in the queue."""
    waiters.delete(conn, claim.id)
    if passes:
        waiters.add_passing(conn, claim, *passes)


def put_back(conn: Connection, begun: Claim) -> None:
    """Return a claim that could not be placed to the queue. It has lost nothing there."""
    if claim := lifecycle.give_back(conn, begun):
        claims.update(conn, claim, state=ClaimState.QUEUED, expires_at=None, started_at=None)
    # Its allocation may have been made after someone else had cleared up.
    if begun.allocated:
        claims.note_allocated(conn, begun, allocated=True)


def fail(conn: Connection, claim_id: int, reason: str) -> None:
    """End a queued claim that can never start."""
    claim, _ = _read(conn, claim_id)
    if claim and claim.state == ClaimState.QUEUED:
        claims.end(conn, claim, ClaimState.FAILED, reason, utcnow())
        events.record(conn, None, Action.CLAIM_REFUSED, claim.uuid, reason, claim.project_id)


def hear(conn: Connection, claim_id: int) -> int | None:
    """Note that a waiter's client is there, and return the number of its poll."""
    if not (row := waiters.get(conn, claim_id)):
        return None
    _update(conn, row, heard_uptime=waiters.uptime_now(conn), polls=row.polls + 1)
    return row.polls + 1


def hand_over(conn: Connection, caller: Caller, uuid: str) -> ClaimView:
    """Note that a claim's owner is being told of its start, after which no client need ask."""
    if row := waiters.get(conn, lifecycle.find(conn, caller, uuid).id):
        _update(conn, row, told=True)
    return lifecycle.show(conn, caller, uuid)


def hang_up(conn: Connection, claim_id: int, poll: int) -> None:
    """Give a client whose connection was cut only a short time to come back."""
    row = waiters.get(conn, claim_id)
    if row and row.polls == poll and row.heard_uptime is not None:
        _update(conn, row, heard_uptime=waiters.uptime_now(conn) - GONE_AFTER_S + RECONNECT_S)


def attend(conn: Connection, claim_id: int, stuck_after: timedelta) -> None:
    """Do what is due for a claim that has been through the queue, or is in it."""
    claim, row = _read(conn, claim_id)
    if not (claim and row):
        return
    if claim.state not in OPEN or (row.told and not waiting.leave_by(conn, claim)):
        waiters.delete(conn, claim_id)
    elif row.told:
        return
    elif claim.state == ClaimState.PLACING:
        # The server that was placing it has stopped.
        if not row.tried_at or abs(utcnow() - row.tried_at) > stuck_after:
            put_back(conn, claim)
    elif row.heard_uptime is None:
        if claim.state == ClaimState.ACTIVE:
            _update(conn, row, told=True)
            _tell_of_start(conn, claim)
    elif row.heard_uptime < waiters.uptime_now(conn) - GONE_AFTER_S:
        # It may have started, but then nobody knows which cards it has.
        lifecycle.end(conn, None, claim.uuid, "its client has gone")
        _update(conn, row, polls=row.polls + 1)


def _tell_of_start(conn: Connection, claim: Claim) -> None:
    until = f" until {spoken(claim.expires_at)}" if claim.expires_at else ""
    text = (
        f"It has left the queue, and has its cards on {claim.host_name}{until}. "
        f"To use them, run: accelyard claim show {claim.uuid[:8]} --print env"
    )
    tell(conn, NoticeKind.CLAIM_STARTED, text, host=claim.host_name, to=Holders(uuids=[claim.uuid]))


def _read(conn: Connection, claim_id: int) -> tuple[Claim | None, WaiterRow | None]:
    return waiters.claims_by_id(conn, [claim_id]).get(claim_id), waiters.get(conn, claim_id)


def _update(conn: Connection, row: WaiterRow, **values: object) -> None:
    if not waiters.update(conn, row, **values):
        raise Replay
