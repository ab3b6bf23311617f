"""Reservations. Their cards are in `bookings.py`."""

from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.needs import Need
from accelyard.model.reservations.records import OPEN, Reservation
from accelyard.store.database import Replay
from accelyard.store.rows import as_type, select_record
from accelyard.store.tables import reservations

_ALL = select_record(Reservation, reservations, need=as_type(reservations.c.need, Need))
_IS_OPEN = reservations.c.state.in_(OPEN)
_OF_PROJECT = reservations.c.project_id == bindparam("project")
_BY_UUID = _ALL.where(reservations.c.uuid == bindparam("uuid"))
_OPEN = _ALL.where(_IS_OPEN).order_by(reservations.c.starts_at, reservations.c.id)
_OPEN_OF_PROJECT = _OPEN.where(_OF_PROJECT)
_COUNT_OPEN = sa.select(sa.func.count()).where(_IS_OPEN, _OF_PROJECT)
_INSERT = reservations.insert()
_AS_READ = reservations.update().where(
    reservations.c.id == bindparam("row"), reservations.c.generation == bindparam("read_at")
)


def add(conn: Connection, *, need: Need, **values: Any) -> Reservation:
    conn.execute(_INSERT, {"need": msgspec.to_builtins(need), **values})
    return _records(conn.execute(_BY_UUID, {"uuid": values["uuid"]}))[0]


def get(conn: Connection, uuid: str) -> Reservation | None:
    return next(iter(_records(conn.execute(_BY_UUID, {"uuid": uuid}))), None)


def get_open(conn: Connection, uuid: str) -> Reservation | None:
    reservation = get(conn, uuid)
    return reservation if reservation and reservation.state in OPEN else None


def starting_with(conn: Connection, start: str, project_id: str | None) -> list[Reservation]:
    """Return up to two whose UUID starts so, which is enough to see an ambiguity."""
    begins = reservations.c.uuid.startswith(start, autoescape=True)
    return _where(conn, begins, *_of(project_id), limit=2)


def page(
    conn: Connection, project_id: str | None, after: int, limit: int, *, ended_too: bool
) -> list[Reservation]:
    states = [] if ended_too else [_IS_OPEN]
    return _where(conn, reservations.c.id > after, *states, *_of(project_id), limit=limit)


def every_open(conn: Connection, project_id: str | None = None) -> list[Reservation]:
    """Return those that are not over. The earliest is first, and so has first call on spares."""
    if project_id is None:
        return _records(conn.execute(_OPEN))
    return _records(conn.execute(_OPEN_OF_PROJECT, {"project": project_id}))


def count_open(conn: Connection, project_id: str) -> int:
    return conn.scalar(_COUNT_OPEN, {"project": project_id}) or 0


def update(conn: Connection, reservation: Reservation, **values: Any) -> None:
    """Update it. Raise Replay if it or its cards have changed since it was read."""
    as_read = {"row": reservation.id, "read_at": reservation.generation}
    values["generation"] = reservation.generation + 1
    if not conn.execute(_AS_READ, as_read | values).rowcount:
        raise Replay


def prune(conn: Connection, before: datetime) -> None:
    conn.execute(reservations.delete().where(reservations.c.ended_at < before))


def _of(project_id: str | None) -> list[sa.ColumnElement[bool]]:
    return [] if project_id is None else [reservations.c.project_id == project_id]


def _where(conn: Connection, *rules: Any, limit: int | None = None) -> list[Reservation]:
    return _records(conn.execute(_ALL.where(*rules).order_by(reservations.c.id).limit(limit)))


def _records(rows: sa.Result[*tuple[Any, ...]]) -> list[Reservation]:
    return [Reservation(**row) for row in rows.mappings()]
