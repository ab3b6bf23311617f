"""Faults to plant in a copy of the source, one of each kind. No seed sets any of them off."""

import shutil
from pathlib import Path
from typing import NamedTuple

import accelyard

SOURCE = Path(accelyard.__file__).parent


class Plant(NamedTuple):
    target: str
    file: str
    sound: str
    faulty: str
    # How its finding begins.
    caught_as: str


PLANTS = {
    "another exception": Plant(
        "hami-pods", "kubernetes/hami_pods.py", "len(parts) < 4", "len(parts) < 3", "IndexError"
    ),
    "a wrong value": Plant(
        "xclbin", "drivers/builtin/bitstreams.py", "(3, 12, 13, 24)", "(3, 12, 13)", "Broken"
    ),
    "a hang": Plant(
        "kernel-lines",
        "agent/health/log_lines.py",
        r'r"(?: |\\x0aNVRM: )+"',
        r'r"(?: +|\\x0aNVRM: )+"',
        "TooSlow",
    ),
    "runaway memory": Plant(
        "gbs",
        "drivers/builtin/bitstreams.py",
        "if not 1 <= length <= MAX_GBS_JSON:",
        "if not 1 <= len(bytes(length)) <= MAX_GBS_JSON:",
        "MemoryError",
    ),
}


def faulty_copy(folder: Path) -> None:
    """Write the package `accelyard` into the folder, with every fault in it."""
    copy = shutil.copytree(SOURCE, folder / SOURCE.name)
    for plant in PLANTS.values():
        file = copy / plant.file
        file.write_text(file.read_text().replace(plant.sound, plant.faulty))
