"""The drivers on captures of real machines. They are other projects' data, kept elsewhere."""

import json
import os
import re
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from accelyard.drivers.plugins.registry import BUILT_IN
from accelyard.simulation.machine import Card, Machine, write

# All of them run on each capture, so none may take what is another's.
DRIVERS = ", ".join(name for name in BUILT_IN if name not in ("fake_driver", "shared_driver"))
LISTED = "[pci]\npassthrough_whitelist = "
X710 = {f"0000:{at}": "CUSTOM_NIC CUSTOM_PF" for at in ("19:00.0", "19:00.1", "86:00.0", "86:00.1")}


def capture(name):
    return Path(os.environ["CAPTURES"], name)


def first_functions(buses):
    return [f"{bus if ':' in bus else f'0000:{bus}'}:00.0" for bus in buses.split()]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def discover(commands, root):
    """Address -> the device, with its one deployable's class and traits as `offer`."""

    def run(archive=None, config=""):
        if archive:
            with tarfile.open(capture(f"{archive}.tar.gz")) as file:
                file.extractall(root, filter="data")
        write(conf := root.with_name("conf"), f"[agent]\nenabled_drivers = {DRIVERS}\n{config}")
        options = ("--root", root, "--config-file", conf, "--format", "json")
        devices = json.loads(commands.output("discover", *options))
        for device in devices:
            deployable, *others = device["deployables"]
            assert deployable["total"] == 1
            if deployable["resource_class"] == "CUSTOM_GPU_PARTITION":
                assert 1 + len(others) == len(device["partitions"])
            else:
                domain = deployable["handles"][0]["info"]["domain"]
                assert (domain, others) == (device["address"].split(":")[0], [])
            deployable["traits"].remove("OWNER_CYBORG")
            device["offer"] = " ".join([deployable["resource_class"], *deployable["traits"]])
        return {device["address"]: device for device in devices}

    return run


def column(devices, *names):
    rows = {at: tuple(device[name] for name in names) for at, device in devices.items()}
    return {at: row if len(row) > 1 else row[0] for at, row in rows.items()}


@pytest.mark.parametrize(
    ("name", "config", "offers"),
    [
        ("vm-nvidia-p100", "", {"0000:06:00.0": "PGPU CUSTOM_NVIDIA_15F8"}),
        ("desktop-amd-radeon", "", {"0000:0a:00.0": "PGPU CUSTOM_AMD_6758"}),
        (
            "desktop-amd-radeon",
            LISTED + '{"devname": "enp6s0f0"}',
            {
                "0000:0a:00.0": "PGPU CUSTOM_AMD_6758",
                "0000:06:00.0": "CUSTOM_PCI CUSTOM_PCI_INTEL CUSTOM_PCI_PRODUCT_ID_1521",
            },
        ),
        ("server-x710-nvme", "", X710),
        (
            "server-x710-nvme",
            '[nvme]\ndevice_spec = {"vendor_id": "8086", "product_id": "0a54"}',
            {**X710, "0000:3e:00.0": "CUSTOM_NVME_8086_0A54"},
        ),
        ("server-nec-ve-x722", "", {}),
        (
            "server-nec-ve-x722",
            LISTED + '{"vendor_id": "1bcf"}',
            dict.fromkeys(
                first_functions("1b 1c 1d 1e 3d 3f 40 41"), "CUSTOM_PCI CUSTOM_PCI_PRODUCT_ID_001C"
            ),
        ),
        ("vm-wide-pci-domain", "", {}),
        (
            "vm-wide-pci-domain",
            LISTED + '{"vendor_id": "1af4", "product_id": "1001"}',
            {"10000:00:04.0": "CUSTOM_PCI CUSTOM_PCI_PRODUCT_ID_1001"},
        ),
    ],
)
def test_a_sysfs_capture_yields_exactly_its_devices(discover, name, config, offers):
    assert column(discover(f"sysfs-{name}", config), "offer") == offers


@pytest.mark.parametrize(
    ("name", "address", "facts"),
    [
        ("vm-nvidia-p100", "0000:06:00.0", (None, "nvidia", None)),
        ("desktop-amd-radeon", "0000:0a:00.0", (None, None, None)),
        ("server-x710-nvme", "0000:19:00.1", (0, "i40e", None)),
        ("server-x710-nvme", "0000:86:00.0", (1, "i40e", None)),
    ],
)
def test_what_a_capture_lacks_is_unknown(discover, name, address, facts):
    columns = column(discover(f"sysfs-{name}"), "numa_node", "kernel_driver", "memory_mib")
    assert columns[address] == facts


