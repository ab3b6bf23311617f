"""Read the holds on our handles that have not ended. `holds.py` writes them."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.holds import Hold, HolderKind
from accelyard.store.tables import deployables, devices, handles, holds

# There is one column for each field of `Hold`, in the same order.
COLUMNS = (
    *holds.c["id", "generation", "kind", "instance_uuid", "project_id", "started_at"],
    *holds.c["waiting", "profile_group", "handle_id"],
    *handles.c["type", "missing", "guest", "guest_uuid", "deployable_id"],
    *deployables.c["cleaning", "keeps_data", "programmable"],
    *devices.c["type", "host_id"],
)
_JOINED = holds.join(handles).join(deployables).join(devices)
_ALL = sa.select(*COLUMNS).select_from(_JOINED).order_by(holds.c.id)
_OF_CONSUMER = _ALL.where(holds.c.instance_uuid == bindparam("consumer"))
_WAITING_CONSUMERS = sa.select(holds.c.instance_uuid).where(holds.c.waiting).distinct()
_WAITING_ON_DEPLOYABLE = _WAITING_CONSUMERS.join(handles).where(
    handles.c.deployable_id == bindparam("deployable")
)
_WAITING_ON_HOST = _WAITING_CONSUMERS.select_from(_JOINED).where(
    devices.c.host_id == bindparam("host")
)


def from_row(values: Sequence[Any]) -> Hold:
    """Build a hold from the values of `COLUMNS`."""
    hold_id, generation, kind, *rest = values
    return Hold._make((hold_id, generation, HolderKind(kind), *rest))


def of_consumer(conn: Connection, consumer_uuid: str) -> list[Hold]:
    """Return the holds of an instance or a claim."""
    return [from_row(row) for row in conn.execute(_OF_CONSUMER, {"consumer": consumer_uuid})]


def every(conn: Connection) -> list[Hold]:
    return [from_row(row) for row in conn.execute(_ALL)]


def waiting_consumers(conn: Connection, deployable_id: int | None = None) -> list[str]:
    """Return the instances and claims that wait for device work, anywhere or on one deployable."""
    if deployable_id is None:
        return sorted(conn.scalars(_WAITING_CONSUMERS))
    return sorted(conn.scalars(_WAITING_ON_DEPLOYABLE, {"deployable": deployable_id}))


def waiting_on_host(conn: Connection, host_id: int) -> list[str]:
    """Return the instances and claims that wait for device work on a host."""
    return sorted(conn.scalars(_WAITING_ON_HOST, {"host": host_id}))
