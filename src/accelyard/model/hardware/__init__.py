"""What a driver finds: device > deployable > attach handle.

Each value checks itself when it is made, so a driver's mistake fails in that driver, and the
server applies the same rules to whatever arrives over the wire.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import combinations
from typing import Literal, assert_never

from msgspec import Struct, field

from accelyard.model import names
from accelyard.model.errors import Invalid, quoted
from accelyard.model.hardware import device_address
from accelyard.model.hardware.parts import PARTITION_HANDLE, Part
from accelyard.model.hardware.pci import PciAddress

MAX_HANDLES = 1024
MAX_DEPLOYABLES = 256
MAX_ATTRIBUTES = 128
MAX_BOARD_INFO = 4096
MAX_PARTITIONS = 64
MAX_WARNINGS = 16
MAX_REACHING_HOSTS = 10_000
MAX_REASON = 1000
CLASS_KEY = "rc"
TRAIT_KEY_PREFIX = "trait"

DeviceType = Literal["GPU", "FPGA", "AICHIP", "QAT", "NIC", "SSD", "MDEV", "PCI", "NVME"]

# A type may be as long as the column that stores it.
_CUSTOM_TYPE = re.compile(r"CUSTOM_[A-Z0-9_]{1,25}")
_CUSTOM_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:/-]{0,63}")


class HandleKind(StrEnum):
    PCI = "PCI"
    # A mediated device. Its `info` has its parent's PCI address.
    MDEV = "MDEV"
    # Nova attaches nothing for it, and no function is at its address.
    TEST_PCI = "TEST_PCI"
    # Any type that a driver declares. It has no PCI address, and only a claim can hold it.
    CUSTOM = "CUSTOM"
    # A slot of a device that many hosts reach. Its holder connects to the `endpoint` in its `info`.
    SHARED = "SHARED"

    @classmethod
    def of(cls, handle_type: str) -> "HandleKind":
        """Return the kind of a handle's `type`. Raise Invalid if no handle may have that type."""
        if kind := _BUILT_IN_KINDS.get(handle_type):
            return kind
        if _CUSTOM_TYPE.fullmatch(handle_type):
            return cls.CUSTOM
        raise Invalid(
            f"{quoted(handle_type)} is not a type of attach handle: use PCI, MDEV, "
            "or CUSTOM_ followed by up to 25 capitals, digits and '_'."
        )


_BUILT_IN_KINDS = {kind.value: kind for kind in HandleKind if kind != HandleKind.CUSTOM}


class Handle(Struct, frozen=True):
    """One thing that can be given to one holder. Nova gets `info` as it is.

    A driver declares a type of its own by naming it `CUSTOM_...`. The `info` of such a handle has
    an `id`, unique for that type on the host, and may have `runtime_ids`, separated by commas.
    """

    type: str
    info: dict[str, str]

    def __post_init__(self) -> None:
        if self.pci_address is None and not _CUSTOM_ID.fullmatch(self.info.get("id", "")):
            raise Invalid(
                f"An attach handle of type {self.type} needs an id in its info: "
                "up to 64 letters, digits and '_.:/-', starting with a letter or a digit."
            )
        if self.kind == HandleKind.SHARED and "endpoint" not in self.info:
            raise Invalid("An attach handle of type SHARED needs an endpoint in its info.")
        if len(self.info) > 16:
            raise Invalid("An attach handle may have at most 16 fields.")
        for text in (*self.info, *self.info.values()):
            names.check_text(text, "A field of an attach handle")

    @property
    def kind(self) -> HandleKind:
        return HandleKind.of(self.type)

    @property
    def partition_id(self) -> str | None:
        """The name under which the agent reports who has it open, if it is a partition's."""
        return self.info["id"] if self.type == PARTITION_HANDLE else None

    @property
    def pci_address(self) -> PciAddress | None:
        """The function's address, or that of a mediated device's parent."""
        match kind := self.kind:
            case HandleKind.PCI | HandleKind.MDEV | HandleKind.TEST_PCI:
                return PciAddress.from_handle_info(self.info)
            case HandleKind.CUSTOM | HandleKind.SHARED:
                return None
            case _:
                assert_never(kind)

    @property
    def key(self) -> str:
        """What is attached, however it is spelt. One parent has many mediated devices."""
        match kind := self.kind:
            case HandleKind.PCI | HandleKind.TEST_PCI:
                return f"{self.type} {PciAddress.from_handle_info(self.info)}"
            case HandleKind.MDEV:
                mdev_type, mark = self.info.get("asked_type"), self.info.get("vgpu_mark")
                return f"{self.type} {self.pci_address} {mdev_type} {mark}"
            case HandleKind.CUSTOM | HandleKind.SHARED:
                return f"{self.type} {self.info['id']}"
            case _:
                assert_never(kind)

    def runtime_ids(self, of_device: list[str] | None) -> list[str] | None:
        """Return what selects this handle in its vendor's runtime, given its device's ids.

        A custom handle may be a part of its device, so the device's ids never stand in for its own.
        """
        match kind := self.kind:
            case HandleKind.PCI | HandleKind.MDEV | HandleKind.TEST_PCI:
                return of_device
            case HandleKind.CUSTOM | HandleKind.SHARED:
                listed = self.info.get("runtime_ids", "").split(",")
                return list(filter(None, map(str.strip, listed)))
            case _:
                assert_never(kind)


