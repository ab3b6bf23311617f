"""Store attempts at device work, and the state of the handles that they are about.

The caller must lock the host before it changes either.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.hardware import Handle
from accelyard.model.hardware.cyborg_names import CYBORG_DRIVER
from accelyard.model.hardware.layouts import Reshape
from accelyard.model.inventory.handle_availability import HandleAvailability, HandleState
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.names import new_uuid
from accelyard.model.programs import WATCH
from accelyard.model.work import (
    ACTIVE,
    CHECK,
    STARTED,
    WITH_AGENT,
    Order,
    Source,
    Work,
    WorkKind,
    WorkState,
    supported_kinds,
)
from accelyard.store import programs
from accelyard.store.batches.prepared import Lookup
from accelyard.store.database import utcnow
from accelyard.store.lending import lenders
from accelyard.store.rows import MANY, select_record
from accelyard.store.tables import deployables, devices, handles, holds, hosts, work


def _has_state(states: Iterable[WorkState]) -> sa.ColumnElement[bool]:
    """The states are written out, so that a plan which is made once knows how few rows have them.

    Nearly all rows are of work that has ended, and polls must not read those.
    """
    return work.c.state.in_([sa.literal_column(f"'{state}'") for state in states])


# Databases limit the parameters of one statement.
_CHUNK = 10_000
_ALL = select_record(Work, work).order_by(work.c.id)
_BY_UUID = _ALL.where(work.c.uuid == sa.bindparam("uuid"))
_UPDATE = work.update().where(work.c.id == sa.bindparam("row"))
_UPDATE_HANDLE = handles.update().where(handles.c.id == sa.bindparam("row"))
_INSERT = work.insert()
_USER = (
    sa.select(holds.c.id)
    .join_from(holds, handles)
    .where(handles.c.deployable_id == sa.bindparam("deployable"), ~holds.c.waiting)
    .limit(1)
)
_ACTIVE = _ALL.where(_has_state(ACTIVE))
_OVERDUE = _ACTIVE.where(work.c.deadline < sa.bindparam("now"))
_ACTIVE_ON = _ACTIVE.where(work.c.deployable_id.in_(MANY))
_ACTIVE_ON_DEVICES = _ACTIVE.where(work.c.device_uuid.in_(MANY))
_HANDLES = Lookup(
    select_record(
        HandleState, handles, unmanaged_user=handles.c.stranger, held=holds.c.id.is_not(None)
    )
    .select_from(handles.outerjoin(holds))
    .order_by(handles.c.id),
    handles.c.deployable_id,
)
# Our agent cannot be given a device of Cyborg's until one of its drivers has reported it.
_HAS_OUR_DRIVER = devices.c.driver != CYBORG_DRIVER
_HANDLES_AND_HOSTS = handles.join(deployables).join(devices).join(hosts)
# Unlike IS NOT NULL, the comparison with "" is sure to use the index.
_TO_CHECK = (
    (handles.c.check_uuid > sa.literal_column("''"))
    & hosts.c.answers_checks
    & hosts.c.revoked_at.is_(None)
)
_WORK_AND_HOSTS = work.join(devices, devices.c.uuid == work.c.device_uuid).join(hosts)
# Each gives a host's id, an order's UUID and kind, and for work the kinds that the agent can do.
_DUE = (
    sa.select(work.c.host_id, work.c.uuid, work.c.kind, hosts.c.work_kinds)
    .select_from(_WORK_AND_HOSTS)
    .where(_has_state(WITH_AGENT), _HAS_OUR_DRIVER),
    sa.select(devices.c.host_id, handles.c.check_uuid, sa.literal(CHECK), sa.null())
    .select_from(_HANDLES_AND_HOSTS)
    .where(_TO_CHECK),
    programs.UNTOLD.add_columns(sa.literal(WATCH), sa.null()),
    lenders.UNTOLD.add_columns(sa.literal(WATCH), sa.null()),
)
_WITH_AGENTS = sa.union_all(*_DUE)
_WITH_AGENT = sa.union_all(
    *(due.where(due.selected_columns[0] == sa.bindparam("host")) for due in _DUE)
)
_WITH_REPORTED_KINDS = (
    _ALL.add_columns(hosts.c.work_kinds)
    .select_from(_WORK_AND_HOSTS)
    .where(_has_state(WITH_AGENT), _HAS_OUR_DRIVER, hosts.c.work_kinds.is_not(None))
)


def _any_handle_of_work() -> sa.ScalarSelect[Any]:
    """Select a handle of the work's deployable, or else of its device: a present one if any is."""
    handle, deployable, device = handles.alias(), deployables.alias(), devices.alias()
    return (
        sa.select(handle.c.id)
        .select_from(handle.join(deployable).join(device))
        .where(device.c.uuid == work.c.device_uuid)
        .where(deployable.c.id == sa.func.coalesce(work.c.deployable_id, deployable.c.id))
        .order_by(handle.c.missing, handle.c.id)
        .limit(1)
        .correlate(work)
        .scalar_subquery()
    )


