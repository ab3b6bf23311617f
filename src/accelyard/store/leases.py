"""Leases share background work among replicas. They run on the database's clock."""

from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.store.tables import leases

_NOW = {
    name: sa.select(sa.literal_column(expression, sa.DateTime()))
    for name, expression in {
        "sqlite": "strftime('%Y-%m-%d %H:%M:%f', 'now')",
        "postgresql": "clock_timestamp() AT TIME ZONE 'UTC'",
        "mysql": "UTC_TIMESTAMP(6)",
    }.items()
}


def take(conn: Connection, name: str, owner: str, seconds: float) -> bool:
    """Take or renew the lease, unless another owner's is still running."""
    now: datetime = conn.execute(_NOW[conn.dialect.name]).scalar_one()
    values = {"owner": owner, "expires_at": now + timedelta(seconds=seconds)}
    free = (leases.c.owner == owner) | (leases.c.expires_at < now)
    if conn.execute(leases.update().where(leases.c.name == name, free).values(values)).rowcount:
        return True
    if conn.scalar(sa.select(leases.c.id).where(leases.c.name == name)):
        return False
    conn.execute(leases.insert(), {"name": name, **values})
    return True


def give_up(conn: Connection, name: str, owner: str) -> None:
    conn.execute(leases.delete().where(leases.c.name == name, leases.c.owner == owner))
