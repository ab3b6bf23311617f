"""Which type of vGPU each card is set aside for, and which types it has.

A card has no such setting of its own: Nova makes each vGPU as a VM starts. So the type is the one
that the configuration names, unless a reshape has noted another in a file of the agent's.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from accelyard.config.secret_files import make_private_folder, write_secret
from accelyard.drivers import sriov, sysfs
from accelyard.drivers.builtin.mdev import MediatedType
from accelyard.drivers.interface import DriverContext
from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import DriverError, Job
from accelyard.model.hardware import MAX_HANDLES
from accelyard.model.hardware.layouts import MAX_VGPU_TYPES, VgpuType, is_name
from accelyard.model.hardware.pci import PciAddress

# The state folder of the agent's systemd unit.
USUAL_STATE_DIR = "var/lib/accelyard-agent"
SRIOV_MANAGE = "usr/lib/nvidia/sriov-manage"
# Stands for a configuration that gives one card's virtual functions different types.
MIXED = "mixed"
# Such a type, as `A100-1-5C`, needs a MIG instance for each vGPU.
_MIG_BACKED = re.compile(r"-[1-7]-[0-9]+[A-Z]+$")


class Vgpus:
    def __init__(self, context: DriverContext, configured: Mapping[PciAddress, str]) -> None:
        self._context = context
        self._configured = configured
        self._supported: dict[tuple[PciAddress, str, str | None], tuple[VgpuType, ...]] = {}

    def in_force(self, cards: Iterable[PciFunction]) -> dict[PciAddress, str]:
        """Return the kernel's name of the type for each function that is set aside for vGPUs."""
        types = dict(self._configured)
        for card in cards:
            if (chosen := sysfs.read(self._choice(card))) is None:
                continue
            for function in (card, *card.virtual_functions()):
                types.pop(function.address, None)
                named = (kind for kind in _kinds(function) if _name(kind) == chosen)
                if kind := next(named, None):
                    types[function.address] = kind.id.lower()
        return types

    def current(self, card: PciFunction) -> str | None:
        """Return the name of the type of which the card can make vGPUs now."""
        types = self.in_force([card])
        listed = (f for f in (card, *card.virtual_functions()) if f.address in types)
        kinds = (MediatedType.of(function, types[function.address]) for function in listed)
        names = {_name(kind) for kind in kinds if kind}
        return MIXED if len(names) > 1 else next(iter(names), None)

    def supported(self, card: PciFunction) -> tuple[VgpuType, ...]:
        """List the card's time-sliced types. From Ampere on, they are its virtual functions'."""
        parent = next(iter(card.virtual_functions()), card)
        if kinds := _kinds(parent):
            return _time_sliced(
                VgpuType(name=_name(kind), id=kind.id, count=_most(kind))
                for kind in kinds
                if is_name(kind.id)
            )
        if parent is not card or not self.needs_virtual_functions(card):
            return ()
        key = (card.address, card.product, card.driver_version)
        if not self._supported.get(key):
            with suppress(DriverError):  # The vGPU manager may not have started yet.
                said = self._context.tools.query(
                    "nvidia-smi", "vgpu", "-s", "-i", str(card.address)
                )
                lines = re.findall(r"^[ \t]+\S+ +(\S.*?)\s*$", said.decode(errors="replace"), re.M)
                self._supported[key] = _time_sliced(VgpuType(name=n) for n in lines if is_name(n))
        return self._supported.get(key, ())

    def needs_virtual_functions(self, card: PciFunction) -> bool:
        has_tool = (self._context.root / SRIOV_MANAGE).exists()
        return has_tool and bool(card.number("sriov_totalvfs")) and not _kinds(card)

    def set_virtual_functions(self, card: PciFunction, job: Job, *, enabled: bool) -> None:
        """Enable all of the card's virtual functions, or none. Only NVIDIA's script can do that."""
        if bool(sriov.count(card)) != enabled:
            script = (self._context.root / SRIOV_MANAGE).absolute()
            job.run(script, "-e" if enabled else "-d", str(card.address))

    def choose(self, card: PciFunction, name: str | None) -> None:
        """Set the card aside for a type or, with None, for none."""
        file = self._choice(card)
        if name == MIXED:
            file.unlink(missing_ok=True)
        elif name != self.current(card) or file.exists():
            make_private_folder(file.parent)
            write_secret(file, name or "")
        if name and self.current(card) != name:
            raise DriverError(f"it has no mediated type {name}, and Nova can attach no other vGPU")

    def _choice(self, card: PciFunction) -> Path:
        folder = self._context.state_dir or self._context.root / USUAL_STATE_DIR
        return folder / "vgpu-types" / str(card.address)


def has_mediated_devices(card: PciFunction) -> bool:
    functions = (card, *card.virtual_functions())
    return any(any(f.path.glob("mdev_supported_types/*/devices/*")) for f in functions)


def _kinds(function: PciFunction) -> list[MediatedType]:
    paths = sorted(function.path.glob("mdev_supported_types/*"))
    return [MediatedType(parent=function, id=path.name, path=path) for path in paths]


def _name(kind: MediatedType) -> str:
    """Return a type's name without its brand, which NVIDIA has changed over the years."""
    words = (kind.read("name") or "").split()
    return next((name for name in (" ".join(words[1:]), kind.id) if is_name(name)), "unknown")


def _most(kind: MediatedType) -> int | None:
    most = re.search(r"max_instance=([1-9][0-9]{0,3})", kind.read("description") or "")
    return min(int(most[1]), MAX_HANDLES) if most else None


def _time_sliced(types: Iterable[VgpuType]) -> tuple[VgpuType, ...]:
    return tuple(kind for kind in types if not _MIG_BACKED.search(kind.name))[:MAX_VGPU_TYPES]
