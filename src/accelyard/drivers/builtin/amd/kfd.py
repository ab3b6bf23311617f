"""Read the compute topology that AMD's kernel driver, and Hygon's, publish."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from accelyard.drivers import sysfs
from accelyard.model.hardware.pci import PciAddress

NODES = "sys/class/kfd/kfd/topology/nodes"
_MAX_COMPUTE_UNITS = 4096


class Node(NamedTuple):
    """A whole card, or one partition of it."""

    vendor: str
    product: str
    unique_id: int | None
    memory: int | None
    compute_units: int | None
    # The kernel's name for the node, as it appears in the folders of processes.
    gpu_id: int | None
    render_minor: int | None
    # Its place among the host's GPU nodes, by which ROCm counts. None if that is uncertain.
    position: int | None
    # Nodes that have the same are linked by xGMI.
    hive_id: int | None


def cards(root: Path) -> dict[PciAddress, list[Node]]:
    """Return each card's nodes, by the card's address.

    A partition has its number in the place of a function's, but it is not a PCI function.
    """
    gpus = defaultdict(list)
    folders = (root / NODES).glob("*")
    position, counted = -1, True
    for folder in sorted(folders, key=lambda path: (len(path.name), path.name)):
        facts = _properties(folder)
        counted &= "simd_count" in facts
        if not facts.get("simd_count"):  # This node is a CPU.
            continue
        position += 1
        if "location_id" not in facts:
            continue
        place = facts["location_id"]
        banks = [_properties(bank).get("size_in_bytes", 0) for bank in folder.glob("mem_banks/*")]
        per_unit = facts.get("simd_per_cu")
        units = facts["simd_count"] // per_unit if per_unit else 0
        address = PciAddress(
            domain=facts.get("domain", 0), bus=place >> 8 & 255, slot=place >> 3 & 31, function=0
        )
        gpus[address].append(
            Node(
                vendor=f"{facts.get('vendor_id', 0):04x}",
                product=f"{facts.get('device_id', 0):04x}",
                unique_id=facts.get("unique_id") or None,
                memory=sum(banks) or None,
                compute_units=units if 0 < units <= _MAX_COMPUTE_UNITS else None,
                gpu_id=sysfs.whole_number(sysfs.read(folder / "gpu_id")),
                render_minor=facts.get("drm_render_minor"),
                position=position if counted else None,
                hive_id=facts.get("hive_id") or None,
            )
        )
    return dict(gpus)


def users(root: Path) -> dict[int | None, set[int]] | None:
    """Return the processes with a queue or memory on each node, by the node's `gpu_id`.

    Return None if the kernel keeps no such list. Anyone may read the list. A process has a memory
    file for every node, whether it uses the node or not.
    """
    if not (folder := root / "sys/class/kfd/kfd/proc").is_dir():
        return None
    pids = defaultdict(set)
    for process in folder.glob("*"):
        if pid := sysfs.whole_number(process.name):
            with suppress(OSError):  # It has just ended.
                ids = [sysfs.read(path) for path in process.glob("queues/*/gpuid")]
                sizes = {path.name[5:]: sysfs.read(path) for path in process.glob("vram_*")}
                for gpu_id in (*ids, *(gpu for gpu in sizes if sysfs.whole_number(sizes[gpu]))):
                    pids[sysfs.whole_number(gpu_id)].add(pid)
    return pids


def _properties(folder: Path) -> dict[str, int]:
    lines = (line.partition(" ") for line in (sysfs.read(folder / "properties") or "").splitlines())
    pairs = ((name, sysfs.whole_number(value.strip())) for name, _, value in lines)
    return {name: value for name, value in pairs if value is not None}
