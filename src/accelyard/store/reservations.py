"""Reservations. Their cards are in `bookings.py`."""

from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.needs import Need
from accelyard.model.reservations.records import OPEN, Reservation
from accelyard.store.database import Replay
from accelyard.store.rows import one_of, select_record
from accelyard.store.tables import reservations

_ALL = select_record(Reservation, reservations)
_IS_OPEN = one_of(reservations.c.state, OPEN)


def add(conn: Connection, *, need: Need, **values: Any) -> Reservation:
    conn.execute(reservations.insert(), {"need": msgspec.to_builtins(need), **values})
    return _where(conn, reservations.c.uuid == values["uuid"])[0]


def get(conn: Connection, uuid: str) -> Reservation | None:
    return next(iter(_where(conn, reservations.c.uuid == uuid)), None)


def get_open(conn: Connection, uuid: str) -> Reservation | None:
    return next(iter(_where(conn, reservations.c.uuid == uuid, _IS_OPEN)), None)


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
    return sorted(_where(conn, _IS_OPEN, *_of(project_id)), key=lambda row: row.starts_at)


def count_open(conn: Connection, project_id: str) -> int:
    return conn.scalar(sa.select(sa.func.count()).where(_IS_OPEN, *_of(project_id))) or 0


def update(conn: Connection, reservation: Reservation, **values: Any) -> None:
    """Update it. Raise Replay if it or its cards have changed since it was read."""
    as_read = reservations.update().filter_by(id=reservation.id, generation=reservation.generation)
    if not conn.execute(as_read.values(generation=reservation.generation + 1, **values)).rowcount:
        raise Replay


def prune(conn: Connection, before: datetime) -> None:
    conn.execute(reservations.delete().where(reservations.c.ended_at < before))


def _of(project_id: str | None) -> list[sa.ColumnElement[bool]]:
    return [] if project_id is None else [reservations.c.project_id == project_id]


def _where(conn: Connection, *rules: Any, limit: int | None = None) -> list[Reservation]:
    rows = conn.execute(_ALL.where(*rules).order_by(reservations.c.id).limit(limit)).mappings()
    return [Reservation(**{**row, "need": msgspec.convert(row["need"], Need)}) for row in rows]
