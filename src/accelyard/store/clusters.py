"""Clusters, and their cards, pools and pods as the API reads them."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.inventory.records import Presence
from accelyard.model.kubernetes.observations import Observation
from accelyard.model.kubernetes.records import (
    LOADING,
    CardRecord,
    Cluster,
    NodeNotes,
    NodeRecord,
    PodHold,
    PoolRecord,
)
from accelyard.model.readings import Readings
from accelyard.store import leases
from accelyard.store.database import utcnow
from accelyard.store.lending import slices
from accelyard.store.rows import MANY, select_record
from accelyard.store.tables import clusters, devices, holds, hosts, pools

T = TypeVar("T")

_PLACE = {"cluster_id": hosts.c.cluster_id, "node": hosts.c.name}
_ALL = select_record(Cluster, clusters, followed=sa.literal(False)).order_by(clusters.c.id)
_UPDATE = clusters.update().where(clusters.c.id == bindparam("cluster"))
_IN_CLUSTER = hosts.c.cluster_id == bindparam("cluster")
_NODES = select_record(NodeRecord, hosts, notes=hosts.c.node).where(hosts.c.cluster_id.is_not(None))
_CARDS = (
    select_record(CardRecord, devices, duplicate_uuid=devices.c.twin_uuid, **_PLACE)
    .join_from(devices, hosts)
    .where(hosts.c.cluster_id.is_not(None))
)
_POOLS = select_record(PoolRecord, pools, **_PLACE).join_from(pools, hosts).order_by(pools.c.id)
_HOLDS = (
    select_record(PodHold, holds, host_id=holds.c.node_id)
    .where(holds.c.node_id.in_(MANY))
    .order_by(holds.c.id)
)
_SET_DEVICE = devices.update().where(devices.c.id == bindparam("row"))
_SET_POOL = pools.update().where(pools.c.id == bindparam("row"))


def lease_name(cluster: str) -> str:
    return f"cluster:{cluster}"


def every(conn: Connection) -> list[Cluster]:
    records = _records(conn.execute(_ALL), Cluster)
    running = leases.running(conn) if records else ()
    return [
        msgspec.structs.replace(cluster, followed=lease_name(cluster.name) in running)
        for cluster in records
    ]


def begin_following(conn: Connection, name: str) -> int:
    """Add the cluster if it is new, mark it as loading, and return its id."""
    values = {"stale_reason": LOADING.reason, "followed_at": utcnow(), "on_demand": None}
    if not conn.execute(clusters.update().where(clusters.c.name == name), values).rowcount:
        conn.execute(clusters.insert(), {"name": name, **values})
    cluster_id: int = conn.execute(sa.select(clusters.c.id).filter_by(name=name)).scalar_one()
    slices.forget(conn, cluster_id)  # The first list brings back those that are still there.
    return cluster_id


def update(conn: Connection, cluster_id: int, /, **values: Any) -> None:
    conn.execute(_UPDATE, {"cluster": cluster_id, **values})


def on_demand(conn: Connection) -> dict[str, list[str]]:
    """Return what lending on demand says of each cluster that has it."""
    rows = conn.execute(sa.select(*clusters.c["name", "on_demand"]).order_by(clusters.c.name))
    return {name: lines for name, lines in rows if lines}


def set_on_demand(conn: Connection, name: str, lines: list[str]) -> None:
    conn.execute(clusters.update().filter_by(name=name).values(on_demand=lines))


def abandoned(conn: Connection, before: datetime) -> list[Cluster]:
    """Return the clusters that no server follows, and that none has followed since that time."""
    old = set(conn.scalars(sa.select(clusters.c.id).where(clusters.c.followed_at <= before)))
    return (
        [cluster for cluster in every(conn) if cluster.id in old and not cluster.followed]
        if old
        else []
    )


def delete(conn: Connection, cluster_id: int) -> None:
    slices.forget(conn, cluster_id)
    conn.execute(clusters.delete().where(clusters.c.id == cluster_id))


def node_names(conn: Connection, cluster_id: int, *, with_missing: bool = False) -> list[str]:
    statement = sa.select(hosts.c.name).where(_IN_CLUSTER)
    if with_missing:
        missing = sa.select(devices.c.host_id).where(devices.c.presence == Presence.MISSING)
        statement = statement.where(hosts.c.id.in_(missing))
    return list(conn.scalars(statement, {"cluster": cluster_id}))


def node_notes(conn: Connection, cluster_id: int) -> dict[str, NodeNotes]:
    statement = sa.select(hosts.c.name, hosts.c.node).where(_IN_CLUSTER).order_by(hosts.c.name)
    rows = conn.execute(statement, {"cluster": cluster_id})
    return {name: msgspec.convert(notes, NodeNotes) for name, notes in rows}


def node_page(conn: Connection, after: int, limit: int) -> list[NodeRecord]:
    statement = _NODES.where(hosts.c.id > after).order_by(hosts.c.id).limit(limit)
    return _records(conn.execute(statement), NodeRecord)


def nodes(conn: Connection, host_ids: Collection[int]) -> list[NodeRecord]:
    return _records(conn.execute(_NODES.where(hosts.c.id.in_(host_ids))), NodeRecord)


def count_devices(conn: Connection, cluster_id: int) -> int:
    statement = sa.select(sa.func.count()).join_from(devices, hosts).where(_IN_CLUSTER)
    return conn.execute(statement, {"cluster": cluster_id}).scalar_one()


def cards_of(conn: Connection, cluster_id: int) -> list[CardRecord]:
    return _records(conn.execute(_CARDS.where(_IN_CLUSTER), {"cluster": cluster_id}), CardRecord)


def cards(conn: Connection, device_ids: Collection[int]) -> list[CardRecord]:
    """Return those of these devices that belong to a cluster."""
    return _records(conn.execute(_CARDS.where(devices.c.id.in_(device_ids))), CardRecord)


def pools_of(conn: Connection, cluster_id: int) -> list[PoolRecord]:
    return _records(conn.execute(_POOLS.where(_IN_CLUSTER), {"cluster": cluster_id}), PoolRecord)


def pool_page(conn: Connection, after: int, limit: int) -> list[PoolRecord]:
    return _records(conn.execute(_POOLS.where(pools.c.id > after).limit(limit)), PoolRecord)


def pools_on(conn: Connection, host_ids: Collection[int]) -> list[PoolRecord]:
    return _records(conn.execute(_POOLS.where(pools.c.host_id.in_(host_ids))), PoolRecord)


def pod_holds(conn: Connection, host_ids: Collection[int]) -> list[PodHold]:
    """Return the current holds of the pods on these nodes."""
    return _records(conn.execute(_HOLDS, {"many": list(host_ids)}), PodHold) if host_ids else []


def save_observations(
    conn: Connection, seen: Iterable[tuple[CardRecord, Observation | None]], at: datetime
) -> None:
    """Store what exporters say of each card.

    A card with no observation loses its readings, and keeps its identity.
    """
    rows = [
        {
            "row": record.id,
            "identity": observation.identity if observation else record.identity,
            "readings": observation and observation.readings,
            "readings_at": observation and at,
            "signals": observation and observation.signals,
        }
        for record, observation in seen
    ]
    conn.execute(_SET_DEVICE, rows)


def save_pool_readings(conn: Connection, seen: Mapping[int, Mapping[str, Readings] | None]) -> None:
    conn.execute(_SET_POOL, [{"row": row, "readings": readings} for row, readings in seen.items()])


def _records(rows: Iterable[sa.Row[*tuple[Any, ...]]], kind: type[T]) -> list[T]:
    """Convert rows to structs. Unlike a call of the class, this decodes the JSON columns too."""
    fields: tuple[str, ...] = kind.__struct_fields__  # type: ignore[attr-defined]
    return [msgspec.convert(dict(zip(fields, row, strict=True)), kind) for row in rows]
