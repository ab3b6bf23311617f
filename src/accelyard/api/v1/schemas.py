"""The answers of our own API. Handlers return these, so the OpenAPI document lists every field.

Null is unknown, or does not apply. A field that may be `UNSET` is left out of other kinds' answers.
"""

from datetime import datetime
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from accelyard.api.v1.lists import Page
from accelyard.conductor.fleet.cards import CardPlace
from accelyard.conductor.reporting.events import Event
from accelyard.conductor.reporting.holds import Hold
from accelyard.model.allocation.claims import ClaimView
from accelyard.model.device_view import PartitionView
from accelyard.model.inventory.conditions import Condition
from accelyard.model.inventory.device_state import DeviceState, Platform
from accelyard.model.inventory.drains import Drain, Occupant
from accelyard.model.inventory.records import HoldKind
from accelyard.model.links.view import TopologyView
from accelyard.model.readings import Readings
from accelyard.model.work import WorkKind, WorkState


class _NoReadings(Readings, frozen=True, kw_only=True, omit_defaults=True):
    pass


# Where nothing was measured the answer has `{}`, and not a null for each reading.
NO_READINGS: Readings = _NoReadings()


class Problem(Struct, kw_only=True):
    code: str
    message: str


class Error(Struct, kw_only=True):
    error: Problem


class Holder(Struct, kw_only=True):
    """Who has a device. The fields from `namespace` on are only a pod's or a ResourceClaim's."""

    kind: HoldKind
    uuid: str
    instance_uuid: str | None
    project_id: str | None
    # Whose claim it is.
    owner: str | None
    since: datetime
    namespace: str | UnsetType = UNSET
    pod: str | UnsetType | None = UNSET
    container: str | UnsetType | None = UNSET
    claim: str | UnsetType | None = UNSET
    phase: str | UnsetType | None = UNSET
    slots: int | UnsetType = UNSET
    memory_mib: int | UnsetType | None = UNSET
    cores: int | UnsetType | None = UNSET
    fraction: float | UnsetType | None = UNSET
    mig_profile: str | UnsetType | None = UNSET
    telemetry: Readings | UnsetType = UNSET


class Allocated(Struct, kw_only=True):
    slots: int
    memory_mib: int | None
    cores: int | None


class PendingWork(Struct, kw_only=True):
    uuid: str
    kind: WorkKind
    state: WorkState
    note: str | None
    percent: int | None


class Device(Struct, kw_only=True):
    """A device of any platform. The fields from `source` on are only a cluster's device's."""

    uuid: str
    platform: Platform
    cluster: str | None
    host: str
    local_id: str
    type: str
    vendor: str
    model: str | None
    model_name: str | None
    serial: str | None
    # PCIe's Device Serial Number, if `serial` is another that its maker knows it by.
    pcie_serial: str | None
    card_uuid: str | None
    part_number: str | None
    driver_version: str | None
    firmware_version: str | None
    agent_version: str | None
    state: DeviceState
    reason: str | None
    conditions: list[Condition]
    healthy: bool | None
    health_reason: str | None
    traits: list[str]
    memory_mib: int | None
    numa_node: int | None
    iommu_group: int | None
    # Both are null unless hosts share the device.
    endpoint: str | None
    reached_from: list[str] | None
    kernel_driver: str | None
    partitions: list[PartitionView]
    slots: int | None
    allocated: Allocated
    holders: list[Holder]
    telemetry: Readings
    work: list[PendingWork]
    warnings: list[str]
    same_card_as: list[str]
    counted: bool
    source: str | UnsetType = UNSET
    hardware_id: str | UnsetType | None = UNSET
    index: int | UnsetType | None = UNSET
    pci_address: str | UnsetType | None = UNSET
    mode: str | UnsetType | None = UNSET
    parent: str | UnsetType | None = UNSET
    mig_profile: str | UnsetType | None = UNSET
    cores: int | UnsetType | None = UNSET
    alias: str | UnsetType | None = UNSET
    last_xid: int | UnsetType | None = UNSET