class Deployable(Struct, frozen=True, kw_only=True):
    """One resource provider. Its name must be unique in the cloud: start it with the host's."""

    name: str
    driver_name: str
    resource_class: str
    handles: tuple[Handle, ...]
    traits: tuple[str, ...] = ()
    extra_attributes: dict[str, str] = field(default_factory=dict)
    # It counts as one unit, and all its handles go to one holder, the first handle first.
    whole: bool = False
    # Its driver can program it; and the id of the function that it shows, if that can be read.
    programmable: bool = False
    function_id: str | None = None
    # How its driver cleans a released handle, in a few words. None if none needs cleaning.
    cleaning: str | None = None
    cleaning_timeout: int | None = None
    # It is storage. With no `cleaning`, it is withheld after each holder until an operator acts.
    keeps_data: bool = False
    # Set if it is one partition of its card.
    part: Part | None = None

    def __post_init__(self) -> None:
        names.check_text(self.name, "A deployable's name", names.MAX_PROVIDER_NAME)
        names.check_text(self.driver_name, "A deployable's driver_name")
        names.check_resource_class(self.resource_class)
        for name in ("function_id", "cleaning"):
            if (text := getattr(self, name)) is not None:
                names.check_text(text, f"The {name} of {self.name}")
        _check_numbers(self, self.name, "cleaning_timeout")
        if not 1 <= len(self.handles) <= MAX_HANDLES:
            raise Invalid(f"Deployable {self.name} must have 1 to {MAX_HANDLES} attach handles.")
        # Placement counts a deployable's handles together, so Nova could be given any of them.
        if len({handle.kind == HandleKind.CUSTOM for handle in self.handles}) > 1:
            raise Invalid(f"Deployable {self.name} mixes custom attach handles with others.")
        is_partition = [handle.type == PARTITION_HANDLE for handle in self.handles]
        if self.part and is_partition != [True]:
            raise Invalid(f"The partition {self.name} must have one {PARTITION_HANDLE} handle.")
        attributes = self.attributes
        if len(attributes) > MAX_ATTRIBUTES:
            raise Invalid(f"Deployable {self.name} has more than {MAX_ATTRIBUTES} attributes.")
        if len(attributes) <= len(self.extra_attributes) + len(self.traits):
            raise Invalid(f"An extra attribute of {self.name} has the key of its class or a trait.")
        for key, value in attributes.items():
            check_attribute(key, value)

    @property
    def total(self) -> int:
        return 1 if self.whole else len(self.handles)

    @property
    def attributes(self) -> dict[str, str]:
        """Everything as Cyborg's API shows it: the class is `rc`, the traits are `trait<n>`."""
        traits = {f"{TRAIT_KEY_PREFIX}{n}": trait for n, trait in enumerate(self.traits)}
        return {**self.extra_attributes, CLASS_KEY: self.resource_class, **traits}


