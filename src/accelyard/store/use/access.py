"""What decides who may open the cards of a host that enforces claims."""

from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.holds import HolderKind
from accelyard.model.hardware import Handle
from accelyard.model.work import ACTIVE
from accelyard.store.tables import deployables, devices, handles, holds, work


class ClaimedHandle(NamedTuple):
    claim_uuid: str
    user_id: str
    waiting: bool
    id: int
    uuid: str
    type: str
    info: dict[str, str]
    dirty: bool
    deployable_id: int
    whole: bool
    programmable: bool
    device_uuid: str

    @property
    def key(self) -> str:
        return Handle(self.type, self.info).key


class OpenWork(NamedTuple):
    device_uuid: str
    deployable_id: int | None
    handle_id: int | None


_ON_HOST = devices.c.host_id == bindparam("host")
_CLAIMED = (
    sa.select(*holds.c["instance_uuid", "user_id", "waiting"])
    .add_columns(*handles.c["id", "uuid", "type", "info", "dirty", "deployable_id"])
    .add_columns(*deployables.c["whole", "programmable"], devices.c.uuid)
    .select_from(holds.join(handles).join(deployables).join(devices))
    .where(_ON_HOST, holds.c.kind == HolderKind.CLAIM)
    .order_by(holds.c.id)
)
_WORK = sa.select(*work.c["device_uuid", "deployable_id", "handle_id"]).where(
    work.c.host_id == bindparam("host"), work.c.state.in_(ACTIVE)
)
_IS_LENT = sa.exists().where(
    holds.c.device_uuid == devices.c.uuid,
    holds.c.ended_at.is_(None),
    holds.c.kind == HolderKind.LOAN,
)
_IN_CLUSTER = (
    sa.select(devices.c.address)
    .where(_ON_HOST, devices.c.in_cluster.is_not(None) | _IS_LENT)
    .order_by(devices.c.address)
)


def claimed_handles(conn: Connection, host_id: int) -> list[ClaimedHandle]:
    return [ClaimedHandle._make(row) for row in conn.execute(_CLAIMED, {"host": host_id})]


def open_work(conn: Connection, host_id: int) -> list[OpenWork]:
    return [OpenWork._make(row) for row in conn.execute(_WORK, {"host": host_id})]


def in_cluster(conn: Connection, host_id: int) -> tuple[str, ...]:
    """Return the addresses of the host's cards that a cluster reports too, or has on loan."""
    return tuple(conn.scalars(_IN_CLUSTER, {"host": host_id}))
