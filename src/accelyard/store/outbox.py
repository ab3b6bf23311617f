"""Queue events for Nova, in the transaction that they tell of."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.store.batches.prepared import Prepared
from accelyard.store.rows import MANY
from accelyard.store.tables import outbox


class OutboxMessage(NamedTuple):
    """The events of one bind."""

    id: int
    events: list[dict[str, str]]
    attempts: int
    created_at: datetime


_INSERT = Prepared(outbox.insert().inline())
_DELETE = outbox.delete().where(outbox.c.id.in_(MANY))
_DUE = Prepared(
    sa.select(*(outbox.c[name] for name in OutboxMessage._fields))
    # A new message is due at once, whatever the clock of the replica that wrote it said.
    .where((outbox.c.attempts == 0) | (outbox.c.due_at <= bindparam("now")))
    .order_by(outbox.c.attempts, outbox.c.id)
    .limit(bindparam("limit", type_=sa.Integer))
)


def add(conn: Connection, events: list[dict[str, str]], now: datetime) -> None:
    _INSERT.defer(conn, {"events": events, "due_at": now, "created_at": now})


def due(conn: Connection, now: datetime, limit: int) -> list[OutboxMessage]:
    return [OutboxMessage(*row) for row in _DUE.rows(conn, {"now": now, "limit": limit})]


def postpone(conn: Connection, message_ids: Collection[int], until: datetime) -> None:
    statement = outbox.update().where(outbox.c.id.in_(message_ids))
    conn.execute(statement.values(attempts=outbox.c.attempts + 1, due_at=until))


def remove(conn: Connection, message_ids: Collection[int]) -> None:
    conn.execute(_DELETE, {"many": list(message_ids)})
