"""Made-up programs on a made-up machine, as /proc would show them."""

import shutil
from collections.abc import Iterable

from accelyard.simulation import mig
from accelyard.simulation.machine import Machine, account, point, write

# These ids start above those of the made-up guests.
_FIRST_PID = 2_000_000


def start(
    machine: Machine,
    *addresses: str,
    name: str = "python",
    user: str = "alice",
    uid: int = 1000,
    program: str | None = None,
    nodes: Iterable[str] = (),
) -> int:
    """Start a process that has these cards open, whichever their drivers, and return its id.

    `nodes` are further paths under /dev that it has open, such as those of a partition.
    """
    pid = max([_FIRST_PID, *(int(folder.name) for folder in machine.root.glob("proc/[0-9]*"))]) + 1
    folder = machine.root / "proc" / str(pid)
    write(folder / "comm", name[:15])
    write(folder / "status", f"Name:\t{name[:15]}\nPPid:\t1\n{account(machine.root, user, uid)}")
    (folder / "exe").symlink_to(program or f"/home/{user}/bin/{name}")
    (folder / "fd").mkdir()
    for descriptor, node in enumerate([*(_node(machine, at) for at in addresses), *nodes], 3):
        point(folder / "fd" / str(descriptor), machine.root / "dev" / node)
    if nodes:
        mig.forget_answers(machine.root)
    return pid


def stop(machine: Machine, pid: int) -> None:
    shutil.rmtree(machine.root / "proc" / str(pid))
    mig.forget_answers(machine.root)


def _node(machine: Machine, address: str) -> str:
    """Return the card's path under /dev. A card that was made without a node is given one."""
    folder = machine.folder(address)
    driver = (folder / "driver").resolve().name
    if "vfio" in driver:
        return f"vfio/{(folder / 'iommu_group').readlink().name}"
    if driver == "nvidia":
        return f"nvidia{mig.minor(machine.root, address)}"
    if disk := next(folder.glob("nvme/nvme*/nvme*n*"), None):
        return disk.name
    if not any(folder.glob("accel/*")):
        minor = len(list(machine.root.glob("sys/bus/pci/devices/*/accel/*")))
        write(folder / f"accel/accel{minor}/dev", f"261:{minor}")
    return f"accel/{next(folder.glob('accel/*')).name}"
