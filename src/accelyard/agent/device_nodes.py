"""Find the device nodes through which a program reaches a PCI function or a mediated device."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from accelyard.drivers import sysfs
from accelyard.drivers.activity import Activity
from accelyard.drivers.builtin import ascend
from accelyard.drivers.builtin.amd import kfd
from accelyard.drivers.storage import drives
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.hardware import Handle

_NVIDIA_MAJOR = 195
# Higher minor numbers belong to the driver itself, and not to a card.
_NVIDIA_MINORS = range(254)
_ASCEND_NUMBERS = range(64)
_DRM_MAJOR = 226
# This maps a class's folder in sysfs to its folder under /dev.
_FOLDERS = {"drm": "dri/", "accel": "accel/", "infiniband_verbs": "infiniband/"}
# These folders are not searched. They are large and have no node, or their nodes serve clocks,
# sensors, screens and management, or they belong to another device.
_NOT_SEARCHED = re.compile(
    r"power|link|msi_irqs|net|hwmon|ptp|graphics|ip_discovery|ras|mq|queue|infiniband|i2c-.*"
    r"|card\d+-.*|.*control.*|mdev_supported_types|vfio-dev|.*:.*:.*|[0-9a-f-]{36}"
)
_MAX_DEPTH = 4


class Number(NamedTuple):
    """The number by which the kernel knows a device node."""

    is_block: bool
    major: int
    minor: int


class Node(NamedTuple):
    # The node's usual path under /dev. A container may change the path, but not the number.
    name: str
    number: Number | None


def of_vfio(root: Path, device: Path) -> list[Node]:
    """Return the VFIO nodes of a device.

    `device` is the sysfs folder of a function that is bound to VFIO, or of a mediated device.
    """
    nodes = [
        Node(f"vfio/devices/{folder.name}", _number(folder))
        for folder in sysfs.glob(device, "vfio-dev/*")
    ]
    if group := sysfs.link(f"{device}/iommu_group"):
        for name in (group, f"noiommu-{group}"):
            nodes.append(Node(f"vfio/{name}", _number(f"{root}/sys/class/vfio/{name}")))
    return nodes


def of_host_drivers(
    root: Path, functions: list[PciFunction], activity: Mapping[str, Activity]
) -> dict[str, list[Node]]:
    """Return each function's nodes under the host's drivers, by address.

    A function with no node is left out.
    """
    by_address: dict[str, list[Node]] = defaultdict(list)
    topology = kfd.cards(root)
    for function in functions:
        nodes = by_address[str(function.address)]
        nodes += _below(function.path, _MAX_DEPTH)
        if drives.is_storage(function):
            nodes += _disks(root, function)
        # A partition's render node belongs to a platform device, and is not below its card.
        for minor in filter(None, (n.render_minor for n in topology.get(function.address, ()))):
            nodes.append(_render_node(minor))
    for address, node in (*_nvidia(root, functions, activity), *_ascend(root, functions)):
        by_address[address].append(node)
    return {address: nodes for address, nodes in by_address.items() if nodes}


def of_partitions(
    root: Path,
    cards: list[PciFunction],
    partitions: Mapping[str, Iterable[Handle]],
    activity: Mapping[str, Activity],
) -> dict[str, list[Node]]:
    """Return the nodes that reach each partition and none of its siblings, by its handle's id.

    `partitions` has the handles of each card, by its address.
    """
    nodes: dict[str, list[Node]] = defaultdict(list)
    for handle in (handle for handles in partitions.values() for handle in handles):
        if (minor := handle.info.get("render_minor", "")).isdecimal():
            nodes[handle.info["id"]].append(_render_node(int(minor)))
    minors = [pair for pair in _nvidia_minors(root, cards, activity) if pair[0] in partitions]
    capabilities = _mig_capabilities(root) if minors else {}
    for address, number in minors:
        for info in (handle.info for handle in partitions[address]):
            instance, known = f"gi{info.get('gpu_instance')}", capabilities.get(number, {})
            paths = (f"{instance}/access", f"{instance}/ci{info.get('compute_instance')}/access")
            nodes[info["id"]] += (known[path] for path in paths if path in known)
    return dict(nodes)


def _render_node(minor: int) -> Node:
    return Node(f"dri/renderD{minor}", Number(is_block=False, major=_DRM_MAJOR, minor=minor))


def _below(folder: Path, depth: int) -> Iterator[Node]:
    """Yield the nodes under a sysfs folder. The kernel gives each node's folder a `dev` file."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and not _NOT_SEARCHED.fullmatch(entry.name):
                child = folder / entry.name
                if (number := _number(child)) or folder.name in _FOLDERS:
                    yield Node(_FOLDERS.get(folder.name, "") + entry.name, number)
                if depth > 1:
                    yield from _below(child, depth - 1)


