"""Check that the tables hold nothing real, and write a made-up past. Only the demo does this."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.events import Action
from accelyard.model.names import SHARED_HOST
from accelyard.store import events
from accelyard.store import holds as stored_holds
from accelyard.store import tables as t

Values = dict[str, Any]
Row = sa.Row[*tuple[Any, ...]]


def node_added_at(conn: Connection, cluster: str, node: str) -> datetime | None:
    joined = t.hosts.join(t.clusters, t.clusters.c.id == t.hosts.c.cluster_id)
    wanted = (t.clusters.c.name == cluster, t.hosts.c.name == node)
    at: datetime | None = conn.scalar(
        sa.select(t.hosts.c.created_at).select_from(joined).where(*wanted)
    )
    return at


def has_only(conn: Connection, hosts: Collection[str]) -> bool:
    """Return whether the database has no other hosts than these, and none of Nova's devices."""
    others = sa.select(t.hosts.c.id).where(t.hosts.c.name.not_in([*hosts, SHARED_HOST]))
    return not _any(conn, others, sa.select(t.nova_devices.c.id))


def is_unused(conn: Connection) -> bool:
    """Return whether nobody has done anything here, and no cluster has been followed."""
    acts = sa.select(t.history.c.id).where(t.history.c.user_id.is_not(None))
    return not _any(conn, acts, *map(sa.select, (t.holds.c.id, t.profiles.c.id, t.clusters.c.id)))


def has_acted(conn: Connection, since: datetime, but: str) -> bool:
    """Return whether any user other than this one has done something since then."""
    acts = sa.select(t.history.c.id).where(t.history.c.at > since, t.history.c.user_id != but)
    return _any(conn, acts)


def holds(conn: Connection, /, since: datetime, **equal: str) -> list[Row]:
    """Return the holds with these values that had not ended by `since`."""
    open_then = t.holds.c.ended_at.is_(None) | (t.holds.c.ended_at > since)
    return list(conn.execute(sa.select(t.holds).where(open_then).filter_by(**equal)))


def last_sampled(conn: Connection) -> int:
    return conn.scalar(sa.select(sa.func.max(t.fleet_samples.c.at))) or 0


def forget_samples(conn: Connection) -> None:
    for table in (t.fleet_samples, t.host_samples):
        conn.execute(table.delete())


def backdate(conn: Connection, since: datetime, to: datetime) -> None:
    """Move the time of whatever has been made or recorded since `since` back to `to`."""
    made = (t.hosts, t.devices, t.cards, t.pools, t.profiles, t.arqs, t.claims, t.loans)
    times = (t.history.c.at, t.hosts.c.drain_since, t.arqs.c.updated_at, t.card_stays.c.started_at)
    starts = (t.claims.c.started_at, t.loans.c.started_at, t.lent_cards.c.idle_since)
    for column in (*(table.c.created_at for table in made), *times, *starts):
        conn.execute(column.table.update().where(column >= since).values({column: to}))
    stored_holds.backdate(conn, since, to)


def backdate_faults(conn: Connection, to: datetime) -> None:
    """Move every fault to that time, with its event and its device's condition."""
    conn.execute(t.faults.update().values(first_at=to, last_at=to, counted_at=to))
    conn.execute(t.devices.update().where(t.devices.c.fault.is_not(None)).values(faulted_at=to))
    conn.execute(t.history.update().where(t.history.c.action == Action.DEVICE_FAULT).values(at=to))


def add_past(
    conn: Connection,
    holds: Sequence[Values],
    claims: Sequence[Values],
    past_events: Sequence[Values],
) -> None:
    """Add made-up holds, claims and events.

    The API lists rows in the order of their ids, so the existing rows are rewritten too, in order
    of time.
    """
    merged_holds = _in_order(conn, sa.select(t.holds), holds, "started_at")
    stored_holds.delete_all(conn)
    stored_holds.add_rows(conn, _filled(merged_holds, t.holds.c.values()))
    _merge(conn, t.claims, claims, "created_at")
    linked = events.linked_devices(conn)
    merged_events = _merge(conn, t.history, past_events, "at")
    new_ids = conn.scalars(sa.select(t.history.c.id).order_by(t.history.c.id)).all()
    for event, event_id in zip(merged_events, new_ids, strict=True):
        if local_ids := linked.get(event.get("id", 0)):
            events.link_devices(conn, event_id, local_ids)


def _merge(conn: Connection, table: sa.Table, new: Sequence[Values], time: str) -> list[Values]:
    """Rewrite the table with the new rows among the old, by time. Return them, with the old ids."""
    rows = _in_order(conn, sa.select(table), new, time)
    conn.execute(table.delete())
    conn.execute(table.insert(), _filled(rows, table.c.values()))
    return rows


def _in_order(
    conn: Connection, stored: sa.Select[*tuple[Any, ...]], new: Sequence[Values], time: str
) -> list[Values]:
    rows = [*(row._asdict() for row in conn.execute(stored)), *new]
    return sorted(rows, key=lambda row: row[time])


def _filled(rows: Sequence[Values], columns: Sequence[sa.Column[Any]]) -> list[Values]:
    """Return the rows without their ids, and with NULL, false or zero for what they leave out."""
    blank = {
        column.name: None if column.nullable else column.type.python_type()
        for column in columns
        if column.nullable or column.server_default is not None
    }
    return [blank | {name: value for name, value in row.items() if name != "id"} for row in rows]


def _any(conn: Connection, *statements: sa.Select[Any]) -> bool:
    return any(conn.scalar(statement.limit(1)) is not None for statement in statements)
