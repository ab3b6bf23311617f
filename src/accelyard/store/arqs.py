"""Store accelerator requests.

Every change checks the row's generation, so that none rests on an outdated read.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.arqs import Arq, ArqState, Binding
from accelyard.model.allocation.holds import Hold
from accelyard.model.allocation.profiles import Group
from accelyard.store import current_holds
from accelyard.store.batches.compiled import Rows
from accelyard.store.batches.prepared import Lookup, Prepared
from accelyard.store.database import Replay
from accelyard.store.rows import select_record
from accelyard.store.tables import arqs, deployables, devices, handles, holds, profiles


class ArqRow(NamedTuple):
    """An ARQ's row, with all that is needed to change it."""

    id: int
    uuid: str
    generation: int
    state: str
    project_id: str | None
    instance_uuid: str | None
    group_index: int
    updated_at: datetime | None
    created_at: datetime
    profile_name: str
    groups: list[Group]
    hold: Hold | None

    @property
    def group(self) -> Group:
        return self.groups[self.group_index]


_JOINED = arqs.join(profiles).outerjoin(handles).outerjoin(deployables).outerjoin(devices)
_VIEWS = (
    select_record(
        Arq,
        arqs,
        profile_name=profiles.c.name,
        handle_uuid=handles.c.uuid,
        handle_type=handles.c.type,
        handle_info=handles.c.info,
        presence=devices.c.presence,
        presence_reason=devices.c.presence_reason,
    )
    .select_from(_JOINED)
    .order_by(arqs.c.id)
)
_ROW_COLUMNS = (*arqs.c[ArqRow._fields[:-3]], *profiles.c["name", "groups"])
# The hold is read too, so that a release takes no second query.
_ROWS = (
    sa.select(*_ROW_COLUMNS, *current_holds.COLUMNS)
    .select_from(_JOINED.outerjoin(holds, holds.c.handle_id == arqs.c.handle_id))
    .order_by(arqs.c.id)
)
_OF_INSTANCE = arqs.c.instance_uuid == bindparam("instance")
_VIEWS_OF_INSTANCE = Prepared(_VIEWS.where(_OF_INSTANCE))
_VIEW_BY_UUID = Prepared(_VIEWS.where(arqs.c.uuid == bindparam("uuid")))
_ROWS_OF_INSTANCE = Prepared(_ROWS.where(_OF_INSTANCE))
_ROWS_BY_UUID = Lookup(_ROWS, arqs.c.uuid)
_ANY_OF_INSTANCE = Prepared(sa.select(arqs.c.id).where(_OF_INSTANCE))
_AS_READ = (arqs.c.id == bindparam("row")) & (arqs.c.generation == bindparam("read_at"))
_UPDATE = Prepared(arqs.update().where(_AS_READ).values(generation=arqs.c.generation + 1))
_DELETE = Prepared(arqs.delete().where(_AS_READ))
_INSERT = Prepared(arqs.insert().inline())


def get(conn: Connection, uuid: str) -> Arq | None:
    return next(iter(_views(_VIEW_BY_UUID.rows(conn, {"uuid": uuid}))), None)


def of_instance(conn: Connection, instance_uuid: str) -> list[Arq]:
    return _views(_VIEWS_OF_INSTANCE.rows(conn, {"instance": instance_uuid}))


def of_project(conn: Connection, project_id: str) -> list[Arq]:
    return _views(conn.execute(_VIEWS.where(arqs.c.project_id == project_id)).all())


def every(conn: Connection) -> list[Arq]:
    return _views(conn.execute(_VIEWS).all())


def instance_has_any(conn: Connection, instance_uuid: str) -> bool:
    return bool(_ANY_OF_INSTANCE.rows(conn, {"instance": instance_uuid}))


def rows(conn: Connection, uuids: Collection[str]) -> list[ArqRow]:
    return _rows(_ROWS_BY_UUID.rows(conn, uuids))


def read_ahead(conn: Connection, uuids: Collection[str]) -> None:
    """Spare `rows` a round trip of its own."""
    _ROWS_BY_UUID.read_ahead(conn, uuids)


def rows_of_instance(conn: Connection, instance_uuid: str) -> list[ArqRow]:
    return _rows(_ROWS_OF_INSTANCE.rows(conn, {"instance": instance_uuid}))


def every_row(conn: Connection) -> list[ArqRow]:
    return _rows(conn.execute(_ROWS).all())


def add(conn: Connection, profile_id: int, new: Sequence[Arq]) -> None:
    names = ("uuid", "state", "group_index", "project_id", "created_at")
    for arq in new:
        values = {name: getattr(arq, name) for name in names}
        _INSERT.defer(conn, {**values, "profile_id": profile_id})


def move(
    conn: Connection,
    row: ArqRow,
    state: ArqState,
    now: datetime,
    binding: Binding | None = None,
    handle_id: int | None = None,
) -> None:
    """Put the ARQ in a new state, with a binding and a handle or without.

    A binding that names no project leaves the ARQ's project as it is.
    """
    update(
        conn,
        row,
        state=state,
        updated_at=now,
        handle_id=handle_id,
        failure=None,
        hostname=binding and binding.hostname,
        provider_uuid=binding and binding.provider_uuid,
        instance_uuid=binding and binding.instance_uuid,
        project_id=(binding and binding.project_id) or row.project_id,
    )


def update(conn: Connection, row: ArqRow, **values: Any) -> None:
    _UPDATE.defer(conn, {"row": row.id, "read_at": row.generation, **values}, if_no_row=Replay)


def delete(conn: Connection, row: ArqRow) -> None:
    _DELETE.defer(conn, {"row": row.id, "read_at": row.generation}, if_no_row=Replay)


def _views(result: Rows) -> list[Arq]:
    return [Arq(*row) for row in result]


def _rows(result: Rows) -> list[ArqRow]:
    hold_at = len(_ROW_COLUMNS)
    return [
        ArqRow._make(
            (*row[:hold_at], current_holds.from_row(row[hold_at:]) if row[hold_at] else None)
        )
        for row in result
    ]
