"""Made-up links between cards, PCIe switches and RDMA NICs."""

from itertools import combinations

from accelyard.simulation import mig
from accelyard.simulation.machine import OWN_FOLDER, Card, Machine, point, write

CONNECTX7 = Card(vendor="15b3", product="1021", pci_class="0207")
_NVLINKS = f"{OWN_FOLDER}/nvlinks"


def nvlink(machine: Machine, *addresses: str) -> None:
    """Link each of these cards to every other. Only the simulated nvidia-smi reads this."""
    _save(machine, {*nvlinks(machine), *combinations(addresses, 2)})


def unlink(machine: Machine, address: str) -> None:
    """Take all of a card's NVLinks away."""
    _save(machine, {pair for pair in nvlinks(machine) if address not in pair})


def _save(machine: Machine, pairs: set[tuple[str, ...]]) -> None:
    write(machine.root / _NVLINKS, "\n".join(map(" ".join, sorted(pairs))))
    mig.forget_answers(machine.root)


def nvlinks(machine: Machine) -> list[tuple[str, ...]]:
    file = machine.root / _NVLINKS
    return [tuple(line.split()) for line in file.read_text().splitlines()] if file.exists() else []


def hive(machine: Machine, number: int = 1) -> None:
    """Put all the machine's AMD cards in one xGMI hive."""
    for file in machine.root.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
        if "location_id" in (text := file.read_text()):
            write(file, f"{text}hive_id {number}")


def rdma_nic(
    machine: Machine, address: str, name: str, *, active: bool = True, **files: str
) -> None:
    files[f"infiniband/{name}/ports/1/state"] = "4: ACTIVE" if active else "1: DOWN"
    machine.plug(address, CONNECTX7, driver="mlx5_core", **files)


def pcie_switch(machine: Machine, *addresses: str) -> None:
    """Put these functions behind one PCIe switch.

    Their folders stay where they are, and the switch's ports lead to them.
    """
    domain, bus, _ = addresses[0].split(":")
    top, upper, lower = (f"{domain}:{int(bus, 16) - less:02x}" for less in (3, 2, 1))
    switch = machine.root / "sys/devices" / f"pci{top}" / f"{top}:00.0" / f"{upper}:00.0"
    for slot, address in enumerate(addresses):
        point(behind := switch / f"{lower}:{slot:02x}.0" / address, machine.folder(address))
        point(machine.root / "sys/bus/pci/devices" / address, behind)
