"""NVMe drives, which are erased between holders."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from accelyard.drivers import allow_list, nvme_erase, sysfs
from accelyard.drivers.allow_list import Entry, Item
from accelyard.drivers.interface import DriverContext, Target
from accelyard.drivers.nvme_erase import BLOCK, CRYPTO, SHRED, ZEROES, Abilities
from accelyard.drivers.pci_core import Family, PciDriver, board_info, health, unreadable
from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import DriverError, Job
from accelyard.model import names
from accelyard.model.errors import BadConfiguration, Invalid
from accelyard.model.hardware import Deployable, Device, Skipped
from accelyard.model.work import MAX_SECONDS

_KEYS = ("vendor_id", "product_id", "address", "clear_action", "clear_strategy")
# Each allows some methods. What both allow is tried in the order of the first row.
_ACTIONS = {
    "auto": (CRYPTO, BLOCK, ZEROES, SHRED),
    "sanitize": (CRYPTO, BLOCK),
    "zero": (ZEROES, SHRED),
}
_STRATEGIES = {"auto": _ACTIONS["auto"], "crypto": (CRYPTO,), "block": (BLOCK, ZEROES, SHRED)}
_TRAITS = {CRYPTO: "HW_NVME_CES", BLOCK: "HW_NVME_BES", ZEROES: "HW_NVME_WZS"}


class _Spec(NamedTuple):
    entry: Entry
    methods: tuple[str, ...]


class ErasedDrives(PciDriver):
    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        seconds = sysfs.whole_number(context.options.text("nvme", "cleanup_timeout") or "900")
        if not seconds or not 60 <= seconds <= MAX_SECONDS:
            raise BadConfiguration(f"[nvme] cleanup_timeout must be from 60 to {MAX_SECONDS}.")
        self._timeout = seconds

    def details(self, function: PciFunction) -> dict[str, Any]:
        folder = nvme_erase.controller(function)
        serial, model, state = (
            sysfs.read(folder / name) if folder else None for name in ("serial", "model", "state")
        )
        # Its other states, such as `resetting`, pass.
        known = state if state in ("live", "dead") else None
        identity = {"serial": sysfs.mark(serial), "model_name": sysfs.label(model)}
        return identity | health(known, well="live")

    def clean(self, target: Target, job: Job) -> None:
        """If the one method fails, no weaker one is tried."""
        function = self.context.pci.function(target.address)
        if function is None:
            raise DriverError("the drive has gone")
        while function.kernel_driver == "nvme" and not nvme_erase.controller(function):
            job.sleep(0.5)  # It has only just come back from its guest.
        abilities = self._abilities(function)
        method = self._method(function, abilities)
        if method is None:
            raise DriverError("the drive supports no method that its device_spec allows")
        job.progress(method, 0)
        nvme_erase.erase(self.context, function, method, abilities, job)

    def _abilities(self, function: PciFunction) -> Abilities:
        if self.context.tools.find("nvme"):
            return nvme_erase.identify(self.context, function)
        return Abilities()

    def _method(self, function: PciFunction, abilities: Abilities) -> str | None:
        return next((one for one in self._allowed(function) if one in abilities.methods), None)

    def _allowed(self, function: PciFunction) -> tuple[str, ...]:
        return _ACTIONS["auto"]


class NvmeDriver(ErasedDrives):
    family = Family(
        type="NVME", vendors=(), classes=("0108",), resource_class="CUSTOM_NVME", driver_name="nvme"
    )

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        values = context.options.repeated("nvme", "device_spec")
        self._specs = allow_list.parse_with(values, "[nvme] device_spec", _spec)

    def describe(self, function: PciFunction) -> Iterable[Device | Skipped]:
        address = str(function.address)
        if not self._allowed(function):
            return
        if function.is_virtual_function:
            yield Skipped(address, "it is a virtual function, and an erase would reach the others")
        elif function.kernel_driver != "nvme":
            yield unreadable(function, "ways of erasing")
        else:
            try:
                yield self._drive(function, self._abilities(function))
            except DriverError as error:
                yield Skipped(address, names.printable(str(error), 500), unreadable=True)

    def _drive(self, function: PciFunction, abilities: Abilities) -> Device | Skipped:
        address, blind = str(function.address), not self.context.tools.find("nvme")
        method = self._method(function, abilities)
        if method is None:
            cause = "nvme-cli is not installed" if blind else "it supports none"
            return Skipped(address, f"it needs {' or '.join(self._allowed(function))}, and {cause}")
        deployable = self.deployable(
            function,
            resource_class=names.custom("NVME", function.vendor, function.product),
            traits=(names.OWNER_TRAIT, *(t for m, t in _TRAITS.items() if m in abilities.methods)),
            cleaning=method,
            cleaning_timeout=self._timeout,
        )
        warning = "nvme-cli is not installed, so it is erased by overwriting what the host can see"
        return self.device(
            function,
            deployable,
            model=function.product,
            std_board_info=json.dumps({"product_id": function.product, "pci_address": address}),
            warnings=(warning,) if blind else (),
            **self.details(function),
        )

    def _allowed(self, function: PciFunction) -> tuple[str, ...]:
        return next((spec.methods for spec in self._specs if spec.entry.matches(function)), ())


class InspurSsdDriver(ErasedDrives):
    family = Family(
        type="SSD",
        vendors=("1bd4",),
        classes=("0108",),
        resource_class="CUSTOM_SSD",
        driver_name="INSPUR",
        traits=("CUSTOM_SSD_INSPUR", "CUSTOM_SSD_PRODUCT_ID_{product}"),
        vendor_name="Inspur",
        vendor_board_info=board_info("ssd"),
    )

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        self._erase = context.options.flag("nvme", "erase_inspur_drives") is not False

    def deployable(self, function: PciFunction, **changes: Any) -> Deployable:
        erasing = {"cleaning": "erase", "cleaning_timeout": self._timeout} if self._erase else {}
        return super().deployable(function, **erasing, **changes)


def _spec(raw: Item) -> _Spec:
    item = allow_list.checked(raw, _KEYS)
    allowed = []
    for key, table in (("clear_action", _ACTIONS), ("clear_strategy", _STRATEGIES)):
        choice = (allow_list.word(item, key) or "auto").lower()
        if choice not in table:
            raise Invalid(f"{key} must be one of {', '.join(table)}.")
        allowed.append(table[choice])
    methods = tuple(method for method in allowed[0] if method in allowed[1])
    if not methods:
        raise Invalid("clear_action zero cannot go with clear_strategy crypto.")
    return _Spec(allow_list.entry_of(item), methods)
