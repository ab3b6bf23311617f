"""Keep a replica from running on a schema that has been contracted past its release.

A replica that joins and an upgrade that contracts both write the one row of `compatibility`, so
whichever comes second sees the other.
"""

from datetime import timedelta

import sqlalchemy as sa
from msgspec.structs import asdict, replace
from sqlalchemy import Connection

from accelyard.model.errors import BadConfiguration
from accelyard.model.upgrades.versions import RUNNING_FOR_S, Replica
from accelyard.store import leases
from accelyard.store.tables import compatibility, replicas

_RUNNING_FOR = timedelta(seconds=RUNNING_FOR_S)
_LOCK = compatibility.update().values(generation=compatibility.c.generation + 1)
_OLDEST = sa.select(compatibility.c.oldest_revision)
_SEEN = replicas.update().where(
    replicas.c.uuid == sa.bindparam("replica"), replicas.c.seen_at >= sa.bindparam("since")
)


class Outdated(BadConfiguration):
    """The schema has been contracted past this release."""


def oldest_revision(conn: Connection) -> str:
    """Return the schema that a release must have, at least, to use this database."""
    return str(conn.execute(_OLDEST).scalar_one())


def require_usable(conn: Connection, revision: str) -> None:
    """Raise Outdated unless a release whose newest schema is `revision` may use the database."""
    if revision < (oldest := oldest_revision(conn)):
        raise Outdated(
            f"The database has been contracted by a newer Accelyard, and needs a release with "
            f"schema {oldest} or later. This one has {revision}. Upgrade it."
        )


def note_running(conn: Connection, replica: Replica) -> None:
    """Record that the replica runs. Raise Outdated if it may not."""
    now = leases.now(conn)
    since = now - _RUNNING_FOR
    if not conn.execute(_SEEN, {"replica": replica.uuid, "since": since, "seen_at": now}).rowcount:
        conn.execute(_LOCK)
        gone = (replicas.c.uuid == replica.uuid) | (replicas.c.seen_at < since)
        conn.execute(replicas.delete().where(gone))
        conn.execute(replicas.insert(), asdict(replace(replica, seen_at=now)))
    require_usable(conn, replica.revision)


def note_stopped(conn: Connection, uuid: str) -> None:
    conn.execute(replicas.delete().filter_by(uuid=uuid))


def running(conn: Connection) -> list[Replica]:
    """Return the replicas that have been heard from lately, by the database's clock."""
    statement = (
        sa.select(*replicas.c[Replica.__struct_fields__])
        .where(replicas.c.seen_at >= leases.now(conn) - _RUNNING_FOR)
        .order_by(replicas.c.host_name, replicas.c.pid)
    )
    return [Replica(**row) for row in conn.execute(statement).mappings()]


def refuse_older(conn: Connection, revision: str) -> None:
    """Raise BadConfiguration if a replica runs whose release does not have that schema."""
    if older := [replica for replica in running(conn) if replica.revision < revision]:
        listed = ", ".join(f"{r.name} (version {r.version}, schema {r.revision})" for r in older)
        raise BadConfiguration(
            f"The upgrade would contract the schema, which these replicas cannot survive: "
            f"{listed}. Stop them, or first replace them with the release that has schema "
            f"{revision}. One that was killed counts as running for {RUNNING_FOR_S} seconds."
        )


def shut_out_older(conn: Connection, revision: str) -> None:
    """Let no release start that does not have that schema. Raise if one is running."""
    conn.execute(_LOCK)
    refuse_older(conn, revision)
    oldest = compatibility.c.oldest_revision
    conn.execute(compatibility.update().where(oldest < revision).values({oldest: revision}))
