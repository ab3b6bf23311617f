"""Made-up cards with their kernel drivers' files, written from the drivers' documentation."""

import json
import uuid
from pathlib import Path

from accelyard.model.hardware.pci import PciAddress
from accelyard.simulation import compute_partitions, images, sriov
from accelyard.simulation.machine import ALVEO_U250, QUICKASSIST, Card, Machine, write

MI308X = Card(vendor="1002", product="74a2", pci_class="1200")
K100_AI = Card(vendor="1d94", product="6210", pci_class="0b40")
ARRIA10 = Card(vendor="8086", product="09c4", pci_class="1200")
INSPUR_FPGA = Card(vendor="1bd4", product="a115", pci_class="1200")
ASCEND_910B = Card(vendor="19e5", product="d802", pci_class="1200")
GAUDI2 = Card(vendor="1da3", product="1020", pci_class="1200")
XXV710 = Card(vendor="8086", product="158b", pci_class="0200")
AGILIO = Card(vendor="19ee", product="4000", pci_class="0200")

# For each product: what nvidia-smi calls it, its memory in MiB, and its VBIOS.
_NVIDIA = {
    "1eb8": ("Tesla T4", 15360, "90.04.96.00.01"),
    "20b2": ("NVIDIA A100-SXM4-80GB", 81920, "92.00.9E.00.01"),
    "26b9": ("NVIDIA L40S", 46068, "95.02.66.00.02"),
    "2330": ("NVIDIA H100 80GB HBM3", 81559, "96.00.99.00.01"),
}
_VIRTUAL = {ARRIA10: "09c5", XXV710: "154c", AGILIO: "6003", QUICKASSIST: "4941"}


NVIDIA_DRIVER = "570.133.20"


def nvidia(machine: Machine, address: str, card: Card, mark: str = "", **files: str) -> Path:
    """Plug in an NVIDIA card.

    Cards with the same `mark` have the same UUID and serial. Only the simulated nvidia-smi reads
    the file `simulated`.
    """
    name, memory, vbios = _NVIDIA[card.product]
    unique = _unique(machine, address, mark)
    facts = {"name": name, "memory": memory, "vbios": vbios, "uuid": f"GPU-{unique}"}
    facts["part_number"] = f"900-2{card.product.upper()}-0000-000"
    facts["serial"] = f"165{unique.int % 10**10:010}"
    load_module(machine, "nvidia", NVIDIA_DRIVER)
    return machine.plug(address, card, driver="nvidia", simulated=json.dumps(facts), **files)


def load_module(machine: Machine, name: str, version: str) -> None:
    """Give the machine this version of a kernel driver."""
    write(machine.root / "sys/module" / name / "version", version)


def kfd_card(
    machine: Machine, address: str, card: Card, gib: int, partitions: int = 1, **files: str
) -> None:
    """Plug in an AMD or a Hygon card, and add it to the compute topology."""
    unique = _unique(machine, address).int >> 64
    if card.vendor == MI308X.vendor:
        memory = {"mem_info_vram_total": str(gib << 30), "mem_info_vram_used": "0"}
        files = {"driver": "amdgpu", "unique_id": f"{unique:x}", **memory, **files}
        files |= {"gpu_busy_percent": "0", "hwmon/hwmon1/temp1_input": "38000"}
        files = {"vbios_version": "113-M3080202-101", "product_number": "102-G30219-00", **files}
        load_module(machine, "amdgpu", "6.12.12")
    machine.plug(address, card, **{"driver": "hycu", **files})
    nodes, place = machine.root / "sys/class/kfd/kfd/topology/nodes", PciAddress.parse(address)
    write(nodes / "0/properties", "cpu_cores_count 64\nsimd_count 0")
    for index in range(partitions):
        node = nodes / str(len(list(nodes.iterdir())))
        facts = {
            "simd_count": 320 // partitions,
            "simd_per_cu": 4,
            "unique_id": unique,
            "vendor_id": int(card.vendor, 16),
            "device_id": int(card.product, 16),
            "domain": place.domain,
            "location_id": place.bus << 8 | place.slot << 3 | index,
        }
        if partitions > 1:
            facts["drm_render_minor"] = 127 + int(node.name)
        write(node / "properties", "\n".join(f"{name} {value}" for name, value in facts.items()))
        write(node / "mem_banks/0/properties", f"size_in_bytes {(gib << 30) // partitions}")
    if card == MI308X and partitions in compute_partitions.MI308X.values():
        compute_partitions.support(machine, address)


def intel_fpga(
    machine: Machine, address: str, *, in_tree: bool = True, ports: int = 0, **files: str
) -> list[str]:
    """Plug in an Intel FPGA with an empty region, and return the addresses of its ports."""
    driver, top = ("dfl-pci", "fpga_region/region0")
    region = f"{top}/dfl-fme.0/dfl-fme-region.0/fpga_region/region1/compat_id"
    function = f"{top}/dfl-port.0/afu_id"
    if not in_tree:
        driver, top = ("intel-fpga-pci", "fpga/intel-fpga-dev.0")
        region = f"{top}/intel-fpga-fme.0/pr/interface_id"
        function = f"{top}/intel-fpga-port.0/afu_id"
    folder = machine.plug(address, ARRIA10, driver=driver, **files)
    write(folder / region, uuid.UUID(images.INTERFACE).hex)
    functions = split(machine, address, ARRIA10, ports, driver=driver) if ports else [address]
    write(machine.folder(functions[0]) / function, "0" * 32)
    return functions


def alveo(machine: Machine, address: str, **files: str) -> str:
    """Plug in an Alveo card, and return the address of its user function."""
    machine.plug(address, ALVEO_U250._replace(product="5004"), driver="xclmgmt", **files)
    user = str(PciAddress.parse(address)._replace(function=1))
    files |= {"xclbinuuid": str(uuid.UUID(int=0)), "rom.u.0/VBNV": images.PLATFORM}
    serial = f"{_unique(machine, address).int % 10**12:012}"
    files = {"xmc.u.0/serial_num": serial, "xmc.u.0/bmc_ver": "4.6.21", **files}
    interface = uuid.UUID(images.INTERFACE).hex
    machine.plug(user, ALVEO_U250, driver="xocl", interface_uuids=interface, **files)
    return user


def nic(
    machine: Machine, address: str, card: Card, *interfaces: str, ports: int = 0, **files: str
) -> list[str]:
    """Plug in a network card, and return the addresses of its virtual functions."""
    files |= {f"net/{name}/operstate": "down" for name in interfaces}
    machine.plug(address, card, driver="nfp" if card == AGILIO else "i40e", **files)
    return split(machine, address, card, ports)


def split(machine: Machine, address: str, card: Card, count: int, **files: str) -> list[str]:
    virtual = card._replace(product=_VIRTUAL.get(card, card.product))
    functions = machine.enable_virtual_functions(address, virtual, count, **files)
    sriov.support(machine, address, virtual, max(count, 16), (), **files)
    return functions


def _unique(machine: Machine, address: str, mark: str = "") -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_OID, mark or f"{machine.root} {address}")
