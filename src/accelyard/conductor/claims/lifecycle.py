"""Read, extend and end claims."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from sqlalchemy import Connection

from accelyard.conductor.allocation.release import release as release_holds
from accelyard.conductor.claims import admission, owners, waiting
from accelyard.conductor.reservations import claims as reserved
from accelyard.conductor.reservations import quotas as reserved_quotas
from accelyard.model.allocation import claim_forms, queue_status
from accelyard.model.allocation.bookings import Booking, free_until
from accelyard.model.allocation.claims import HOLDING, OPEN, Claim, ClaimState, ClaimView, expiry
from accelyard.model.allocation.queue_status import Place
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Invalid, NotFound, quoted
from accelyard.model.events import Action
from accelyard.model.inventory import labels
from accelyard.model.names import as_uuid
from accelyard.model.programs import SILENT_AFTER_S
from accelyard.model.times import spoken, utc
from accelyard.store import (
    bookings,
    claim_details,
    claims,
    current_holds,
    events,
    holds,
    hosts,
    programs,
    quotas,
)
from accelyard.store.claim_details import ClaimDetails
from accelyard.store.database import Database, utcnow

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
    return _views(conn, claim_rows, claim_details.of(conn, [claim.uuid for claim in claim_rows]))


def _views(
    conn: Connection, claim_rows: list[Claim], details: Mapping[str, ClaimDetails]
) -> list[ClaimView]:
    places, now = waiting.places_of(conn, claim_rows), utcnow()
    holding = (details[claim.uuid] for claim in claim_rows if claim.state in HOLDING)
    booked = bookings.by_device(conn, {device for each in holding for device in each.reserved})
    return [
        _view(claim, details[claim.uuid], places.get(claim.id), booked, now) for claim in claim_rows
    ]


def _view(
    claim: Claim,
    details: ClaimDetails,
    place: Place | None,
    booked: Mapping[str, tuple[Booking, ...]],
    now: datetime,
) -> ClaimView:
    is_holding = claim.state in HOLDING
    idle = details.idle if claim.state == ClaimState.ACTIVE else None
    promised = (booking for device in details.reserved for booking in booked.get(device, ()))
    view = ClaimView(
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
        pid=details.pid if claim.state in OPEN else None,
        cards=details.cards,
        idle_since=utc(idle.since) if idle else None,
        idle_ends_at=utc(idle.ends_at) if idle else None,
        card_failed=any(card.failure for card in details.cards),
        leave_by=utc(free_until(promised, claim.project_id, now)) if is_holding else None,
        drain=details.drain if is_holding else None,
        queue=queue_status.status_of(place) if claim.state == ClaimState.QUEUED else None,
        version=queue_status.version(claim.state, claim.expires_at, place),
    )
    return claim_forms.for_programs(view)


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
    _lock_host(conn, claim.uuid)  # A drain that is beginning is either seen, or sees this.
    details = claim_details.of(conn, [claim.uuid])
    if details[claim.uuid].drain:
        until = _capped(conn, claim, until, now)
    waiting.check_extension(conn, claim, until)
    until = reserved.capped(conn, claim, details[claim.uuid].reserved, until, at_once=not may_move)
    applying = quotas.locked(conn, claim.project_id)
    admission.check_extension(applying, claim, until)
    claim = claims.update(conn, claim, expires_at=until)
    reserved_quotas.check_claim(conn, claim, applying)
    events.record(
        conn, caller, Action.CLAIM_EXTEND, claim.uuid, f"until {utc(until)}", claim.project_id
    )
    return _views(conn, [claim], details)[0]


def _capped(conn: Connection, claim: Claim, until: datetime, now: datetime) -> datetime:
    """Return how long the claim's host lets it run. Refuse if that is no longer than it has."""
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
    claim = find_to_change(conn, caller, name)
    if claim.state in HOLDING:
        _lock_host(conn, claim.uuid)
        claim = _end(conn, caller, claim, None)
    elif claim.state in OPEN:  # It may be getting its cards just now, so it is read again.
        end(conn, caller, claim.uuid)
        claim = find(conn, caller, claim.uuid)
    return views(conn, [claim])[0]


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
        _end(conn, by, claim, reason)


def _end(conn: Connection, by: Caller | None, claim: Claim, reason: str | None) -> Claim:
    ended = claims.end(conn, claim, ClaimState.RELEASED, reason, now := utcnow())
    release_holds(conn, current_holds.of_consumer(conn, claim.uuid), now)
    events.record(conn, by, Action.CLAIM_RELEASE, claim.uuid, reason, claim.project_id)
    return ended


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
