"""The processes that claims are made for, and who watches them."""

from collections.abc import Collection
from datetime import datetime

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.claims import HOLDING, OPEN
from accelyard.model.names import SHARED_HOST
from accelyard.model.programs import MAX_WATCHED, Program
from accelyard.store.tables import Time, claims, hosts, uptime

_IS_OPEN = claims.c.state.in_(OPEN)
_OF_HOST = claims.c.watcher_id == bindparam("host")
_UPTIME = sa.select(uptime.c.seconds).scalar_subquery()
_WATCHED = (
    sa.select(claims.c.uuid, claims.c.program)
    .where(_OF_HOST, _IS_OPEN)
    .order_by(claims.c.id)
    .limit(MAX_WATCHED)
)
# The claims of which their watchers have yet to be told. An agent that was downgraded cannot be.
UNTOLD = (
    sa.select(claims.c.watcher_id, claims.c.uuid)
    .select_from(claims.join(hosts, hosts.c.id == claims.c.watcher_id))
    .where(claims.c.tell_watcher_at <= bindparam("now", type_=Time), _IS_OPEN)
    .where(hosts.c.runs_on.is_not(None))
    # Without this, a plan that is made for any time would expect to find a third of all claims.
    .where(claims.c.tell_watcher_at.is_not(None))
)
_UNTOLD_OF_HOST = UNTOLD.where(_OF_HOST)
_ENROLLED = (
    hosts.c.cluster_id.is_(None) & hosts.c.revoked_at.is_(None) & (hosts.c.name != SHARED_HOST)
)
_SILENT = sa.select(claims.c.uuid).where(
    claims.c.heard_uptime < _UPTIME - bindparam("seconds"), claims.c.state.in_(HOLDING)
)
_ON_MACHINE = (
    sa.select(hosts.c.name, hosts.c.id)
    .where(hosts.c.runs_on == bindparam("boot"), _ENROLLED)
    .order_by(hosts.c.silent_since.is_not(None), hosts.c.id)
)


def hosts_on(conn: Connection, boot_id: str) -> dict[str, int]:
    """Return the ids, by name, of the hosts whose agents run on that kernel, silent ones last."""
    return {row.name: row.id for row in conn.execute(_ON_MACHINE, {"boot": boot_id})}


def set_machine(conn: Connection, host_id: int, boot_id: str | None) -> None:
    conn.execute(hosts.update().filter_by(id=host_id).values(runs_on=boot_id))


def count_hosts(conn: Connection) -> int:
    return conn.scalar(sa.select(sa.func.count()).select_from(hosts).where(_ENROLLED)) or 0


def uptime_now(conn: Connection) -> float:
    return float(conn.scalar(sa.select(_UPTIME)) or 0)


def of_claim(conn: Connection, uuid: str) -> Program | None:
    stored = conn.scalar(sa.select(claims.c.program).filter_by(uuid=uuid))
    return msgspec.convert(stored, Program) if stored else None


def watched_by(conn: Connection, host_id: int) -> dict[str, Program]:
    rows = conn.execute(_WATCHED, {"host": host_id})
    return {uuid: msgspec.convert(program, Program) for uuid, program in rows}


def untold(conn: Connection, host_id: int, now: datetime) -> list[str]:
    return [row.uuid for row in conn.execute(_UNTOLD_OF_HOST, {"host": host_id, "now": now})]


def mark_told(conn: Connection, uuids: Collection[str]) -> None:
    conn.execute(claims.update().where(claims.c.uuid.in_(uuids)).values(tell_watcher_at=None))


def needs_hearing(conn: Connection, uuid: str) -> bool:
    return conn.scalar(sa.select(claims.c.heard_uptime).filter_by(uuid=uuid)) is not None


def mark_heard(conn: Connection, uuid: str) -> None:
    """From now on no agent watches the claim, and its client's silence is counted instead."""
    unwatched = {"watcher_id": None, "tell_watcher_at": None, "heard_uptime": _UPTIME}
    conn.execute(claims.update().filter_by(uuid=uuid).values(unwatched))


def silent(conn: Connection, seconds: float) -> list[str]:
    return list(conn.scalars(_SILENT, {"seconds": seconds}))
