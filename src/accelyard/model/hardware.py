"""What a driver finds: device > deployable > attach handle.

Each value checks itself when it is made, so a driver's mistake fails in that driver, and the
server applies the same rules to whatever arrives over the wire.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from accelyard.model import names
from accelyard.model.errors import Invalid, quoted
from accelyard.model.pci import PciAddress

MAX_HANDLES = 1024
MAX_DEPLOYABLES = 256
MAX_ATTRIBUTES = 128
MAX_BOARD_INFO = 4096
CLASS_KEY = "rc"
TRAIT_KEY_PREFIX = "trait"

DeviceType = Literal["GPU", "FPGA", "AICHIP", "QAT", "NIC", "SSD", "MDEV", "PCI", "NVME"]


class Handle(Struct, frozen=True):
    """One thing that can be attached to one holder. Nova gets `info` as it is."""

    type: Literal["PCI", "MDEV", "TEST_PCI"]
    info: dict[str, str]

    def __post_init__(self) -> None:
        PciAddress.from_handle_info(self.info)
        if len(self.info) > 16:
            raise Invalid("An attach handle may have at most 16 fields.")
        for text in (*self.info, *self.info.values()):
            names.check_text(text, "A field of an attach handle")

    @property
    def key(self) -> str:
        """What is attached, however it is spelt. One parent has many mediated devices."""
        key = f"{self.type} {PciAddress.from_handle_info(self.info)}"
        if self.type == "MDEV":
            return f"{key} {self.info.get('asked_type')} {self.info.get('vgpu_mark')}"
        return key


class Deployable(Struct, frozen=True, kw_only=True):
    """One resource provider. Its name must be unique in the cloud: start it with the host's."""

    name: str
    driver_name: str
    resource_class: str
    handles: tuple[Handle, ...]
    traits: tuple[str, ...] = ()
    extra_attributes: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names.check_text(self.name, "A deployable's name", names.MAX_PROVIDER_NAME)
        names.check_text(self.driver_name, "A deployable's driver_name")
        names.check_resource_class(self.resource_class)
        if not 1 <= len(self.handles) <= MAX_HANDLES:
            raise Invalid(f"Deployable {self.name} must have 1 to {MAX_HANDLES} attach handles.")
        attributes = self.attributes
        if len(attributes) > MAX_ATTRIBUTES:
            raise Invalid(f"Deployable {self.name} has more than {MAX_ATTRIBUTES} attributes.")
        if len(attributes) <= len(self.extra_attributes) + len(self.traits):
            raise Invalid(f"An extra attribute of {self.name} has the key of its class or a trait.")
        for key, value in attributes.items():
            check_attribute(key, value)

    @property
    def attributes(self) -> dict[str, str]:
        """Everything as Cyborg's API shows it: the class is `rc`, the traits are `trait<n>`."""
        traits = {f"{TRAIT_KEY_PREFIX}{n}": trait for n, trait in enumerate(self.traits)}
        return {**self.extra_attributes, CLASS_KEY: self.resource_class, **traits}


class Device(Struct, frozen=True, kw_only=True):
    """A card. Its PCI ids, `vendor` and `product_id`, and its `serial` tell it from another."""

    address: str
    type: DeviceType
    vendor: str
    product_id: str
    model: str
    deployables: tuple[Deployable, ...]
    serial: str | None = None
    std_board_info: str | None = None
    vendor_board_info: str | None = None

    def __post_init__(self) -> None:
        if self.address != (usual := str(PciAddress.parse(self.address))):
            raise Invalid(f"Write the address {quoted(self.address)} as {usual}.")
        for name in ("vendor", "product_id", "model", "serial"):
            if (text := getattr(self, name)) is not None:
                names.check_text(text, f"The {name} of {self.address}")
        for text in (self.std_board_info, self.vendor_board_info):
            if text:
                names.check_text(text, f"The board info of {self.address}", MAX_BOARD_INFO)
        if not 1 <= len(self.deployables) <= MAX_DEPLOYABLES:
            raise Invalid(f"Device {self.address} must have 1 to {MAX_DEPLOYABLES} deployables.")
        require_distinct(self.claims())

    def handle_keys(self) -> list[str]:
        return [handle.key for deployable in self.deployables for handle in deployable.handles]

    def claims(self) -> list[str]:
        """Everything of this device that no other device of the host may also have."""
        return [
            f"address {self.address}",
            *(f"deployable {deployable.name}" for deployable in self.deployables),
            *(f"handle {key}" for key in self.handle_keys()),
        ]


class Skipped(Struct, frozen=True):
    """Hardware that a driver saw and chose not to offer."""

    address: str
    reason: str

    def __post_init__(self) -> None:
        names.check_text(self.address, "A skipped address")
        names.check_text(self.reason, "The reason for skipping", 1000)


def check_attribute(key: str, value: str) -> None:
    names.check_text(key, "An attribute's key")
    names.check_text(value, "An attribute's value", MAX_BOARD_INFO)
    if is_trait_key(key):
        names.check_trait(value)
        if value == names.NOVA_OWNER_TRAIT:
            raise Invalid(f"The trait {value} marks Nova's own providers.")


def is_trait_key(key: str) -> bool:
    return key.startswith(TRAIT_KEY_PREFIX)


def require_distinct(claims: Iterable[str]) -> None:
    for claim, count in Counter(claims).items():
        if count > 1:
            raise Invalid(f"The {claim} is reported {count} times.")
