"""The kernel's side of a made-up card's virtual functions."""

import errno
import json
import os
from pathlib import Path

from accelyard.simulation import mediated
from accelyard.simulation.machine import Card, Machine, point, write

# Only the simulation reads this file. It says what the card's virtual functions look like.
_FUNCTIONS = "simulated_functions"
# `Machine.enable_virtual_functions` begins this far behind the card.
_OFFSET = 4
# The kernel's name for a type of vGPU, NVIDIA's name for it, and how many the card has room for.
VgpuType = tuple[str, str, int]


def support(
    machine: Machine,
    address: str,
    virtual: Card,
    most: int,
    vgpu_types: tuple[VgpuType, ...] = (),
    **files: str,
) -> None:
    """Let a card have so many virtual functions, each with these files and vGPU types."""
    folder = machine.folder(address)
    write(folder / "sriov_totalvfs", most)
    write(folder / "sriov_numvfs", count(machine, address))
    write(folder / "sriov_offset", _OFFSET)
    write(folder / "sriov_vf_device", virtual.product.lstrip("0"))
    write(folder / _FUNCTIONS, json.dumps([virtual, files, vgpu_types]))


def support_vgpus(machine: Machine, address: str, card: Card, *types: VgpuType) -> None:
    """Give an NVIDIA card, of Ampere or later, the vGPU driver and its script."""
    support(machine, address, card, max(most for _, _, most in types), types, driver="nvidia")
    point(machine.root / "usr/lib/nvidia/sriov-manage", machine.root / "usr/bin/sriov-manage")


def count(machine: Machine, address: str) -> int:
    return len(_links(machine, address))


def vgpu_types(machine: Machine, address: str) -> list[VgpuType]:
    types: list[VgpuType] = json.loads((machine.folder(address) / _FUNCTIONS).read_text())[2]
    return types


def set_count(machine: Machine, address: str, wanted: int) -> None:
    """Do what a write to `sriov_numvfs` does, and raise OSError where that fails."""
    folder, now = machine.folder(address), count(machine, address)
    if wanted > int((folder / "sriov_totalvfs").read_text()):
        raise OSError(errno.ERANGE, os.strerror(errno.ERANGE))
    if wanted == now:
        return
    if wanted and now:
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
    for link in _links(machine, address):
        machine.unplug(link.readlink().name)
        link.unlink()
    virtual, files, types = json.loads((folder / _FUNCTIONS).read_text())
    for function in machine.enable_virtual_functions(address, Card(*virtual), wanted, **files):
        for kind, name, most in types:
            mediated.add_type(machine, function, kind, name, 1, card_holds=most)


def reboot(machine: Machine) -> None:
    """Lose every card's virtual functions."""
    for file in list(machine.root.glob(f"sys/bus/pci/devices/*/{_FUNCTIONS}")):
        set_count(machine, file.parent.name, 0)


def _links(machine: Machine, address: str) -> list[Path]:
    return list(machine.folder(address).glob("virtfn*"))