class Partition(Struct, frozen=True):
    """A slice of a card, such as a MIG instance. It has no address, so no VM can have it."""

    id: str
    memory_mib: int | None = None
    compute_units: int | None = None

    def __post_init__(self) -> None:
        names.check_text(self.id, "A partition's id")
        _check_numbers(self, "a partition", "memory_mib", "compute_units")


class Device(Struct, frozen=True, kw_only=True):
    """A card. Its PCI ids, its `serial` and its `card_uuid` tell it from another.

    None is unknown. Take each of those two from one source only, or the card will seem replaced.
    """

    # Its PCI address. A device with only custom handles may have a name instead, such as `usb-1`.
    address: str
    type: DeviceType
    vendor: str
    product_id: str
    model: str
    deployables: tuple[Deployable, ...]
    serial: str | None = None
    std_board_info: str | None = None
    vendor_board_info: str | None = None
    card_uuid: str | None = None
    # Its name for people. `model` is what Cyborg's API shows.
    model_name: str | None = None
    numa_node: int | None = None
    iommu_group: int | None = None
    kernel_driver: str | None = None
    memory_mib: int | None = None
    healthy: bool | None = None
    health_reason: str | None = None
    # If the device is a virtual function: its card's.
    parent_address: str | None = None
    partitions: tuple[Partition, ...] = ()
    # What would stop or spoil its use.
    warnings: tuple[str, ...] = ()
    # Why nobody may have it as it is set up, though it is healthy.
    unusable: str | None = None
    # Why programs on the host cannot use it. A VM brings a driver of its own, and still can.
    host_driver_problem: str | None = None
    # What selects it in the variable that its vendor's runtime reads.
    runtime_ids: tuple[str, ...] = ()
    # The serial that its maker knows it by, if that is not `serial`. One board may carry several
    # devices, and may show this only under its vendor's driver.
    board_serial: str | None = None
    # The version of the host's driver that has it now.
    driver_version: str | None = None
    firmware_version: str | None = None
    # What its maker orders and replaces the board by.
    part_number: str | None = None
    # If its handles are SHARED: the hosts that reach it, beside those that report it.
    reached_from: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for address in (self.address, *filter(None, [self.parent_address])):
            if any(handle.pci_address for handle in self._handles()):
                PciAddress.parse(address)
            if address != (usual := device_address.normalize(address)):
                raise Invalid(f"Write the address {quoted(address)} as {usual}.")
        texts = ["serial", "card_uuid", "model_name", "kernel_driver", "health_reason"]
        texts += ("board_serial", "driver_version", "firmware_version", "part_number")
        for name in ("vendor", "product_id", "model", "unusable", "host_driver_problem", *texts):
            if (text := getattr(self, name)) is not None:
                names.check_text(text, f"The {name} of {self.address}")
        for text in (self.std_board_info, self.vendor_board_info):
            if text:
                names.check_text(text, f"The board info of {self.address}", MAX_BOARD_INFO)
        _check_numbers(self, self.address, "numa_node", "iommu_group", "memory_mib")
        if len(self.partitions) > MAX_PARTITIONS or len(self.warnings) > MAX_WARNINGS:
            raise Invalid(
                f"Device {self.address} may have {MAX_PARTITIONS} partitions "
                f"and {MAX_WARNINGS} warnings."
            )
        if len(self.runtime_ids) > MAX_PARTITIONS:
            raise Invalid(f"Device {self.address} may have {MAX_PARTITIONS} runtime ids.")
        for text in self.runtime_ids:
            names.check_text(text, f"A runtime id of {self.address}")
        for warning in self.warnings:
            names.check_text(warning, f"A warning about {self.address}", MAX_REASON)
        if not 1 <= len(self.deployables) <= MAX_DEPLOYABLES:
            raise Invalid(f"Device {self.address} must have 1 to {MAX_DEPLOYABLES} deployables.")
        require_distinct(self.unique_keys())
        self._check_sharing()

    @property
    def is_shared(self) -> bool:
        return any(handle.type == HandleKind.SHARED for handle in self._handles())

    def _check_sharing(self) -> None:
        is_shared = self.is_shared
        if len(self.reached_from) > (MAX_REACHING_HOSTS if is_shared else 0):
            raise Invalid(
                f"Device {self.address} may name {MAX_REACHING_HOSTS} hosts that reach it, "
                "and only if its handles are SHARED."
            )
        for host in self.reached_from:
            names.check_host_name(host)
        if not is_shared:
            return
        if device_address.as_pci(self.address):
            raise Invalid(f"The shared device {self.address} needs a name, not a PCI address.")
        if any(handle.kind != HandleKind.SHARED for handle in self._handles()):
            raise Invalid(f"Device {self.address} mixes SHARED attach handles with others.")
        # No one host's agent has the device, so none can be trusted to do such work alone.
        if any(part.cleaning or part.programmable or part.keeps_data for part in self.deployables):
            raise Invalid(f"The shared device {self.address} cannot be programmed or cleaned.")
        self._check_parts()

    def _check_parts(self) -> None:
        parts = [deployable.part for deployable in self.deployables if deployable.part]
        if parts and len(parts) < len(self.deployables):
            raise Invalid(f"Device {self.address} is offered both whole and in partitions.")
        if any(first.overlaps(second) for first, second in combinations(parts, 2)):
            raise Invalid(f"Two partitions of {self.address} overlap.")

    def handle_keys(self) -> list[str]:
        return [handle.key for handle in self._handles()]

    def _handles(self) -> Iterator[Handle]:
        return (handle for deployable in self.deployables for handle in deployable.handles)

    def unique_keys(self) -> list[str]:
        """List everything of this device that no other device of the host may also have."""
        return [
            f"address {self.address}",
            *(f"deployable {deployable.name}" for deployable in self.deployables),
            *(f"handle {key}" for key in self.handle_keys()),
        ]


