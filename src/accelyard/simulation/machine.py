"""A made-up sysfs tree, laid out as Linux lays out its own."""

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from accelyard.model.hardware.pci import PciAddress


class Card(NamedTuple):
    vendor: str
    product: str
    pci_class: str


T4 = Card(vendor="10de", product="1eb8", pci_class="0302")
A100 = Card(vendor="10de", product="20b2", pci_class="0302")
L40S = Card(vendor="10de", product="26b9", pci_class="0302")
H100 = Card(vendor="10de", product="2330", pci_class="0302")
NVSWITCH = Card(vendor="10de", product="22a3", pci_class="0680")
ALVEO_U250 = Card(vendor="10ee", product="5005", pci_class="1200")
QUICKASSIST = Card(vendor="8086", product="4940", pci_class="0b40")
HOST_BRIDGE = Card(vendor="8086", product="09a2", pci_class="0600")

# The simulation keeps its own files in this folder, under a machine's root.
OWN_FOLDER = "var/lib/simulation"
_PCI_IDS = """\
10de  NVIDIA Corporation
\t1eb8  TU104GL [Tesla T4]
\t20b2  GA100 [A100 SXM4 80GB]
\t2330  GH100 [H100 SXM5 80GB]
\t26b9  AD102GL [L40S]
"""
# A function's files whose names start like these are there whichever driver is bound.
_PCI_CORE = (
    "vendor",
    "device",
    "class",
    "driver",
    "numa_node",
    "iommu_group",
    "sriov_",
    "virtfn",
    "physfn",
    "reset",
    "boot_vga",
    "config",
    "aer_",
    "current_link_",
    "max_link_",
)


class Machine:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._links = root / "sys/bus/pci/devices"
        self._links.mkdir(parents=True, exist_ok=True)
        if not (names := root / "usr/share/misc/pci.ids").exists():
            write(names, _PCI_IDS)

    def plug(self, address: str, card: Card, **files: str) -> Path:
        """Plug in a card, in place of whatever is at the address, and return its folder.

        `files` are further attributes, such as a serial. `driver` and `iommu_group` become links.
        By default the function has a group to itself.
        """
        self.unplug(address)
        folder = self.folder(address)
        _, bus, slot, function = _parse(address)
        self.join_group(folder, files.pop("iommu_group", str(bus << 8 | slot << 3 | function)))
        self._bind(address, files.pop("driver", None))
        ids = {"vendor": card.vendor, "device": card.product, "class": f"{card.pci_class}00"}
        for name, text in {**{key: f"0x{id_}" for key, id_ in ids.items()}, **files}.items():
            write(folder / name, text)
        point(self._links / address, folder)
        return folder

    def unplug(self, address: str) -> None:
        (self._links / address).unlink(missing_ok=True)
        shutil.rmtree(self.folder(address), ignore_errors=True)

    def enable_virtual_functions(
        self, address: str, card: Card, count: int, **files: str
    ) -> list[str]:
        """Add virtual functions, and return their addresses.

        They follow their parent on its bus, from function 4 on.
        """
        parent = _parse(address)
        folder = self.folder(address)
        write(folder / "sriov_numvfs", count)
        addresses = []
        for index in range(count):
            slot, function = divmod(index + 4, 8)
            addresses.append(child := str(parent._replace(slot=slot, function=function)))
            point(self.plug(child, card, **files) / "physfn", folder)
            point(folder / f"virtfn{index}", self.folder(child))
        return addresses

    def start_guest(self, instance: str, device: str) -> None:
        """Give a device to a VM, as libvirt does.

        `device` is a function's address, or a mediated device's UUID.
        """
        folder = self.root / "sys/bus/mdev/devices" / device
        if ":" in device:
            folder = self.folder(device)
            (hidden := self._hidden(instance) / device).mkdir(parents=True)
            for path in folder.iterdir():
                if path.name == "driver" or not path.name.startswith(_PCI_CORE):
                    path.rename(hidden / path.name)
            self._bind(device, "vfio-pci")
            write(folder / "driver_override", "vfio-pci")
            (folder / "vfio-dev/vfio0").mkdir(parents=True)
            write(self._vfio_group(folder) / "dev", f"242:{self._vfio_group(folder).name}")
        process = self._process(instance)
        write(process / "comm", "qemu-system-x86")
        write(process / "cmdline", f"qemu-system-x86_64\0-uuid\0{instance}\0")
        write(process / "status", account(self.root, "libvirt-qemu", 64055))
        group = (folder / "iommu_group").readlink().name
        (process / "fd").mkdir(exist_ok=True)
        (process / "fd" / group).symlink_to(f"/dev/vfio/{group}")

    def unbind_under_guest(self, address: str) -> None:
        """Begin to take a function from VFIO. The kernel stops here while a guest has it open."""
        (self.folder(address) / "driver").unlink()

    def stop_guest(self, instance: str) -> None:
        shutil.rmtree(self._process(instance), ignore_errors=True)
        for folder in (self.folder(path.name) for path in self._hidden(instance).glob("*")):
            if (folder / "vfio-dev").exists():  # The card may have been unplugged.
                shutil.rmtree(folder / "vfio-dev")
                shutil.rmtree(self._vfio_group(folder), ignore_errors=True)
                (folder / "driver_override").unlink()
        for path in sorted(
            self._hidden(instance).glob("*/*"), key=lambda entry: entry.name == "driver"
        ):
            path.replace(self.folder(path.parent.name) / path.name)
        shutil.rmtree(self._hidden(instance), ignore_errors=True)

    def retrain_link(self, address: str) -> None:
        """Bring a card's PCIe link back to its full width, as a reset does."""
        if (width := self.folder(address) / "max_link_width").exists():
            write(width.with_name("current_link_width"), width.read_text().strip())
            width.with_name("config").write_bytes(bytes(64))

    def folder(self, address: str) -> Path:
        return self.root / "sys/devices" / f"pci{address.rpartition(':')[0]}" / address

    def join_group(self, folder: Path, group: str) -> None:
        """Put a device in an IOMMU group. An empty name stands for a host without an IOMMU."""
        if group:
            point(folder / "iommu_group", self.root / "sys/kernel/iommu_groups" / group)

    def _bind(self, address: str, driver: str | None) -> None:
        if driver:
            point(self.folder(address) / "driver", self.root / "sys/bus/pci/drivers" / driver)

    def _vfio_group(self, folder: Path) -> Path:
        return self.root / "sys/class/vfio" / (folder / "iommu_group").readlink().name

    def _hidden(self, instance: str) -> Path:
        return self.root / OWN_FOLDER / f"guest-{instance}"

    def _process(self, instance: str) -> Path:
        return self.root / "proc" / str(1000 + int(instance[:5], 16))


def write(path: Path, value: object) -> None:
    """Write a file in one step, so that a reader never sees a part of it, as with sysfs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (draft := path.with_name(f".{path.name}.{os.getpid()}")).write_text(f"{value}\n")
    draft.replace(path)


def account(root: Path, user: str, uid: int) -> str:
    """Add a user to the machine, and return the `Uid` line for the status of their processes."""
    file = root / "etc/passwd"
    lines = file.read_text().split() if file.exists() else []
    write(file, "\n".join(sorted({*lines, f"{user}:x:{uid}:{uid}::/home/{user}:/bin/sh"})))
    return "\t".join(("Uid:", *[str(uid)] * 4))


def point(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent))


def _parse(address: str) -> "PciAddress":
    # The model takes as long to import as a simulated tool takes to run, and few of them need it.
    from accelyard.model.hardware.pci import PciAddress

    return PciAddress.parse(address)
