"""NVIDIA GPUs, as whole cards."""

import json
from collections.abc import Iterator
from functools import cached_property

from accelyard.drivers import sysfs
from accelyard.drivers.interface import DriverContext, Options
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.errors import BadConfiguration, Invalid
from accelyard.model.hardware import Deployable, Device, Skipped
from accelyard.model.names import OWNER_TRAIT
from accelyard.model.pci import PciAddress

VENDOR = "10de"
# A card's audio and USB functions, and NVSwitches, have other classes.
CONTROLLERS = {"0300": "VGA compatible controller", "0302": "3D controller"}


class NvidiaDriver:
    def __init__(self, context: DriverContext) -> None:
        self._context = context
        self._vgpu_types = _vgpu_types(context.options)

    def discover(self) -> Iterator[Device | Skipped]:
        for function in sysfs.scan(self._context.root):
            if function.vendor == VENDOR and function.pci_class in CONTROLLERS:
                reason = self._why_not_whole(function)
                yield Skipped(str(function.address), reason) if reason else self._card(function)

    def _why_not_whole(self, function: PciFunction) -> str | None:
        if vgpu_type := self._vgpu_types.get(function.address):
            return (
                f"it is set aside for vGPUs of type {vgpu_type}, which this driver does not offer"
            )
        if function.is_virtual_function:  # It has the ids and the class of its card.
            return "it is a virtual function, not a whole card"
        return function.why_never_offered()

    def _card(self, function: PciFunction) -> Device:
        deployable = Deployable(
            name=f"{self._context.host}_{function.address}",
            driver_name="NVIDIA",
            resource_class="PGPU",
            traits=(OWNER_TRAIT, f"CUSTOM_NVIDIA_{function.product.upper()}"),
            handles=(function.handle(),),
        )
        name = self._product_names.get(function.product, f"Device {function.product}")
        board = {"product_id": function.product, "controller": CONTROLLERS[function.pci_class]}
        return Device(
            address=str(function.address),
            type="GPU",
            vendor=VENDOR,
            product_id=function.product,
            serial=function.serial,
            model=f"NVIDIA Corporation {name}",
            std_board_info=json.dumps(board),
            vendor_board_info=json.dumps({"vendor_info": "gpu_vb_info"}),
            deployables=(deployable,),
        )

    @cached_property
    def _product_names(self) -> dict[str, str]:
        return sysfs.product_names(self._context.root, VENDOR)


def _vgpu_types(options: Options) -> dict[PciAddress, str]:
    found: dict[PciAddress, str] = {}
    for name in options.words("gpu_devices", "enabled_vgpu_types") or ():
        section = f"vgpu_{name}"
        addresses = options.words(section, "device_addresses")
        if not addresses:
            raise BadConfiguration(f"[{section}] device_addresses must list that type's cards.")
        try:
            found |= dict.fromkeys(map(PciAddress.parse, addresses), name)
        except Invalid as error:
            raise BadConfiguration(f"[{section}] device_addresses: {error}") from None
    return found
