"""One view of a device, and one of a host, whichever platform tells of them."""

from datetime import datetime
from enum import StrEnum
from sys import intern
from typing import Literal

from msgspec import Struct

from accelyard.model.inventory.conditions import Condition, ConditionKind
from accelyard.model.inventory.device_state import Availability, DeviceState, Platform
from accelyard.model.inventory.drains import Drain
from accelyard.model.inventory.records import DeployableStatus, HoldKind
from accelyard.model.kubernetes.clusters import NodeFacts, Pool, Share
from accelyard.model.readings import Readings
from accelyard.model.work import Work

WorkloadKind = Literal["server", "claim", "loan", "pod", "resource_claim"]

IDLE_BELOW_PERCENT = 5
# These states pass by themselves, or are as the operator wants them.
CALM = frozenset(
    {
        DeviceState.AVAILABLE,
        DeviceState.ALLOCATED,
        DeviceState.PROGRAMMING,
        DeviceState.PENDING_CLEANING,
        DeviceState.CLEANING,
        DeviceState.RESETTING,
        DeviceState.DIAGNOSING,
        DeviceState.RESHAPING,
        DeviceState.NOT_OFFERED,
        DeviceState.CHECKING,
        DeviceState.DRAINING,
    }
)
# The state that each of a device's own conditions gives it, unless it has a graver one.
STATE_OF_CONDITION = {
    ConditionKind.FENCED: DeviceState.ERROR,
    ConditionKind.CLEANING_FAILED: DeviceState.ERROR,
    ConditionKind.QUARANTINED: DeviceState.QUARANTINED,
    ConditionKind.FAULT: DeviceState.UNHEALTHY,
    ConditionKind.UNHEALTHY: DeviceState.UNHEALTHY,
    ConditionKind.WITHHELD: DeviceState.WITHHELD,
    ConditionKind.IN_USE: DeviceState.IN_USE,
}


class Place(Struct, frozen=True, kw_only=True, gc=False):
    """A host. Several platforms and clusters may have one of the same name."""

    name: str
    platform: Platform
    cluster: str | None = None
    # None for a host that only Nova knows.
    id: int | None = None

    @property
    def is_managed(self) -> bool:
        """Whether Accelyard hands out and changes its devices. It only reads the others."""
        return self.platform is Platform.AGENT

    @property
    def is_measured(self) -> bool:
        """Whether anything can take readings of its devices."""
        return self.platform is not Platform.NOVA

    @property
    def full_name(self) -> str:
        """Its name, after its cluster's if it has one. Its events are filed under this."""
        return f"{self.cluster}/{self.name}" if self.cluster else self.name

    @property
    def query(self) -> dict[str, str | None]:
        """The query arguments that tell it from an agent's host of the same name."""
        needs_platform = not (self.is_managed or self.cluster)
        return {"cluster": self.cluster, "platform": self.platform if needs_platform else None}


class Holding(Struct, frozen=True, kw_only=True, gc=False):
    """The part of a device that a workload has: a VM, a claim, a pod or a ResourceClaim."""

    kind: WorkloadKind
    uuid: str
    # Only Kubernetes tells us names.
    name: str | None
    project_id: str | None
    # For a pod it is `cluster/namespace`.
    project: str | None
    since: datetime
    # How much of the device it has. None is unknown.
    fraction: float | None
    # Whose claim it is.
    owner: str | None = None


class HolderView(Struct, frozen=True, kw_only=True, gc=False):
    """One hold as its platform records it, such as a VM's ARQ or a container's share."""

    kind: HoldKind
    uuid: str
    instance_uuid: str | None = None
    project_id: str | None = None
    owner: str | None = None
    since: datetime
    # What a cluster gave the container, and what the container uses of that.
    share: Share | None = None
    readings: Readings | None = None


class DeviceView(Struct, frozen=True, kw_only=True, gc=False):
    """A device of any platform. The fleet cache keeps one for each, so it has to stay small."""

    uuid: str
    place: Place
    local_id: str
    # The vendor and the model, as people name them.
    vendor: str
    model: str
    state: DeviceState
    reason: str | None
    availability: Availability
    slots: int
    held: int
    # How much of it is held, from 0 to 1.
    share: float
    numa_node: int | None = None
    readings: Readings | None = None
    utilization: float | None = None
    # For totals: its readings, or in a pool those of some card that may not be this one.
    measured: Readings | None = None
    # The holdings of all projects. Whoever shows them leaves out those that the reader may not see.
    holdings: tuple[Holding, ...] = ()
    conditions: tuple[Condition, ...] = ()
    # False if another view is of the same card, and counts for it.
    counted: bool = True
    # It stands for one card of a device plugin's pool, which has no device of its own.
    pooled: bool = False
    # What a search of the fleet cache looks through, in lower case.
    text: str = ""

    @property
    def name(self) -> str:
        """Its name as people give it, `host:address`."""
        return f"{self.place.name}:{self.local_id}"

    @property
    def troubles(self) -> dict[DeviceState, str | None]:
        """Its state if that needs attention, and the states that it hides, with the reasons."""
        reasons = {} if self.state in CALM else {self.state: self.reason}
        for condition in self.conditions:
            state = STATE_OF_CONDITION.get(condition.kind)
            is_same_as_state = (
                state is DeviceState.QUARANTINED and self.state is DeviceState.DISABLED
            )
            if state and not is_same_as_state:
                reasons.setdefault(state, condition.reason)
        return reasons

    @property
    def is_idle(self) -> bool:
        """Whether it is held, and known to be doing next to nothing."""
        known = self.utilization
        return self.held > 0 and known is not None and known < IDLE_BELOW_PERCENT