def _disks(root: Path, function: PciFunction) -> Iterator[Node]:
    """Yield the nodes of a function's disks.

    With multipath, a namespace's two nodes lie under its subsystem, not its controller.
    """
    for name in drives.block_devices(root, function):
        yield Node(name, _number(root / "sys/class/block" / name, is_block=True))
    for name in drives.namespaces(function):
        generic = name.replace("nvme", "ng")
        yield Node(generic, _number(root / "sys/class/nvme-generic" / generic))


def _nvidia(
    root: Path, functions: list[PciFunction], activity: Mapping[str, Activity]
) -> Iterator[tuple[str, Node]]:
    minors = list(_nvidia_minors(root, functions, activity))
    capabilities = _mig_capabilities(root) if minors else {}
    for address, number in minors:
        yield (
            address,
            Node(f"nvidia{number}", Number(is_block=False, major=_NVIDIA_MAJOR, minor=number)),
        )
        yield from ((address, node) for node in capabilities.get(number, {}).values())


def _nvidia_minors(
    root: Path, functions: list[PciFunction], activity: Mapping[str, Activity]
) -> Iterator[tuple[str, int]]:
    cards = [
        str(function.address)
        for function in functions
        if function.kernel_driver == "nvidia" and not function.is_virtual_function
    ]
    if not cards:
        return
    known = {address: [card.minor] for address, card in activity.items() if card.minor is not None}
    for folder in sysfs.glob(root, "proc/driver/nvidia/gpus/*"):
        if minor := re.search(r"Device Minor:\s*(\d+)", sysfs.read(folder / "information") or ""):
            known[folder.name.lower()] = [int(minor[1])]
    yield from _numbered(cards, known, _NVIDIA_MINORS)


def _mig_capabilities(root: Path) -> Mapping[int, Mapping[str, Node]]:
    """Return the MIG capability nodes, by the card's minor number and a path like `gi1/access`.

    A program opens the ones that belong to its MIG instance.
    """
    table = sysfs.read(root / "proc/driver/nvidia-caps/mig-minors") or ""
    major = re.search(r"(\d+) nvidia-caps$", sysfs.read(root / "proc/devices") or "", re.MULTILINE)
    return _parse_mig_minors(table, int(major[1]) if major else None)


@lru_cache(1)
def _parse_mig_minors(table: str, major: int | None) -> Mapping[int, Mapping[str, Node]]:
    """Parse the driver's table, which has over 4,000 lines and changes only with the driver."""
    nodes: dict[int, dict[str, Node]] = defaultdict(dict)
    for card, path, minor in re.findall(r"gpu(\d+)/(\S+) (\d+)", table):
        number = None if major is None else Number(is_block=False, major=major, minor=int(minor))
        nodes[int(card)][path] = Node(f"nvidia-caps/nvidia-cap{minor}", number)
    return dict(nodes)


def _ascend(root: Path, functions: list[PciFunction]) -> Iterator[tuple[str, Node]]:
    chips = {
        str(function.address): ascend.chip_numbers(function)
        for function in functions
        if (function.vendor, function.pci_class) == ("19e5", "1200") and function.kernel_driver
    }
    for address, number in _numbered(chips, chips, _ASCEND_NUMBERS):
        yield address, Node(name := f"davinci{number}", _number_of_node(root / "dev" / name))


def _numbered(
    addresses: Iterable[str], known: Mapping[str, list[int]], possible: range
) -> Iterator[tuple[str, int]]:
    """Yield each card's address with each number that its node may have.

    A card whose number is unknown may have any number that no other card has.
    """
    unused = set(possible).difference(*known.values())
    for address in addresses:
        yield from ((address, number) for number in known.get(address) or unused)


def _number(folder: Path | str, *, is_block: bool = False) -> Number | None:
    match = re.fullmatch(r"([0-9]{1,9}):([0-9]{1,9})", sysfs.read(f"{folder}/dev") or "")
    if not match:
        return None
    is_block = is_block or os.access(f"{folder}/size", os.F_OK)
    return Number(is_block=is_block, major=int(match[1]), minor=int(match[2]))


def _number_of_node(path: Path) -> Number | None:
    with suppress(OSError):
        if stat.S_ISCHR((facts := path.stat()).st_mode):
            return Number(
                is_block=False, major=os.major(facts.st_rdev), minor=os.minor(facts.st_rdev)
            )
    return None
