"""Share background work among replicas with leases, which run on the database's clock."""

from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.store.batches.prepared import Prepared
from accelyard.store.tables import leases

_NOW = {
    name: sa.select(sa.literal_column(expression, sa.DateTime()))
    for name, expression in {
        "sqlite": "strftime('%Y-%m-%d %H:%M:%f', 'now')",
        "postgresql": "clock_timestamp() AT TIME ZONE 'UTC'",
        "mysql": "UTC_TIMESTAMP(6)",
    }.items()
}
_NAMED = leases.c.name == sa.bindparam("lease")
_IS_OURS = leases.c.owner == sa.bindparam("by")
_RENEW = leases.update().where(_NAMED, _IS_OURS)
_TAKE = leases.update().where(_NAMED, _IS_OURS | (leases.c.expires_at < sa.bindparam("now")))
_GIVE_UP = leases.delete().where(_NAMED, _IS_OURS)
_EXISTS = sa.select(leases.c.id).where(_NAMED)
_INSERT = Prepared(leases.insert().inline())
_DELETE = Prepared(leases.delete().where(_NAMED))


def lock(conn: Connection, name: str) -> None:
    """Lock a name, for something that has no row of its own, until the transaction ends.

    The row is deleted at once, but its unique name still makes another transaction's insert wait,
    or on Galera fail. The lock is taken before the transaction's next statement.
    """
    if conn.dialect.name != "sqlite":  # SQLite has only one writer anyway.
        _INSERT.defer(conn, {"name": name, "owner": "", "expires_at": datetime(2000, 1, 1)})
        _DELETE.defer(conn, {"lease": name})


def take(conn: Connection, name: str, owner: str, seconds: float) -> bool:
    """Take or renew the lease. Return False if another owner's is still running."""
    moment = now(conn)
    values = {"owner": owner, "expires_at": moment + timedelta(seconds=seconds)}
    if conn.execute(_TAKE, {"lease": name, "by": owner, "now": moment, **values}).rowcount:
        return True
    if conn.scalar(_EXISTS, {"lease": name}):
        return False
    _INSERT.run(conn, {"name": name, **values})
    return True


def renew(conn: Connection, name: str, owner: str, seconds: float) -> bool:
    """Extend the lease.

    Return False if another owner has had it since, even if it is free again.
    """
    values = {"lease": name, "by": owner, "expires_at": now(conn) + timedelta(seconds=seconds)}
    return bool(conn.execute(_RENEW, values).rowcount)


def running(conn: Connection) -> set[str]:
    """Return the names of the leases that have not expired."""
    return set(conn.scalars(sa.select(leases.c.name).where(leases.c.expires_at >= now(conn))))


def give_up(conn: Connection, name: str, owner: str) -> None:
    conn.execute(_GIVE_UP, {"lease": name, "by": owner})


def last_expiry(conn: Connection) -> datetime | None:
    """Return when the last of the running leases ends, or None if none is running."""
    last = sa.select(sa.func.max(leases.c.expires_at)).where(leases.c.expires_at >= now(conn))
    expiry: datetime | None = conn.scalar(last)
    return expiry


def now(conn: Connection) -> datetime:
    """Return the time on the database's clock, which all replicas share."""
    moment: datetime = conn.execute(_NOW[conn.dialect.name]).scalar_one()
    return moment