class PartitionView(Struct, frozen=True, kw_only=True, gc=False):
    """A slice of a card, such as a MIG instance, as its driver reported it."""

    id: str
    memory_mib: int | None = None
    compute_units: int | None = None
    # The rest is None unless it is given out by itself. `model` is what claims ask for it by.
    model: str | None = None
    # Its first slot, and how much of its card it counts for.
    start: int | None = None
    share: float | None = None
    state: DeviceState | None = None
    reason: str | None = None
    # The claim that holds it, if the caller may see that.
    holder: str | None = None


class Registration(Struct, frozen=True, kw_only=True, gc=False):
    """What a cluster's registration of a device adds to the facts that all devices have."""

    source: str
    hardware_id: str | None
    index: int | None
    pci_address: str | None
    mode: str | None
    # For a MIG instance: the UUID of the card that it is part of.
    parent: str | None
    mig_profile: str | None
    cores: int | None
    alias: str | None
    last_xid: int | None


class DeviceDetailView(DeviceView, frozen=True, kw_only=True, gc=False):
    """A device as it was just read for one caller, with the facts that the cache leaves out.

    None is unknown. Reasons, conditions, work and holders say only what the caller may know.
    """

    # As its platform gives them: names, PCI ids or a resource class.
    reported_vendor: str
    reported_model: str | None
    model_name: str | None = None
    type: str
    serial: str | None = None
    # PCIe's Device Serial Number, if `serial` is another that its maker knows it by.
    pcie_serial: str | None = None
    card_uuid: str | None = None
    part_number: str | None = None
    driver_version: str | None = None
    firmware_version: str | None = None
    agent_version: str | None = None
    memory_mib: int | None = None
    healthy: bool | None = None
    health_reason: str | None = None
    iommu_group: int | None = None
    kernel_driver: str | None = None
    # None if only memory limits how many may share it.
    slot_limit: int | None
    allocated_memory_mib: int | None = None
    allocated_cores: int | None = None
    traits: list[str] = []
    partitions: list[PartitionView] = []
    warnings: list[str] = []
    holders: list[HolderView] = []
    work: list[Work] = []
    # The UUIDs under which other platforms have the same card.
    duplicates: list[str] = []
    # If hosts share it: where it is, and the hosts on which its slots may be held now.
    endpoint: str | None = None
    reached_from: list[str] | None = None
    # Its first deployable, if Accelyard manages it.
    offer: DeployableStatus | None = None
    registration: Registration | None = None

    def for_cache(self, place: Place) -> DeviceView:
        """Return its plain view, which shares `place` and repeated strings with other devices."""
        resource_class = self.offer.resource_class if self.offer else None
        names = (self.name, self.vendor, self.model, self.uuid)
        ids = (self.serial, self.pcie_serial, self.card_uuid)
        return DeviceView(
            uuid=self.uuid,
            place=place,
            local_id=intern(self.local_id),
            vendor=intern(self.vendor),
            model=intern(self.model),
            state=self.state,
            reason=self.reason,
            availability=self.availability,
            slots=self.slots,
            held=self.held,
            share=self.share,
            numa_node=self.numa_node,
            readings=self.readings,
            utilization=self.utilization,
            measured=self.measured,
            holdings=self.holdings,
            conditions=self.conditions,
            counted=self.counted,
            text=search_text(*names, self.type, resource_class, *ids),
        )


class PoolView(Struct, frozen=True, kw_only=True):
    """A device plugin's resource on one node, as it was just read for one caller."""

    uuid: str
    place: Place
    pool: Pool
    state: DeviceState
    reason: str | None
    held: int
    holders: list[HolderView]
    # The readings of the cards that exporters see on its node, by serial or UUID.
    readings: dict[str, Readings]


class HostTrouble(StrEnum):
    """Why a host needs attention."""

    SILENT = "silent"
    QUARANTINED = "quarantined"
    DRAINING = "draining"
    STALE = "stale"
    NOT_READY = "not ready"
    REVOKED = "revoked"
    PROBLEM = "problem"


class HostFacts(Struct, frozen=True, kw_only=True):
    """A host of any platform, without its devices. None is unknown, or does not apply to it."""

    place: Place
    # Its gravest trouble, in a word and in a sentence.
    trouble: HostTrouble | None = None
    reason: str | None = None
    # Set if it is out of touch: what is known of it is as of this time.
    since: datetime | None = None
    enrolment: str | None = None
    agent_version: str | None = None
    # The kinds of work that its agent can do.
    work_kinds: list[str] = []
    compute_node: str | None = None
    last_report: datetime | None = None
    silent_since: datetime | None = None
    # Why an operator has taken it out, whatever graver trouble it has.
    quarantine: str | None = None
    drain: Drain | None = None
    labels: dict[str, str] = {}
    problems: list[str] = []
    node: NodeFacts | None = None


def share_of(held: int, slots: int) -> float:
    """Return how much of a device is held, from 0 to 1, going by its slots."""
    return held / max(slots, held, 1)


def search_text(*words: str | None) -> str:
    """Join the words that are known into the text that a search looks through."""
    return " ".join(filter(None, words)).lower()
