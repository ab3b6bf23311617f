"""Projects have no table. They are known by their quotas, users, tokens, requests and holds."""

from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.people.users import Role
from accelyard.store.tables import arqs, holds, quotas, tokens, users

# The smallest first. A claim that got its cards has holds.
_COLUMNS = [
    quotas.c.project_id,
    users.c.project_id,
    tokens.c.project_id,
    arqs.c.project_id,
    holds.c.project_id,
]
_NAMING = [sa.select(c).where(c == sa.bindparam("project")).limit(1) for c in _COLUMNS]


def is_known(conn: Connection, project_id: str) -> bool:
    return any(conn.scalar(query, {"project": project_id}) for query in _NAMING)


def every(conn: Connection) -> set[str]:
    return set(filter(None, conn.scalars(sa.union(*map(sa.select, _COLUMNS)))))


def open_to_groups(conn: Connection, names: Collection[str]) -> set[str]:
    """Return those of the names that are projects with a quota of their own, or with listed users.

    A project that only a VM, a pod or a token has does not count, and nor does an admin's own.
    """
    of_people = sa.select(users.c.project_id).where(
        users.c.project_id.in_(names), users.c.removed_at.is_(None), users.c.role != Role.ADMIN
    )
    with_quota = sa.select(quotas.c.project_id).where(quotas.c.project_id.in_(names))
    return set(conn.scalars(sa.union(of_people, with_quota)))