class DeviceInFull(Device, kw_only=True):
    host_problems: list[str]
    last_report: datetime | None
    # Where its card is and has been, the latest first.
    places: list[CardPlace]
    holds: list[Hold]
    events: list[Event]


class Devices(Struct, kw_only=True):
    devices: list[Device]
    # False if they were as asked already.
    changed: bool


class DevicePage(Page):
    devices: list[Device]
    # Why the list may be incomplete.
    note: str | None


class Node(Struct, kw_only=True):
    """What Kubernetes says of a host that is one of its nodes."""

    ready: bool | None
    schedulable: bool | None
    address: str | None
    system: dict[str, str]


class Host(Struct, kw_only=True):
    name: str
    platform: Platform
    cluster: str | None
    enrolment: str | None
    agent_version: str | None
    work_kinds: list[str]
    compute_node: str | None
    last_report: datetime | None
    silent_since: datetime | None
    quarantine: str | None
    drain: Drain | None
    labels: dict[str, str]
    problems: list[str]
    node: Node | UnsetType | None = UNSET


class LabelledHost(Host, kw_only=True):
    # False if it was as asked already.
    changed: bool


class DrainingHost(Host, kw_only=True):
    changed: bool
    left: list[Occupant]


class HostInFull(Host, kw_only=True):
    # Who has yet to leave. Null unless it is draining.
    left: list[Occupant] | None
    # Null unless its agent has reported how its cards are wired.
    topology: TopologyView | None
    devices: list[Device]
    events: list[Event]


class HostPage(Page):
    hosts: list[Host]


class Work(Struct, kw_only=True):
    uuid: str
    kind: WorkKind
    state: WorkState
    device: str
    device_uuid: str
    image: str | None
    note: str | None
    percent: int | None
    reason: str | None
    log: str | None
    deadline: datetime | None
    created_at: datetime
    finished_at: datetime | None


class Cleanings(Struct, kw_only=True):
    work: list[Work]


class Upload(Struct, kw_only=True):
    uuid: str
    part_size: int


class ClusterProblem(Struct, kw_only=True):
    host: str | None
    pod: str | None
    message: str


class Cluster(Struct, kw_only=True):
    name: str
    state: Literal["ok", "stale"]
    reason: str | None
    last_heard: datetime | None
    hosts: int
    devices: int
    problems: list[ClusterProblem]
    last_measured: datetime | None
    telemetry_problems: list[str]
    # Its reserves, and why pods get no loan. None unless it is lent cards on demand.
    on_demand: list[str] | None


class ClusterPage(Page):
    clusters: list[Cluster]


class MeasuredCard(Struct, kw_only=True):
    """A card that an exporter sees on a pool's node."""

    hardware_id: str
    telemetry: Readings


class Pool(Struct, kw_only=True):
    uuid: str
    platform: Platform
    cluster: str
    host: str
    resource: str
    vendor: str
    model: str | None
    state: DeviceState
    reason: str | None
    physical_devices: int | None
    memory_mib: int | None
    capacity: int
    allocatable: int
    allocated: int
    holders: list[Holder]
    cards: list[MeasuredCard]


class PoolPage(Page):
    pools: list[Pool]


class ClaimPage(Page):
    claims: list[ClaimView]


class HoldPage(Page):
    holds: list[Hold]


class EventPage(Page):
    events: list[Event]


class Period(Struct):
    since: str | None = None
    until: str | None = None
    step: int | None = None


class Point(Readings, frozen=True, kw_only=True):
    """The readings at one moment. Null is unknown, which is not zero."""

    at: datetime


class ContainerSeries(Struct, kw_only=True):
    namespace: str
    pod: str
    container: str | None
    points: list[Point]


class DeviceSeries(Struct, kw_only=True):
    since: datetime
    until: datetime
    step: int
    points: list[Point]
    containers: list[ContainerSeries]
    # Why points may be missing.
    problems: list[str]


# The OpenAPI document itself.
Anything = dict[str, Any]
