"""What is never offered, whichever driver asks, and what would stop passthrough."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from accelyard.agent.nova_config import Selection
from accelyard.drivers import drives
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.hardware import MAX_WARNINGS, Deployable, Device, Handle, Skipped
from accelyard.model.pci import PciAddress


class Guards:
    """For one pass over the host."""

    def __init__(
        self, root: Path, functions: list[PciFunction], nova: Selection, in_work: Collection[str]
    ) -> None:
        self._in_work = in_work
        self._root = root
        self._functions = {function.address: function for function in functions}
        self._nova = nova

    def screen(self, found: Device | Skipped) -> Iterator[Device | Skipped]:
        """A device keeps the handles that pass. The rest are passed over, each with its reason."""
        if isinstance(found, Skipped):
            function = found.unreadable and self._functions.get(PciAddress.parse(found.address))
            reason = function and self._nova.why_novas(function)
            yield Skipped(found.address, reason) if reason else found
            return
        refused: dict[str, str] = {}
        kept = [self._screened(deployable, refused) for deployable in found.deployables]
        yield from (Skipped(address, reason) for address, reason in refused.items())
        if deployables := tuple(filter(None, kept)):
            warnings = dict.fromkeys((*found.warnings, *self._warnings(deployables)))
            yield replace(found, deployables=deployables, warnings=tuple(warnings)[:MAX_WARNINGS])
        elif found.address not in refused:
            address, reason = next(iter(refused.items()))
            yield Skipped(found.address, f"its function {address} is passed over: {reason}")

    def _screened(self, deployable: Deployable, refused: dict[str, str]) -> Deployable | None:
        kept = []
        for handle in deployable.handles:
            function = self._function(handle)
            if function and (reason := self._why_never(function, handle)):
                refused[str(function.address)] = reason
            else:
                kept.append(handle)
        if len(kept) == len(deployable.handles):
            return deployable
        one_piece = deployable.whole or deployable.programmable
        return replace(deployable, handles=tuple(kept)) if kept and not one_piece else None

    def _function(self, handle: Handle) -> PciFunction | None:
        real = handle.type != "TEST_PCI"
        return self._functions.get(PciAddress.from_handle_info(handle.info)) if real else None

    def _why_never(self, function: PciFunction, handle: Handle) -> str | None:
        if reason := self._nova.why_novas(function):
            return reason
        if handle.type == "MDEV":  # The function itself stays with the host.
            return None
        if function.is_bridge:
            return "it is a bridge"
        if function.read("boot_vga") == "1":
            return "it is the host's boot display"
        if (function.path / "virtfn0").is_symlink() or function.number("sriov_numvfs"):
            return "it is split into virtual functions"
        if any(function.path.glob("mdev_supported_types/*/devices/*")):
            return "it is split into mediated devices"
        if drives.is_storage(function) and str(function.address) not in self._in_work:
            return drives.why_in_use(self._root, function)
        return None

    def _warnings(self, deployables: tuple[Deployable, ...]) -> Iterator[str]:
        for deployable in deployables:
            attached = [self._function(one) for one in deployable.handles if one.type == "PCI"]
            for function in filter(None, attached):
                if (group := function.iommu_group) is None:
                    yield "it has no IOMMU group, so it cannot be passed through: turn the IOMMU on"
                    continue
                together = attached if deployable.whole else [function]
                if others := [
                    str(one.address) for one in self._groups[group] if one not in together
                ]:
                    yield (
                        f"IOMMU group {group} holds {', '.join(others[:8])} as well as "
                        f"{function.address}: no host driver and no other guest may have those"
                    )

    @cached_property
    def _groups(self) -> dict[int | None, list[PciFunction]]:
        found = defaultdict(list)
        for function in self._functions.values():
            if not function.is_bridge:
                found[function.iommu_group].append(function)
        return found
