"""Follow an attempt at device work, from the order to its agent until its result."""

from collections.abc import Collection
from datetime import timedelta
from typing import assert_never

from sqlalchemy import Connection

from accelyard.conductor.allocation import pending_binds, regions
from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.allocation.release import sharing_a_write
from accelyard.conductor.health import recovery_results
from accelyard.conductor.layouts import progress as layout_progress
from accelyard.model.errors import NotFound, quoted
from accelyard.model.events import actions_of_work
from accelyard.model.health.faults import HealthPolicy
from accelyard.model.names import as_uuid, printable
from accelyard.model.programs import WATCH
from accelyard.model.work import (
    ACTIVE,
    CHECK,
    STARTED,
    WITH_AGENT,
    OrderHeader,
    Progress,
    ProgressReply,
    Result,
    Source,
    Work,
    WorkKind,
    WorkState,
)
from accelyard.store import (
    current_holds,
    deployables,
    drives,
    events,
    hosts,
    recoveries,
    work,
)
from accelyard.store.database import Database, utcnow

KEPT_FOR = timedelta(days=30)
_OUTCOME_UNKNOWN = (
    "the outcome of its {} is unknown: the host's agent has not answered by the deadline, "
    "and will read the device when it is back"
)


def get(conn: Connection, uuid: str, host_id: int | None = None) -> Work:
    attempt = work.get(conn, as_uuid(uuid) or "")
    if attempt is None or host_id not in (None, attempt.host_id):
        raise NotFound(f"There is no device work {quoted(uuid)}.")
    return attempt


def with_agents(conn: Connection) -> dict[int, set[str]]:
    return work.with_agents(conn)


def new_orders(conn: Connection, host_id: int, known: Collection[str]) -> list[OrderHeader]:
    """Return the host's orders that its agent does not have yet.

    An order is repeated until the agent says that it has it, so a lost answer loses nothing.
    """
    new = {uuid: kind for uuid, kind in work.with_agent(conn, host_id).items() if uuid not in known}
    kinds = set(new.values())
    orders = [
        *(work.checks(conn, host_id) if CHECK in kinds else ()),
        *(work.orders(conn, host_id) if kinds - {CHECK, WATCH} else ()),
        *(OrderHeader(uuid=uuid, kind=WATCH) for uuid, kind in new.items() if kind == WATCH),
    ]
    return [order for order in orders if order.uuid not in known]


def source_of(conn: Connection, host_id: int, uuid: str) -> Source:
    """Return where the image of an attempt is. An agent may fetch only that of its open work."""
    attempt = get(conn, uuid, host_id)
    if attempt.source is None or attempt.state not in WITH_AGENT:
        raise NotFound(f"The device work {attempt.uuid} has no image to fetch.")
    return attempt.source


def hear_from_agent(
    conn: Connection,
    host_id: int,
    uuid: str,
    progress: Progress,
    rules: BindRules,
    policy: HealthPolicy,
) -> ProgressReply:
    """Call off a reset or a check that must not begin after all, and record the progress."""
    hosts.lock(conn, host_id)
    attempt = get(conn, uuid, host_id)
    match attempt.kind:
        case WorkKind.RESET | WorkKind.DIAGNOSE:
            is_queued = attempt.state == WorkState.QUEUED
            if is_queued and (reason := recovery_results.why_called_off(conn, attempt)):
                called_off = Result(failure=f"it was called off: {reason}")
                finish(conn, host_id, uuid, called_off, rules, policy)
            elif attempt.state in WITH_AGENT and progress.begin_for_s is not None:
                recovery_results.note_begun(conn, attempt)
            attempt = get(conn, uuid, host_id)
        case WorkKind.PROGRAM | WorkKind.CLEAN | WorkKind.RESHAPE:
            pass
        case _:
            assert_never(attempt.kind)
    return _note_progress(conn, attempt, progress)


def note_progress(conn: Connection, host_id: int, uuid: str, progress: Progress) -> ProgressReply:
    """Record an agent's progress, and tell it whether the work is still wanted."""
    hosts.lock(conn, host_id)
    return _note_progress(conn, get(conn, uuid, host_id), progress)


def _note_progress(conn: Connection, attempt: Work, progress: Progress) -> ProgressReply:
    if attempt.state not in WITH_AGENT:
        return ProgressReply(wanted=False)
    heard = {"note": progress.note, "percent": progress.percent}
    if progress.begin_for_s is None:
        work.update(conn, attempt.id, **heard)
        return ProgressReply(wanted=True)
    deadline = utcnow() + timedelta(seconds=progress.begin_for_s)
    work.update(conn, attempt.id, **heard, state=WorkState.RUNNING, deadline=deadline, reason=None)
    if attempt.state == WorkState.UNKNOWN:
        hosts.mark_changed(conn, attempt.host_id)
    return ProgressReply(wanted=True, alone=_is_alone(conn, attempt))


def _is_alone(conn: Connection, attempt: Work) -> bool:
    """Return whether the work's deployable has no holder that may be using it."""
    # A device has no holder when work on all of it is added, and gets none until that ends.
    return attempt.deployable_id is None or not work.has_user(conn, attempt.deployable_id)


