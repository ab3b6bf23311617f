"""The compute topology that AMD's kernel driver, and Hygon's, publish."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from accelyard.drivers import sysfs
from accelyard.model.pci import PciAddress


class Node(NamedTuple):
    """A whole card, or one partition of it."""

    vendor: str
    product: str
    unique_id: int | None
    memory: int | None
    compute_units: int | None


def cards(root: Path) -> dict[PciAddress, list[Node]]:
    """A partition has its number where a function's would be, but is no PCI function."""
    found = defaultdict(list)
    folders = root.glob("sys/class/kfd/kfd/topology/nodes/*")
    for folder in sorted(folders, key=lambda one: (len(one.name), one.name)):
        facts = _properties(folder)
        if not facts.get("simd_count") or "location_id" not in facts:  # A CPU.
            continue
        place = facts["location_id"]
        banks = [_properties(bank).get("size_in_bytes", 0) for bank in folder.glob("mem_banks/*")]
        per_unit = facts.get("simd_per_cu")
        found[PciAddress(facts.get("domain", 0), place >> 8 & 255, place >> 3 & 31, 0)].append(
            Node(
                f"{facts.get('vendor_id', 0):04x}",
                f"{facts.get('device_id', 0):04x}",
                facts.get("unique_id") or None,
                sum(banks) or None,
                facts["simd_count"] // per_unit if per_unit else None,
            )
        )
    return dict(found)


def _properties(folder: Path) -> dict[str, int]:
    lines = (line.partition(" ") for line in (sysfs.read(folder / "properties") or "").splitlines())
    pairs = ((name, sysfs.whole_number(value.strip())) for name, _, value in lines)
    return {name: value for name, value in pairs if value is not None}
