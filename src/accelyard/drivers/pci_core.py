"""The base class of PCI drivers. Cards that differ only in ids and names need just a `Family`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from accelyard.drivers import pci_health, pci_reset, sriov, sysfs
from accelyard.drivers.interface import DriverContext, Target
from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import DriverError, Job, explain
from accelyard.model.errors import Invalid
from accelyard.model.hardware import MAX_WARNINGS, Deployable, Device, DeviceType, Skipped, models
from accelyard.model.hardware.layouts import CardLayouts, Layout
from accelyard.model.names import OWNER_TRAIT

_CLASS_NAMES = {
    "0108": "Non-Volatile memory controller",
    "0200": "Ethernet controller",
    "0300": "VGA compatible controller",
    "0302": "3D controller",
    "0380": "Display controller",
    "0b40": "Co-processor",
    "1200": "Processing accelerators",
}


@dataclass(frozen=True, kw_only=True)
class Family:
    """Which PCI functions a driver matches, and how it offers them.

    Ids are lower-case hex. An empty tuple matches anything.
    """

    type: DeviceType
    vendors: tuple[str, ...]
    # The start of the PCI class: "03" is any display controller.
    classes: tuple[str, ...] = ()
    products: tuple[str, ...] = ()
    resource_class: str
    driver_name: str
    # `{product}` stands for the product id in capitals.
    traits: tuple[str, ...] = ()
    # This is used on a host whose pci.ids lacks the vendor.
    vendor_name: str | None = None
    # These names are preferred to those of pci.ids, which differs from host to host.
    product_names: Mapping[str, str] = field(default_factory=dict)
    # Offer each virtual function, where there are any, rather than the card.
    by_virtual_function: bool = False
    vendor_board_info: str = "miss_vb_info"

    def matches(self, function: PciFunction) -> bool:
        return (
            (not self.vendors or function.vendor in self.vendors)
            and function.pci_class.startswith(self.classes or "")
            and (not self.products or function.product in self.products)
        )


class PciDriver:
    """A driver for one family of PCI cards.

    A subclass sets `family`. To do more, it overrides `describe`, and builds its values with
    `device` and `deployable`.
    """

    family: ClassVar[Family]

    def __init__(self, context: DriverContext) -> None:
        self.context = context
        self._names: dict[str, tuple[str | None, dict[str, str]]] = {}

    def discover(self) -> Iterator[Device | Skipped]:
        for function in self.context.pci.functions():
            if self.family.matches(function):
                yield from self._describe_or_skip(function)

    def describe(self, function: PciFunction) -> Iterable[Device | Skipped]:
        """Yield the device for a function that the family matches, or why it is skipped."""
        if self.family.by_virtual_function:
            if not function.is_virtual_function:
                parts = function.virtual_functions() or [function]
                yield self.device(function, *map(self.deployable, parts), **self.details(function))
        elif function.is_virtual_function:  # It may have the ids and the class of its card.
            yield Skipped(str(function.address), "it is a virtual function, not a whole card")
        else:
            yield self.device(function, self.deployable(function), **self.details(function))

    def details(self, function: PciFunction) -> dict[str, Any]:
        """Return further fields of the device, such as its memory or its health."""
        return {}

    def deployable(self, function: PciFunction, **changes: Any) -> Deployable:
        """Return a deployable that offers the function as one unit. `changes` override fields."""
        product = function.product.upper()
        values = {
            "name": f"{self._name_prefix()}_{function.address}",
            "driver_name": self.family.driver_name,
            "resource_class": self.family.resource_class,
            "traits": [trait.format(product=product) for trait in self.family.traits],
            "handles": (function.handle(),),
            **changes,
        }
        values["traits"] = tuple(dict.fromkeys((*values["traits"], OWNER_TRAIT)))
        return Deployable(**values)

    def device(self, function: PciFunction, *deployables: Deployable, **changes: Any) -> Device:
        """Return the function's device, with these deployables. `changes` override fields."""
        vendor, listed = self._in_pci_ids(function)
        vendor = vendor or self.family.vendor_name or f"Vendor {function.vendor}"
        model = sysfs.label(f"{vendor} {listed or f'Device {function.product}'}")
        model_name = changes.pop("model_name", None) or self._name_by_ids(function) or model
        if stuck := pci_health.why_stuck(function):
            changes |= {"healthy": False, "health_reason": stuck}
        on_bus = pci_health.warnings(function, is_gpu=self.family.type == "GPU")
        changes["warnings"] = (*changes.get("warnings", ()), *on_bus)[:MAX_WARNINGS]
        values = {
            "address": str(function.address),
            "type": self.family.type,
            "vendor": function.vendor,
            "product_id": function.product,
            "model": model,
            "model_name": model_name,
            "serial": function.serial,
            "numa_node": function.numa_node,
            "iommu_group": function.iommu_group,
            "kernel_driver": function.kernel_driver,
            "driver_version": function.driver_version,
            "parent_address": sysfs.link(function.path / "physfn"),
            "vendor_board_info": self.family.vendor_board_info,
            "deployables": deployables,
            **self._as_cyborg_shows(function),
            **changes,
        }
        return Device(**values)

    def reset(self, target: Target, job: Job) -> None:
        """Have the kernel reset the card, unless the kernel driver that has it may not survive."""
        pci_reset.reset_if_safe(pci_reset.whole_card(self.context.pci, target.address), job)

    def offers_virtual_functions(self, card: PciFunction) -> bool:
        """Return whether the card's virtual functions would be offered, so that it may be split."""
        return self.family.by_virtual_function

    def layouts(self) -> Iterator[CardLayouts]:
        for function in filter(self.family.matches, self.context.pci.functions()):
            if self.offers_virtual_functions(function) and (card := sriov.layouts(function)):
                yield card

    def reshape(self, address: str, layout: Layout, job: Job) -> None:
        """Set the card's count of virtual functions."""
        sriov.set_count(self._card_at(address), layout.vfs, job)

    def _card_at(self, address: str) -> PciFunction:
        if function := self.context.pci.function(address):
            return function
        raise DriverError("the card has gone")

    def _describe_or_skip(self, function: PciFunction) -> list[Device | Skipped]:
        """Describe one card, and skip it if its files make no sense, so that the others go on."""
        try:
            return list(self.describe(function))
        except (Invalid, ValueError, ArithmeticError, OSError) as error:
            return [Skipped(str(function.address), f"it cannot be read: {explain(error)}")]

    def _in_pci_ids(self, function: PciFunction) -> tuple[str | None, str | None]:
        """Return the names that the host's pci.ids gives the vendor and the product."""
        if function.vendor not in self._names:
            self._names[function.vendor] = sysfs.listed_names(self.context.root, function.vendor)
        vendor, products = self._names[function.vendor]
        return vendor, sysfs.label(products.get(function.product))

    def _name_by_ids(self, function: PciFunction) -> str | None:
        """Return the model's name from its PCI ids alone.

        That name is the same under every kernel driver, and whether or not a vendor's tool answers.
        """
        if own := self.family.product_names.get(function.product):
            return own
        _, listed = self._in_pci_ids(function)
        if function.vendor in (models.NVIDIA, models.AMD):
            subsystem = (function.read("subsystem_device") or "").removeprefix("0x")
            return models.gpu_name(function.vendor, function.product, subsystem, listed)
        # pci.ids puts the name that people know in brackets, after the chip's.
        return listed and listed.rpartition("[")[2].removesuffix("]")

    def _name_prefix(self) -> str:
        return self.context.host

    def _as_cyborg_shows(self, function: PciFunction) -> dict[str, Any]:
        board = {"product_id": function.product, "controller": _CLASS_NAMES.get(function.pci_class)}
        return {"std_board_info": json.dumps(board)}


