"""A cheap version for each host, which changes when its cards or their holders do."""

from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.store import clusters, node_instances
from accelyard.store.batches.prepared import Lookup
from accelyard.store.hosts import HAS_AGENT
from accelyard.store.tables import devices, holds, hosts, nova_devices, pools

# The id of a row of `hosts`, or the name of a host that only Nova knows.
Key = int | str
HostVersion = tuple[object, ...]

_HOSTS = sa.select(
    hosts.c.id,
    hosts.c.name,
    hosts.c.cluster_id,
    hosts.c.publish_problem,
    hosts.c.generation + hosts.c.revision,
)
# A release does not write its host's row. Ids are never reused, so any change moves one of these.
_HOLDS = (
    sa.select(holds.c.host_name, sa.func.count(), sa.func.sum(holds.c.id))
    .where(holds.c.ended_at.is_(None))
    .group_by(holds.c.host_name)
)
_CAPACITY = (
    sa.select(hosts.c.id, hosts.c.generation + hosts.c.revision)
    .add_columns(sa.func.count(holds.c.id), sa.func.sum(holds.c.id))
    .outerjoin(holds, (holds.c.host_name == hosts.c.name) & holds.c.ended_at.is_(None))
    .where(HAS_AGENT)
    .group_by(*hosts.c["id", "generation", "revision"])
    .order_by(hosts.c.id)
)
_CAPACITY_OF = Lookup(_CAPACITY, hosts.c.id)
# Whether a cluster's card is counted depends on who holds the agent's entry for the same card.
_DUPLICATE_IS_HELD = (holds.c.device_uuid == devices.c.twin_uuid) & holds.c.ended_at.is_(None)
_DUPLICATES = (
    sa.select(devices.c.host_id, sa.func.sum(devices.c.id), sa.func.sum(holds.c.id))
    .outerjoin_from(devices, holds, _DUPLICATE_IS_HELD)
    .where(devices.c.twin_uuid > "")  # Unlike IS NOT NULL, this is sure to use the index.
    .group_by(devices.c.host_id)
)
# The same holds for the agents' cards that a pool, or a card that has no id, counts for.
_AGENT_DEVICES = devices.alias()
_AGENT_DEVICE_IS_HELD = (holds.c.device_uuid == _AGENT_DEVICES.c.uuid) & holds.c.handle_id.is_not(
    None
)
_COUNTED_FOR = [
    sa.select(table.c.host_id, sa.func.sum(holds.c.id))
    .select_from(
        _AGENT_DEVICES.join(table, table.c.uuid == _AGENT_DEVICES.c.twin_uuid).join(
            holds, _AGENT_DEVICE_IS_HELD
        )
    )
    .where(_AGENT_DEVICES.c.twin_uuid > "")
    .group_by(table.c.host_id)
    for table in (devices, pools)
]
_NOVA_HOSTS = sa.select(
    nova_devices.c.host_name,
    sa.func.sum(nova_devices.c.id),
    sa.func.sum(nova_devices.c.generation),
    sa.func.max(nova_devices.c.stale_reason),
).group_by(nova_devices.c.host_name)


def every(conn: Connection) -> dict[Key, HostVersion]:
    stale = {cluster.id: cluster.why_stale for cluster in clusters.every(conn)}
    held = {name: (count, ids) for name, count, ids in conn.execute(_HOLDS).all()}
    duplicates: dict[int, HostVersion] = {}
    for statement in (_DUPLICATES, *_COUNTED_FOR, node_instances.VERSIONS) if stale else ():
        for key, *parts in conn.execute(statement):
            duplicates[key] = (*duplicates.get(key, ()), *parts)
    versions: dict[Key, HostVersion] = {
        key: (changes, held.get(name), problem or stale.get(cluster_id), duplicates.get(key))
        for key, name, cluster_id, problem, changes in conn.execute(_HOSTS).all()
    }
    return versions | {row[0]: (*row, held.get(row[0])) for row in conn.execute(_NOVA_HOSTS)}


def of_capacity(
    conn: Connection, host_ids: Collection[int] | None = None
) -> dict[int, HostVersion]:
    """Return versions that cover only what the agents' hosts have to give: all, or these."""
    rows = conn.execute(_CAPACITY).all() if host_ids is None else _CAPACITY_OF.rows(conn, host_ids)
    return {key: (changes, count, ids) for key, changes, count, ids in rows}


def device_ids(conn: Connection, host_ids: Collection[int]) -> list[int]:
    statement = sa.select(devices.c.id).where(devices.c.host_id.in_(host_ids))
    return list(conn.scalars(statement.order_by(devices.c.id)))
