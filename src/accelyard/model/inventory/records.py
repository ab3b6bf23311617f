"""The fleet as it is stored, and the one rule for whether a deployable is on offer."""

from datetime import datetime
from enum import StrEnum
from typing import Literal, NamedTuple, assert_never

from msgspec import Struct

from accelyard.model.hardware import HandleKind
from accelyard.model.hardware.cyborg_names import CYBORG_DRIVER
from accelyard.model.hardware.parts import Part
from accelyard.model.inventory.device_state import DeviceState
from accelyard.model.inventory.drains import Drain
from accelyard.model.inventory.nova_release import why_no_mdev
from accelyard.model.links.sets import CardLinks, whole_set_class
from accelyard.model.names import SHARED_HOST, may_be_one_host
from accelyard.model.times import utc
from accelyard.model.work import WorkKind, supported_kinds

# The kinds of hold, as the API names them. A "server" is a VM that has one of Nova's own devices.
HoldKind = Literal["arq", "claim", "loan", "server", "pod", "resource_claim"]

DRIVE_TYPES = ("NVME", "SSD")


class Presence(StrEnum):
    """What a host's last report said of a device."""

    PRESENT = "present"
    MISSING = "missing"
    # Its driver failed, so nothing is known.
    STALE = "stale"
    # It is held or disabled, and another device now sits at its address.
    REPLACED = "replaced"
    # Offering it as reported could give a held card out twice.
    CONFLICT = "conflict"


# The card is no longer at its address.
GONE = (Presence.MISSING, Presence.REPLACED)


class Host(Struct, frozen=True):
    id: int
    name: str
    fqdn: str | None
    provider_name: str | None
    drivers_named: bool
    root_uuid: str | None
    root_name: str | None
    credential_hash: str | None
    retired_hash: str | None
    revoked_at: datetime | None
    last_seen_at: datetime | None
    silent_since: datetime | None
    digest: str | None
    # A sentence for each driver that failed in its last report. None if none did.
    driver_failures: list[str] | None
    # The other problems of that report.
    report_problems: list[str]
    publish_problem: str | None
    revision: int
    unpublished: bool
    unpublished_since: datetime | None
    quarantine: str | None
    sees_guests: bool
    # The name that Cyborg and its agents give it.
    cyborg_name: str | None
    nova_version: int | None
    root_attaches_mdev: bool
    # Both are None for a Cyborg agent, and for one of ours that does not report them.
    agent_version: str | None
    work_kinds: list[str] | None
    labels: dict[str, str] | None
    drain_reason: str | None
    drain_since: datetime | None
    drain_by: datetime | None
    # The claims whose cards its agent has opened to their owners. None if it closes no card.
    open_to: list[str] | None
    enforcement_failed: bool
    # None unless it has `[agent] enforce`.
    enforcement_problems: list[str] | None

    @property
    def drain(self) -> Drain | None:
        if not (self.drain_reason and self.drain_since):
            return None
        return Drain(reason=self.drain_reason, since=utc(self.drain_since), by=utc(self.drain_by))

    @property
    def is_shared(self) -> bool:
        """Whether it is no machine, but stands for the devices that hosts share."""
        return self.name == SHARED_HOST

    @property
    def supported_work(self) -> list[str]:
        """The kinds of work that its agent can do."""
        return supported_kinds(self.work_kinds)

    def why_cannot_do(self, kind: WorkKind) -> str | None:
        """Say why the host's agent may not be given that kind of work. None if it may."""
        if kind in self.supported_work:
            return None
        if self.is_shared:
            return f"no agent does {kind.activity} on a device that hosts share"
        version = self.agent_version or "unknown"
        return f"the agent of {self.name}, version {version}, cannot do {kind.activity}"

    @property
    def problems(self) -> tuple[str, ...]:
        reported = (*(self.driver_failures or ()), *self.report_problems)
        enforcing = self.enforcement_problems or ()
        return (*reported, *enforcing, *filter(None, [self.publish_problem]))

    @property
    def takes_cyborg_reports(self) -> bool:
        return not (self.credential_hash or self.revoked_at or self.is_shared)

    @property
    def enrolment(self) -> str:
        if self.is_shared:
            return "shared"
        if self.revoked_at:
            return "revoked"
        if self.credential_hash:
            return "enrolled"
        return "stock" if self.cyborg_name else "open"


class AgentHost(Host, frozen=True):
    """A host whose agent calls, with what spares most of its reports any further query."""

    # The boot id of the kernel that the agent runs on.
    runs_on: str | None
    watches_programs: bool
    lends: bool
    # Set while its agent has yet to hear of a change to its loans.
    lender_wake_uuid: str | None


