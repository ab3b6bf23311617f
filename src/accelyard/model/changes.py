"""What a diff reads (a host's stored devices) and what it yields (changes to them)."""

from msgspec import Struct

from accelyard.model.hardware import Deployable, Device, Handle
from accelyard.model.records import Presence


class DeviceFacts(Struct, frozen=True):
    driver: str
    type: str
    vendor: str
    product_id: str | None
    serial: str | None
    model: str
    std_board_info: str | None
    vendor_board_info: str | None


class StoredHandle(Struct, frozen=True):
    id: int
    handle: Handle
    missing: bool
    held: bool


class StoredDeployable(Struct, frozen=True):
    id: int
    driver_name: str
    resource_class: str
    total: int
    missing: bool
    # Key -> (row id, value). Only the driver's: a report never touches an operator's.
    attributes: dict[str, tuple[int, str]]
    handles: dict[str, StoredHandle]


class StoredDevice(Struct, frozen=True):
    id: int
    address: str
    facts: DeviceFacts
    disabled: bool
    presence: str
    reason: str | None
    deployables: dict[str, StoredDeployable]

    def held(self) -> set[tuple[str, str, str]]:
        """Each held handle, as (deployable name, resource class, handle key)."""
        return {
            (name, deployable.resource_class, key)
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
    deployable: Deployable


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
