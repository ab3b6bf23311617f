"""Cards that are both an agent's and a cluster's.

The cluster's row names the agent's in `twin_uuid`. The agent's says where else the card is in
`in_cluster`, which keeps it from being offered.
"""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.records import Presence
from accelyard.model.twins import AgentCard, ClusterCard
from accelyard.store.tables import clusters, devices, holds, hosts

_ANY = sa.select(clusters.c.id).limit(1)
_OURS = (
    sa.select(
        *(devices.c.uuid, devices.c.host_id, hosts.c.name, hosts.c.fqdn),
        *devices.c["address", "serial", "card_uuid", "in_cluster"],
    )
    .join_from(devices, hosts)
    .where(hosts.c.cluster_id.is_(None))
    # Of several entries for one card, the first is the one that is linked.
    .order_by(devices.c.presence == Presence.MISSING, devices.c.id)
)
_THEIRS = (
    sa.select(
        *(devices.c.uuid, clusters.c.name, hosts.c.name),
        *devices.c["address", "id_key", "place_key", "twin_uuid"],
    )
    .select_from(devices.join(hosts).join(clusters, clusters.c.id == hosts.c.cluster_id))
    .order_by(devices.c.id)
)


def has_clusters(conn: Connection) -> bool:
    return conn.scalar(_ANY) is not None


def agent_cards(conn: Connection, host_id: int | None) -> list[AgentCard]:
    statement = _OURS if host_id is None else _OURS.where(devices.c.host_id == host_id)
    return [AgentCard(*row) for row in conn.execute(statement)]


def cluster_cards(conn: Connection, like: Collection[AgentCard] | None) -> list[ClusterCard]:
    """All, or those that may be, or are now taken for, one of these cards."""
    statement = _THEIRS
    if like is not None:
        keys = [key for card in like for key in card.keys]
        linked = devices.c.twin_uuid.in_([card.uuid for card in like])
        statement = _THEIRS.where(
            devices.c.id_key.in_(keys) | devices.c.place_key.in_(keys) | linked
        )
    return [ClusterCard(*row) for row in conn.execute(statement)]


def unsettled_hosts(conn: Connection) -> list[int]:
    """Those with a card that is taken to be in a cluster."""
    statement = sa.select(devices.c.host_id).where(devices.c.in_cluster.is_not(None)).distinct()
    return list(conn.scalars(statement))


def update(conn: Connection, device_uuid: str, /, **values: str | None) -> None:
    conn.execute(devices.update().where(devices.c.uuid == device_uuid), values)


def named_by(conn: Connection, agent_uuids: Collection[str]) -> dict[str, list[str]]:
    """For each of these devices, the clusters' devices that are the same card."""
    found = defaultdict(list)
    statement = sa.select(devices.c.twin_uuid, devices.c.uuid).order_by(devices.c.id)
    for ours, theirs in conn.execute(statement.where(devices.c.twin_uuid.in_(agent_uuids))):
        found[ours].append(theirs)
    return found


def holders(conn: Connection, agent_uuids: Collection[str]) -> dict[str, str]:
    """For each of these devices that one of our holders has, that holder."""
    statement = sa.select(holds.c.device_uuid, holds.c.holder_uuid).where(
        holds.c.device_uuid.in_(agent_uuids), holds.c.handle_id.is_not(None)
    )
    return {row.device_uuid: row.holder_uuid for row in conn.execute(statement)}


def conflicts(conn: Connection, cluster_id: int, limit: int) -> list[tuple[str, str, str, str]]:
    """The node and id of each card that an agent offers too, and its host and address there."""
    ours, host = devices.alias(), hosts.alias()
    held = (holds.c.device_uuid == ours.c.uuid) & holds.c.handle_id.is_not(None)
    statement = (
        sa.select(hosts.c.name, devices.c.address, host.c.name, ours.c.address)
        .select_from(devices.join(hosts))
        .join(ours, ours.c.uuid == devices.c.twin_uuid)
        .join(host, host.c.id == ours.c.host_id)
        .where(hosts.c.cluster_id == cluster_id, ~sa.exists().where(held))
    )
    return list(conn.execute(statement.order_by(devices.c.id).limit(limit)).all())


def mark_nested(conn: Connection, cluster_uuids: Collection[str]) -> None:
    """Note on their pods' holds inside which of our holds they run, so that usage counts one."""
    statement = sa.select(devices.c.uuid, devices.c.twin_uuid)
    twins = conn.execute(statement.where(devices.c.uuid.in_(cluster_uuids))).all()
    outer = holders(conn, [twin_uuid for _, twin_uuid in twins])
    for device_uuid, twin_uuid in twins:
        if twin_uuid in outer:
            running = (holds.c.device_uuid == device_uuid) & holds.c.node_id.is_not(None)
            conn.execute(holds.update().where(running), {"within_uuid": outer[twin_uuid]})
