"""Move a made-up card between kernel drivers, as Linux would."""

import errno
import os
from pathlib import Path

from accelyard.simulation import mig
from accelyard.simulation.machine import OWN_FOLDER, Machine, point, write


def give_to(machine: Machine, address: str, driver: str) -> None:
    """Do as `driverctl set-override` does."""
    write(machine.folder(address) / "driver_override", driver)
    unbind(machine, address)
    bind(machine, address, driver)


def unbind(machine: Machine, address: str) -> None:
    """Take a function from its driver. The nodes that a host driver has made go with it."""
    link = machine.folder(address) / "driver"
    if not link.is_symlink():
        return
    driver = link.readlink().name
    (machine.root / "sys/bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
    # sysfs gives the next link another inode number, while a disk would reuse one that is free.
    (former := machine.root / OWN_FOLDER / "former-links").mkdir(parents=True, exist_ok=True)
    link.rename(former / str(link.lstat().st_ino))
    if driver != "vfio-pci":
        write(_kept(machine, address) / "driver", driver)
        _move_nodes(machine.folder(address), _kept(machine, address))
    mig.forget_answers(machine.root)


def bind(machine: Machine, address: str, driver: str) -> None:
    folder = machine.folder(address)
    if (folder / "driver").is_symlink():
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
    if _override(folder) not in (None, driver):
        raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))
    (target := machine.root / "sys/bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
    if driver != "vfio-pci":
        _move_nodes(_kept(machine, address), folder)
    point(folder / "driver", target)
    if driver == "nvidia":
        mig.minor(machine.root, address)
    mig.forget_answers(machine.root)


def probe(machine: Machine, address: str) -> None:
    """Give a function to the driver that its override names, or else to its last host driver."""
    last = _kept(machine, address) / "driver"
    driver = _override(machine.folder(address)) or (last.exists() and last.read_text().strip())
    if driver:
        bind(machine, address, driver)


def _override(folder: Path) -> str | None:
    file = folder / "driver_override"
    return file.read_text().strip().removeprefix("(null)") or None if file.exists() else None


def _kept(machine: Machine, address: str) -> Path:
    return machine.root / OWN_FOLDER / f"unbound-{address}"


def _move_nodes(source: Path, target: Path) -> None:
    for name in ("accel", "drm", "nvme"):
        if (source / name).exists():
            (source / name).rename(target / name)
