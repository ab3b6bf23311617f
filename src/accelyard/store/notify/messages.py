"""Messages: digests that are being sent to a receiver, or once were."""

from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.names import new_uuid
from accelyard.model.notices import Digest, Message, MessageState, NoticeKind, Recipient
from accelyard.store.tables import messages, receivers

_KINDS = frozenset(NoticeKind)
_SENDING = messages.c.state == MessageState.SENDING
_FAILED = messages.c.state == MessageState.FAILED
_DUE = (
    sa.select(messages.c.id)
    .where(_SENDING, messages.c.receiver == bindparam("receiver"))
    # A new message is due at once, whatever the clock of the replica that made it said.
    .where((messages.c.attempts == 0) | (messages.c.due_at <= bindparam("now")))
    .order_by(messages.c.attempts, messages.c.id)
    .limit(bindparam("limit", type_=sa.Integer))
)


class Undelivered(NamedTuple):
    """One receiver's messages that have not arrived."""

    retrying: int = 0
    failed: int = 0
    # Why the last attempt at the newest of them failed.
    error: str | None = None


def add(
    conn: Connection, receiver: str, recipient: Recipient, digest: Digest, now: datetime
) -> None:
    content = {"digest": msgspec.to_builtins(digest), **recipient._asdict()}
    fresh = {"state": MessageState.SENDING, "attempts": 0, "created_at": now, "due_at": now}
    conn.execute(messages.insert(), {"uuid": new_uuid(), "receiver": receiver, **content, **fresh})


def made_since(
    conn: Connection, receiver: str, since: datetime, *, unsent_only: bool = False
) -> set[Recipient]:
    """Return the recipients for whom a message has been made since then."""
    statement = sa.select(messages.c.project_id, messages.c.user_id).filter_by(receiver=receiver)
    statement = statement.where(
        messages.c.created_at > since, _SENDING if unsent_only else sa.true()
    )
    return {Recipient(*row) for row in conn.execute(statement)}


def due(conn: Connection, receiver: str, now: datetime, limit: int) -> list[int]:
    return list(conn.scalars(_DUE, {"receiver": receiver, "now": now, "limit": limit}))


def begin_attempt(
    conn: Connection, message_id: int, now: datetime, until: datetime
) -> Message | None:
    """Keep a message from other replicas until that time.

    Return None if it is no longer due, or if only a newer replica can word it.
    """
    is_due = (messages.c.attempts == 0) | (messages.c.due_at <= now)
    statement = messages.update().where(messages.c.id == message_id, _SENDING, is_due)
    if not conn.execute(statement.values(attempts=messages.c.attempts + 1, due_at=until)).rowcount:
        return None
    return _message(conn.execute(messages.select().filter_by(id=message_id)).one())


def postpone(conn: Connection, message: Message, error: str, until: datetime) -> None:
    statement = messages.update().where(messages.c.id == message.id, _SENDING)
    conn.execute(statement.values(error=error, due_at=until))


def finish(
    conn: Connection, message: Message, state: MessageState, error: str | None, now: datetime
) -> None:
    statement = messages.update().where(messages.c.id == message.id)
    conn.execute(statement.values(state=state, error=error, due_at=None, finished_at=now))


def retry(conn: Connection, now: datetime) -> int:
    """Start afresh on the configured receivers' messages that have failed. Return their number."""
    # One that has no error is at its first attempt just now.
    failing = messages.c.error.is_not(None) & (_SENDING | _FAILED)
    statement = messages.update().where(
        failing, messages.c.receiver.in_(sa.select(receivers.c.name))
    )
    fresh = {"attempts": 0, "error": None, "due_at": now, "finished_at": None}
    return conn.execute(statement.values(state=MessageState.SENDING, **fresh)).rowcount


def undelivered(conn: Connection, failed_since: datetime) -> dict[str, Undelivered]:
    """Count, for every configured receiver, what is being retried and what was given up."""
    counts = dict.fromkeys(conn.scalars(sa.select(receivers.c.name)), Undelivered())
    retrying = _SENDING & messages.c.error.is_not(None)
    statement = sa.select(*messages.c["receiver", "state", "error"]).where(
        retrying | (_FAILED & (messages.c.finished_at > failed_since)),
        messages.c.receiver.in_(counts),
    )
    for receiver, state, error in conn.execute(statement.order_by(messages.c.id)):
        before, failed = counts[receiver], state == MessageState.FAILED
        counts[receiver] = Undelivered(
            before.retrying + (not failed), before.failed + failed, error
        )
    return counts


def page(
    conn: Connection, project_id: str | None, state: MessageState | None, before: int, limit: int
) -> list[Message]:
    """Return messages, the newest first. `before` is an id, or 0 to start at the newest."""
    statement = messages.select().order_by(messages.c.id.desc()).limit(limit)
    if before:
        statement = statement.where(messages.c.id < before)
    if project_id is not None:  # A message to admins has an empty one.
        statement = statement.where(
            messages.c.project_id == project_id, messages.c.project_id != ""
        )
    if state:
        statement = statement.filter_by(state=state)
    rows = conn.execute(statement).all()
    known = [message for row in rows if (message := _message(row))]
    if len(known) < len(rows) == limit:
        known += page(conn, project_id, state, rows[-1].id, limit - len(known))
    return known


def prune(conn: Connection, before: datetime) -> None:
    conn.execute(messages.delete().where(messages.c.created_at < before))


def _message(row: sa.Row[*tuple[Any, ...]]) -> Message | None:
    """Return None for a message with a kind of notice that only a newer release knows."""
    if not _KINDS.issuperset(row.digest["counts"]):
        return None
    stored = {name: getattr(row, name, None) for name in Message.__struct_fields__}
    return msgspec.convert(stored | {"recipient": (row.project_id, row.user_id)}, Message)
