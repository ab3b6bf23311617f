"""The MIG mode and instances of a made-up NVIDIA card."""

import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from accelyard.model.hardware import mig
from accelyard.model.hardware.mig import MigProfile
from accelyard.model.hardware.mig_models import known_profiles
from accelyard.simulation.machine import OWN_FOLDER, Machine, write

# What the simulated nvidia-smi has stored of its answers. Any change of a card makes them stale.
ANSWERS = f"{OWN_FOLDER}/nvidia-smi"
# For each size in slots, the id of the GPU instance at each start. The driver reuses them.
_IDS = {8: {0: 0}, 4: {0: 1, 4: 2}, 2: {0: 3, 2: 4, 4: 5, 6: 6}, 1: {n: 7 + n for n in range(7)}}
# The driver numbers its capability nodes for this many instances on each card, and in each of them.
_GPU_INSTANCES, _COMPUTE_INSTANCES = 15, 8
_FIRST_CAPABILITY, _CAPABILITY_MAJOR = 3, 508


class Instance(Struct):
    profile: MigProfile
    start: int
    has_compute_instance: bool = True
    # It is new each time that the instance is made.
    uuid: str = msgspec.field(default_factory=lambda: f"MIG-{uuid.uuid4()}")

    @property
    def id(self) -> int:
        return _IDS[self.profile.size][self.start]


class State(Struct):
    enabled: bool = False
    pending: bool = False
    instances: list[Instance] = []


class Gpu:
    """A card on NVIDIA's driver. Change its `state`, and then call `save`."""

    def __init__(self, machine: Machine, address: str) -> None:
        self.machine, self.address = machine, address
        folder = machine.folder(address)
        self.facts = json.loads((folder / "simulated").read_text())
        self.profiles = known_profiles((folder / "device").read_text().strip().removeprefix("0x"))
        self._file = folder / "simulated_mig"
        self.state = State()
        with suppress(FileNotFoundError):
            self.state = msgspec.json.decode(self._file.read_bytes(), type=State)

    @property
    def is_ampere(self) -> bool:
        """Whether a change of mode resets the card, and the mode outlives a reboot."""
        return "A100" in self.facts["name"]

    @property
    def layout(self) -> list[mig.MigInstance]:
        return [instance.profile.at(instance.start) for instance in self.state.instances]

    def save(self) -> None:
        self.state.instances.sort(key=lambda instance: instance.id)
        write(self._file, msgspec.json.encode(self.state).decode())
        minor(self.machine.root, self.address)
        _list_capabilities(self.machine.root)
        forget_answers(self.machine.root)

    def nodes(self, instance: Instance) -> list[str]:
        """Return the paths under /dev that a program opens to use the instance, beside the card."""
        first = _capability(minor(self.machine.root, self.address), instance.id)
        return [f"nvidia-caps/nvidia-cap{number}" for number in (first, first + 1)]

    def users(self, instance: Instance | None = None) -> list[int]:
        """Return the processes that have the instance open or, with None, the card."""
        card = f"nvidia{minor(self.machine.root, self.address)}"
        node = f"/dev/{self.nodes(instance)[0] if instance else card}"
        pids = set()
        for link in self.machine.root.glob("proc/[0-9]*/fd/*"):
            with suppress(OSError):  # The process has just ended.
                if str(link.readlink()).endswith(node):
                    pids.add(int(link.parent.parent.name))
        return sorted(pids)


def gpus(machine: Machine) -> Iterator[Gpu]:
    for file in sorted(machine.root.glob("sys/bus/pci/devices/*/simulated")):
        yield Gpu(machine, file.parent.name)


def cut(machine: Machine, address: str, *names: str) -> None:
    """Put the card in MIG mode with instances of these profiles, as an operator would by hand."""
    gpu = Gpu(machine, address)
    instances = [
        Instance(profile=mig.find_profile(gpu.profiles, placed.profile), start=placed.start)
        for placed in mig.place(gpu.profiles, names)
    ]
    gpu.state = State(enabled=True, pending=True, instances=instances)
    gpu.save()


def reset(machine: Machine, address: str) -> None:
    """Lose the card's instances, and take up its pending mode, as a reset does."""
    if (machine.folder(address) / "simulated_mig").exists():
        gpu = Gpu(machine, address)
        gpu.state = State(enabled=gpu.state.pending, pending=gpu.state.pending)
        gpu.save()


def reboot(machine: Machine) -> None:
    """Lose every card's instances. Only an A100 remembers its mode."""
    for gpu in gpus(machine):
        if gpu.state != State():
            mode = gpu.is_ampere and gpu.state.pending
            gpu.state = State(enabled=mode, pending=mode)
            gpu.save()


def forget_answers(root: Path) -> None:
    for file in root.glob(f"{ANSWERS}.*answer*"):
        file.unlink(missing_ok=True)


def minor(root: Path, address: str) -> int:
    """Return the N of the card's /dev/nvidiaN. Cards that have none yet are given one."""
    cards = root / "proc/driver/nvidia/gpus"
    for card in sorted(root.glob("sys/bus/pci/devices/*")):
        if (card / "driver").resolve().name == "nvidia" and not (cards / card.name).exists():
            number = len(list(cards.glob("*")))
            write(cards / card.name / "information", f"Device Minor: \t {number}")
    return int((cards / address / "information").read_text().split()[-1])


def _capability(card: int, instance: int) -> int:
    return _FIRST_CAPABILITY + (card * _GPU_INSTANCES + instance) * (1 + _COMPUTE_INSTANCES)


def _list_capabilities(root: Path) -> None:
    if (table := root / "proc/driver/nvidia-caps/mig-minors").exists():
        return
    lines = ["config 1", "monitor 2"]
    for card in range(16):
        for instance in range(_GPU_INSTANCES):
            path, first = f"gpu{card}/gi{instance}", _capability(card, instance)
            lines.append(f"{path}/access {first}")
            lines += (f"{path}/ci{n}/access {first + 1 + n}" for n in range(_COMPUTE_INSTANCES))
    write(table, "\n".join(lines))
    write(root / "proc/devices", f"Character devices:\n{_CAPABILITY_MAJOR} nvidia-caps")