# For a row of `work`, this is the handle by which an agent finds the device. Every order names one.
ORDERED_HANDLE_ID = sa.func.coalesce(work.c.handle_id, _any_handle_of_work())
_TARGET = (
    *devices.c["driver", "address", "serial", "card_uuid"],
    handles.c.type,
    handles.c.info,
    handles.c.uuid.label("handle_uuid"),
    deployables.c.written_for,
    deployables.c.written_for_several,
    hosts.c.work_kinds,
)
_CHECKS = (
    sa.select(
        handles.c.check_uuid.label("uuid"),
        sa.literal(CHECK).label("kind"),
        sa.null().label("state"),
        sa.null().label("source"),
        sa.null().label("project_id"),
        sa.false().label("whole_device"),
        sa.null().label("reshape"),
        *_TARGET,
    )
    .select_from(_HANDLES_AND_HOSTS)
    .where(_TO_CHECK, devices.c.host_id == sa.bindparam("host"))
)
_ORDERS = (
    sa.select(work.c.uuid, work.c.kind, work.c.state, work.c.source, work.c.project_id, *_TARGET)
    .add_columns(work.c.handle_id.is_(None).label("whole_device"), work.c.reshape)
    .select_from(
        work.join(handles, handles.c.id == ORDERED_HANDLE_ID)
        .join(deployables, deployables.c.id == handles.c.deployable_id)
        .join(devices)
        .join(hosts)
    )
    .where(_has_state(WITH_AGENT), work.c.host_id == sa.bindparam("host"))
    .where(hosts.c.revoked_at.is_(None), _HAS_OUR_DRIVER)
    .order_by(work.c.id)
)


def handle_availability(
    conn: Connection, offers: Collection[DeployableStatus]
) -> dict[int, HandleAvailability]:
    """Return each deployable's handles and unfinished work, by deployable id.

    Where no work is possible, this costs one query.
    """
    by_deployable = {
        offer.deployable_id: HandleAvailability(handles=[], work=[], one_piece=offer.is_one_piece)
        for offer in offers
    }
    busy = {offer.deployable_id for offer in offers if offer.is_one_piece}
    ids = list(by_deployable)
    for start in range(0, len(ids), _CHUNK):
        for row in _HANDLES.rows(conn, ids[start : start + _CHUNK]):
            handle = HandleState(*row)
            by_deployable[handle.deployable_id].handles.append(handle)
            if handle.dirty:
                busy.add(handle.deployable_id)
    busy_offers = [
        offer for offer in offers if offer.deployable_id in busy or offer.has_whole_device_work
    ]
    by_device = defaultdict(list)
    for attempt in _active_on_devices(conn, {offer.device_uuid for offer in busy_offers}):
        by_device[attempt.device_uuid].append(attempt)
    for offer in busy_offers:
        by_deployable[offer.deployable_id].work = [
            attempt
            for attempt in by_device[offer.device_uuid]
            if attempt.whole_device or attempt.deployable_id == offer.deployable_id
        ]
    return by_deployable


def get(conn: Connection, uuid: str) -> Work | None:
    return next(iter(_records(conn.execute(_BY_UUID, {"uuid": uuid}))), None)


def active_on(conn: Connection, deployable_ids: Collection[int]) -> list[Work]:
    return _records(conn.execute(_ACTIVE_ON, {"many": list(deployable_ids)}))


def active(conn: Connection) -> list[Work]:
    return _records(conn.execute(_ACTIVE))


def overdue(conn: Connection, now: datetime) -> list[Work]:
    return _records(conn.execute(_OVERDUE, {"now": now}))


def with_agents(conn: Connection) -> dict[int, set[str]]:
    """Return, by host id, the UUIDs of the attempts and checks that its agent should have."""
    by_host: dict[int, set[str]] = {}
    for host_id, uuid, kind, reported_kinds in conn.execute(_WITH_AGENTS, {"now": utcnow()}):
        if _can_take(kind, reported_kinds):
            by_host.setdefault(host_id, set()).add(uuid)
    return by_host


def with_agent(conn: Connection, host_id: int) -> dict[str, str]:
    """Return the kind of each order that a host's agent should have, by its UUID."""
    rows = conn.execute(_WITH_AGENT, {"host": host_id, "now": utcnow()})
    return {uuid: kind for _, uuid, kind, reported_kinds in rows if _can_take(kind, reported_kinds)}


