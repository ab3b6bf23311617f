"""Track the device work that the server has a Cyborg agent do. Such an agent keeps no journal.

It also expects to be told to create a mediated device. So for its handles, cleaning means making
the handle ready: with a new device for a holder who is waiting, and with none if it is free.
"""

from typing import NamedTuple, assert_never

from sqlalchemy import Connection

from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.work import lifecycle
from accelyard.model.cyborg.agents import CyborgOrder
from accelyard.model.health.faults import HealthPolicy
from accelyard.model.work import STARTED, WITH_AGENT, Progress, Result, WorkKind, WorkState
from accelyard.store import cyborg_work, deployables, hosts, work


class StartedWork(NamedTuple):
    # Whether the handle had a holder when the work began.
    held: bool


def orders(conn: Connection) -> list[CyborgOrder]:
    """Return the orders that have not begun, and those whose server stopped while they ran."""
    return cyborg_work.orders(conn)


def begin(conn: Connection, order: CyborgOrder, seconds: float) -> StartedWork | None:
    """Mark an order as running.

    Return None if it was cancelled, or if another replica or the host's new agent has it.
    """
    hosts.lock(conn, order.host_id)
    is_cyborg_agent = hosts.get(conn, order.host_id).enrolment == "stock"
    if not is_cyborg_agent or lifecycle.get(conn, order.uuid).state != order.state:
        return None
    progress = Progress(note="waiting for the Cyborg agent", begin_for_s=seconds)
    lifecycle.note_progress(conn, order.host_id, order.uuid, progress)
    return StartedWork(cyborg_work.is_held(conn, order.handle_id))


def is_still_running(conn: Connection, order: CyborgOrder) -> bool:
    return lifecycle.get(conn, order.uuid).state in STARTED


def postpone(conn: Connection, order: CyborgOrder, why: str | None) -> None:
    """Leave an order to be tried again later.

    A cleaning is queued again. A write keeps its state and its deadline.
    """
    hosts.lock(conn, order.host_id)
    attempt = lifecycle.get(conn, order.uuid)
    if attempt.state not in WITH_AGENT:
        return
    work.update(conn, attempt.id, note=why)
    match attempt.kind:
        case WorkKind.CLEAN:
            work.update(conn, attempt.id, state=WorkState.QUEUED, deadline=None, reason=None)
        case WorkKind.PROGRAM | WorkKind.RESET | WorkKind.DIAGNOSE | WorkKind.RESHAPE:
            pass
        case _:
            assert_never(attempt.kind)


def finish(
    conn: Connection,
    order: CyborgOrder,
    result: Result,
    rules: BindRules,
    policy: HealthPolicy,
    *,
    held: bool | None,
    touched: bool,
) -> None:
    """Record the result of an order, or queue a cleaning again if the handle has changed hands.

    `held` is whether the handle had a holder when the cleaning began. `touched` says that the agent
    was asked to write.
    """
    hosts.lock(conn, order.host_id)
    if lifecycle.get(conn, order.uuid).state not in WITH_AGENT:
        return
    if held is not None and held != cyborg_work.is_held(conn, order.handle_id):
        postpone(conn, order, None)
        return
    if touched:  # Only its next report can say what function the card has now.
        deployables.update(conn, order.deployable_id, bitstream_id=None)
        cyborg_work.forget_function(conn, order.deployable_id)
    lifecycle.finish(conn, order.host_id, order.uuid, result, rules, policy)