class DeviceRecord(Struct, frozen=True):
    id: int
    uuid: str
    host_id: int
    hostname: str
    type: str
    vendor: str
    model: str
    std_board_info: str | None
    vendor_board_info: str | None
    disabled: bool
    healthy: bool | None
    fault: str | None
    host_quarantine: str | None
    host_drain: str | None
    presence: str
    created_at: datetime
    updated_at: datetime | None

    @property
    def is_quarantined(self) -> bool:
        return (
            self.disabled
            or self.healthy is False
            or bool(self.fault)
            or bool(self.host_quarantine or self.host_drain)
        )


class DeviceDetails(Struct, frozen=True):
    """What its driver read of a card. None is unknown."""

    id: int
    type: str
    serial: str | None
    card_uuid: str | None
    model_name: str | None
    numa_node: int | None
    iommu_group: int | None
    kernel_driver: str | None
    memory_mib: int | None
    healthy: bool | None
    health_reason: str | None
    fault_warning: str | None
    partitions: list[dict[str, object]] | None
    warnings: list[str] | None
    readings: dict[str, float | None] | None
    readings_at: datetime | None
    board_serial: str | None
    driver_version: str | None
    firmware_version: str | None
    part_number: str | None
    # Its host's.
    agent_version: str | None


class DeployableRecord(Struct, frozen=True):
    id: int
    uuid: str
    device_id: int
    name: str
    provider_uuid: str
    driver_name: str
    total: int
    bitstream_id: str | None
    created_at: datetime
    updated_at: datetime | None


# A key and its value.
Attribute = tuple[str, str]


class AttributeRecord(Struct, frozen=True):
    id: int
    uuid: str
    deployable_id: int
    key: str
    value: str
    by_operator: bool
    created_at: datetime
    updated_at: datetime | None


def is_drive(device_type: str, driver: str, cleaning: str | None) -> bool:
    """Recognise a drive by its type, for drivers that do not set `keeps_data`, such as Cyborg's."""
    return device_type in DRIVE_TYPES and bool(cleaning or driver == CYBORG_DRIVER)


class Unavailability(NamedTuple):
    """The state that keeps something from a new holder, and the reason for it."""

    state: DeviceState
    reason: str


