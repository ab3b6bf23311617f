"""Read who holds our devices, with their requests, profiles, projects and expiry times."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.claims import HOLDING
from accelyard.model.allocation.holds import HolderKind
from accelyard.model.inventory.records import HoldSummary
from accelyard.store.rows import select_record
from accelyard.store.tables import arqs, claims, handles, holds, loans

_CURRENT = holds.c.ended_at.is_(None) & holds.c.instance_uuid.is_not(None)
_LAST_PROJECT = (
    sa.select(holds.c.project_id)
    .where(holds.c.instance_uuid == bindparam("instance"))
    .order_by(holds.c.started_at.desc(), holds.c.id.desc())
    .limit(1)
)
_HOLDERS = select_record(
    HoldSummary,
    holds,
    deployable_id=handles.c.deployable_id,
    uuid=holds.c.holder_uuid,
    since=holds.c.started_at,
    owner=sa.case((holds.c.kind == HolderKind.CLAIM, holds.c.user_id)),
).join_from(holds, handles)


def on_deployables(conn: Connection, deployable_ids: Collection[int]) -> list[HoldSummary]:
    statement = _HOLDERS.where(handles.c.deployable_id.in_(deployable_ids)).order_by(holds.c.id)
    return [HoldSummary(*row) for row in conn.execute(statement)]


def last_project(conn: Connection, instance_uuid: str) -> str | None:
    """Return the project of the instance's most recent hold."""
    project: str | None = conn.scalar(_LAST_PROJECT, {"instance": instance_uuid})
    return project


def owners_to_verify(conn: Connection, due: datetime, limit: int) -> dict[str, datetime]:
    """Return the instances whose project is in doubt, each with the time at which it was bound."""
    statement = sa.select(holds.c.instance_uuid, holds.c.started_at).where(holds.c.verify_at <= due)
    rows = conn.execute(statement.order_by(holds.c.verify_at).limit(limit))
    return {row.instance_uuid: row.started_at for row in rows}


def profiles(conn: Connection, uuids: Collection[str]) -> dict[str, str]:
    """Return the profile's name for each of these instances and claims that holds a device."""
    statement = sa.select(holds.c.instance_uuid, holds.c.profile_name, holds.c.ended_at)
    rows = conn.execute(statement.where(holds.c.instance_uuid.in_(uuids)))
    return {uuid: name for uuid, name, ended_at in rows if ended_at is None}


def with_profiles(conn: Connection, names: Collection[str]) -> set[str]:
    """Return the instances and claims that hold a device under one of these profiles."""
    statement = sa.select(holds.c.instance_uuid).where(_CURRENT, holds.c.profile_name.in_(names))
    return set(conn.scalars(statement))


def expiries(conn: Connection, uuids: Collection[str] | None) -> dict[str, datetime]:
    """Return when each of these claims and loans expires. With None, consider all with cards."""
    statement = sa.select(claims.c.uuid, claims.c.expires_at).where(
        claims.c.expires_at.is_not(None)
    )
    chosen = claims.c.state.in_(HOLDING) if uuids is None else claims.c.uuid.in_(uuids)
    lent = sa.select(*loans.c["uuid", "expires_at"]).where(loans.c.expires_at.is_not(None))
    lent = lent.where(loans.c.ended_at.is_(None) if uuids is None else loans.c.uuid.in_(uuids))
    return dict(conn.execute(sa.union_all(statement.where(chosen), lent)).all())


def with_requests_or_holds(conn: Connection, uuids: Collection[str]) -> set[str]:
    """Return those of the instances and claims that still have a request or a handle."""
    requesting = sa.select(arqs.c.instance_uuid).where(arqs.c.instance_uuid.in_(uuids))
    holding = sa.select(holds.c.instance_uuid).where(
        holds.c.instance_uuid.in_(uuids), holds.c.handle_id.is_not(None)
    )
    return {*conn.scalars(requesting), *conn.scalars(holding)}
