"""Save what a cluster says of some nodes, in a fixed number of statements.

A node is a row of `hosts`, its cards are rows of `devices`, and its pods' shares are rows of
`holds`. No card of a node has a deployable, so none can be bound or reach Placement.
"""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.events import OF_PRESENCE, Action
from accelyard.model.kubernetes import duplicates
from accelyard.model.kubernetes.clusters import Card, NodeIdentity, NodeState, Pool, Share
from accelyard.model.kubernetes.node_diff import Entry, NodeChanges, StoredNode, diff_node
from accelyard.model.kubernetes.observations import Identity, identified
from accelyard.model.kubernetes.records import NodeNotes
from accelyard.store import cards, clusters, events, node_instances
from accelyard.store import duplicates as stored_duplicates
from accelyard.store import holds as stored_holds
from accelyard.store.database import utcnow
from accelyard.store.lending import slices
from accelyard.store.rows import MANY
from accelyard.store.tables import devices, holds, hosts, pools

_NAMESPACE = uuid.UUID("6f1b1c0e-5d0a-4b9e-9a57-0c6a4f0f6e21")
# These columns repeat parts of `card` and `identity`, so that SQL can filter on them.
_COPIED = (
    "type",
    "vendor",
    "serial",
    "card_uuid",
    "numa_node",
    "memory_mib",
    "healthy",
    "health_reason",
    "driver_version",
)
_DERIVED = (*_COPIED, "driver", "model", "model_name", "id_key", "place_key")
# A change in one of these concerns duplicates, or the physical card.
_OF_IDENTITY = frozenset({"id_key", "place_key", "driver_version"})
_COMMON = ("id", "host_id", "presence", "presence_reason", "updated_at")
_HOSTS = sa.select(hosts.c.id, hosts.c.name, hosts.c.node).where(hosts.c.name_key.in_(MANY))
_DEVICES = sa.select(*devices.c[(*_COMMON, "card", "identity", "twin_uuid", *_DERIVED)]).where(
    devices.c.host_id.in_(MANY)
)
_POOLS = sa.select(*pools.c[(*_COMMON, "pool")]).where(pools.c.host_id.in_(MANY))
_LAST_ENDS = (
    sa.select(holds.c.holder_uuid, sa.func.max(holds.c.ended_at))
    .where(holds.c.holder_uuid.in_(MANY))
    .group_by(holds.c.holder_uuid)
)
_TABLES = (hosts, devices, pools)
_INSERT = {table: table.insert() for table in _TABLES}
_UPDATE = {table: table.update().where(table.c.id == bindparam("row")) for table in _TABLES}
_DELETE = {table: table.delete().where(table.c.id == bindparam("row")) for table in _TABLES}
_SAVE_NODE = _UPDATE[hosts].values(generation=hosts.c.generation + 1)
_CHUNK = 5000


@dataclass
class _Node:
    """A node as the cluster reports it, with what is stored of it."""

    seen: NodeState
    id: int | None = None
    stored_identity: NodeIdentity = field(default_factory=NodeIdentity)
    stored: StoredNode = field(default_factory=StoredNode)
    # The stored row of each entry.
    rows: dict[str, Any] = field(default_factory=dict)


def save(
    conn: Connection,
    cluster_id: int,
    cluster: str,
    states: Sequence[NodeState],
    forget_before: datetime,
) -> bool:
    """Store these nodes. Return whether cards came, went, or were told apart in a new way."""
    slices.save(conn, cluster_id, states)
    return _Writer(conn, cluster_id, cluster).save(states, forget_before)


def _uuid(*parts: str) -> str:
    """Derive a UUID from names, so that a card which comes back is the one in the events."""
    return str(uuid.uuid5(_NAMESPACE, "/".join(parts)))


