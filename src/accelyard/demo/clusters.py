"""Stand-ins for the demo's API servers and Prometheus. The real decoders and sync read them."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, cast

import msgspec
from msgspec.structs import asdict
from sqlalchemy import Connection

from accelyard.conductor.kubernetes_sync.cluster_sync import Source
from accelyard.demo import cluster_objects, load_model
from accelyard.demo.holds import by_card, moment, seconds, simulated_hold
from accelyard.demo.load_model import CHIPS, SimulatedHold
from accelyard.demo.scenario import AGE_S
from accelyard.kubernetes import dra, nodes, objects, pods
from accelyard.kubernetes.cache import NodeIndex, ObjectCache
from accelyard.model.inventory.selector import Selector
from accelyard.model.kubernetes.observations import (
    Identity,
    Observation,
    Period,
    PoolCard,
    Signals,
    Subject,
    TelemetryResult,
    Timeline,
    Workload,
)
from accelyard.model.loans.on_demand import Demand
from accelyard.model.readings import Readings
from accelyard.store import demo
from accelyard.store.database import Database

TELEMETRY_INTERVAL_S = 30
_NODES = {node.name: node for node in cluster_objects.NODES}

# An object, after the plural of its kind.
Item = tuple[str, dict[str, Any]]
Points = list[tuple[datetime, Readings]]


def seeded_at(conn: Connection) -> float | None:
    """Return when the database was seeded, or None if it was not.

    The time comes from a node's row, which unlike an event is never pruned.
    """
    node = cluster_objects.NODES[0]
    added = demo.node_added_at(conn, node.cluster, node.name)
    return seconds(added) + AGE_S if added else None


def source(server: "ApiServer", db: Database, demand: Demand | None) -> Source:
    # The stand-ins are not subclasses, because that would import HTTP clients that they never use.
    cluster, telemetry = cast(Any, server), cast(Any, _Telemetry(server.name, db))
    return Source(
        cluster=cluster, telemetry=telemetry, telemetry_interval=TELEMETRY_INTERVAL_S, demand=demand
    )


class ApiServer:
    def __init__(self, name: str, db: Database) -> None:
        self.name = name
        self._db = db
        self._added: dict[str, Item] = {}
        self._watch: Watch | None = None

    def watch(self, on_change: Callable[[], None]) -> "Watch":
        self._watch = Watch(self.name, self._db.read(seeded_at), on_change)
        self._watch.put(list(self._added.values()))
        return self._watch

    def put(self, items: Iterable[Item]) -> None:
        """Add or change objects, beside those that the cluster always has."""
        self._added |= {item["metadata"]["uid"]: (plural, item) for plural, item in items}
        if self._watch:
            self._watch.put(self._added.values())


class Watch:
    """A watch whose cache is filled at once. It has no node if the database was not seeded."""

    trouble = None

    def __init__(self, name: str, seeded: float | None, on_change: Callable[[], None]) -> None:
        self.cache = cache = ObjectCache(on_change)
        node = partial(nodes.decode, selector=Selector(), pool_resources=())
        self._kinds: dict[str, tuple[type[Any], Callable[[Any], Any], NodeIndex[Any]]] = {
            "nodes": (objects.Node, node, cache.nodes),
            "pods": (objects.Pod, pods.decode, cache.pods),
            "resourceslices": (objects.ResourceSlice, dra.decode_slice, cache.slices),
            "resourceclaims": (objects.ResourceClaim, dra.decode_claim, cache.claims),
        }
        self.put(cluster_objects.objects(name, seeded) if seeded else ())

    def put(self, items: Iterable[Item]) -> None:
        for plural, item in items:
            kind, decode, index = self._kinds[plural]
            index.put(item["metadata"]["uid"], decode(msgspec.convert(item, kind)))

    def stop(self) -> None:
        pass


class _Telemetry:
    def __init__(self, cluster: str, db: Database) -> None:
        self._cluster = cluster
        self._db = db

    def poll(
        self, subjects: Mapping[int, Subject], pools: Mapping[tuple[str, str], int]
    ) -> TelemetryResult:
        now = time.time()
        holds = self._db.read(demo.holds, moment(now), cluster=self._cluster)
        cards, pooled = {}, {}
        for key, subject in subjects.items():
            timeline = _timeline(subject, holds, [now])
            signals = Signals(
                last_xid=cluster_objects.SICK_XID
                if subject.card.local_id == cluster_objects.SICK_CARD
                else None,
                workloads=tuple(
                    (workload, points[0][1]) for workload, points in timeline.workloads.items()
                ),
            )
            cards[key] = Observation(
                identity=Identity(), readings=timeline.card[0][1], signals=signals
            )
        names = {hold.holder_uuid: (hold.share["namespace"], hold.share["pod"]) for hold in holds}
        for (name, _), key in pools.items():
            ids = _NODES[name].cards
            by_pool_card = load_model.assign_to_cards(
                by_card(holds)[name, cluster_objects.POOL], len(ids)
            )
            pooled[key] = {
                card: PoolCard(
                    **asdict(_points(name, card, card_holds, [now])[0][1]),
                    pods=tuple(names[hold.holder] for hold in card_holds if hold.end > now),
                )
                for card, card_holds in zip(ids, by_pool_card, strict=True)
            }
        return TelemetryResult(cards=cards, pools=pooled)

    def timeline(self, subject: Subject, period: Period, *, workloads: bool) -> Timeline:
        times = range(period.start, min(period.end, int(time.time())) + 1, period.step)
        place = {"host_name": subject.node, "address": subject.card.local_id}
        timeline = _timeline(
            subject, self._db.read(demo.holds, moment(period.start), **place), times
        )
        return timeline if workloads else Timeline(card=timeline.card)


def _timeline(subject: Subject, holds: Sequence[demo.Row], times: Sequence[float]) -> Timeline:
    node, card = subject.node, subject.card.local_id
    card_holds = [hold for hold in holds if (hold.host_name, hold.address) == (node, card)]
    workloads = {}
    for hold in card_holds if subject.card.source == "hami" else ():  # DCGM has no pod metrics.
        simulated = simulated_hold(hold)
        if during := [at for at in times if simulated.start <= at < simulated.end]:
            workload = Workload(*(hold.share[key] for key in ("namespace", "pod", "container")))
            workloads[workload] = [
                (at, _of_container(readings))
                for at, readings in _points(node, card, [simulated], during)
            ]
    return Timeline(
        card=_points(node, card, list(map(simulated_hold, card_holds)), times), workloads=workloads
    )


def _points(node: str, card: str, holds: list[SimulatedHold], times: Sequence[float]) -> Points:
    chip = CHIPS[_NODES[node].model]
    return [
        (datetime.fromtimestamp(at, UTC), load_model.readings(chip, use))
        for at, use in zip(times, load_model.uses(card, holds, times), strict=True)
    ]


def _of_container(readings: Readings) -> Readings:
    return Readings(
        utilization_percent=readings.utilization_percent, memory_used_mib=readings.memory_used_mib
    )