def finish(
    conn: Connection,
    host_id: int,
    uuid: str,
    result: Result,
    rules: BindRules,
    policy: HealthPolicy,
) -> None:
    """Record the result of an attempt, and settle the binds that waited for it.

    A result that comes twice, or for work that was cancelled, changes nothing.
    """
    hosts.lock(conn, host_id)
    attempt = get(conn, uuid, host_id)
    if attempt.state not in WITH_AGENT:
        return
    regions.note_result(conn, attempt, result)
    failure = result.failure
    match attempt.kind:
        case WorkKind.CLEAN:
            _note_cleaning(conn, attempt, result)
        case WorkKind.PROGRAM:
            pass  # Its result concerns only the region.
        case WorkKind.RESET | WorkKind.DIAGNOSE:
            failure = recovery_results.settle(conn, policy, attempt, result)
        case WorkKind.RESHAPE:
            pass  # The card is offered again below, once its work has ended.
        case _:
            assert_never(attempt.kind)
    log = "\n".join(printable(line, len(line)) for line in result.log.splitlines())
    _end(conn, attempt, failure, rules, log)
    if attempt.reshape:
        layout_progress.settle(conn, attempt, result)


def _note_cleaning(conn: Connection, attempt: Work, result: Result) -> None:
    """Mark the handle as clean, or keep it dirty with the reason."""
    assert attempt.handle_id is not None  # Cleaning is always of one handle.
    assert attempt.deployable_id is not None
    failure = {"error": result.failure, "failed_at": utcnow() if result.failure else None}
    work.update_handle(conn, attempt.handle_id, dirty=bool(result.failure), **failure)
    if not result.failure and (offer := deployables.get(conn, attempt.deployable_id)).is_drive:
        drives.forget_serial(conn, drive := drives.get(conn, offer.device_id))
        work.update(conn, attempt.id, erased_serial=drive.serial)


def supervise(db: Database, rules: BindRules, policy: HealthPolicy) -> None:
    """End work that is overdue or that its agent cannot do, and settle binds that need not wait."""
    for attempt in db.read(_unsupported):
        db.write(_give_up_unsupported, attempt, rules, policy)
    for attempt in db.read(work.overdue, utcnow()):
        db.write(_expire, attempt, rules)
    for consumer_uuid in db.read(current_holds.waiting_consumers):
        if not db.read(_must_wait, consumer_uuid, rules):
            db.write(pending_binds.resolve, consumer_uuid, rules)


def prune(conn: Connection) -> None:
    work.prune(conn, utcnow() - KEPT_FOR)
    recoveries.prune(conn)


def _must_wait(conn: Connection, consumer_uuid: str, rules: BindRules) -> bool:
    return pending_binds.judge(conn, pending_binds.holds_of(conn, consumer_uuid), rules).waiting


def _unsupported(conn: Connection) -> list[Work]:
    """List the work that its host's agent cannot do, unless its note already says so."""
    return [
        attempt
        for attempt in work.unsupported(conn)
        if attempt.note != hosts.get(conn, attempt.host_id).why_cannot_do(attempt.kind)
    ]


def _give_up_unsupported(
    conn: Connection, seen: Work, rules: BindRules, policy: HealthPolicy
) -> None:
    """Fail the work, so that nothing waits for it. A handle that it was to clean stays dirty.

    Work that another version of the agent began may have touched the device, so it stays open
    for that version to settle.
    """
    hosts.lock(conn, seen.host_id)
    attempt = get(conn, seen.uuid)
    if not (reason := hosts.get(conn, attempt.host_id).why_cannot_do(attempt.kind)):
        return
    if attempt.state in STARTED:
        work.update(conn, attempt.id, note=reason)
        hosts.mark_changed(conn, attempt.host_id)
    else:
        finish(conn, attempt.host_id, attempt.uuid, Result(failure=reason), rules, policy)


def _expire(conn: Connection, seen: Work, rules: BindRules) -> None:
    """Handle a missed deadline: work that began has an unknown outcome, and other work fails."""
    hosts.lock(conn, seen.host_id)
    attempt = get(conn, seen.uuid)
    if attempt.state not in ACTIVE or attempt.deadline != seen.deadline:
        return
    if attempt.state in STARTED:
        reason = _OUTCOME_UNKNOWN.format(attempt.kind.activity)
        work.update(conn, attempt.id, state=WorkState.UNKNOWN, deadline=None, reason=reason)
        hosts.mark_changed(conn, attempt.host_id)
        action = actions_of_work(attempt.kind).unknown
        events.record(conn, None, action, attempt.device_uuid, reason)
    else:
        cause = attempt.note or "the host's agent did not take it up"
        # The agent's note may name another project's guest, so the holder is not told it.
        late = "it could not begin in time"
        _end(conn, attempt, f"{late}: {cause}", rules, for_holder=late if attempt.note else None)


def _end(
    conn: Connection,
    attempt: Work,
    failure: str | None,
    rules: BindRules,
    log: str | None = None,
    for_holder: str | None = None,
) -> None:
    """Close an attempt, record its event, and settle the binds that waited for it."""
    work.close(conn, attempt, failure, log)
    hosts.mark_changed(conn, attempt.host_id)
    # Part of the host's last report may have been put off for this work, so it must be sent again.
    hosts.update(conn, attempt.host_id, digest=None)
    actions = actions_of_work(attempt.kind)
    action = actions.failed if failure else actions.done
    made = str(attempt.reshape.layout) if attempt.reshape else None
    detail = failure or (attempt.source.image.label if attempt.source else made)
    events.record(conn, None, action, attempt.device_uuid, detail)
    if attempt.deployable_id is None:  # No bind waits for work on a whole device.
        return
    if failure and attempt.instance_uuid:
        reason = f"programming {attempt.subject} failed: {for_holder or failure}"
        for consumer_uuid in {attempt.instance_uuid, *sharing_a_write(conn, attempt.deployable_id)}:
            pending_binds.resolve(conn, consumer_uuid, rules, reason)
    for consumer_uuid in current_holds.waiting_consumers(conn, attempt.deployable_id):
        pending_binds.resolve(conn, consumer_uuid, rules)