class _Writer:
    """Queues the rows that one save changes, and writes them in batches."""

    def __init__(self, conn: Connection, cluster_id: int, cluster: str) -> None:
        self._conn = conn
        self._cluster_id = cluster_id
        self._cluster = cluster
        self._now = utcnow()
        self._queued: dict[tuple[Any, int], list[dict[str, Any]]] = defaultdict(list)
        self._cards_changed = False

    def save(self, states: Sequence[NodeState], forget_before: datetime) -> bool:
        nodes = self._load(states)
        plans = [(node, diff_node(node.stored, node.seen, forget_before)) for node in nodes]
        # A node that has no accelerator and no problem is not stored.
        wanted = {
            node.seen.name
            for node, plan in plans
            if plan.entries or (node.seen.facts and node.seen.problems)
        }
        self._add_hosts([node for node in nodes if node.id is None and node.seen.name in wanted])
        plans = [(node, plan) for node, plan in plans if node.id is not None]
        for node, plan in plans:
            self._save_entries(node, plan)
        self._flush()
        ended = [hold_id for _, plan in plans for hold_id in plan.end]
        stored_holds.end_pod_holds(self._conn, ended, self._now)
        amended = {hold_id: share for _, plan in plans for hold_id, share in plan.amend.items()}
        stored_holds.set_shares(self._conn, amended)
        self._begin_holds([(node, plan, share) for node, plan in plans for share in plan.begin])
        for node, _ in plans:
            if node.seen.name not in wanted:
                self._queue(_DELETE[hosts], row=node.id)
            else:
                self._queue(_SAVE_NODE, row=node.id, node=_notes(node))
                self._cards_changed |= _notes(node).identity != node.stored_identity
        self._flush()
        if self._cards_changed:
            cards.follow(self._conn, [node.id for node, _ in plans if node.id], self._now)
        in_instances = [
            node.id
            for node, plan in plans
            if node.id and plan.begin and node.seen.identity.instance_uuid
        ]
        if in_instances:
            node_instances.mark_nested(self._conn, in_instances)
        return self._cards_changed

    def _load(self, states: Sequence[NodeState]) -> list[_Node]:
        nodes = [_Node(state) for state in states]
        if by_id := self._find_hosts(nodes):
            for statement in (_DEVICES, _POOLS):
                for row in self._conn.execute(statement, {"many": list(by_id)}):
                    node, thing = by_id[row.host_id], _thing_of(row)
                    name = thing.local_id if isinstance(thing, Card) else thing.resource
                    node.rows[name] = row
                    node.stored.entries[name] = Entry(
                        thing=thing, presence=row.presence, reason=row.presence_reason
                    )
                    node.stored.absent_since[name] = row.updated_at
            for hold in clusters.pod_holds(self._conn, by_id):
                by_id[hold.host_id].stored.shares[hold.id] = hold.share
        return nodes

    def _find_hosts(self, nodes: list[_Node]) -> dict[int, _Node]:
        by_name = {node.seen.name: node for node in nodes}
        by_id = {}
        for row in self._conn.execute(_HOSTS, {"many": list(map(self._key, by_name))}):
            node = by_id[row.id] = by_name[row.name]
            node.id = row.id
            node.stored_identity = msgspec.convert(row.node, NodeNotes).identity
        return by_id

    def _key(self, node: str) -> str:
        """Return a node's `name_key`.

        No agent's host can have the same key, nor can an equally named node of another cluster.
        """
        return f"/{_uuid(self._cluster, node)}"

    def _add_hosts(self, nodes: list[_Node]) -> None:
        for node in nodes:
            name = node.seen.name
            place = {"name": name, "name_key": self._key(name), "cluster_id": self._cluster_id}
            columns = {"node": _notes(node)}
            self._queue(
                _INSERT[hosts], **place, **columns, last_seen_uptime=0, created_at=self._now
            )
        if nodes:
            self._flush()
            self._find_hosts(nodes)

    def _save_entries(self, node: _Node, plan: NodeChanges) -> None:
        by_action: dict[Action, list[str]] = defaultdict(list)
        for name, old in node.stored.entries.items():
            if name not in plan.entries or _table(plan.entries[name]) is not _table(old):
                self._queue(_DELETE[_table(old)], row=node.rows.pop(name).id)
                by_action[Action.DEVICE_FORGET].append(name)
        for name, entry in plan.entries.items():
            table, row = _table(entry), node.rows.get(name)
            columns = self._columns(node, entry, row)
            if row is None:
                place = {"uuid": _uuid(self._cluster, node.seen.name, name), "host_id": node.id}
                place["address" if table is devices else "resource"] = name
                self._queue(_INSERT[table], **place, **columns, created_at=self._now)
                by_action[Action.DEVICE_ADD].append(name)
                continue
            known = row._mapping
            differing = [key for key in _DERIVED if key in columns and known[key] != columns[key]]
            if differing or entry != node.stored.entries[name]:
                self._queue(_UPDATE[table], row=row.id, **columns, updated_at=self._now)
                self._cards_changed |= not _OF_IDENTITY.isdisjoint(differing)
                self._cards_changed |= _size(entry) != _size(node.stored.entries[name])
            if entry.presence != row.presence:
                by_action[OF_PRESENCE[entry.presence]].append(name)
        for action, names in by_action.items():
            subject = f"{self._cluster}/{node.seen.name}"[:255]
            detail = ", ".join(names)[:4000]
            events.record(self._conn, None, action, subject, detail, local_ids=names)
            self._cards_changed = True

    def _columns(self, node: _Node, entry: Entry, row: Any) -> dict[str, Any]:
        state = {"presence": entry.presence, "presence_reason": entry.reason}
        if isinstance(entry.thing, Pool):
            return {**state, "pool": entry.thing}
        card = identified(entry.thing, _identity_of(row))
        id_key, place_key = duplicates.keys_of(node.seen.name, card)
        return {
            **state,
            **{name: getattr(card, name) for name in _COPIED},
            "driver": card.source,
            "model": card.model or "",
            "model_name": card.model,
            "id_key": id_key,
            "place_key": place_key,
            "card": entry.thing,
        }

    def _begin_holds(self, beginning: list[tuple[_Node, NodeChanges, Share]]) -> None:
        """Add a hold for each new share.

        A hold dates from when its pod was placed, but never overlaps an earlier hold of that pod.
        """
        holders = list({share.holder for _, _, share in beginning})
        last_end: dict[str, datetime | None] = {}
        for start in range(0, len(holders), _CHUNK):
            rows = self._conn.execute(_LAST_ENDS, {"many": holders[start : start + _CHUNK]})
            last_end.update(rows.all())
        new_holds, on_duplicates = [], set()
        for node, plan, share in beginning:
            thing, row = plan.entries[share.target].thing, node.rows.get(share.target)
            device_uuid = _uuid(self._cluster, node.seen.name, share.target)
            if isinstance(thing, Card) and row is not None:
                thing = identified(thing, _identity_of(row))
                on_duplicates |= {device_uuid} if row.twin_uuid else set()
            since = max(share.since or self._now, last_end.get(share.holder) or datetime.min)
            new_holds.append(
                {
                    "kind": share.kind,
                    "holder_uuid": share.holder,
                    "node_id": node.id,
                    "cluster": self._cluster,
                    "namespace": share.namespace,
                    "share": share,
                    "fraction": share.fraction,
                    "host_name": node.seen.name,
                    "device_uuid": device_uuid,
                    "address": share.target,
                    "vendor": thing.vendor,
                    "model": thing.model or "",
                    "started_at": min(since, self._now),
                    "user_id": "",
                    "resource_class": "",
                    "handle_uuid": "",
                    "profile_name": "",
                }
            )
        stored_holds.add_rows(self._conn, new_holds)
        if on_duplicates:
            stored_duplicates.mark_nested(self._conn, on_duplicates)

    def _queue(self, statement: Any, /, **values: Any) -> None:
        # Rows can share a batch only if they set the same columns.
        self._queued[statement, len(values)].append(values)

    def _flush(self) -> None:
        for (statement, _), rows in self._queued.items():
            self._conn.execute(statement, rows)
        self._queued.clear()


def _table(entry: Entry) -> sa.Table:
    return devices if isinstance(entry.thing, Card) else pools


def _size(entry: Entry) -> int:
    """Return how many cards the entry adds to its node's total."""
    thing = entry.thing
    return int(thing.counted) if isinstance(thing, Card) else thing.cards - thing.duplicates


def _thing_of(row: Any) -> Card | Pool:
    if "card" in row._fields:
        return msgspec.convert(row.card, Card)
    return msgspec.convert(row.pool, Pool)


def _identity_of(row: Any) -> Identity | None:
    return msgspec.convert(row.identity, Identity) if row is not None and row.identity else None


def _notes(node: _Node) -> NodeNotes:
    """Build the document that is stored for a node.

    A node that has left the cluster, and still has holders, keeps the identity that it had.
    """
    if node.seen.facts is None:
        return NodeNotes(identity=node.stored_identity)
    return NodeNotes(
        facts=node.seen.facts, problems=node.seen.problems, identity=node.seen.identity
    )
