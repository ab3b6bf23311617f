"""Notices that wait to become part of a message."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.holds import CLAIMING
from accelyard.model.names import MAX_NAME
from accelyard.model.notices import Audience, Digest, Holder, Holders, Notice, NoticeKind, Recipient
from accelyard.store.database import Replay
from accelyard.store.tables import holds, notices

_INSERT = notices.insert().inline()
_BATCH = 1000
_WAITING = (
    sa.select(notices.c.project_id, notices.c.user_id)
    .add_columns(sa.func.min(notices.c.created_at), sa.func.max(notices.c.created_at))
    .where(notices.c.receiver == sa.bindparam("receiver"))
    .group_by(notices.c.project_id, notices.c.user_id)
)
_CURRENT_HOLDS = (
    sa.select(*holds.c["kind", "holder_uuid", "instance_uuid", "project_id", "user_id"])
    .add_columns(*holds.c["cluster", "namespace", "share"])
    .where(holds.c.ended_at.is_(None))
    .order_by(holds.c.id)
)


def add(
    conn: Connection, receivers: Mapping[str, Audience], new: Sequence[Notice], now: datetime
) -> None:
    """Queue each notice for each receiver."""
    rows = [
        {
            "receiver": receiver,
            **recipient._asdict(),
            "kind": notice.kind,
            "notice": msgspec.to_builtins(notice),
            "created_at": now,
        }
        for receiver, audience in receivers.items()
        for notice in new
        for recipient in _recipients(notice, audience)
    ]
    if rows:
        conn.execute(_INSERT, rows)


def waiting(conn: Connection, receiver: str) -> dict[Recipient, tuple[datetime, datetime]]:
    """Return the times of the oldest and the newest notice that wait for each recipient."""
    rows = conn.execute(_WAITING, {"receiver": receiver})
    return {Recipient(project, user): (oldest, newest) for project, user, oldest, newest in rows}


def take(conn: Connection, receiver: str, recipient: Recipient, most_listed: int) -> Digest:
    """Remove a recipient's notices, and return them as a digest that lists the gravest first."""
    theirs = sa.select(notices.c.id, notices.c.kind).filter_by(
        receiver=receiver, **recipient._asdict()
    )
    rank = {kind.value: number for number, kind in enumerate(NoticeKind)}
    # A kind that only a newer replica knows is left to that one.
    rows = sorted(
        conn.execute(theirs.where(notices.c.kind.in_(rank))),
        key=lambda row: (rank[row.kind], row.id),
    )
    ids = [row.id for row in rows]
    listed = sa.select(notices.c.id, notices.c.notice).where(notices.c.id.in_(ids[:most_listed]))
    content = {row.id: row.notice for row in conn.execute(listed)}
    for start in range(0, len(ids), _BATCH):
        batch = ids[start : start + _BATCH]
        if conn.execute(notices.delete().where(notices.c.id.in_(batch))).rowcount != len(batch):
            raise Replay  # Another replica has taken them.
    return Digest(
        counts=dict(Counter(NoticeKind(row.kind) for row in rows)),
        notices=[msgspec.convert(content[key], Notice) for key in ids[:most_listed]],
    )


def prune(conn: Connection, before: datetime) -> None:
    conn.execute(notices.delete().where(notices.c.created_at < before))


def holders(conn: Connection, wanted: Holders) -> list[Holder]:
    """Return the holders of the selected holds, each once."""
    statement = _CURRENT_HOLDS
    if wanted.device_uuids is not None:
        statement = statement.where(holds.c.device_uuid.in_(wanted.device_uuids))
    if wanted.host_name is not None:
        statement = statement.filter_by(host_name=wanted.host_name, cluster=wanted.cluster)
    if wanted.uuids is not None:
        statement = statement.where(holds.c.instance_uuid.in_(wanted.uuids))
    return list(dict.fromkeys(map(_holder, conn.execute(statement))))


def _recipients(notice: Notice, audience: Audience) -> list[Recipient]:
    """Return who gets the notice. A holder's goes to its user, and to its project as a whole."""
    if audience is not Audience.HOLDERS or notice.holder is None:
        return [Recipient()]
    user = Recipient(notice.holder.project_id or "", notice.holder.user_id or "")
    return [recipient for recipient in {user, Recipient(user.project_id)} if any(recipient)]


def _holder(hold: sa.Row[*tuple[Any, ...]]) -> Holder:
    if hold.cluster:
        name = hold.share.get("pod") or hold.share.get("claim") or hold.holder_uuid
        project = f"{hold.cluster}/{hold.namespace}"[:MAX_NAME]
        return Holder(kind="pod", id=name, project_id=project, user_id=None)
    return Holder(
        kind="vm" if hold.kind not in CLAIMING else hold.kind,
        id=hold.holder_uuid if hold.kind in CLAIMING else hold.instance_uuid or hold.holder_uuid,
        project_id=hold.project_id,
        user_id=hold.user_id or None,
    )
