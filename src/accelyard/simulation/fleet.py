"""Build the demo's hosts. Between them they have every family of device, all of it made up."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from accelyard.agent.discovery import Discovery
from accelyard.config.files import Config
from accelyard.config.settings import AgentSettings
from accelyard.model.links.topology import SetsForVms
from accelyard.simulation import cards, drives, faults, images, links, mediated
from accelyard.simulation import machine as m
from accelyard.simulation.machine import Card, Machine
from accelyard.simulation.tools import Toolbox

_BUSES = ("1a", "1b", "3d", "3e", "88", "89", "b1", "b2", "c1", "c2", "c3", "c4")
_PLACES = [f"0000:{bus}:00.0" for bus in _BUSES]
SAMPLE_IMAGE = "nlb_400.gbs"
# It has missed an upgrade of its driver, for the doctor to find.
_BEHIND = "demo-infer-3"


def _nvidia(*models: Card) -> Callable[[Machine], None]:
    def build(machine: Machine) -> None:
        for index, (address, card) in enumerate(zip(_PLACES, models, strict=False)):
            plug = Machine.plug if card in (m.NVSWITCH, m.QUICKASSIST) else cards.nvidia
            plug(machine, address, card, numa_node=str(index * 2 // min(len(models), 8) % 2))

    return build


def _train(machine: Machine) -> None:
    _nvidia(*[m.H100] * 8, *[m.NVSWITCH] * 4)(machine)
    for number, bus in enumerate(("1c", "3f", "8a", "b3")):
        nic = f"0000:{bus}:00.0"
        links.rdma_nic(machine, nic, f"mlx5_{number}", numa_node=str(number // 2))
        links.pcie_switch(machine, *_PLACES[2 * number : 2 * number + 2], nic)


def _batch(machine: Machine) -> None:
    _nvidia(*[m.A100] * 4)(machine)
    links.nvlink(machine, *_PLACES[:4])


def _add_vgpu_types(machine: Machine, t4: str) -> None:
    mediated.add_type(machine, t4, "nvidia-230", "GRID T4-4Q", 4)
    mediated.add_type(machine, t4, "nvidia-231", "GRID T4-2Q", 8)
    mediated.add_type(machine, t4, "nvidia-233", "GRID T4-8Q", 2)


def _infer(machine: Machine) -> None:
    _nvidia(m.L40S, m.L40S, m.T4, m.T4)(machine)
    _add_vgpu_types(machine, _PLACES[3])  # It is whole until somebody reshapes it.


def _vdi(machine: Machine) -> None:
    cards.nvidia(machine, _PLACES[0], m.T4)
    _add_vgpu_types(machine, _PLACES[0])
    machine.plug(_PLACES[1], Card(vendor="8086", product="3e92", pci_class="0300"), driver="i915")
    mediated.add_type(machine, _PLACES[1], "i915-GVTg_V5_4", "GVTg_V5_4", 2)


def _amd(machine: Machine) -> None:
    cards.kfd_card(machine, _PLACES[0], cards.MI308X, 192)
    cards.kfd_card(machine, _PLACES[1], cards.MI308X, 192, partitions=4)
    links.hive(machine)


def _ai_chips(machine: Machine) -> None:
    for first in (0, 3):
        cards.kfd_card(machine, _PLACES[first], cards.K100_AI, 64)
        machine.plug(_PLACES[first + 1], cards.ASCEND_910B, driver="devdrv_device_driver")
        machine.plug(_PLACES[first + 2], cards.GAUDI2, driver="habanalabs", status="operational")


def _fpga(machine: Machine) -> None:
    for address in _PLACES[:2]:
        machine.plug(address, m.ALVEO_U250)


def _programmable(machine: Machine) -> None:
    cards.intel_fpga(machine, "0000:5e:00.0")
    cards.intel_fpga(machine, "0000:86:00.0", in_tree=False, ports=1)
    cards.alveo(machine, "0000:af:00.0")
    machine.plug("0000:d8:00.0", cards.INSPUR_FPGA)


def _network(machine: Machine) -> None:
    cards.nic(machine, _PLACES[0], cards.XXV710, "eth2", ports=4)
    cards.nic(machine, _PLACES[1], cards.AGILIO, "enp27s0np0", ports=4)
    machine.plug(_PLACES[2], m.QUICKASSIST, driver="4xxx", **{"qat/state": "up"})
    cards.split(machine, _PLACES[2], m.QUICKASSIST, 4)


def _storage(machine: Machine) -> None:
    drives.plug(machine, _PLACES[0])
    drives.plug(machine, _PLACES[1], drives.INSPUR_SSD, number=1)


class _Kind(NamedTuple):
    hosts: int
    drivers: str
    build: Callable[[Machine], None]


_MIXED = {
    "train": _Kind(hosts=3, drivers="nvidia_gpu", build=_train),
    "batch": _Kind(hosts=2, drivers="nvidia_gpu", build=_batch),
    "infer": _Kind(hosts=3, drivers="nvidia_gpu", build=_infer),
    "dual": _Kind(hosts=1, drivers="nvidia_gpu", build=_nvidia(*[m.L40S] * 4)),
    "edge": _Kind(hosts=1, drivers="nvidia_gpu pci", build=_nvidia(m.T4, m.QUICKASSIST)),
    "fpga": _Kind(hosts=2, drivers="pci fake shared", build=_fpga),
    "accel": _Kind(hosts=1, drivers="intel_fpga xilinx_fpga inspur_fpga", build=_programmable),
    "vdi": _Kind(hosts=1, drivers="nvidia_gpu mdev", build=_vdi),
    "amd": _Kind(hosts=1, drivers="amd_gpu", build=_amd),
    "npu": _Kind(hosts=1, drivers="hygon_dcu huawei_ascend intel_gaudi", build=_ai_chips),
    "net": _Kind(hosts=1, drivers="intel_nic netronome_nic intel_qat", build=_network),
    "disk": _Kind(hosts=1, drivers="nvme inspur_nvme_ssd", build=_storage),
}
_CONFIG = f"""\
[pci]
passthrough_whitelist = {{"vendor_id": "10ee"}}
passthrough_whitelist = {{"vendor_id": "8086", "product_id": "4940"}}
[nvme]
device_spec = {{"vendor_id": "8086"}}
[mdev]
device_spec = {{"address": "{_PLACES[1]}", "mdev_type": "i915-GVTg_V5_4"}}
[x710_static]
physical_device_mappings = physnet1:eth2
[netronome]
physical_device_mappings = physnet2:enp27s0np0
[shared]
devices = vault
[shared_vault]
endpoint = tcp://192.0.2.7:9000
slots = 8
resource_class = CUSTOM_CRYPTO
type = QAT
model = Crypto appliance
probe_command = true
"""
_VGPU = f"""\
[gpu_devices]
enabled_vgpu_types = nvidia-230
[vgpu_nvidia-230]
device_addresses = {_PLACES[0]}
"""


def demo_fleet(folder: Path, uniform_hosts: int | None) -> dict[str, Discovery]:
    """Build a mixed fleet, or for benchmarks `uniform_hosts` hosts of eight whole GPUs each."""
    folder.mkdir(parents=True, exist_ok=True)
    if uniform_hosts is not None:
        root, config = _build(folder / "uniform", _nvidia(*[m.A100] * 8)), Config()
        names = (f"host{n:04d}" for n in range(uniform_hosts))
        return {name: _discovery(name, "nvidia_gpu", config, root) for name in names}
    (folder / SAMPLE_IMAGE).write_bytes(images.gbs())
    fleet = {}
    for kind, (count, drivers, build) in _MIXED.items():
        for name in (f"demo-{kind}-{n}" for n in range(1, count + 1)):
            root = _build(folder / name, build)
            Toolbox(root).install()
            if name == _BEHIND:
                cards.load_module(Machine(root), "nvidia", "550.144.03")
            for card in root.glob("sys/bus/pci/devices/*/simulated"):
                if not card.with_name("max_link_width").exists():
                    faults.add_link(Machine(root), card.parent.name)
            (root / "agent.conf").write_text(_CONFIG + (_VGPU if build is _vdi else ""))
            fleet[name] = _discovery(name, drivers, Config([root / "agent.conf"]), root)
    return fleet


def _discovery(host: str, drivers: str, config: Config, root: Path) -> Discovery:
    names = tuple(f"{word}_driver" for word in drivers.split())
    # The demo's VMs share the hosts that have NVSwitches, as if their partitions were activated.
    settings = AgentSettings(host, drivers=names, linked_sets_for_vms=SetsForVms.CARDS)
    return Discovery(settings, config, root)


def _build(root: Path, build: Callable[[Machine], None]) -> Path:
    """Build a host's tree, but only once, so that a card keeps its image when the demo restarts."""
    if not (built := root / m.OWN_FOLDER / "built").exists():
        shutil.rmtree(root, ignore_errors=True)
        machine = Machine(root)
        machine.plug("0000:00:00.0", m.HOST_BRIDGE)
        build(machine)
        m.write(built, "")
    return root