def test_a_dgx2_has_sixteen_gpus_and_its_switches_are_none(discover, root):
    machine = Machine(root)
    for package in ElementTree.parse(capture("hwloc-nvidia-dgx2.xml")).iterfind(
        ".//object[@type='Package']"
    ):
        for pci_device in package.iterfind(".//object[@type='PCIDev']"):
            kind, vendor, product = re.findall("[0-9a-f]{4}", pci_device.get("pci_type"))[:3]
            card = Card(vendor, product, kind)
            machine.plug(pci_device.get("pci_busid"), card, numa_node=package.get("os_index"))
    nodes = ("34 36 39 3b 57 59 5c 5e", "b7 b9 bc be e0 e2 e5 e7")

    assert len(list(root.glob("sys/bus/pci/devices/*"))) == 28
    assert column(discover(), "offer", "numa_node") == {
        address: ("PGPU CUSTOM_NVIDIA_1DB8", node)
        for node, buses in enumerate(nodes)
        for address in first_functions(buses)
    }


def test_thirty_two_partitions_are_eight_cards(discover):
    devices = discover("kfd-amd-mi308x-partitioned")

    addresses = first_functions("0a 80 a4 c8 0001:0b 0001:81 0001:a5 0001:c9")
    offer = "CUSTOM_GPU_PARTITION CUSTOM_AMD_74A2 CUSTOM_PARTITION_CPX"
    assert column(devices, "offer") == dict.fromkeys(addresses, offer)
    assert len({device["card_uuid"] for device in devices.values()}) == 8
    for device in devices.values():
        assert [part["compute_units"] for part in device["partitions"]] == [20] * 4
        assert {part["memory_mib"] for part in device["partitions"]} <= {49152, 49136}


# Two of the captures have had their serials blanked.
BOARDS = {
    "tesla-t4.xml": (None, None, "515.105.01", "90.04.84.00.06"),
    "a100-sxm4-v12.xml": ("1650522003820", "692-2G506-0212-002", "535.54.03", "92.00.36.00.02"),
    "rtx-4000-sff-ada-v13.xml": (None, "900-5G192-1770-000", "595.84", "95.04.53.00.01"),
}


def replay(root, tool, member):
    """The tool's real output, beside a made-up tree with the same addresses."""
    with tarfile.open(capture("smi-outputs.tar.gz")) as archive:
        (name,) = (name for name in archive.getnames() if name.endswith(member))
        (root / "output").write_bytes(archive.extractfile(name).read())
    write(script := root / "usr/bin" / tool, f"#!/bin/sh\ncat '{root}/output'")
    script.chmod(0o755)


@pytest.mark.parametrize(
    ("member", "address", "product", "name", "memory", "instances"),
    [
        ("tesla-t4.xml", "0000:00:1e.0", "1eb8", "Tesla T4", 15360, []),
        ("a100-sxm4-v12.xml", "0000:01:00.0", "20b2", "A100-SXM4-80GB", 81920, [3, 4, 5, 6]),
        ("rtx-4000-sff-ada-v13.xml", "0000:06:00.0", "27b0", "RTX 4000 SFF Ada", 20475, []),
    ],
)
def test_nvidia_smis_three_schemas(
    discover, root, member, address, product, name, memory, instances
):
    Machine(root).plug(address, Card("10de", product, "0302"), driver="nvidia")
    replay(root, "nvidia-smi", member)

    (device,) = discover().values()

    assert name in device["model_name"]
    assert (device["memory_mib"], device["healthy"]) == (memory, True)
    assert device["card_uuid"] == ElementTree.parse(root / "output").findtext("gpu/uuid")
    facts = ("board_serial", "part_number", "driver_version", "firmware_version")
    assert tuple(device[fact] for fact in facts) == BOARDS[member]
    assert [(part["id"], part["memory_mib"]) for part in device["partitions"]] == [
        (f"MIG {number}.0", 19968) for number in instances
    ]
    assert device["telemetry"]["power_w"] > 0
    assert (device["telemetry"]["utilization_percent"] is None) == bool(instances)


def test_rocm_smi_stands_in_for_absent_kernel_files(discover, root):
    for address in (addresses := first_functions("83 a3 c3 e3")):
        Machine(root).plug(address, Card("1002", "738c", "0380"), driver="amdgpu")
    replay(root, "rocm-smi", "mi100_rocm602.json")

    offers = column(discover(), "offer", "memory_mib")

    assert offers == dict.fromkeys(addresses, ("PGPU CUSTOM_AMD_738C", 34342961152 >> 20))
