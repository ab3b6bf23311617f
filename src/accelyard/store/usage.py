"""Read past and present holds, for the reports of usage, and prune the old ones."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.holds import HolderKind
from accelyard.model.inventory.card_history import Stay
from accelyard.store import events
from accelyard.store import holds as stored_holds
from accelyard.store.tables import Time, busy_spans, devices, holds

Row = sa.Row[*tuple[Any, ...]]


def hours_held(
    conn: Connection,
    since: datetime,
    until: datetime,
    project_id: str | None,
    by: str,
    *,
    on_lent: bool = False,
) -> list[Row]:
    """Sum the hours for which devices were held, for each kind of holder and each name.

    `by` is "project", "user", "host" or "model", and a name may take several columns. Pods that run
    inside one of our own holders are left out, since that holder's hold counts their card already.
    `on_lent` sums only the pods on lent cards, each under the name of its loan.
    """
    start, end = (sa.literal(bound, Time) for bound in (since, until))
    began, ended = holds.c.started_at, holds.c.ended_at
    first = sa.case((began > start, began), else_=start)
    hours = _hours(conn, first, sa.case((ended < end, ended), else_=end))
    statement = _by_name(
        by,
        project_id,
        sa.func.sum(hours * holds.c.fraction).label("weighted"),
        sa.func.sum(sa.case((holds.c.fraction.is_(None), hours))).label("unweighted"),
        on_lent=on_lent,
    ).where(
        began < until,
        # One pass over the table is three times quicker than looking a month's rows up by index.
        sa.func.coalesce(ended, end) > first,
    )
    return list(conn.execute(statement))


def hours_busy(
    conn: Connection, since: datetime, until: datetime, project_id: str | None, by: str
) -> list[Row]:
    """Sum the hours for which held devices were measured, and were busy, named as those held."""
    start, end = (sa.literal(bound, Time) for bound in (since, until))
    began, ended = busy_spans.c.started_at, busy_spans.c.ended_at
    first = sa.case((began > start, began), else_=start)
    hours = _hours(conn, first, sa.case((ended < end, ended), else_=end)) * holds.c.fraction
    sums = (sa.func.sum(hours), sa.func.sum(hours * busy_spans.c.busy_share))
    statement = _by_name(by, project_id, *sums).join(busy_spans)
    return list(conn.execute(statement.where(began < until, ended > since)))


def _by_name(
    by: str, project_id: str | None, *sums: Any, on_lent: bool = False
) -> sa.Select[*tuple[Any, ...]]:
    """Select the kind of holder, the columns of the name and the sums, over a project's holds."""
    # Holds from before a card's plain name was known have its long one.
    plain = sa.select(devices.c.model_name).where(
        devices.c.uuid == holds.c.device_uuid, devices.c.model == holds.c.model
    )
    long_names = sa.select(devices.c.model).where(devices.c.model_name.is_not(None))
    renamed = sa.case((holds.c.model.in_(long_names), plain.scalar_subquery()))
    # Of pods' holds, only those on lent cards have a project, which is their loan's.
    lent = [holds.c.cluster.is_not(None), holds.c.project_id.is_not(None)] if on_lent else []
    cluster = [] if on_lent else [holds.c.cluster]
    name: Any = {
        "project": [holds.c.project_id, *cluster, *([] if on_lent else [holds.c.namespace])],
        "user": [holds.c.user_id],
        "host": [*cluster, holds.c.host_name],
        "model": [sa.func.coalesce(renamed, holds.c.model).label("shown")],
    }[by]
    # MySQL does not see that two copies of an expression with a subquery are the same.
    groups = [sa.literal_column("shown")] if by == "model" else name
    statement = (
        sa.select(holds.c.kind, *name, *sums)
        .select_from(holds)
        .where(
            holds.c.within_uuid.is_(None),
            *lent,
            *([] if project_id is None else [holds.c.project_id == project_id]),
        )
    )
    return statement.group_by(holds.c.kind, *groups)


def _hours(conn: Connection, start: Any, end: Any) -> Any:
    if conn.dialect.name == "sqlite":
        return (sa.func.julianday(end) - sa.func.julianday(start)) * 24
    if conn.dialect.name == "postgresql":
        return sa.cast(sa.extract("epoch", end - start), sa.Double) / 3600
    return sa.func.timestampdiff(sa.text("MICROSECOND"), start, end) / sa.literal_column("36e8")


def hold_page(
    conn: Connection,
    before: int,
    limit: int,
    during: Collection[Stay] = (),
    *,
    ended_too: bool,
    **equal: str | None,
) -> list[Row]:
    """Return a page of the holds that have these values, the newest first.

    With stays, return only the holds on that card.
    """
    rules = [holds.c[name] == value for name, value in equal.items() if value is not None]
    rules += [events.held_during(during)] if during else []
    rules += [] if ended_too else [holds.c.ended_at.is_(None)]
    rules += [holds.c.id < before] if before else []
    return list(
        conn.execute(sa.select(holds).where(*rules).order_by(holds.c.id.desc()).limit(limit))
    )


def devices_held_by(conn: Connection, project: str) -> set[str]:
    """Return the UUIDs of the devices that a project holds.

    A pod's project is `cluster/namespace`.
    """
    cluster, _, namespace = project.partition("/")
    pods = (holds.c.cluster == cluster) & (holds.c.namespace == namespace)
    of_project = holds.c.ended_at.is_(None) & ((holds.c.project_id == project) | pods)
    return set(conn.scalars(sa.select(holds.c.device_uuid).where(of_project)))


def was_an_instance(conn: Connection, uuid: str) -> bool:
    """Return whether the UUID is that of an instance whose ARQs have ever held a handle."""
    bound = sa.select(holds.c.id).where(
        holds.c.instance_uuid == uuid, holds.c.kind == HolderKind.ARQ
    )
    return conn.scalar(bound.limit(1)) is not None


def prune(conn: Connection, before: datetime, limit: int) -> bool:
    """Delete up to `limit` old events, and as many old holds. Return whether there may be more."""
    more_events = events.prune(conn, before, limit)
    return stored_holds.prune(conn, before, limit) or more_events
