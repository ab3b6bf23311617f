"""Devices for a report, in shapes that no built-in driver yields, and options for those that do."""

import json

from accelyard.drivers import Deployable, Device, Handle, PciAddress

DRIVE = "CUSTOM_NVME_8086_0A54"
VGPU_TYPE = "nvidia-233"
VGPU = f"""
[gpu_devices]
enabled_vgpu_types = {VGPU_TYPE}
[vgpu_{VGPU_TYPE}]
device_addresses = 0000:01:00.0
"""


def drive_config(**spec):
    entry = json.dumps({"vendor_id": "8086", **spec})
    return f"enabled_drivers = nvme_driver\n[nvme]\ndevice_spec = {entry}"


def address(bus, function=0):
    return str(PciAddress(0, bus, function // 8, function % 8))


def card(host, bus=1, *, functions=(0,), kind="PGPU", traits=(), name=None, **facts):
    """One device with one deployable, which has a handle for each of the functions."""
    deployable = Deployable(
        name=name or f"{host}_{address(bus)}",
        driver_name="test",
        resource_class=kind,
        traits=tuple(traits),
        handles=tuple(
            Handle("PCI", PciAddress.parse(address(bus, n)).handle_info()) for n in functions
        ),
    )
    facts = {"type": "GPU", "vendor": "10de", "product_id": "1eb8", "model": "T4", **facts}
    return Device(address=address(bus), deployables=(deployable,), **facts)
