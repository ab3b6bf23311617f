"""Find the block devices behind a PCI function, and the other functions of the same drive."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path

from accelyard.drivers import sysfs
from accelyard.drivers.sysfs import PciFunction

NVME_CLASS = "0108"
# Mass storage, flash, CXL memory, SD cards and Fibre Channel.
_STORAGE_CLASSES = ("01", "0501", "0502", "0805", "0c04")
_NAMESPACE = re.compile("(nvme[0-9]+)(?:c[0-9]+)?(n[0-9]+)")


def is_storage(function: PciFunction) -> bool:
    return function.pci_class.startswith(_STORAGE_CLASSES)


def controller(function: PciFunction) -> Path | None:
    """Return its NVMe controller's folder, whose number changes with each return from a guest."""
    return next(iter(function.glob("nvme/nvme*")), None)


def serial(function: PciFunction) -> str | None:
    """Return the drive's own serial. The PCIe one would make it seem to be another drive."""
    folder = controller(function)
    return sysfs.identifier(sysfs.read(folder / "serial")) if folder else None


def namespaces(function: PciFunction) -> list[str]:
    """Return the disks that are attached to the function's own NVMe controller."""
    return sorted(_disks(function.glob("nvme/nvme*/nvme*")))


def user_space_nodes(function: PciFunction) -> list[str]:
    """Return the nodes through which a program such as SPDK drives storage, with no disk shown."""
    return [path.name for path in function.glob("uio/uio*")] if is_storage(function) else []


def block_devices(root: Path, function: PciFunction) -> list[str]:
    """Return the names of its disks and their partitions."""
    return BlockDevices(root).behind(function)


