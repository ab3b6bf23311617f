"""Read, extend and end claims."""

from datetime import datetime, timedelta

from sqlalchemy import Connection

from accelyard.conductor.allocation.release import release as release_holds
from accelyard.conductor.claims import admission, owners, waiting
from accelyard.conductor.reservations import claims as reserved
from accelyard.conductor.reservations import quotas as reserved_quotas
from accelyard.model.allocation import claim_forms, queue_status
from accelyard.model.allocation.bookings import free_until
from accelyard.model.allocation.claims import HOLDING, OPEN, Claim, ClaimState, ClaimView, expiry
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Invalid, NotFound, quoted
from accelyard.model.events import Action
from accelyard.model.inventory import labels
from accelyard.model.names import as_uuid
from accelyard.model.programs import SILENT_AFTER_S
from accelyard.model.times import spoken, utc
from accelyard.store import bookings, claims, current_holds, events, holds, hosts, programs
from accelyard.store.database import Database, utcnow
from accelyard.store.use import idle

MIN_PREFIX = 6
# No server that is still running takes this long to choose a host.
ABANDONED_AFTER = timedelta(minutes=1)


def find(conn: Connection, caller: Caller, name: str) -> Claim:
    """Find a claim by its UUID, or by the start of that."""
    start = name.strip().lower()
    visible = []
    if uuid := as_uuid(start):  # This uses the index, which not every database does for a prefix.
        if (claim := claims.get(conn, uuid)) and owners.may_see(caller, claim):
            visible = [claim]
    elif len(start) >= MIN_PREFIX:
        visible = claims.starting_with(conn, start, caller.scope)
        visible = [claim for claim in visible if owners.may_see(caller, claim)]
    if len(visible) > 1:
        raise Invalid(f"Several claims start with {quoted(name)}: give more of the UUID.")
    if not visible:
        raise NotFound(f"There is no claim {quoted(name)}.")
    return visible[0]


def find_to_change(conn: Connection, caller: Caller, name: str) -> Claim:
    """Find a claim, for its owner, a manager of its project or an admin."""
    owners.require_control(caller, claim := find(conn, caller, name))
    if claim.loan_uuid:
        raise Conflict(f"Claim {claim.uuid} is part of the loan {claim.loan_uuid}. Recall that.")
    return claim


def show(conn: Connection, caller: Caller, name: str) -> ClaimView:
    return views(conn, [find(conn, caller, name)])[0]


def page(
    conn: Connection,
    caller: Caller,
    after: int,
    limit: int,
    *,
    ended_too: bool,
    selector: str | None = None,
) -> list[tuple[int, ClaimView]]:
    names = (
        None if selector is None else [*hosts.selected(conn, labels.selector(selector)).values()]
    )
    claim_rows = claims.page(
        conn,
        caller.scope,
        after,
        limit,
        ended_too=ended_too,
        host_names=[caller.host] if caller.host else names,
    )
    return list(zip((claim.id for claim in claim_rows), views(conn, claim_rows), strict=True))


def views(conn: Connection, claim_rows: list[Claim]) -> list[ClaimView]:
    cards, now = claims.cards(conn, [claim.uuid for claim in claim_rows]), utcnow()
    active = [claim.uuid for claim in claim_rows if claim.state == ClaimState.ACTIVE]
    marks = idle.marks(conn, active) if active else {}
    drains = hosts.drains(conn, {claim.host_name for claim in claim_rows if claim.host_name})
    places = waiting.places_of(conn, claim_rows)
    holding = [claim for claim in claim_rows if claim.state in HOLDING]
    booked = bookings.by_device(conn, {card.device_uuid for c in holding for card in cards[c.uuid]})
    leave_by = {
        claim.uuid: free_until(
            (booking for card in cards[claim.uuid] for booking in booked.get(card.device_uuid, ())),
            claim.project_id,
            now,
        )
        for claim in holding
    }
    pids = programs.pids(conn, [claim.id for claim in claim_rows if claim.state in OPEN])
    shown = [
        ClaimView(
            uuid=claim.uuid,
            state=ClaimState(claim.state),
            overdue=_is_overdue(claim, now),
            reason=claim.public_reason or claim.reason,
            profile=None if claim.need else claim.profile_name,
            need=claim.need,
            asked_for=claim.profile_name,
            host=claim.host_name,
            project_id=claim.project_id,
            user_id=claim.user_id,
            created_at=utc(claim.created_at),
            started_at=utc(claim.started_at),
            expires_at=utc(claim.expires_at),
            release_on_expiry=claim.release_on_expiry,
            ended_at=utc(claim.ended_at),
            pid=pids.get(claim.id),
            cards=cards[claim.uuid],
            idle_since=utc(marks[claim.uuid].since) if claim.uuid in marks else None,
            idle_ends_at=utc(marks[claim.uuid].ends_at) if claim.uuid in marks else None,
            card_failed=any(card.failure for card in cards[claim.uuid]),
            leave_by=utc(leave_by.get(claim.uuid)),
            drain=drains.get(claim.host_name or "") if claim.state in HOLDING else None,
            queue=(
                queue_status.status_of(places.get(claim.id))
                if claim.state == ClaimState.QUEUED
                else None
            ),
            version=queue_status.version(claim.state, claim.expires_at, places.get(claim.id)),
        )
        for claim in claim_rows
    ]
    return [*map(claim_forms.for_programs, shown)]


