"""Device profiles. Names are unique, and looked up, without regard to case."""

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.profiles import Group, Profile
from accelyard.store.batches.prepared import Lookup, Prepared
from accelyard.store.database import utcnow
from accelyard.store.rows import select_record
from accelyard.store.tables import arqs, claims, profiles

_ALL = select_record(Profile, profiles).order_by(profiles.c.id)
_BY_NAMES = Lookup(_ALL, profiles.c.name)
_BY_KEY = Prepared(_ALL.where(profiles.c.name_key == bindparam("key")))
_BY_UUID = _ALL.where(profiles.c.uuid == bindparam("uuid"))


def every(conn: Connection) -> list[Profile]:
    return [Profile(*row) for row in conn.execute(_ALL)]


def spelt_exactly(conn: Connection, names: list[str]) -> list[Profile]:
    return [Profile(*row) for row in _BY_NAMES.rows(conn, names)]


def by_name(conn: Connection, name: str) -> Profile | None:
    return next((Profile(*row) for row in _BY_KEY.rows(conn, {"key": name.lower()})), None)


def by_uuid(conn: Connection, uuid: str) -> Profile | None:
    row = conn.execute(_BY_UUID, {"uuid": uuid}).first()
    return Profile(*row) if row else None


def add(
    conn: Connection, uuid: str, name: str, description: str | None, groups: list[Group]
) -> Profile:
    values = {"uuid": uuid, "name": name, "description": description, "groups": groups}
    conn.execute(profiles.insert(), {**values, "name_key": name.lower(), "created_at": utcnow()})
    (row,) = _BY_KEY.rows(conn, {"key": name.lower()})
    return Profile(*row)


def count_users(conn: Connection, profile: Profile) -> tuple[int, int, int]:
    """Count the claims, instances and unbound requests that use the profile."""
    instance = arqs.c.instance_uuid
    of_requests = sa.select(
        sa.func.count(instance.distinct()), sa.func.count(sa.case((instance.is_(None), 1)))
    )
    instances, unbound = conn.execute(of_requests.where(arqs.c.profile_id == profile.id)).one()
    of_claims = sa.select(sa.func.count()).where(claims.c.profile_id == profile.id)
    return conn.execute(of_claims).scalar_one(), instances, unbound


def delete(conn: Connection, profile: Profile) -> None:
    conn.execute(profiles.delete().where(profiles.c.id == profile.id))
