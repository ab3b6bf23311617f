"""Clusters as they are stored, and the one rule for the state of a cluster's card or pool."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from accelyard.model.inventory.device_state import DeviceState
from accelyard.model.inventory.records import Presence
from accelyard.model.kubernetes.clusters import (
    Amount,
    Card,
    NodeFacts,
    NodeIdentity,
    Pool,
    Problem,
    Share,
)
from accelyard.model.kubernetes.observations import Identity, PoolCard, Signals
from accelyard.model.readings import Readings

UNFOLLOWED = "No server is following it."


class StaleCause(StrEnum):
    """Why the server's copy of a cluster cannot be trusted."""

    LOADING = "loading"
    FAILED = "failed"


class Staleness(Struct, frozen=True, kw_only=True):
    """The cause of a stale copy, for code to decide on, and the reason that a person reads."""

    cause: StaleCause
    reason: str


LOADING = Staleness(cause=StaleCause.LOADING, reason="It is being loaded.")


class Cluster(Struct, frozen=True):
    id: int
    name: str
    # When its inventory was last known to be true.
    heard_at: datetime | None
    stale_reason: str | None
    problems: list[Problem]
    telemetry_at: datetime | None
    telemetry_problems: list[str]
    on_demand: list[str] | None
    followed: bool = False

    @property
    def why_stale(self) -> str | None:
        return self.stale_reason if self.followed else UNFOLLOWED


class NodeNotes(Struct, frozen=True, omit_defaults=True):
    facts: NodeFacts | None = None
    problems: tuple[Problem, ...] = ()
    identity: NodeIdentity = NodeIdentity()


class NodeRecord(Struct, frozen=True):
    id: int
    name: str
    cluster_id: int
    notes: NodeNotes


class _Listed(Struct, frozen=True):
    id: int
    uuid: str
    cluster_id: int
    host_id: int
    node: str
    presence: str
    presence_reason: str | None


class CardRecord(_Listed, frozen=True):
    card: Card
    identity: Identity | None
    readings: Readings | None
    readings_at: datetime | None
    signals: Signals | None
    # The agent's device that is the same card.
    duplicate_uuid: str | None
    # The summary of its card's open faults.
    fault: str | None
    faulted_at: datetime | None
    fault_warning: str | None
    fault_warning_at: datetime | None


class PoolRecord(_Listed, frozen=True):
    pool: Pool
    # The readings of the cards that exporters see on its node, by serial or UUID.
    readings: dict[str, PoolCard] | None


class PodHold(Struct, frozen=True):
    id: int
    host_id: int
    device_uuid: str
    started_at: datetime
    share: Share


def state_of(
    record: CardRecord | PoolRecord, cluster: Cluster, taken: Amount
) -> tuple[DeviceState, str | None]:
    """Return the state of a card or pool, and the reason. It is available if another pod fits."""
    thing = record.card if isinstance(record, CardRecord) else record.pool
    if reason := cluster.why_stale:
        return DeviceState.STALE, f"cluster {cluster.name} is stale. {reason.removesuffix('.')}"
    if record.presence != Presence.PRESENT:
        return DeviceState(record.presence), record.presence_reason
    if isinstance(record, CardRecord) and record.fault:
        return DeviceState.UNHEALTHY, record.fault
    if isinstance(thing, Card) and thing.healthy is False:
        return DeviceState.UNHEALTHY, thing.health_reason
    if thing.stale:
        return DeviceState.STALE, thing.stale
    if thing.closed:
        return DeviceState.NOT_OFFERED, thing.closed
    if isinstance(thing, Card):
        limits = (thing.slots, thing.memory_mib, thing.cores)
    else:
        limits = (thing.allocatable, None, None)
    full = any(
        limit is not None and used >= limit for used, limit in zip(taken, limits, strict=True)
    )
    return DeviceState.ALLOCATED if full else DeviceState.AVAILABLE, None
