"""The hosts: made-up sysfs trees, which real agents read."""

from pathlib import Path

from accelyard.simulation.machine import A100, HOST_BRIDGE, Machine
from chaos.history import Card

HOSTS = ("host1", "host2", "host3")
DRIVERS = "nvidia_gpu_driver,fake_driver"
GPUS = [
    Card(f"{host}_0000:{bus}:00.0", host, f"0000:{bus}:00.0", "PGPU", 1)
    for host in HOSTS
    for bus in ("1a", "1b", "3d", "3e")
]
FPGAS = [Card(f"{host}_FakeDevice", host, "0000:0c:00.0", "FPGA", 16) for host in HOSTS]
CARDS = {card.name: card for card in (*GPUS, *FPGAS)}
NAMES = {(card.host, card.address): name for name, card in CARDS.items()}


class Hardware:
    def __init__(self, folder: Path) -> None:
        self.machines = {host: Machine(folder / host) for host in HOSTS}
        self.unplugged: set[str] = set()
        for machine in self.machines.values():
            machine.plug("0000:00:00.0", HOST_BRIDGE)
        for card in GPUS:
            self.plug(card)

    def plug(self, card: Card) -> None:
        self.machines[card.host].plug(card.address, A100, driver="vfio-pci")
        self.unplugged.discard(card.name)

    def unplug(self, card: Card) -> None:
        self.machines[card.host].unplug(card.address)
        self.unplugged.add(card.name)
