"""What a diff reads (a host's stored devices) and what it yields (changes to them)."""

from msgspec import Struct, convert

from accelyard.model.hardware import Deployable, Device, Handle, Partition
from accelyard.model.hardware.parts import Part
from accelyard.model.inventory.records import Presence


class DeviceFacts(Struct, frozen=True):
    driver: str
    type: str
    vendor: str
    product_id: str | None
    serial: str | None
    model: str
    std_board_info: str | None
    vendor_board_info: str | None
    card_uuid: str | None
    model_name: str | None
    numa_node: int | None
    iommu_group: int | None
    kernel_driver: str | None
    memory_mib: int | None
    healthy: bool | None
    health_reason: str | None
    parent_address: str | None = None
    partitions: tuple[Partition, ...] = ()
    warnings: tuple[str, ...] = ()
    unusable: str | None = None
    host_driver_problem: str | None = None
    runtime_ids: tuple[str, ...] = ()
    board_serial: str | None = None
    driver_version: str | None = None
    firmware_version: str | None = None
    part_number: str | None = None


class DeployableFacts(Struct, frozen=True):
    driver_name: str
    resource_class: str
    total: int
    whole: bool
    programmable: bool
    function_id: str | None
    cleaning: str | None
    keeps_data: bool = False
    part: Part | None = None

    @classmethod
    def of(cls, source: object) -> "DeployableFacts":
        """Read the facts from a reported deployable, or from a row."""
        return convert(source, cls, from_attributes=True)


class StoredHandle(Struct, frozen=True):
    id: int
    handle: Handle
    missing: bool
    # A dirty handle, or one with unfinished work, counts as held too: forgetting it would make it
    # seem clean.
    held: bool
    # A claim has been given it, so its holder is on the host itself.
    claimed: bool = False
    # It counts as held only for work on its whole device, which covers new handles too.
    only_for_device_work: bool = False


class StoredDeployable(Struct, frozen=True):
    id: int
    facts: DeployableFacts
    missing: bool
    # Key -> (row id, value). Only the driver's: a report never touches an operator's.
    attributes: dict[str, tuple[int, str]]
    handles: dict[str, StoredHandle]
    from_cyborg: bool = False


class StoredDevice(Struct, frozen=True):
    id: int
    address: str
    facts: DeviceFacts
    disabled: bool
    presence: str
    reason: str | None
    deployables: dict[str, StoredDeployable]

    def held(self) -> set[tuple[str, str, str]]:
        """Return each held handle, as (deployable name, resource class, handle key)."""
        return {
            (name, deployable.facts.resource_class, key)
            for name, deployable in self.deployables.items()
            for key, stored in deployable.handles.items()
            if stored.held
        }


class AddDevice(Struct, frozen=True):
    device: Device
    facts: DeviceFacts
    presence: Presence
    reason: str | None


class UpdateDevice(Struct, frozen=True):
    device_id: int
    facts: DeviceFacts
    # The card that was in its slot has been swapped.
    is_another_card: bool = False


class SetPresence(Struct, frozen=True):
    device_id: int
    address: str
    presence: Presence
    reason: str | None


class AddDeployable(Struct, frozen=True):
    device_id: int
    deployable: Deployable


class UpdateDeployable(Struct, frozen=True):
    deployable_id: int
    facts: DeployableFacts
    # The card shows another function than before, so the image that we wrote has gone.
    forget_bitstream: bool
    # The same, and the function before it was known.
    function_replaced: bool = False


class MissDeployable(Struct, frozen=True):
    deployable_id: int


class AddAttribute(Struct, frozen=True):
    deployable_id: int
    key: str
    value: str


class UpdateAttribute(Struct, frozen=True):
    attribute_id: int
    value: str


class DropAttribute(Struct, frozen=True):
    attribute_id: int


class AddHandle(Struct, frozen=True):
    deployable_id: int
    handle: Handle


class UpdateHandle(Struct, frozen=True):
    handle_id: int
    handle: Handle
    missing: bool


class DropHandle(Struct, frozen=True):
    handle_id: int


Change = (
    AddDevice | UpdateDevice | SetPresence
    | AddDeployable | UpdateDeployable | MissDeployable
    | AddAttribute | UpdateAttribute | DropAttribute
    | AddHandle | UpdateHandle | DropHandle
)  # fmt: skip
