"""Read and set the compute partition mode of an MI300."""

import re

from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import DriverError, Job
from accelyard.model.hardware.layouts import MAX_MODES, CardLayouts, Layout, Mode
from accelyard.model.layouts.planning import WHOLE_MODE

_CURRENT = "current_compute_partition"
_MODE = re.compile(r"\b[A-Z]PX\b")
# CPX makes one partition of each compute die, and models differ in how many they have.
_PARTITIONS = {WHOLE_MODE: 1, "DPX": 2, "TPX": 3, "QPX": 4}


def layouts(function: PciFunction, partitions: int) -> CardLayouts | None:
    """Describe a card that has so many partitions now, if its kernel driver has modes for it."""
    current = function.read(_CURRENT) or ""
    listed = _MODE.findall(function.read("available_compute_partition") or "")[:MAX_MODES]
    if not (_MODE.fullmatch(current) and listed):
        return None
    memory = re.fullmatch("NPS([0-9])", function.read("current_memory_partition") or "")
    counts = {current: partitions or None} | _PARTITIONS
    # Older kernels also list the modes that have fewer partitions than the memory has.
    least = int(memory[1]) if memory else 1
    usable = [name for name in listed if (counts.get(name) or least) >= least]
    no_whole = f"it has no {WHOLE_MODE} mode" + (
        f" while its memory is {memory[0]}" if memory else ""
    )
    return CardLayouts(
        address=str(function.address),
        current=Layout(compute_partition=None if current == WHOLE_MODE else current),
        compute_partitions=tuple(
            Mode(name=name, partitions=counts.get(name)) for name in usable if name != WHOLE_MODE
        ),
        never_whole=None if WHOLE_MODE in usable else no_whole,
    )


def set_mode(function: PciFunction, layout: Layout, job: Job) -> None:
    if (current := function.read(_CURRENT)) is None:
        raise DriverError("its kernel driver has no compute partition modes")
    if current != (wanted := layout.compute_partition or WHOLE_MODE):
        job.write(function.path / _CURRENT, wanted)