class DeployableStatus(Struct, frozen=True):
    """A deployable, with all that decides whether it can be bound."""

    deployable_id: int
    name: str
    provider_uuid: str
    resource_class: str
    total: int
    published_traits: list[str]
    missing_since: datetime | None
    # Why it is not offered, if Nova may be using it.
    left_to_nova: str | None
    # Placement has the same card as a provider that is not ours.
    has_nova_provider: bool
    whole: bool
    programmable: bool
    bitstream_id: str | None
    function_id: str | None
    # The project whose holder it was written for.
    written_for: str | None
    # It may hold the images of several projects, so it is kept from all of them.
    written_for_several: bool
    # Why it is kept from everyone, after work that could not be undone.
    fence: str | None
    # Set while its card is being reshaped, or waits to be.
    reshaping: str | None
    cleaning: str | None
    keeps_data: bool
    device_id: int
    device_uuid: str
    device_type: str
    address: str
    driver: str
    vendor: str
    model: str
    model_name: str | None
    memory_mib: int | None
    numa_node: int | None
    # Its driver's verdict. It is None while the breaker or a rule makes that only a warning.
    healthy: bool | None
    health_reason: str | None
    # Why its card's faults have withdrawn it.
    fault: str | None
    disabled: bool
    quarantine: str | None
    host_quarantine: str | None
    # Why its host is being drained.
    host_drain: str | None
    # Why it may hold somebody's data.
    withheld: str | None
    unusable: str | None
    host_driver_problem: str | None
    presence: str
    presence_reason: str | None
    # Where a Kubernetes cluster offers the same card.
    in_cluster: str | None
    host_id: int
    host_name: str
    provider_name: str | None
    root_name: str | None
    silent_since: datetime | None
    # The type of its handles. If they differ, it is the type that Nova is least able to attach.
    handle_type: str
    # Work on its whole device has not ended.
    has_whole_device_work: bool
    # Its device is promised to a reservation, or still has a claim from when it was.
    reserved: bool
    nova_version: int | None
    root_attaches_mdev: bool
    # Set if it is one partition of its card.
    part: Part | None
    # Its card's, if that is linked to another, shares a PCIe switch, or is near a NIC.
    links: CardLinks | None

    @property
    def linked_set(self) -> int | None:
        """The number of its linked set. Only a whole card is in one."""
        return self.links.linked_set if self.links and self.handle_type == HandleKind.PCI else None

    @property
    def whole_set(self) -> tuple[str, ...]:
        """The addresses of its linked set, if a VM may have it only with all of that."""
        return self.links.whole_set if self.links and self.linked_set else ()

    @property
    def whole_set_class(self) -> str | None:
        """If its provider stands for such a set: the class of which that offers one unit."""
        cards = self.whole_set
        return whole_set_class(len(cards)) if cards and cards[0] == self.address else None

    @property
    def handle_kind(self) -> HandleKind:
        return HandleKind.of(self.handle_type)

    @property
    def is_shared(self) -> bool:
        """Whether its holders are on other hosts, which reach it over a network."""
        return self.host_name == SHARED_HOST

    @property
    def kept_from_nova(self) -> str | None:
        """Why no instance may have it, though a claim may."""
        if self.reserved:
            return "it is kept from VMs for a reservation"
        if cards := self.whole_set:
            return f"a VM gets it only with its linked set, as one {whole_set_class(len(cards))}"
        match kind := self.handle_kind:
            case HandleKind.PCI | HandleKind.TEST_PCI | HandleKind.SHARED:
                return None
            case HandleKind.MDEV:
                return why_no_mdev(self.nova_version, self.root_attaches_mdev)
            case HandleKind.CUSTOM if self.part:
                return "it is cut into partitions, which only claims can hold, and no VM"
            case HandleKind.CUSTOM:
                return f"it is for claims only, as Nova cannot attach a {self.handle_type} handle"
            case _:
                assert_never(kind)

    @property
    def unavailability(self) -> Unavailability | None:
        """Why no new holder may have it. Binding, Placement and the API all ask here."""
        if self.presence != Presence.PRESENT:
            return Unavailability(DeviceState(self.presence), self.presence_reason or self.presence)
        if self.missing_since:
            return Unavailability(
                DeviceState.MISSING, "its device no longer reports this deployable"
            )
        if self.fence:
            return Unavailability(DeviceState.ERROR, self.fence)
        if self.disabled and not self.quarantine:
            return Unavailability(DeviceState.DISABLED, "an operator disabled it")
        if self.disabled or self.host_quarantine:
            reason = self.quarantine or f"its host is quarantined: {self.host_quarantine}"
            return Unavailability(DeviceState.QUARANTINED, reason)
        if self.fault:
            return Unavailability(DeviceState.UNHEALTHY, self.fault)
        if self.healthy is False:
            return Unavailability(
                DeviceState.UNHEALTHY, self.health_reason or "its driver says it is not healthy"
            )
        if self.silent_since:
            return Unavailability(DeviceState.STALE, f"host {self.host_name} has stopped reporting")
        if self.in_cluster:
            return Unavailability(DeviceState.CONFLICT, self.in_cluster)
        if self.left_to_nova:
            return Unavailability(DeviceState.NOT_OFFERED, self.left_to_nova)
        if self.reshaping:
            return Unavailability(DeviceState.RESHAPING, self.reshaping)
        if self.unusable:
            return Unavailability(DeviceState.UNUSABLE, self.unusable)
        if self.withheld:
            return Unavailability(DeviceState.WITHHELD, self.withheld)
        if self.host_drain:
            return Unavailability(DeviceState.DRAINING, f"its host is draining: {self.host_drain}")
        return None

    @property
    def is_drive(self) -> bool:
        """Whether a holder leaves data on it."""
        return self.keeps_data or is_drive(self.device_type, self.driver, self.cleaning)

    @property
    def waits_after_release(self) -> bool:
        """Whether it must be cleaned, or withheld, when its holder leaves."""
        return bool(self.cleaning) or self.is_drive

    @property
    def has_private_image(self) -> bool:
        """Whether its region was written for a holder, so that not every project may use it."""
        return self.written_for_several or self.written_for is not None

    def hides_image_from(self, project_id: str | None) -> bool:
        """Return whether that project may have the region only by writing over it."""
        return self.written_for_several or self.written_for not in (None, project_id)

    @property
    def device(self) -> str:
        """Its device's name, as people give it."""
        return f"{self.host_name}:{self.address}"

    @property
    def is_one_piece(self) -> bool:
        """Whether work on one of its handles may affect the others."""
        return self.whole or self.programmable

    def is_on(self, hostname: str) -> bool:
        """Return whether the deployable is on the host of that name.

        A short name matches a full one only until the host's compute node is known.
        """
        if self.root_name:
            return hostname.lower() in (self.root_name.lower(), self.host_name.lower())
        known = (self.host_name, self.provider_name or self.host_name)
        return any(may_be_one_host(hostname, name) for name in known)


class HoldSummary(Struct, frozen=True):
    """A current hold on an agent's or Nova's device, as lists of devices show it."""

    deployable_id: int
    kind: HoldKind
    uuid: str
    instance_uuid: str | None
    project_id: str | None
    since: datetime
    # Whose claim it is.
    owner: str | None = None

    @property
    def workload_uuid(self) -> str:
        """The UUID of the VM, the claim or the loan."""
        return self.uuid if self.kind == "loan" else self.instance_uuid or self.uuid


class ListQuery(Struct, frozen=True):
    """Which rows of a list, and in what order. Fields are named as Cyborg's API names them."""

    equal: tuple[tuple[str, str], ...] = ()
    sort_key: str = "id"
    descending: bool = False
    limit: int | None = None
