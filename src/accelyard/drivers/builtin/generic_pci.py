"""The driver for any PCI function that the operator lists."""

import json
from collections.abc import Iterable, Iterator

from accelyard.drivers import allow_list, sriov
from accelyard.drivers.allow_list import Entry
from accelyard.drivers.builtin.nvme import health as nvme_health
from accelyard.drivers.builtin.nvme.health import DriveStatus
from accelyard.drivers.interface import DriverContext
from accelyard.drivers.pci_core import Family, PciDriver, unreadable
from accelyard.drivers.storage import drives
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.hardware import Device, Skipped
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.health.observations import Observation
from accelyard.model.names import OWNER_TRAIT

# These words are part of traits that profiles already use. Adding a vendor would rename its traits.
VENDOR_WORDS = {
    "10de": "NVIDIA",
    "102b": "MATROX",
    "8086": "INTEL",
    "1bd4": "INSPUR",
    "10ee": "XILINX",
    "19e5": "HUAWEI",
}
NETWORK_CLASS = "02"


class GenericPciDriver(PciDriver):
    family = Family(type="PCI", vendors=(), resource_class="CUSTOM_PCI", driver_name="PCI")

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        values = context.options.repeated("pci", "passthrough_whitelist")
        self._entries = allow_list.parse(values, "[pci] passthrough_whitelist")
        self._by_name = any(entry.interface for entry in self._entries)
        self._statuses: dict[PciAddress, DriveStatus | Skipped] = {}

    def discover(self) -> Iterator[Device | Skipped]:
        listed_drives = (
            function
            for function in self.context.pci.functions()
            if function.pci_class == drives.NVME_CLASS
            and not function.is_virtual_function
            and any(entry.matches(function) for entry in self._entries)
        )
        self._statuses = nvme_health.check_all(self.context, listed_drives)
        yield from super().discover()

    def describe(self, function: PciFunction) -> Iterable[Device | Skipped]:
        if matching := [entry for entry in self._entries if entry.matches(function)]:
            reason = _why_too_vague(function, matching)
            yield (
                Skipped(str(function.address), reason) if reason else self._card(function, matching)
            )
        elif self._by_name and function.pci_class.startswith(NETWORK_CLASS) and function.is_on_vfio:
            yield unreadable(function, "interface's name")

    def offers_virtual_functions(self, card: PciFunction) -> bool:
        first = sriov.first_virtual_function(card)
        return first is not None and any(entry.matches(first) for entry in self._entries)

    def observations(self) -> Iterator[Observation]:
        return nvme_health.observations(self._statuses)

    def _card(self, function: PciFunction, matching: list[Entry]) -> Device | Skipped:
        status = self._statuses.get(function.address)
        if isinstance(status, Skipped):
            return status
        word = VENDOR_WORDS.get(function.vendor)
        network = next(filter(None, (entry.physical_network for entry in matching)), None)
        deployable = self.deployable(
            function,
            driver_name=word or function.vendor.upper(),
            traits=(
                OWNER_TRAIT,
                *([f"CUSTOM_PCI_{word}"] if word else []),
                f"CUSTOM_PCI_PRODUCT_ID_{function.product.upper()}",
            ),
            handles=(function.handle(physical_network=network) if network else function.handle(),),
        )
        board = json.dumps({"product_id": function.product, "controller": None})
        details = status.details(function) if status else {}
        return self.device(
            function, deployable, model=function.product, std_board_info=board, **details
        )


def _why_too_vague(function: PciFunction, matching: list[Entry]) -> str | None:
    """Refuse storage that only its vendor selects, since that may include the host's own disk."""
    named = any(entry.product or entry.address for entry in matching)
    if drives.is_storage(function) and not named:
        return "it is a storage controller, which needs an entry with its product_id or address"
    return None
