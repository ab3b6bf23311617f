"""Erase an NVMe drive. Answers are read as the bytes that the NVMe specification lays down."""

import re
import struct
from pathlib import Path
from typing import NamedTuple

from accelyard.drivers import drives, sysfs
from accelyard.drivers.interface import DriverContext
from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import DriverError, Job

CRYPTO, BLOCK, ZEROES, SHRED = "crypto erase", "block erase", "write zeroes", "shred"
POLL_S = 1
_SANITIZE_ACTIONS = {CRYPTO: 4, BLOCK: 2}
_RUNNING = 2
# The second is for a drive that was asked to keep its blocks allocated, and did not.
_SUCCEEDED = (1, 4)


class Abilities(NamedTuple):
    methods: frozenset[str] = frozenset({SHRED})
    manages_namespaces: bool = False
    controller_id: int = 0
    capacity: int = 0


def controller(function: PciFunction) -> Path | None:
    """Its number changes whenever the drive comes back from a guest."""
    return next(function.path.glob("nvme/nvme*"), None)


def identify(context: DriverContext, function: PciFunction) -> Abilities:
    data = _binary(context, function, "id-ctrl", 4096)
    (controller_id,), (admin,), (sanitize,), (commands,) = (
        struct.unpack_from(form, data, offset)
        for form, offset in (("<H", 78), ("<H", 256), ("<I", 328), ("<H", 520))
    )
    methods = {CRYPTO: sanitize & 1, BLOCK: sanitize & 2, ZEROES: commands & 8, SHRED: 1}
    supported = frozenset(name for name, bit in methods.items() if bit)
    return Abilities(
        supported, bool(admin & 8), controller_id, int.from_bytes(data[280:296], "little")
    )


def erase(
    context: DriverContext, function: PciFunction, method: str, abilities: Abilities, job: Job
) -> None:
    if method in _SANITIZE_ACTIONS:
        _await_sanitize(context, function, job, "waiting for an earlier erase")
        job.run(
            "nvme", "sanitize", _node(context, function), f"--sanact={_SANITIZE_ACTIONS[method]}"
        )
        if (status := _await_sanitize(context, function, job, method)) not in _SUCCEEDED:
            raise DriverError(f"the drive says that its {method} failed (status {status})")
        return
    if abilities.manages_namespaces:
        _merge_namespaces(context, function, abilities, job)
    names = drives.namespaces(function)
    if not names:
        raise DriverError("the drive has no namespace to erase")
    # nvme-cli zeroes at most 65,536 blocks a call. The kernel sends the same command, for all.
    tool = ("blkdiscard", "--zeroout") if method == ZEROES else ("shred", "-n", "0", "--zero")
    for index, name in enumerate(names):
        job.progress(f"{method}: {name}", 100 * index // len(names))
        job.run(*tool, context.root / "dev" / name)


def _await_sanitize(context: DriverContext, function: PciFunction, job: Job, note: str) -> int:
    """The command only starts the erase, which then goes on even through a power cut."""
    while True:
        done, status = struct.unpack_from("<HH", _binary(context, function, "sanitize-log", 4))
        if status & 7 != _RUNNING:
            return int(status & 7)
        job.progress(note, done * 100 >> 16)
        job.sleep(POLL_S)


def _merge_namespaces(
    context: DriverContext, function: PciFunction, abilities: Abilities, job: Job
) -> None:
    """A holder may have left data in a namespace that it detached or deleted."""
    folders = [context.root / "sys/class/block" / name for name in drives.namespaces(function)]
    sizes = [512 * (sysfs.whole_number(sysfs.read(one / "size")) or 0) for one in folders]
    if sizes == [abilities.capacity]:
        return
    if not abilities.capacity:
        raise DriverError("the drive does not state its capacity, so some of it could be missed")
    block_sizes = (sysfs.read(folder / "queue/logical_block_size") for folder in folders)
    block = sysfs.whole_number(next(block_sizes, None)) or 512
    node, count = _node(context, function), abilities.capacity // block
    job.run("nvme", "delete-ns", node, "--namespace-id=0xffffffff")
    size = (f"--nsze={count}", f"--ncap={count}", f"--block-size={block}")
    made = re.search(r"nsid:\s*([0-9]+)", job.run("nvme", "create-ns", node, *size))
    if not made:
        raise DriverError("nvme create-ns did not name the new namespace")
    where = (f"--namespace-id={made[1]}", f"--controllers={abilities.controller_id}")
    job.run("nvme", "attach-ns", node, *where)
    job.run("nvme", "ns-rescan", node)
    while not _is_one_namespace(context, function, count * block):
        job.sleep(0.2)


def _is_one_namespace(context: DriverContext, function: PciFunction, size: int) -> bool:
    names = drives.namespaces(function)
    sectors = [sysfs.read(context.root / "sys/class/block" / name / "size") for name in names]
    return sectors == [str(size // 512)] and (context.root / "dev" / names[0]).exists()


def _node(context: DriverContext, function: PciFunction) -> Path:
    if folder := controller(function):
        return context.root / "dev" / folder.name
    raise DriverError(f"the drive is bound to {function.kernel_driver or 'no driver'}, not to nvme")


def _binary(context: DriverContext, function: PciFunction, command: str, least: int) -> bytes:
    data = context.tools.query("nvme", command, _node(context, function), "--output-format=binary")
    if len(data) < least:
        raise DriverError(f"nvme {command} gave only {len(data)} bytes")
    return data
