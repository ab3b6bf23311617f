"""The drivers on sysfs trees of real machines. They are other projects' data, kept elsewhere."""

import json
import os
import tarfile
from pathlib import Path

import pytest

VECTOR_ENGINES = [f"0000:{bus}:00.0" for bus in ("1b", "1c", "1d", "1e", "3d", "3f", "40", "41")]


@pytest.mark.parametrize(
    ("capture", "entry", "addresses", "trait"),
    [
        ("vm-nvidia-p100", [], ["0000:06:00.0"], "CUSTOM_NVIDIA_15F8"),
        ("server-x710-nvme", [], [], None),
        ("server-nec-ve-x722", {"vendor_id": "1bcf"}, VECTOR_ENGINES, "CUSTOM_PCI_PRODUCT_ID_001C"),
        ("desktop-amd-radeon", {"devname": "enp6s0f0"}, ["0000:06:00.0"], "CUSTOM_PCI_INTEL"),
        (
            "vm-wide-pci-domain",
            {"vendor_id": "1af4", "product_id": "1001"},
            ["10000:00:04.0"],
            "CUSTOM_PCI_PRODUCT_ID_1001",
        ),
    ],
)
def test_a_capture_yields_exactly_its_devices(commands, tmp_path, capture, entry, addresses, trait):
    with tarfile.open(Path(os.environ["CAPTURES"], f"sysfs-{capture}.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    (config := tmp_path / "agent.conf").write_text(
        "[agent]\nenabled_drivers = nvidia_gpu_driver, pci_driver\n"
        f"[pci]\npassthrough_whitelist = {json.dumps(entry)}"
    )

    options = ("--root", tmp_path, "--config-file", config, "--format", "json")
    devices = json.loads(commands.output("discover", *options))

    assert [device["address"] for device in devices] == addresses
    for device in devices:
        (deployable,) = device["deployables"]
        assert {"OWNER_CYBORG", trait} <= set(deployable["traits"])
        assert deployable["handles"][0]["info"]["domain"] == device["address"].split(":")[0]