def extend(
    conn: Connection, caller: Caller, name: str, duration: str, *, may_move: bool = False
) -> ClaimView:
    """Let a claim run for `duration` from now.

    It is never shortened, and a call that is repeated adds nothing. On a host that is draining, it
    gets no further than the drain's deadline. Nor does it get into another project's reservation,
    for which it raises InTheWay if the caller `may_move` that.
    """
    claim, now = find_to_change(conn, caller, name), utcnow()
    until = expiry(now, duration)
    if claim.state == ClaimState.QUEUED:
        raise Conflict(f"Claim {claim.uuid} is queued, and its time counts from its start.")
    if claim.state not in HOLDING:
        raise Conflict(f"Claim {claim.uuid} is {claim.state}: make a new one.")
    if claim.expires_at is None or until < claim.expires_at:
        expiry_text = f"runs until {utc(claim.expires_at)}" if claim.expires_at else "never expires"
        raise Conflict(f"Claim {claim.uuid} already {expiry_text}, and a duration counts from now.")
    until = _capped(conn, claim, until, now)
    waiting.check_extension(conn, claim, until)
    devices = {card.device_uuid for card in claims.cards(conn, [claim.uuid])[claim.uuid]}
    until = reserved.capped(conn, claim, devices, until, at_once=not may_move)
    admission.check_extension(conn, claim, until)
    claims.update(conn, claim, expires_at=until)
    reserved_quotas.check_claim(conn, claim, until)
    events.record(
        conn, caller, Action.CLAIM_EXTEND, claim.uuid, f"until {utc(until)}", claim.project_id
    )
    return show(conn, caller, claim.uuid)


def _capped(conn: Connection, claim: Claim, until: datetime, now: datetime) -> datetime:
    """Return how long the claim's host lets it run. Refuse if that is no longer than it has."""
    _lock_host(conn, claim.uuid)  # A drain that is beginning is either seen, or sees this.
    host = hosts.by_name(conn, claim.host_name or "")
    if not (host and host.drain_by and host.drain_by < until):
        return until
    if host.drain_by <= now or (claim.expires_at and host.drain_by <= claim.expires_at):
        raise Conflict(
            f"Claim {claim.uuid} cannot be extended: host {host.name} is draining "
            f"({host.drain_reason}), with the deadline {spoken(host.drain_by)}. Make a new claim."
        )
    return host.drain_by


def release(conn: Connection, caller: Caller, name: str) -> ClaimView:
    """Release a claim. A second release changes nothing."""
    end(conn, caller, (claim := find_to_change(conn, caller, name)).uuid)
    return show(conn, caller, claim.uuid)


def release_open(conn: Connection, caller: Caller, name: str) -> str:
    """Release a claim and return its UUID, but refuse one that has already ended."""
    if (claim := find_to_change(conn, caller, name)).state not in OPEN:
        raise Conflict(f"Claim {claim.uuid} has already ended: it is {claim.state}.")
    end(conn, caller, claim.uuid)
    return claim.uuid


def end(conn: Connection, by: Caller | None, uuid: str, reason: str | None = None) -> None:
    """Release a claim, if it is still open."""
    _lock_host(conn, uuid)
    if (claim := claims.get(conn, uuid)) and claim.state in OPEN:
        claims.end(conn, claim, ClaimState.RELEASED, reason, now := utcnow())
        release_holds(conn, current_holds.of_consumer(conn, uuid), now)
        events.record(conn, by, Action.CLAIM_RELEASE, uuid, reason, claim.project_id)


def supervise(db: Database) -> None:
    """Release the claims that have expired or lost their client, and fail those left half made."""
    now = utcnow()
    for claim in db.read(claims.expired, now):
        if claim.release_on_expiry:
            db.write(_expire, claim.uuid)
    for uuid in db.read(programs.silent, SILENT_AFTER_S):
        db.write(end, None, uuid, f"its client was silent for {SILENT_AFTER_S // 60} minutes")
    for claim in db.read(claims.abandoned, now - ABANDONED_AFTER):
        if not db.read(waiting.is_waiter, claim):
            db.write(abandon, None, claim, "the server stopped while it was choosing a host")


def abandon(
    conn: Connection, by: Caller | None, begun: Claim, reason: str, *, refused: bool = False
) -> None:
    """Mark a claim that is still being placed as failed, and take back any cards that it has.

    `refused` records it as a refusal, which is not counted as a failure of the service.
    """
    if claim := give_back(conn, begun):
        claims.update(conn, claim, key_hash=None)
        claims.end(conn, claim, ClaimState.FAILED, reason, utcnow())
        action = Action.CLAIM_REFUSED if refused else Action.CLAIM_FAILED
        events.record(conn, by, action, claim.uuid, reason, claim.project_id)


def give_back(conn: Connection, begun: Claim) -> Claim | None:
    """Undo the bind, if any, of a claim that is being placed. Return None if it no longer is."""
    _lock_host(conn, begun.uuid)
    claim = claims.get(conn, begun.uuid)
    if not claim or claim.state != ClaimState.PLACING:
        return None
    # The row is written before the holds are read, so a bind that is under way ends first.
    claims.update(conn, claim, host_name=None, profile_id=None, started_at=None)
    if held := current_holds.of_consumer(conn, claim.uuid):
        # Nobody was told of the cards, so they are as unused as those of a holder that waits.
        release_holds(conn, [hold._replace(waiting=True) for hold in held], utcnow())
        holds.forget(conn, claim.uuid)
    return claim


def _expire(conn: Connection, uuid: str) -> None:
    if (claim := claims.get(conn, uuid)) and _is_overdue(claim, utcnow()):
        _lock_host(conn, uuid)
        # This write starts the transaction again if the claim has just been extended.
        claims.update(conn, claim, reason=None)
        end(conn, None, uuid, "it expired")


def _lock_host(conn: Connection, uuid: str) -> None:
    hosts.lock(conn, *(hold.host_id for hold in current_holds.of_consumer(conn, uuid)))


def _is_overdue(claim: Claim, now: datetime) -> bool:
    return claim.state in HOLDING and claim.expires_at is not None and claim.expires_at <= now
