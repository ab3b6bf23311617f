"""The list of users."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.claims import OPEN
from accelyard.model.people.users import User
from accelyard.store.batches.prepared import Lookup
from accelyard.store.database import utcnow
from accelyard.store.rows import MANY, in_chunks, select_record
from accelyard.store.tables import claims, tokens, users

_ALL = select_record(User, users).order_by(users.c.id)
_BY_NAME = Lookup(_ALL, users.c.name)
_NAMED = _ALL.where(users.c.name.in_(MANY))


def get(conn: Connection, name: str) -> User | None:
    """Return the user of that name, even one who has been removed."""
    return next((User(*row) for row in _BY_NAME.rows(conn, [name])), None)


def by_name(conn: Connection, names: Collection[str]) -> dict[str, User]:
    return {row.name: User(*row) for row in in_chunks(conn, _NAMED, names)}


def page(
    conn: Connection,
    project_id: str | None,
    after: int = 0,
    limit: int | None = None,
    *,
    removed_too: bool = False,
) -> list[User]:
    statement = _ALL.where(users.c.id > after)
    if project_id is not None:
        statement = statement.where(users.c.project_id == project_id)
    if not removed_too:
        statement = statement.where(users.c.removed_at.is_(None))
    return [User(*row) for row in conn.execute(statement.limit(limit))]


def add(conn: Connection, **values: Any) -> None:
    conn.execute(users.insert(), {**values, "created_at": utcnow()})


def update(conn: Connection, user: User, **values: Any) -> None:
    conn.execute(users.update().where(users.c.id == user.id).values(values))


def email_of(conn: Connection, name: str) -> str | None:
    return user.email if (user := get(conn, name)) else None


def open_claims(conn: Connection, name: str) -> list[tuple[str, str]]:
    """Return the UUID and the state of each claim of theirs that has not ended."""
    statement = sa.select(claims.c.uuid, claims.c.state).filter_by(user_id=name)
    return [
        (uuid, state) for uuid, state in conn.execute(statement.where(claims.c.state.in_(OPEN)))
    ]


def open_claim_counts(conn: Connection) -> dict[str, int]:
    statement = sa.select(claims.c.user_id, sa.func.count()).where(claims.c.state.in_(OPEN))
    return {row[0]: row[1] for row in conn.execute(statement.group_by(claims.c.user_id))}


def last_project(conn: Connection, name: str) -> str | None:
    """Return the project in which someone who is not on the list last had a claim or a token."""
    latest = (
        conn.scalar(
            sa.select(table.c.project_id).where(column == name).order_by(table.c.id.desc()).limit(1)
        )
        for table, column in ((claims, claims.c.user_id), (tokens, tokens.c.name))
    )
    return next(filter(None, latest), None)
