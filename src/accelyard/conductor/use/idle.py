"""Find idle claims, tell their owners, and end them if the operator has asked for that."""

from collections import defaultdict
from datetime import datetime

from sqlalchemy import Connection

from accelyard.conductor.claims import lifecycle
from accelyard.conductor.notify.outbox import tell
from accelyard.model.allocation.claims import Claim, ClaimState
from accelyard.model.caller import Caller
from accelyard.model.events import Action
from accelyard.model.notices import Holders, NoticeKind
from accelyard.model.readings import FRESH_FOR
from accelyard.model.times import spoken
from accelyard.model.use.idle import (
    IdleClaim,
    IdleMark,
    IdlePeriod,
    IdlePolicy,
    idle_period,
    is_due,
    next_mark,
)
from accelyard.store import claims, current_holds, events, hosts
from accelyard.store.database import Database, utcnow
from accelyard.store.use import busy, idle


def page(
    conn: Connection, caller: Caller, after: int = 0, limit: int | None = None
) -> list[tuple[int, IdleClaim]]:
    """Return the idle claims that the caller may see."""
    return idle.page(conn, after, limit, project_id=caller.scope, host_name=caller.host)


def review(db: Database, policy: IdlePolicy) -> None:
    for uuid in db.read(_changed, policy):
        db.write(_review, uuid, policy)


def _changed(conn: Connection, policy: IdlePolicy) -> list[str]:
    """Return the claims that have become idle, are so no longer, or are to be ended."""
    now, marks, active = utcnow(), idle.marks(conn), idle.active_claims(conn)
    periods = _periods(conn, now) if active else {}
    changed = sorted(marks.keys() - set(active))
    for uuid in active:
        mark, period = marks.get(uuid), periods.get(uuid)
        if next_mark(mark, period, policy, now) != mark or (
            mark and period and is_due(mark, period)
        ):
            changed.append(uuid)
    return changed


def _periods(
    conn: Connection, now: datetime, uuid: str | None = None
) -> dict[str, IdlePeriod | None]:
    """Return the idle period of each holder, or of one."""
    held = busy.held_cards(conn, uuid)
    hold_ids = None if uuid is None else [card.hold_id for card in held]
    last_spans = busy.last_spans(conn, now - FRESH_FOR, hold_ids)
    spans = defaultdict(list)
    for card in held:
        spans[card.holder_uuid].append(last_spans.get(card.hold_id))
    return {holder: idle_period(of_holder, now) for holder, of_holder in spans.items()}


def _review(conn: Connection, uuid: str, policy: IdlePolicy) -> None:
    hosts.lock(conn, *(hold.host_id for hold in current_holds.of_consumer(conn, uuid)))
    claim, now = claims.get(conn, uuid), utcnow()
    period = _periods(conn, now, uuid).get(uuid)
    earlier = idle.marks(conn, [uuid]).get(uuid)
    mark = next_mark(earlier, period, policy, now)
    if not (claim and claim.state == ClaimState.ACTIVE and period and mark):
        idle.set_mark(conn, uuid, None)
    elif mark != earlier:
        idle.set_mark(conn, uuid, mark)
        # That it will not be ended after all is no news worth a message.
        if mark.ends_at or not earlier or earlier.since != mark.since:
            _warn(conn, claim, mark)
    elif is_due(mark, period):
        reason = f"it was idle from {spoken(mark.since)}"
        text = f"It has been ended, and its cards on {claim.host_name} released, because {reason}."
        _tell(conn, claim, NoticeKind.IDLE_CLAIM_ENDED, text)
        idle.set_mark(conn, uuid, None)
        lifecycle.end(conn, None, uuid, reason)


def _warn(conn: Connection, claim: Claim, mark: IdleMark) -> None:
    events.record(conn, None, Action.CLAIM_IDLE, claim.uuid, mark.warning, claim.project_id)
    text = (
        f"{mark.warning} They are on {claim.host_name}. "
        f"To release them, run: accelyard claim release {claim.uuid[:8]}"
    )
    _tell(conn, claim, NoticeKind.CLAIM_IDLE, text)


def _tell(conn: Connection, claim: Claim, kind: NoticeKind, text: str) -> None:
    tell(conn, kind, text, host=claim.host_name, to=Holders(uuids=[claim.uuid]))
