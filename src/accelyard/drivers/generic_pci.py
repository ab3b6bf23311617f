"""Any PCI function that the operator lists."""

import json
from collections.abc import Iterator

from accelyard.drivers import allow_list, sysfs
from accelyard.drivers.allow_list import Entry
from accelyard.drivers.interface import DriverContext
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.hardware import Deployable, Device, Skipped
from accelyard.model.names import OWNER_TRAIT

# Part of trait names that profiles already use, so the table cannot grow without changing them.
VENDOR_WORDS = {
    "10de": "NVIDIA",
    "102b": "MATROX",
    "8086": "INTEL",
    "1bd4": "INSPUR",
    "10ee": "XILINX",
    "19e5": "HUAWEI",
}
STORAGE_CLASS = "01"


class GenericPciDriver:
    def __init__(self, context: DriverContext) -> None:
        self._context = context
        values = context.options.repeated("pci", "passthrough_whitelist")
        self._entries = allow_list.parse(values, "[pci] passthrough_whitelist")

    def discover(self) -> Iterator[Device | Skipped]:
        for function in sysfs.scan(self._context.root):
            if matching := [entry for entry in self._entries if entry.matches(function)]:
                if reason := function.why_never_offered() or _why_too_vague(function, matching):
                    yield Skipped(str(function.address), reason)
                else:
                    yield self._device(function, matching)

    def _device(self, function: PciFunction, matching: list[Entry]) -> Device:
        word = VENDOR_WORDS.get(function.vendor)
        network = next(filter(None, (entry.physical_network for entry in matching)), None)
        deployable = Deployable(
            name=f"{self._context.host}_{function.address}",
            driver_name=word or function.vendor.upper(),
            resource_class="CUSTOM_PCI",
            traits=(
                OWNER_TRAIT,
                *([f"CUSTOM_PCI_{word}"] if word else []),
                f"CUSTOM_PCI_PRODUCT_ID_{function.product.upper()}",
            ),
            handles=(function.handle(physical_network=network) if network else function.handle(),),
        )
        return Device(
            address=str(function.address),
            type="PCI",
            vendor=function.vendor,
            product_id=function.product,
            serial=function.serial,
            model=function.product,
            std_board_info=json.dumps({"product_id": function.product, "controller": None}),
            vendor_board_info="miss_vb_info",
            deployables=(deployable,),
        )


def _why_too_vague(function: PciFunction, matching: list[Entry]) -> str | None:
    """A whole vendor's devices may include the host's own disk."""
    named = any(entry.product or entry.address for entry in matching)
    if function.pci_class.startswith(STORAGE_CLASS) and not named:
        return "it is a storage controller, which needs an entry with its product_id or address"
    return None
