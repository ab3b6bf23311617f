"""The hosts: made-up sysfs trees, which real agents read."""

import shlex
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from accelyard.simulation import cards, mig, processes
from accelyard.simulation.machine import A100, H100, HOST_BRIDGE, Machine
from accelyard.simulation.tools import Toolbox
from chaos.history import Card, History, Reshaped

HOSTS = ("host1", "host2", "host3")
DRIVERS = "nvidia_gpu_driver,intel_nic_driver,fake_driver"
# Lent cards stay on VFIO. Each move to NVIDIA's driver would start the simulated tools many times.
HOST_DRIVERS = f"{A100.vendor}:{A100.product}=vfio-pci"
MIG_PROFILES = {"3g.40gb": 4, "2g.20gb": 2}
WATCH_S = 0.1


def _card(host: str, address: str, kind: str, parts: dict[str, tuple[int, ...]]) -> Card:
    return Card(f"{host}_{address}", host, address, kind, 1, parts=parts)


def _nic(host: str) -> Card:
    functions = {f"{host} 0000:5e:00.{4 + n}": (n,) for n in range(4)}
    whole = {f"{host} 0000:5e:00.0": (0, 1, 2, 3)}
    return _card(host, "0000:5e:00.0", "CUSTOM_NIC", {**whole, **functions})


def _h100(host: str) -> Card:
    instances = {
        f"{host} 0000:af:00.0/{profile}/{start}": tuple(range(start, start + size))
        for profile, size in MIG_PROFILES.items()
        for start in range(0, 8, size)
    }
    return _card(host, "0000:af:00.0", "PGPU", {f"{host} 0000:af:00.0": (*range(8),), **instances})


GPUS = [
    _card(host, f"0000:{bus}:00.0", "PGPU", {})
    for host in HOSTS
    for bus in ("1a", "1b", "3d", "3e", "88", "89")
]
FPGAS = [Card(f"{host}_FakeDevice", host, "0000:0c:00.0", "FPGA", 16) for host in HOSTS]
NICS = [_nic(host) for host in HOSTS[:2]]
MIG_CARD = _h100(HOSTS[2])
RESHAPED = [*NICS, MIG_CARD]
CARDS = {card.name: card for card in (*GPUS, *FPGAS, *RESHAPED)}
# By host and PCI address, which may be that of a virtual function.
NAMES = {
    (card.host, handle.split()[1]): name
    for name, card in CARDS.items()
    for handle in (card.handle, *card.parts)
}
# An agent asks nvidia-smi several things in each pass. Starting Python for each answer would be
# most of a run's CPU, so this keeps them for as long as the card stays as it is.
_REMEMBERING = """#!/bin/sh
case "$*" in *-cgi*|*-cci*|*-dgi*|*-dci*|*"-mig "*) exec {tool} "$@";; esac
read -r before < {state}
stored={answers}/$(echo "$before $*" | cksum)
cat "$stored" 2>/dev/null && exit
answer=$({tool} "$@") || {{ status=$?; echo "$answer"; exit $status; }}
read -r after < {state}
[ "$before" != "$after" ] || {{ echo "$answer" > "$stored.$$" && mv "$stored.$$" "$stored"; }}
echo "$answer"
"""


class Hardware:
    def __init__(self, folder: Path) -> None:
        self.machines = {host: Machine(folder / host) for host in HOSTS}
        self.unplugged: set[str] = set()
        # How many programs have each card open. Such a card is not unplugged.
        self.opened: Counter[str] = Counter()
        self._lock = threading.Lock()
        for machine in self.machines.values():
            machine.plug("0000:00:00.0", HOST_BRIDGE)
            Toolbox(machine.root).install("tee")
        for card in GPUS:
            self.machines[card.host].plug(card.address, A100, driver="vfio-pci")
        for card in NICS:
            cards.nic(self.machines[card.host], card.address, cards.XXV710, "eth2")
        self._plug_mig_card()

    def plug(self, card: Card) -> None:
        with self._lock:
            if card.name in self.unplugged:
                self.machines[card.host].plug(card.address, A100, driver="vfio-pci")
                self.unplugged.discard(card.name)

    def unplug(self, card: Card) -> None:
        with self._lock:
            if not self.opened[card.name]:
                self.machines[card.host].unplug(card.address)
                self.unplugged.add(card.name)

    @contextmanager
    def program(self, card: Card, name: str = "python") -> Iterator[bool]:
        """Have a program keep a card open, and say whether it could."""
        machine = self.machines[card.host]
        with self._lock:
            pid = card.name not in self.unplugged and processes.start(
                machine, card.address, name=name
            )
            self.opened[card.name] += 1
        try:
            yield bool(pid)
        finally:
            with self._lock:
                if pid:
                    processes.stop(machine, pid)
                self.opened[card.name] -= 1

    def pieces(self, card: Card) -> dict[str, object]:
        """Return a card's handles as it is shaped now, each with a mark that is new if it is."""
        machine, pieces = self.machines[card.host], dict[str, object]()
        if card is MIG_CARD:
            state = mig.Gpu(machine, card.address).state
            pieces |= {f"{card.handle}/{i.profile.name}/{i.start}": i.uuid for i in state.instances}
            return pieces if state.enabled else {card.handle: None}
        for link in machine.folder(card.address).glob("virtfn*"):
            with suppress(FileNotFoundError):
                pieces[f"{card.host} {link.readlink().name}"] = link.lstat().st_ctime_ns
        return pieces or {card.handle: None}

    def layout(self, card: Card) -> str:
        """Return "whole", a number of virtual functions, or MIG profiles with commas between."""
        if card.handle in (pieces := self.pieces(card)):
            return "whole"
        if card is MIG_CARD:
            return ",".join(sorted((handle.split("/")[1] for handle in pieces), reverse=True))
        return str(len(pieces))

    def watch(self, history: History, stop: threading.Event) -> None:
        """Record each handle that a reshape destroys, until stopped."""
        looked, known = time.time(), {card.name: self.pieces(card) for card in RESHAPED}
        while not stop.wait(WATCH_S):
            start, looked = looked, time.time()
            for card in RESHAPED:
                before, known[card.name] = known[card.name], self.pieces(card)
                if gone := sorted(
                    handle for handle, _ in before.items() - known[card.name].items()
                ):
                    history.add(Reshaped(card.name, gone, start, time.time()))

    def _plug_mig_card(self) -> None:
        machine = self.machines[MIG_CARD.host]
        folder = cards.nvidia(machine, MIG_CARD.address, H100)
        mig.Gpu(machine, MIG_CARD.address).save()
        Toolbox(machine.root).install("nvidia-smi")
        tool, answers = machine.root / "usr/bin/nvidia-smi", machine.root / "answers"
        answers.mkdir()
        paths = {
            "tool": tool.rename(f"{tool}.real"),
            "state": folder / "simulated_mig",
            "answers": answers,
        }
        tool.write_text(_REMEMBERING.format(**{k: shlex.quote(str(v)) for k, v in paths.items()}))
        tool.chmod(0o755)
