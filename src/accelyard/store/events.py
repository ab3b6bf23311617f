"""Record who did what, in the transaction that does it, and find those events again."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.caller import Caller
from accelyard.model.events import HARDWARE, Action, Subject
from accelyard.model.inventory.card_history import CardSubject, Stay
from accelyard.store.batches.prepared import Prepared
from accelyard.store.database import utcnow
from accelyard.store.tables import claims, devices, event_devices, history, holds, hosts

Row = sa.Row[*tuple[Any, ...]]

_INSERT = history.insert()
_ADD = Prepared(_INSERT.inline())
_INSERT_DEVICES = event_devices.insert()


def record(
    conn: Connection,
    by: Caller | None,
    action: Action,
    subject: str,
    detail: str | None = None,
    owner: str | None = None,
    *,
    local_ids: Collection[str] = (),
) -> None:
    """Record an event. With no caller, the service itself acted.

    It is filed under the `owner`'s project. Where the subject is a host, `local_ids` are those of
    its devices that the event is about.
    """
    actor = {"user_id": by and by.user_id, "project_id": owner or (by and by.project_id)}
    values = {**actor, "at": utcnow(), "action": action, "subject": subject, "detail": detail}
    if local_ids:
        key = conn.execute(_INSERT, values).inserted_primary_key
        assert key is not None
        link_devices(conn, key[0], local_ids)
    else:
        _ADD.defer(conn, values)


def link_devices(conn: Connection, event_id: int, local_ids: Collection[str]) -> None:
    """Note which devices of its host an event is about."""
    rows = [{"event_id": event_id, "local_id": local_id} for local_id in local_ids]
    conn.execute(_INSERT_DEVICES, rows)


def linked_devices(conn: Connection, *rules: sa.ColumnElement[bool]) -> dict[int, list[str]]:
    """Return the local ids of the devices that each of the matching events is about."""
    statement = sa.select(event_devices).join(history).where(*rules).order_by(event_devices.c.id)
    local_ids: dict[int, list[str]] = {}
    for row in conn.execute(statement):
        local_ids.setdefault(row.event_id, []).append(row.local_id)
    return local_ids


def page(
    conn: Connection,
    before: int,
    limit: int,
    *,
    project_id: str | None,
    since: datetime | None = None,
    until: datetime | None = None,
    action: str | None = None,
    subject: Subject | CardSubject | None = None,
) -> list[Row]:
    """Return a page of events, the newest first.

    With a project, return only its own events and those about hardware.
    """
    rules: list[Any] = []
    if subject:
        rules += _about_card(subject) if isinstance(subject, CardSubject) else _about(subject)
    rules += [history.c.id < before] if before else []
    rules += [history.c.at >= since] if since else []
    rules += [history.c.at < until] if until else []
    rules += [history.c.action.startswith(action, autoescape=True)] if action else []
    if project_id is not None:
        rules.append((history.c.project_id == project_id) | history.c.action.in_(sorted(HARDWARE)))
    statement = sa.select(history).where(*rules).order_by(history.c.id.desc())
    return list(conn.execute(statement.limit(limit)))


def was_forgotten(conn: Connection, deployable_name: str) -> bool:
    """Return whether an event records that a deployable of that name was deleted."""
    statement = sa.select(history.c.id).filter_by(
        action=Action.DEPLOYABLE_FORGET, subject=deployable_name
    )
    return conn.scalar(statement.limit(1)) is not None


def count(conn: Connection, actions: Collection[Action], since: datetime) -> int:
    recent = (history.c.at >= since) & history.c.action.in_(actions)
    return conn.execute(sa.select(sa.func.count()).where(recent)).scalar_one()


def prune(conn: Connection, before: datetime, limit: int) -> bool:
    """Delete up to `limit` events from before that time. Return whether there may be more."""
    old = sa.select(history.c.id).where(history.c.at < before)
    event_ids = conn.scalars(old.limit(limit)).all()
    conn.execute(history.delete().where(history.c.id.in_(event_ids)))
    return len(event_ids) == limit


def _about(subject: Subject) -> list[Any]:
    """Build the conditions that select the events about a subject.

    They use one list of subjects, since an OR of several lists would not use the index.
    """
    parts: list[sa.Select[Any]] = [
        sa.select(history.c.subject).where(history.c.subject.in_(subject.names))
    ]
    if start := subject.uuid_start:
        parts += [
            sa.select(history.c.subject).where(_starts(history.c.subject, start)),
            sa.select(holds.c.holder_uuid).where(_starts(holds.c.instance_uuid, start)),
        ]
    if subject.host:
        cards = sa.select(devices.c.uuid).join(hosts).where(hosts.c.name == subject.host)
        parts += [
            cards,
            sa.select(holds.c.holder_uuid).where(holds.c.device_uuid.in_(cards)),
            sa.select(claims.c.uuid).where(claims.c.host_name == subject.host),
        ]
    if subject.held_device:
        parts.append(sa.select(holds.c.holder_uuid).filter_by(device_uuid=subject.held_device))
    rules: list[Any] = [history.c.subject.in_(sa.select(sa.union(*parts).subquery().c[0]))]
    if subject.on_host:
        # What a report changes is recorded under the host.
        host, local_id = subject.on_host
        about_device = sa.exists().where(
            event_devices.c.event_id == history.c.id, event_devices.c.local_id == local_id
        )
        rules.append((history.c.subject != host) | about_device)
    return rules


def _about_card(subject: CardSubject) -> list[Any]:
    """Build the conditions that select what happened to a card's devices during its stays."""
    names = {name for stay in subject.stays for name in (stay.device_uuid, stay.host_name)}
    parts = [sa.select(history.c.subject).where(history.c.subject.in_(sorted(names)))]
    if subject.with_holders:
        parts.append(sa.select(holds.c.holder_uuid).where(held_during(subject.stays)))
    of_holder = history.c.subject.not_in(sorted(names))
    return [
        history.c.subject.in_(sa.select(sa.union(*parts).subquery().c[0])),
        sa.or_(of_holder, *map(_during, subject.stays)),
    ]


def _during(stay: Stay) -> sa.ColumnElement[bool]:
    # What a report changes is recorded under the host.
    about_device = sa.exists().where(
        event_devices.c.event_id == history.c.id, event_devices.c.local_id == stay.address
    )
    return sa.and_(
        history.c.at >= stay.started_at,
        history.c.at < stay.ended_at if stay.ended_at else sa.true(),
        (history.c.subject == stay.device_uuid)
        | ((history.c.subject == stay.host_name) & about_device),
    )


def held_during(stays: Collection[Stay]) -> sa.ColumnElement[bool]:
    """Build the condition that selects the holds on a card's devices during its stays."""
    return sa.or_(
        *(
            sa.and_(
                holds.c.device_uuid == stay.device_uuid,
                # A pod may have been placed before its card was first seen.
                holds.c.ended_at.is_(None) | (holds.c.ended_at > stay.started_at),
                holds.c.started_at < stay.ended_at if stay.ended_at else sa.true(),
            )
            for stay in stays
        )
    )


def _starts(column: sa.Column[str], start: str) -> sa.ColumnElement[bool]:
    return column == start if len(start) == 36 else column.startswith(start)
