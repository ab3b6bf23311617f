"""The block devices behind a PCI function, and whether the host is using any of them."""

import errno
import os
import re
from pathlib import Path

from accelyard.drivers import sysfs
from accelyard.drivers.sysfs import PciFunction


def is_storage(function: PciFunction) -> bool:
    return function.pci_class.startswith("01")


def block_devices(root: Path, function: PciFunction) -> list[str]:
    """Whole disks and their partitions, by name."""
    folder = root / "sys/class/block"
    targets = {path.name: path.readlink().parts for path in folder.glob("*") if path.is_symlink()}
    disks = set(namespaces(function))
    return sorted(
        name
        for name, parts in targets.items()
        if str(function.address) in parts or disks.intersection(parts[-2:])
    )


def namespaces(function: PciFunction) -> list[str]:
    """With multipath, a controller has `nvme0c1n1`, and the disk `nvme0n1` lies elsewhere."""
    names = (path.name for path in function.path.glob("nvme/nvme*/nvme*n*"))
    return sorted(re.sub("c[0-9]+n", "n", name) for name in names)


def why_in_use(root: Path, function: PciFunction) -> str | None:
    names = block_devices(root, function)
    if not names:
        return None
    # Process 1 has the host's own mounts, where the agent has been given fewer.
    tables = (sysfs.read(root / "proc" / pid / "mountinfo") or "" for pid in ("1", "self"))
    mounts = [
        line.split() for table in tables for line in table.splitlines() if line.count(" ") > 4
    ]
    swaps = (sysfs.read(root / "proc/swaps") or "").split()
    for name in names:
        folder = root / "sys/class/block" / name
        number = sysfs.read(folder / "dev")
        for fields in mounts:
            if fields[2] == number or f"/dev/{name}" in fields[5:]:
                return f"the host has {name} mounted on {sysfs.label(fields[4])}"
        if f"/dev/{name}" in swaps:
            return f"the host swaps on {name}"
        for holder in folder.glob("holders/*"):
            return f"the host has built {holder.name} on {name}"
    return next((f"the host has claimed {n}" for n in names if _is_claimed(root / "dev" / n)), None)


def _is_claimed(node: Path) -> bool:
    """The kernel's own test, which also knows ZFS, and mounts in other namespaces."""
    try:
        os.close(os.open(node, os.O_RDONLY | os.O_EXCL | os.O_NONBLOCK))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False
