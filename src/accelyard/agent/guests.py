"""Which devices some process has open through VFIO. That is what a guest looks like from here."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from accelyard.drivers import sysfs
from accelyard.drivers.sysfs import PciFunction

_HIDDEN = (
    "it is bound to VFIO, and only an agent that runs as root, among the host's own processes, "
    "can see whether a guest has it"
)
# The kernel gives the first PID namespace this number.
_HOSTS_PROCESSES = "pid:[4026531836]"


def mediated_devices(root: Path) -> dict[str, str]:
    """UUID -> the parent's address and the type."""
    found = {}
    for path in _mediated(root):
        with suppress(FileNotFoundError):  # It has just been removed.
            found[path.name] = f"{path.readlink().parent.name} {sysfs.link(path / 'mdev_type')}"
    return found


def open_devices(root: Path, functions: Iterable[PciFunction]) -> dict[str, str]:
    """A function's address, or a mediated device's UUID -> who has it.

    A guest gets a whole IOMMU group, so one member being open takes all of them.
    """
    functions = list(functions)
    candidates = [*(one.path for one in functions if one.is_on_vfio), *_mediated(root)]
    if not candidates:  # Reading every process's descriptors is not cheap.
        return {}
    openers, hidden = _openers(root)
    found, by_group = {}, {}
    for path in candidates:
        group = sysfs.link(path / "iommu_group")
        nodes = (group, f"noiommu-{group}", *(f"devices/{n.name}" for n in path.glob("vfio-dev/*")))
        if guest := next((openers[node] for node in nodes if node in openers), None):
            found[path.name] = by_group[group] = guest
        elif hidden:
            found[path.name] = _HIDDEN
    for function in functions if by_group else ():
        group = sysfs.link(function.path / "iommu_group")
        if group and group in by_group and not function.is_bridge:
            found.setdefault(str(function.address), by_group[group])
    return found


def _mediated(root: Path) -> list[Path]:
    return sorted(path for path in root.glob("sys/bus/mdev/devices/*") if path.is_symlink())


def _openers(root: Path) -> tuple[dict[str | None, str], bool]:
    """Node under /dev/vfio -> who has it open; and whether some process could not be read."""
    found: dict[str | None, str] = {}
    hidden = sysfs.link(root / "proc/self/ns/pid") not in (None, _HOSTS_PROCESSES)
    for process in sorted(root.glob("proc/[0-9]*")):
        try:
            for descriptor in (process / "fd").iterdir():
                if (target := _target(descriptor)).startswith("/dev/vfio/"):
                    found.setdefault(target.removeprefix("/dev/vfio/"), _describe(process))
        except PermissionError:
            hidden = True
        except OSError:  # It has just ended.
            continue
    return found, hidden


def _target(descriptor: Path) -> str:
    try:
        return str(descriptor.readlink())
    except FileNotFoundError:
        return ""


def _describe(process: Path) -> str:
    server = re.search(r"\0-uuid\0([0-9a-f-]{36})", sysfs.read(process / "cmdline") or "")
    name = (sysfs.label(sysfs.read(process / "comm")) or "unknown")[:32]
    who = f"process {process.name} ({name})"
    return f"the guest {server[1]}, {who}, has it open" if server else f"{who} has it open"
