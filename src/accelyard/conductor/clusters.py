"""What an operator sees of clusters: their health, and their cards and pools with the holders."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.model.caller import Caller
from accelyard.model.cluster_records import (
    CardRecord,
    Cluster,
    NodeNotes,
    NodeRecord,
    PodHold,
    PoolRecord,
    state_of,
)
from accelyard.model.clusters import Amount, Card, Problem, allocated
from accelyard.model.observations import identified
from accelyard.store import clusters, twins

R = TypeVar("R", CardRecord, PoolRecord)

MAX_PROBLEMS = 1000


class Use(Struct, frozen=True):
    """Of a card or a pool."""

    cluster: Cluster
    state: str
    reason: str | None
    taken: Amount
    # Only those that the caller may see. A pod belongs to no project.
    holds: list[PodHold]


class CardSummary(Struct, frozen=True):
    record: CardRecord
    # With what exporters have added.
    card: Card
    use: Use
    # Whether the cluster runs inside one of our holders, whose device is the one to count.
    nested: bool


class NodeSummary(Struct, frozen=True):
    id: int
    name: str
    notes: NodeNotes
    cluster: Cluster


class ClusterSummary(Struct, frozen=True):
    cluster: Cluster
    nodes: int
    devices: int
    # Each with its node, if it has one.
    problems: list[tuple[str | None, Problem]]


def cluster_page(conn: Connection, caller: Caller, after: int, limit: int) -> list[ClusterSummary]:
    found = []
    for cluster in [one for one in clusters.every(conn) if one.id > after][:limit]:
        nodes = clusters.node_notes(conn, cluster.id)
        problems: list[tuple[str | None, Problem]] = [(None, one) for one in cluster.problems]
        problems += (
            (node, Problem(f"{card} is also {address} on host {host}, where it is withdrawn."))
            for node, card, host, address in twins.conflicts(conn, cluster.id, MAX_PROBLEMS)
        )
        problems += ((name, one) for name, notes in nodes.items() for one in notes.problems)
        if not caller.sees(None):
            problems = [(node, replace(one, pod=None)) for node, one in problems]
        devices = clusters.count_devices(conn, cluster.id)
        found.append(ClusterSummary(cluster, len(nodes), devices, problems[:MAX_PROBLEMS]))
    return found


def node_page(conn: Connection, after: int, limit: int) -> list[NodeSummary]:
    return _nodes(conn, clusters.node_page(conn, after, limit))


def nodes(conn: Connection, host_ids: Collection[int]) -> list[NodeSummary]:
    return _nodes(conn, clusters.nodes(conn, host_ids))


def _nodes(conn: Connection, records: list[NodeRecord]) -> list[NodeSummary]:
    known = by_id(conn) if records else {}
    return [
        NodeSummary(one.id, one.name, one.notes, known[one.cluster_id])
        for one in records
        if one.cluster_id in known
    ]


def by_id(conn: Connection) -> dict[int, Cluster]:
    return {cluster.id: cluster for cluster in clusters.every(conn)}


def cards(conn: Connection, caller: Caller, device_ids: Collection[int]) -> list[CardSummary]:
    """Those of these devices that are a cluster's."""
    records = clusters.cards(conn, device_ids) if device_ids else []
    linked = [one.twin_uuid for one in records if one.twin_uuid]
    held = twins.holders(conn, linked) if linked else {}
    found = []
    for record, use in _uses(conn, caller, records):
        if not use.cluster.followed:  # Nobody keeps them up to date.
            record = replace(record, readings=None, readings_at=None, signals=None)
        card = identified(record.card, record.identity)
        found.append(CardSummary(record, card, use, record.twin_uuid in held))
    return found


def pool_page(
    conn: Connection, caller: Caller, after: int, limit: int
) -> list[tuple[PoolRecord, Use]]:
    return _pools(conn, caller, clusters.pool_page(conn, after, limit))


def pools_on(
    conn: Connection, caller: Caller, host_ids: Collection[int]
) -> list[tuple[PoolRecord, Use]]:
    return _pools(conn, caller, clusters.pools_on(conn, host_ids))


def _pools(
    conn: Connection, caller: Caller, records: list[PoolRecord]
) -> list[tuple[PoolRecord, Use]]:
    return [
        (record if use.cluster.followed else replace(record, readings=None), use)
        for record, use in _uses(conn, caller, records)
    ]


def _uses(conn: Connection, caller: Caller, records: Sequence[R]) -> list[tuple[R, Use]]:
    known = by_id(conn) if records else {}
    holds: dict[str, list[PodHold]] = defaultdict(list)
    for hold in clusters.pod_holds(conn, {record.host_id for record in records}):
        holds[hold.device_uuid].append(hold)
    found = []
    for record in records:
        if cluster := known.get(record.cluster_id):  # It may have been forgotten just now.
            taken = allocated(hold.share for hold in holds[record.uuid])
            seen = holds[record.uuid] if caller.sees(None) else []
            found.append((record, Use(cluster, *state_of(record, cluster, taken), taken, seen)))
    return found
