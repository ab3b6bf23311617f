"""Make a made-up machine show what is going on in it: its guests, and its cards' readings."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from accelyard.model.readings import Readings
from accelyard.simulation import faults, mediated
from accelyard.simulation.machine import OWN_FOLDER, Machine, write
from accelyard.simulation.tools import Toolbox, nvidia_smi


class Attachment(NamedTuple):
    address: str
    # The handle's UUID, which a mediated device takes as its name.
    uuid: str


def run_guests(machine: Machine, wanted: Mapping[str, Iterable[Attachment]]) -> None:
    """Run these VMs and no others. One that a crash left half started is started again."""
    running = machine.root / OWN_FOLDER / "running"
    for mark in running.glob("[!.]*"):
        if mark.name not in wanted:
            machine.stop_guest(mark.name)
            mark.unlink()
    for instance, attachments in wanted.items():
        if not (running / instance).exists():
            machine.stop_guest(instance)
            for attachment in attachments:
                machine.start_guest(instance, _prepared(machine, attachment))
            write(running / instance, "")


def show_readings(machine: Machine, measure: Callable[[str, str], Readings], sick: str) -> None:
    """Make each card show the readings that `measure` gives for its address and its model.

    A card that a guest has shows nothing.
    """
    cards, readings = machine.root / "sys/bus/pci/devices", {}
    for file in cards.glob("*/simulated"):
        readings[file.parent.name] = measure(file.parent.name, json.loads(file.read_text())["name"])
    if sick and not (machine.folder(sick) / "simulated_signs").exists():
        faults.cause(machine, sick, "remap.failed")
    nvidia_smi.prepare(Toolbox(machine.root), readings)
    for file in cards.glob("*/gpu_busy_percent"):
        now = measure(file.parent.name, "Instinct MI308X")
        for name, value, unit in (
            ("gpu_busy_percent", now.utilization_percent, 1),
            ("mem_info_vram_used", now.memory_used_mib, 1 << 20),
            ("hwmon/hwmon1/temp1_input", now.temperature_c, 1000),
            ("hwmon/hwmon1/power1_average", now.power_w, 10**6),
        ):
            write(file.parent / name, round((value or 0) * unit))


def _prepared(machine: Machine, attachment: Attachment) -> str:
    """Return the device that the guest opens, creating it first if it is a mediated device."""
    for kind in sorted(machine.folder(attachment.address).glob("mdev_supported_types/*")):
        if not (machine.root / "sys/bus/mdev/devices" / attachment.uuid).is_symlink():
            mediated.create(machine, attachment.address, kind.name, attachment.uuid)
        return attachment.uuid
    return attachment.address
