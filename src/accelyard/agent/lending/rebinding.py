"""Move PCI functions between kernel drivers. Each move may be repeated, from any state."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from accelyard.agent import device_nodes, processes
from accelyard.agent.attempt import InUse
from accelyard.agent.lending.ledger import Binding
from accelyard.drivers import DriverContext, DriverError, Job
from accelyard.drivers.sysfs import PciFunction

_GPU_DRIVERS = {"10de": "nvidia", "1002": "amdgpu"}
_GPU_CLASSES = ("03", "1200")
# Through the first process, since an agent in a pod has a /run of its own.
_PERSISTENCE_DAEMON = "proc/1/root/run/nvidia-persistenced/socket"
_LOCK_TRIES = 5


def binding_of(function: PciFunction) -> Binding:
    override = function.read("driver_override")
    return Binding(function.kernel_driver, override if override not in ("", "(null)") else None)


def has_host_driver(function: PciFunction) -> bool:
    return function.kernel_driver not in (None, "pci-stub") and not function.is_on_vfio


def driver_for_pods(function: PciFunction, listed: Mapping[str, str]) -> str | None:
    """Return the kernel driver that a lent function is to have, or None if the kernel chooses."""
    if named := listed.get(f"{function.vendor}:{function.product}"):
        return named
    if has_host_driver(function):
        return function.kernel_driver
    is_gpu = function.pci_class.startswith(_GPU_CLASSES)
    return _GPU_DRIVERS.get(function.vendor) if is_gpu else None


def group_of(
    host: DriverContext, card: PciFunction, offered: Collection[str], lent: Collection[str]
) -> list[PciFunction]:
    """Return the card's IOMMU group, the card first, or raise if any of it is not ours to move.

    `offered` has the addresses that some holder could be given, and `lent` those that are lent too.
    """
    if card.iommu_group is None:
        raise DriverError("it has no IOMMU group, so its driver is not changed: turn the IOMMU on")
    others = [
        function
        for function in host.pci.functions()
        if function.iommu_group == card.iommu_group
        and function.address != card.address
        and not function.is_bridge
    ]
    for other in others:
        address = str(other.address)
        is_part_of_card = other.address[:3] == card.address[:3] and address not in offered
        slots = (at.rpartition(".")[0] for at in lent)
        is_part_of_lent = address.rpartition(".")[0] in slots and address not in offered
        if not (is_part_of_card or is_part_of_lent or address in lent):
            raise DriverError(f"IOMMU group {card.iommu_group} also holds {address}, not lent")
    return [card, *others]


def to_host(host: DriverContext, function: PciFunction, driver: str | None, job: Job) -> None:
    """Give a function to that driver. With None the kernel chooses, and may choose none."""
    if driver:
        move(host, function, Binding(driver, driver), job)
    elif not has_host_driver(function):
        move(host, function, Binding(None, None), job)
        job.write(host.root / "sys/bus/pci/drivers_probe", str(function.address))


def move(host: DriverContext, function: PciFunction, wanted: Binding, job: Job) -> None:
    """Give a function that binding, and read it back."""
    address, drivers = str(function.address), host.root / "sys/bus/pci/drivers"
    if function.kernel_driver != wanted.driver:
        if wanted.driver and not (drivers / wanted.driver).is_dir():
            raise DriverError(f"the kernel driver {wanted.driver} is not loaded")
        if (function.path / "virtfn0").is_symlink():
            raise DriverError(f"{address} is split into virtual functions")
        # This comes first, so that no other driver can take the function while it has none.
        _override(function, wanted.driver or "none", job)
        if function.kernel_driver == "nvidia":
            _leave_nvidia(host, function, job)
        elif function.kernel_driver:
            job.write(function.path / "driver/unbind", address)
        if wanted.driver:
            job.write(drivers / wanted.driver / "bind", address)
        if (now := function.kernel_driver) != wanted.driver:
            raise DriverError(f"{address} is bound to {now or 'no driver'} after the change")
        if now == "nvidia":
            _set_persistence(host, address, "1", job)
    _override(function, wanted.override, job)


def _override(function: PciFunction, driver: str | None, job: Job) -> None:
    if binding_of(function).override != driver:
        job.write(function.path / "driver_override", driver or "")


def _leave_nvidia(host: DriverContext, function: PciFunction, job: Job) -> None:
    """Unbinding blocks in the kernel while anything has the card open, even a monitor."""
    address = str(function.address)
    _set_persistence(host, address, "0", job)
    nodes = device_nodes.of_host_drivers(host.root, [function], {})
    for pid in processes.scan(host.root, nodes).openers.get(address, ()):
        raise InUse(f"process {pid} ({processes.Process(host.root, pid).name}) has it open")
    lock = host.root / "proc/driver/nvidia/gpus" / address / "unbindLock"
    if lock.exists():
        _take_unbind_lock(lock, job)
    try:
        job.write(function.path / "driver/unbind", address)
    except DriverError:
        with suppress(OSError):  # While the lock is held, nothing can open the card.
            lock.write_text("0\n")
        raise


def _take_unbind_lock(lock: Path, job: Job) -> None:
    for _ in range(_LOCK_TRIES):
        lock.write_text("1\n")
        if lock.read_text().strip() == "1":
            return
        job.sleep(1)
    raise InUse("NVIDIA's driver says that it is still in use")


def _set_persistence(host: DriverContext, address: str, mode: str, job: Job) -> None:
    """The daemon keeps its cards open. If it does not let go, it is found among their users."""
    with suppress(DriverError, PermissionError):
        if (host.root / _PERSISTENCE_DAEMON).exists():
            job.run("nvidia-smi", "-i", address, "-pm", mode)