def _can_take(kind: str, reported_kinds: list[str] | None) -> bool:
    return kind in (CHECK, WATCH) or kind in supported_kinds(reported_kinds)


def unsupported(conn: Connection) -> list[Work]:
    """List the work that is for an agent to do now, and that its agent cannot do."""
    rows = conn.execute(_WITH_REPORTED_KINDS)
    return _records(row for row in rows if row.kind not in supported_kinds(row.work_kinds))


def checks(conn: Connection, host_id: int) -> list[Order]:
    return _orders(conn.execute(_CHECKS, {"host": host_id}))


def orders(conn: Connection, host_id: int) -> list[Order]:
    """List a host's work of the kinds that its agent can do."""
    return _orders(conn.execute(_ORDERS, {"host": host_id}))


def _orders(rows: Iterable[sa.Row[*tuple[Any, ...]]]) -> list[Order]:
    return [
        Order(
            uuid=row.uuid,
            kind=row.kind,
            driver=row.driver,
            address=row.address,
            serial=row.serial,
            card_uuid=row.card_uuid,
            handle=Handle(row.type, row.info),
            handle_uuid=row.handle_uuid,
            image=msgspec.convert(row.source, Source).image if row.source else None,
            started=row.state in STARTED,
            rewrite=row.written_for_several or row.written_for not in (None, row.project_id),
            whole_device=bool(row.whole_device),
            reshape=msgspec.convert(row.reshape, Reshape | None),
        )
        for row in rows
        if _can_take(row.kind, row.work_kinds)
    ]


def add(
    conn: Connection, kind: WorkKind, offer: DeployableStatus, handle_id: int | None, **more: Any
) -> str:
    """Queue work on a handle or, with None, on the whole device. Return the attempt's UUID.

    Work on a whole device, or on a deployable that is one piece, is done in the order in which it
    was asked for.
    """
    blocked = (
        bool(_active_on_devices(conn, [offer.device_uuid]))
        if handle_id is None
        else offer.has_whole_device_work
        or (offer.is_one_piece and bool(active_on(conn, [offer.deployable_id])))
    )
    values = {
        "host_id": offer.host_id,
        "deployable_id": offer.deployable_id,
        "device_uuid": offer.device_uuid,
        "uuid": (uuid := new_uuid()),
        "kind": kind,
        "state": WorkState.BLOCKED if blocked else WorkState.QUEUED,
        "handle_id": handle_id,
        "subject": offer.device,
        "created_at": utcnow(),
    }
    conn.execute(_INSERT, values | more)
    return uuid


def update(conn: Connection, work_id: int, **values: Any) -> None:
    conn.execute(_UPDATE, {"row": work_id, **values})


def close(conn: Connection, attempt: Work, failure: str | None, log: str | None = None) -> None:
    """End an attempt, and let the work that it held up go ahead."""
    ending = {"state": WorkState.FAILED} if failure else {"state": WorkState.DONE, "percent": 100}
    update(conn, attempt.id, **ending, reason=failure, log=log, note=None, finished_at=utcnow())
    remaining = _active_on_devices(conn, [attempt.device_uuid])
    for blocked in (other for other in remaining if other.state == WorkState.BLOCKED):
        ahead = (other for other in remaining if other.id < blocked.id or other.state in WITH_AGENT)
        if not any(_share_hardware(other, blocked) for other in ahead):
            update(conn, blocked.id, state=WorkState.QUEUED)


def prune(conn: Connection, finished_before: datetime) -> None:
    conn.execute(work.delete().where(work.c.finished_at < finished_before))


def update_handle(conn: Connection, handle_id: int, **values: Any) -> None:
    conn.execute(_UPDATE_HANDLE, {"row": handle_id, **values})


def has_user(conn: Connection, deployable_id: int) -> bool:
    """Return whether some holder may be using the deployable.

    A holder that is still waiting for its handle is not using it.
    """
    return conn.scalar(_USER, {"deployable": deployable_id}) is not None


def _active_on_devices(conn: Connection, uuids: Collection[str]) -> list[Work]:
    return _records(conn.execute(_ACTIVE_ON_DEVICES, {"many": list(uuids)})) if uuids else []


def _share_hardware(first: Work, second: Work) -> bool:
    return first.whole_device or second.whole_device or first.deployable_id == second.deployable_id


def _records(result: Iterable[sa.Row[*tuple[Any, ...]]]) -> list[Work]:
    return [msgspec.convert(row, Work, from_attributes=True) for row in result]
