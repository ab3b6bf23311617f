"""The kernel's side of a made-up MI300's compute partition modes."""

import errno
import os
import shutil
from pathlib import Path

from accelyard.model.hardware.pci import PciAddress
from accelyard.simulation.machine import Machine, write

# An MI308X has four compute dies, and an MI300X eight.
MI308X = {"SPX": 1, "DPX": 2, "CPX": 4}
_NODES = "sys/class/kfd/kfd/topology/nodes"


def support(machine: Machine, address: str) -> None:
    """Give a card that is in the compute topology the files that show and change its mode."""
    folder, count = machine.folder(address), len(_nodes(machine, address))
    write(folder / "available_compute_partition", ", ".join(MI308X))
    write(folder / "current_compute_partition", {n: name for name, n in MI308X.items()}[count])
    write(folder / "current_memory_partition", "NPS1")


def set_mode(machine: Machine, address: str, mode: str) -> None:
    """Do what a write to `current_compute_partition` does, and raise OSError where that fails."""
    if mode not in MI308X:
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    first, *others = nodes = _nodes(machine, address)
    facts, count = _properties(first), MI308X[mode]
    memory = _properties(first / "mem_banks/0")["size_in_bytes"] * len(nodes) // count
    facts["simd_count"] = facts["simd_count"] * len(nodes) // count
    for node in others:
        shutil.rmtree(node)
    for index in range(count):
        node = first
        if index:
            last = max(int(path.name) for path in first.parent.iterdir())
            node = Path(shutil.copytree(first, first.with_name(str(last + 1)), symlinks=True))
        own = {
            "location_id": facts["location_id"] | index,
            "drm_render_minor": 127 + int(node.name),
        }
        lines = (f"{name} {value}" for name, value in (facts | own).items())
        write(node / "properties", "\n".join(lines))
        write(node / "mem_banks/0/properties", f"size_in_bytes {memory}")
    write(machine.folder(address) / "current_compute_partition", mode)


def _nodes(machine: Machine, address: str) -> list[Path]:
    place = PciAddress.parse(address)
    nodes = sorted((machine.root / _NODES).iterdir(), key=lambda path: int(path.name))
    slot = place.bus << 5 | place.slot
    return [node for node in nodes if _properties(node).get("location_id", -1) >> 3 == slot]


def _properties(folder: Path) -> dict[str, int]:
    lines = (folder / "properties").read_text().splitlines()
    return {name: int(value) for name, value in map(str.split, lines)}
