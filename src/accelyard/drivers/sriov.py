"""Read and set how many virtual functions a PCI function has."""

from dataclasses import replace

from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import DriverError, Job
from accelyard.model.hardware import MAX_DEPLOYABLES
from accelyard.model.hardware.layouts import CardLayouts, Layout


def count(function: PciFunction) -> int:
    # Not `sriov_numvfs`: reading that blocks while the kernel waits for a guest to let go.
    return len(function.glob("virtfn*"))


def layouts(function: PciFunction) -> CardLayouts | None:
    """Describe the function, unless it has no SR-IOV or no host driver that could enable it."""
    most = function.number("sriov_totalvfs")
    if not (most and function.kernel_driver) or function.is_on_vfio:
        return None
    return CardLayouts(
        address=str(function.address),
        current=Layout(vfs=count(function)),
        max_vfs=min(most, MAX_DEPLOYABLES),
    )


def first_virtual_function(function: PciFunction) -> PciFunction | None:
    """Return the ids and the address that the first virtual function has, or would have."""
    if existing := function.virtual_functions():
        return existing[0]
    offset, product = function.number("sriov_offset"), function.read("sriov_vf_device")
    if offset is None or not product:
        return None
    _, bus, slot, number = function.address
    bus, rest = divmod((bus << 8 | slot << 3 | number) + offset, 256)
    address = function.address._replace(bus=bus, slot=rest >> 3, function=rest & 7)
    path = function.path.with_name(str(address))
    return replace(function, path=path, address=address, product=product.lower().zfill(4))


def set_count(function: PciFunction, wanted: int, job: Job) -> None:
    """Give the function that many virtual functions. Those that it has now are all removed."""
    if (now := count(function)) == wanted:
        return
    if now:  # The kernel refuses to go from one count straight to another.
        job.write(function.path / "sriov_numvfs", "0")
    if wanted:
        job.write(function.path / "sriov_numvfs", str(wanted))
    if (made := count(function)) != wanted:
        raise DriverError(f"{function.kernel_driver} made {made} virtual functions, not {wanted}")
