"""Keep back what no driver may offer, and warn of what would stop passthrough."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import assert_never

from msgspec.structs import replace

from accelyard.agent.nova_config import Selection
from accelyard.drivers.storage import drives
from accelyard.drivers.storage.host_use import StorageUse
from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import explain
from accelyard.model.hardware import (
    MAX_REASON,
    MAX_WARNINGS,
    Deployable,
    Device,
    Handle,
    HandleKind,
    Skipped,
    device_address,
)
from accelyard.model.hardware.layouts import CardLayouts
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.names import printable

_NOT_ERASED = (
    "it is storage, and its driver does not erase it: unless cleaning steps are configured, it is "
    "withheld after each holder. For an NVMe drive, use nvme_driver"
)


class Guards:
    """The checks that every driver's devices go through, built anew for each discovery pass."""

    def __init__(
        self, root: Path, functions: list[PciFunction], nova: Selection, in_work: Collection[str]
    ) -> None:
        self._in_work = in_work
        self._storage = StorageUse(root, functions)
        self._functions = {function.address: function for function in functions}
        self._nova = nova

    def screen(self, item: Device | Skipped) -> Iterator[Device | Skipped]:
        """Yield the device with the handles that may be offered, and a Skipped for each other."""
        if isinstance(item, Skipped):
            yield self._screen_unread(item) if item.unreadable else item
            return
        try:
            screened = list(self._screen_device(item))
        except (OSError, ValueError) as error:
            screened = [Skipped(item.address, f"it cannot be checked: {explain(error)}")]
        yield from screened

    def screen_layouts(self, card: CardLayouts) -> CardLayouts:
        """Mark a card as blocked if Nova or the host has it, or one of its virtual functions."""
        function = self._function_at(card.address)
        for part in (function, *function.virtual_functions()) if function else ():
            if reason := self._why_not_reshaped(part):
                return replace(card, blocked=printable(f"{part.address}: {reason}", MAX_REASON))
        return card

    def _why_not_reshaped(self, function: PciFunction) -> str | None:
        if reason := self._nova.why_nova_has_it(function) or self._storage.why_in_use(function, []):
            return reason
        for name in function.interfaces() if function.is_virtual_function else ():
            if function.read(f"net/{name}/operstate") == "up":
                return f"the host uses its interface {name}, which is up"
        return None

    def _screen_unread(self, skipped: Skipped) -> Skipped:
        """Check a function that its driver cannot read.

        What was known of the function still holds, unless Nova or the host has taken it.
        """
        if function := self._function_at(skipped.address):
            if reason := self._nova.why_nova_has_it(function):
                return Skipped(skipped.address, reason)
            if reason := self._storage.why_busy(drives.user_space_nodes(function)):
                return Skipped(skipped.address, reason, in_use=True)
        return skipped

    def _screen_device(self, device: Device) -> Iterator[Device | Skipped]:
        refused: dict[str, Skipped] = {}
        kept = [
            self._without_refused(device, deployable, refused) for deployable in device.deployables
        ]
        yield from refused.values()
        deployables = tuple(
            self._mark_storage(device, deployable) for deployable in kept if deployable
        )
        if deployables:
            unerased = [
                _NOT_ERASED
                for deployable in deployables
                if deployable.keeps_data and not deployable.cleaning
            ]
            warnings = dict.fromkeys((*unerased, *device.warnings, *self._warnings(deployables)))
            screened = {
                "serial": device.serial or self._drive_serial(device),
                "deployables": deployables,
                "warnings": tuple(warnings)[:MAX_WARNINGS],
            }
            # A copy checks itself all over again, and most devices pass as they are.
            is_same = all(getattr(device, name) == value for name, value in screened.items())
            yield device if is_same else replace(device, **screened)
        elif device.address not in refused:
            first = next(iter(refused.values()))
            reason = f"its function {first.address} is passed over: {first.reason}"
            yield Skipped(device.address, reason)

    def _drive_serial(self, device: Device) -> str | None:
        """Return the serial that identifies a drive.

        A virtual function gets None, because it has the same serial as its drive.
        """
        function = self._function_at(device.address)
        return drives.serial(function) if function and not function.is_virtual_function else None

    def _mark_storage(self, device: Device, deployable: Deployable) -> Deployable:
        """Mark storage as keeping its holder's data, whichever driver lists it."""
        # Inspur's SSD driver has an option of its own for this.
        if (device.type, deployable.driver_name) == ("SSD", "INSPUR"):
            return deployable
        for function in self._passed_through(deployable):
            if drives.is_storage(function) or self._storage.devices.behind(function):
                return replace(deployable, keeps_data=True)
        return deployable

    def _without_refused(
        self, device: Device, deployable: Deployable, refused: dict[str, Skipped]
    ) -> Deployable | None:
        """Return the deployable without its refused handles, and add those to `refused`.

        Return None if no handle is left, or if the deployable cannot be offered in part.
        """
        kept = []
        for handle in deployable.handles:
            function = self._function_behind(device, handle)
            if function and (skipped := self._refusal(device, function, handle)):
                refused[skipped.address] = skipped
            else:
                kept.append(handle)
        if len(kept) == len(deployable.handles):
            return deployable
        indivisible = deployable.whole or deployable.programmable
        return replace(deployable, handles=tuple(kept)) if kept and not indivisible else None

    def _function_at(self, address: str) -> PciFunction | None:
        pci_address = device_address.as_pci(address)
        return self._functions.get(pci_address) if pci_address else None

    def _function_behind(self, device: Device, handle: Handle) -> PciFunction | None:
        """Return the function that the handle is, or is a part of."""
        match kind := handle.kind:
            case HandleKind.PCI | HandleKind.MDEV:
                return self._functions.get(PciAddress.from_handle_info(handle.info))
            case HandleKind.CUSTOM:
                return self._function_at(device.address)
            case HandleKind.TEST_PCI | HandleKind.SHARED:
                return None
            case _:
                assert_never(kind)

    def _passed_through(self, deployable: Deployable) -> list[PciFunction]:
        """Return the functions that the deployable's holders would take from the host."""
        addresses = (handle.pci_address for handle in deployable.handles if _takes_function(handle))
        return [self._functions[address] for address in addresses if address in self._functions]

    def _refusal(self, device: Device, function: PciFunction, handle: Handle) -> Skipped | None:
        """Return why the handle must not be offered, or None if it may be."""
        address = str(function.address)
        if reason := self._why_never(function, handle):
            return Skipped(address, reason)
        # A drive that is being erased is not checked here, because the erase checks it.
        if not _takes_function(handle) or address in self._in_work:
            return None
        if reason := self._why_storage_is_taken(device, function):
            serial = device.serial or self._drive_serial(device)
            return Skipped(address, reason, in_use=True, serial=serial)
        return None

    def _why_never(self, function: PciFunction, handle: Handle) -> str | None:
        if reason := self._nova.why_nova_has_it(function):
            return reason
        if not _takes_function(handle):
            return None
        if function.is_bridge:
            return "it is a bridge"
        if function.read("boot_vga") == "1":
            return "it is the host's boot display"
        # Not `sriov_numvfs`: reading that blocks while the kernel waits for a guest to let go.
        if function.link("virtfn0"):
            return "it is split into virtual functions"
        if function.glob("mdev_supported_types/*/devices/*"):
            return "it is split into mediated devices"
        return None

    def _why_storage_is_taken(self, device: Device, function: PciFunction) -> str | None:
        storage = self._storage
        in_work = (self._function_at(address) for address in [*self._in_work])
        erasing = list(filter(None, in_work))
        if reason := storage.why_in_use(function, erasing) or storage.why_shared(function):
            return reason
        # A guest gets the whole group. An accelerator can still serve a program on the host.
        for_guests = device.type == "PCI" or drives.is_storage(function)
        if for_guests and function.iommu_group is not None:
            for other in self._groups[function.iommu_group]:
                if other is not function and (reason := storage.why_in_use(other, erasing)):
                    return f"it shares its IOMMU group with {other.address}, and {reason}"
        return None

    def _warnings(self, deployables: tuple[Deployable, ...]) -> Iterator[str]:
        for deployable in deployables:
            attached = self._passed_through(deployable)
            for function in attached:
                if (group := function.iommu_group) is None:
                    yield "it has no IOMMU group, so it cannot be passed through: turn the IOMMU on"
                    continue
                together = attached if deployable.whole else [function]
                if others := [
                    str(member.address) for member in self._groups[group] if member not in together
                ]:
                    yield (
                        f"IOMMU group {group} holds {', '.join(others[:8])} as well as "
                        f"{function.address}: no host driver and no other guest may have those"
                    )

    @cached_property
    def _groups(self) -> dict[int | None, list[PciFunction]]:
        groups = defaultdict(list)
        for function in self._functions.values():
            if not function.is_bridge:
                groups[function.iommu_group].append(function)
        return groups


def _takes_function(handle: Handle) -> bool:
    """Return whether the holder gets a PCI function to itself. If not, the host keeps it."""
    match kind := handle.kind:
        case HandleKind.PCI:
            return True
        case HandleKind.MDEV | HandleKind.TEST_PCI | HandleKind.CUSTOM | HandleKind.SHARED:
            return False
        case _:
            assert_never(kind)