class BlockDevices:
    """A snapshot of the host's disks, partitions and volumes, each by its name in the kernel."""

    def __init__(self, root: Path) -> None:
        self.root = root
        # These are cached, since each is asked again for every port and virtual function of a
        # drive.
        self.behind = cache(self._behind)
        self.other_nodes = cache(self._other_nodes)
        self._port = cache(_physical)
        self._interfaces = cache(self._stacked_interfaces)
        self._subsystem_ids = cache(self._read_subsystem_ids)

    @cached_property
    def folders(self) -> dict[str, Path]:
        links = (*sysfs.glob(self.root, "sys/block/*"), *sysfs.glob(self.root, "sys/class/block/*"))
        return {link.name: Path(os.path.realpath(link)) for link in links}

    def read(self, name: str, file: str) -> str | None:
        return sysfs.read(self._folder(name) / file)

    def entries(self, name: str, folder: str) -> list[str]:
        return sorted(path.name for path in self._folder(name).glob(f"{folder}/*"))

    def partitions(self, disk: str) -> list[str]:
        return [name for name in self._below.get(disk, []) if self.disk_of(name) == disk != name]

    def disk_of(self, name: str) -> str:
        """Return a partition's disk, or else the name itself."""
        parent = self._folder(name).parent.name
        return parent if parent in self.folders else name

    def _behind(self, function: PciFunction) -> list[str]:
        """Return the disks and partitions that the function reaches, or that its erase would."""
        # The function's disks lie in sysfs below folders with these names.
        ancestors = {str(function.address), *self._iscsi_hosts(function)}
        disks = set()
        for folder in self._controllers(function):
            disks |= _disks(folder.glob("nvme*"))
            for subsystem in self._subsystems_of(folder):
                disks |= _disks(subsystem.glob("nvme*"))
        disks.update(*(self._below.get(ancestor, []) for ancestor in ancestors))
        return sorted(disks.union(*map(self.partitions, disks)))

    def _other_nodes(self, function: PciFunction) -> list[str]:
        """Return the character devices through which a program can use the same storage."""
        disks = filter(_NAMESPACE.fullmatch, self.behind(function))
        return [
            *(folder.name for folder in self._controllers(function)),
            *(disk.replace("nvme", "ng") for disk in disks),
            *user_space_nodes(function),
            *(path.name for path in self._scsi_nodes if str(function.address) in path.parts),
        ]

    def same_drive(
        self, function: PciFunction, functions: Iterable[PciFunction]
    ) -> list[PciFunction]:
        """Return the other ports and virtual functions of an NVMe drive."""
        if function.pci_class != NVME_CLASS:
            return []
        drives = [other for other in functions if other.pci_class == NVME_CLASS]
        port = self._port(function)
        return [
            other
            for other in drives
            if other.address != function.address and self._is_same_drive(port, self._port(other))
        ]

    def _is_same_drive(self, first: PciFunction, second: PciFunction) -> bool:
        if first.address == second.address:
            return True
        if self._subsystem_ids(first) and self._subsystem_ids(second):
            return bool(self._subsystem_ids(first) & self._subsystem_ids(second))
        # Of a port that another driver has, only PCI can be read.
        alike = (first.vendor, first.product) == (second.vendor, second.product)
        same_serial = first.serial is not None and first.serial == second.serial
        return alike and (same_serial or first.address[:3] == second.address[:3])

    def _read_subsystem_ids(self, function: PciFunction) -> set[str]:
        """Return the ids that every controller of one NVMe subsystem has, and no other."""
        if not (folder := controller(function)):
            return set()
        name = sysfs.read(folder / "subsysnqn")
        if not name and (number := sysfs.identifier(sysfs.read(folder / "serial"))):
            name = f"{sysfs.read(folder / 'model')} {number}"
        subsystems = (subsystem.name for subsystem in self._subsystems_of(folder))
        return {*subsystems, *_disks(folder.glob("nvme*")), *filter(None, [name])}

    def _subsystems_of(self, folder: Path) -> list[Path]:
        return [path for path in self._subsystems if os.path.lexists(path / folder.name)]

    @cached_property
    def _below(self) -> dict[str, list[str]]:
        """The block devices below each folder in sysfs, by the folder's name."""
        below = defaultdict(list)
        for name, folder in self.folders.items():
            for part in set(folder.parts):
                below[part].append(name)
        return below

    @cached_property
    def _all_controllers(self) -> list[Path]:
        return self._class("nvme")

    @cached_property
    def _scsi_nodes(self) -> list[Path]:
        return [*self._class("scsi_generic"), *self._class("scsi_tape")]

    def _class(self, name: str) -> list[Path]:
        return [
            Path(os.path.realpath(link)) for link in sysfs.glob(self.root, f"sys/class/{name}/*")
        ]

    @cached_property
    def _subsystems(self) -> list[Path]:
        return list(sysfs.glob(self.root, "sys/class/nvme-subsystem/*"))

    def _controllers(self, function: PciFunction) -> list[Path]:
        """Return its own NVMe controllers, those in its VMD domain, and those behind its ports."""
        ports = map(sysfs.read, function.glob("host*/fc_host/host*/port_name"))
        endings = (
            *(f"host_iface={name}" for name in self._interfaces(function)),
            *(f":pn-{name}" for name in ports if name),
        )
        controllers = {folder.name: folder for folder in function.glob("nvme/nvme*")}
        for folder in self._all_controllers:
            fields = (sysfs.read(folder / "address") or "").split(",") if endings else []
            if str(function.address) in folder.parts or any(f.endswith(endings) for f in fields):
                controllers.setdefault(folder.name, folder)
        return list(controllers.values())

    def _iscsi_hosts(self, function: PciFunction) -> list[str]:
        """Return the SCSI hosts that are bound to its ports, or all if the host boots by it."""
        boot_links = sysfs.glob(self.root, "sys/firmware/ibft/ethernet*/device")
        boots = str(function.address) in map(sysfs.link, boot_links)
        return [
            host.name
            for host in sysfs.glob(self.root, "sys/class/iscsi_host/*")
            if boots or sysfs.read(host / "netdev") in self._interfaces(function)
        ]

    def _stacked_interfaces(self, function: PciFunction) -> set[str]:
        """Return its network interfaces, and the bonds, VLANs and bridges that lie on them."""
        seen: set[str] = set()
        pending = function.interfaces()
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                uppers = (self.root / "sys/class/net" / name).glob("upper_*")
                pending += (link.name.removeprefix("upper_") for link in uppers)
        return seen

    def _folder(self, name: str) -> Path:
        return self.folders.get(name, self.root / "sys/class/block" / name)


def _disks(paths: Iterable[Path]) -> set[str]:
    """Return the names of the NVMe disks that these sysfs entries stand for.

    With multipath, a controller has `nvme0c1n1`, and the disk `nvme0n1` lies elsewhere.
    """
    matches = (_NAMESPACE.fullmatch(path.name) for path in paths)
    return {match[1] + match[2] for match in matches if match}


def _physical(function: PciFunction) -> PciFunction:
    return function.parent or function
