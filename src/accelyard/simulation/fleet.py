"""The demo's hosts."""

from collections.abc import Iterator
from pathlib import Path

from accelyard.agent.discovery import Discovery
from accelyard.config.files import Config
from accelyard.config.settings import AgentSettings
from accelyard.simulation import machine as m
from accelyard.simulation.machine import Card, Machine

_BUSES = ("1a", "1b", "3d", "3e", "88", "89", "b1", "b2", "c1", "c2", "c3", "c4")
_GPU, _PCI, _FAKE = "nvidia_gpu_driver", "pci_driver", "fake_driver"
# Kind of host -> how many there are, their drivers and their cards.
_MIXED = {
    "train": (2, (_GPU,), [m.H100] * 8 + [m.NVSWITCH] * 4),
    "batch": (2, (_GPU,), [m.A100] * 4),
    "infer": (3, (_GPU,), [m.L40S] * 2 + [m.T4] * 2),
    "edge": (1, (_GPU, _PCI), [m.T4, m.QUICKASSIST]),
    "fpga": (2, (_PCI, _FAKE), [m.ALVEO_U250] * 2),
}
_CONFIG = """\
[pci]
passthrough_whitelist = {"vendor_id": "10ee"}
passthrough_whitelist = {"vendor_id": "8086", "product_id": "4940"}
"""


def demo_fleet(folder: Path, uniform_hosts: int | None) -> dict[str, Discovery]:
    """A mixed fleet, or else so many hosts of eight whole GPUs each, for benchmarks."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "agent.conf").write_text(_CONFIG)
    config = Config([folder / "agent.conf"])
    return {
        name: Discovery(AgentSettings(name, drivers=drivers), config, root)
        for name, drivers, root in _hosts(folder, uniform_hosts)
    }


def _hosts(folder: Path, uniform_hosts: int | None) -> Iterator[tuple[str, tuple[str, ...], Path]]:
    if uniform_hosts is not None:
        root = _build(folder / "uniform", [m.A100] * 8)
        yield from ((f"host{n:04d}", (_GPU,), root) for n in range(uniform_hosts))
        return
    for kind, (count, drivers, cards) in _MIXED.items():
        for name in (f"demo-{kind}-{n}" for n in range(1, count + 1)):
            yield name, drivers, _build(folder / name, cards)


def _build(root: Path, cards: list[Card]) -> Path:
    machine = Machine(root)
    machine.plug("0000:00:00.0", m.HOST_BRIDGE)
    for index, card in enumerate(cards):
        machine.plug(f"0000:{_BUSES[index]}:00.0", card, numa_node=str(index * 2 // len(cards)))
    return root