class Skipped(Struct, frozen=True):
    """Hardware that a driver saw and chose not to offer."""

    address: str
    reason: str
    # It is there but cannot be read, as while a guest has it: what is known of it stands.
    unreadable: bool = False
    # It is storage that something on the host uses. If a claim has it, that is its holder.
    in_use: bool = False
    # The serial number of a drive that is in use.
    serial: str | None = None

    def __post_init__(self) -> None:
        if self.serial is not None:
            names.check_text(self.serial, "A skipped drive's serial")
        names.check_text(self.address, "A skipped address")
        names.check_text(self.reason, "The reason for skipping", MAX_REASON)


def _check_numbers(value: Struct, owner: str, *fields: str) -> None:
    for name in fields:
        if (number := getattr(value, name)) is not None and not 0 <= number < 2**31:
            raise Invalid(f"The {name} of {owner} must be from 0 to {2**31 - 1}, or unknown.")


def check_attribute(key: str, value: str) -> None:
    names.check_text(key, "An attribute's key")
    names.check_text(value, "An attribute's value", MAX_BOARD_INFO)
    if is_trait_key(key):
        names.check_trait(value)
        if value == names.NOVA_OWNER_TRAIT:
            raise Invalid(f"The trait {value} marks Nova's own providers.")


def is_trait_key(key: str) -> bool:
    return key.startswith(TRAIT_KEY_PREFIX)


def require_distinct(keys: Iterable[str]) -> None:
    listed = list(keys)
    if len(set(listed)) < len(listed):
        key, count = next(pair for pair in Counter(listed).items() if pair[1] > 1)
        raise Invalid(f"The {key} is reported {count} times.")