class IntelDriver(PciDriver):
    """The base class of Intel's drivers.

    Cyborg's Intel drivers spell ids in their own way, and name providers after the machine.
    """

    def _name_prefix(self) -> str:
        return sysfs.read(self.context.root / "proc/sys/kernel/hostname") or self.context.host

    def _as_cyborg_shows(self, function: PciFunction) -> dict[str, Any]:
        return {
            "vendor": f"0x{function.vendor}",
            "model": "miss_model_info",
            "std_board_info": json.dumps({"product_id": f"0x{function.product}"}),
        }


def board_info(kind: str) -> str:
    return json.dumps({"vendor_info": f"{kind}_vb_info"})


def unreadable(function: PciFunction, what: str) -> Skipped:
    """Skip a function whose kernel driver hides `what`, keeping what is known of it."""
    driver = function.kernel_driver or "no driver"
    reason = f"its {what} cannot be read while it is bound to {driver}"
    return Skipped(str(function.address), reason, unreadable=True)


def in_mib(size: int | None) -> int | None:
    return None if size is None else size >> 20


def health(state: str | None, *, healthy_state: str) -> dict[str, Any]:
    """Return a device's health fields, given its driver's state and the state that is healthy."""
    if state is None:
        return {}
    reason = None if state == healthy_state else f"its driver says: {state[:200]}"
    return {"healthy": state == healthy_state, "health_reason": reason}
