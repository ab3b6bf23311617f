"""Links and PCIe distances, on captures of real machines."""

import os
import re
import tarfile
from pathlib import Path
from xml.etree import ElementTree

from accelyard.agent.discovery import Discovery
from accelyard.config.files import Config
from accelyard.config.settings import AgentSettings
from accelyard.model.links.view import view_of
from accelyard.simulation.machine import Card, Machine, point, write


def unpack(name, root):
    with tarfile.open(Path(os.environ["CAPTURES"], f"{name}.tar.gz")) as file:
        file.extractall(root, filter="data")


def topology(root, driver, config=""):
    write(file := root / "agent.conf", config)
    discovery = Discovery(AgentSettings("c1", drivers=(driver,)), Config([file]), root)
    return discovery.run().topology


def test_eight_partitioned_mi308x_are_one_hive(tmp_path):
    unpack("kfd-amd-mi308x-partitioned", tmp_path)
    # The capture has no PCI tree.
    buses = "0000:0a 0000:80 0000:a4 0000:c8 0001:0b 0001:81 0001:a5 0001:c9"
    for bus in buses.split():
        Machine(tmp_path).plug(f"{bus}:00.0", Card("1002", "74a2", "1200"), driver="amdgpu")

    (hive,) = view_of(topology(tmp_path, "amd_gpu_driver")).linked_sets

    assert (hive.kind, len(hive.cards)) == ("xgmi", 8)


def test_each_vector_engine_is_near_the_infiniband_card_on_its_switch(tmp_path):
    unpack("sysfs-server-nec-ve-x722", tmp_path)
    # The capture has the two cards, but not the folders of their RDMA driver.
    for bus, name in (("1a", "mlx5_0"), ("3e", "mlx5_1")):
        ports = tmp_path / f"sys/bus/pci/devices/0000:{bus}:00.0/infiniband/{name}/ports"
        write(ports / "1/state", "4: ACTIVE")
    listed = '[pci]\npassthrough_whitelist = {"vendor_id": "1bcf"}'

    cards = view_of(topology(tmp_path, "pci_driver", listed)).cards

    assert [card.near_nics for card in cards] == [["mlx5_0"]] * 4 + [["mlx5_1"]] * 4
    assert [cards[0].distances[name] for name in ("mlx5_0", "mlx5_1")] == ["PIX", "NODE"]


def test_a_dgx2_is_one_set_with_two_levels_of_pcie_switches(tmp_path):
    machine = Machine(tmp_path)

    def plug(element, above, node):
        for child in element.iterfind("object"):
            address = child.get("pci_busid")
            if child.get("type") == "PCIDev":
                kind, vendor, product = re.findall("[0-9a-f]{4}", child.get("pci_type"))[:3]
                folder = machine.plug(address, Card(vendor, product, kind), numa_node=node)
                point(above / address, folder)
                point(tmp_path / "sys/bus/pci/devices" / address, above / address)
            elif child.get("type") == "Bridge":
                host_bridge = "pci" + child.get("bridge_pci").replace("[", "")[:7]
                plug(child, above / (address or host_bridge), node)

    tree = ElementTree.parse(Path(os.environ["CAPTURES"], "hwloc-nvidia-dgx2.xml"))
    for package in tree.iterfind(".//object[@type='Package']"):
        plug(package, tmp_path / "sys/devices", package.get("os_index"))

    view = view_of(topology(tmp_path, "nvidia_gpu_driver"))

    assert [(each.kind, len(each.cards)) for each in view.linked_sets] == [("nvswitch", 16)]
    assert [*view.cards[0].distances.values()] == ["PIX"] + ["PXB"] * 2 + ["NODE"] * 4 + ["SYS"] * 8
