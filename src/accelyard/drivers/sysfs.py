"""PCI functions, read from sysfs. Links are never followed: in a capture they may dangle."""

import re
from dataclasses import dataclass
from pathlib import Path

from accelyard.model.errors import Unavailable
from accelyard.model.hardware import Handle
from accelyard.model.pci import PciAddress

_PCI_IDS = ("usr/share/misc/pci.ids", "usr/share/hwdata/pci.ids", "usr/share/pci.ids")


@dataclass(frozen=True)
class PciFunction:
    path: Path
    address: PciAddress
    # Four lower-case hex digits each. The class is without its programming interface.
    vendor: str
    product: str
    pci_class: str

    def read(self, name: str) -> str | None:
        return _read(self.path / name)

    @property
    def is_virtual_function(self) -> bool:
        return (self.path / "physfn").is_symlink()

    @property
    def serial(self) -> str | None:
        """Recent kernels show root the PCIe serial number. Some cards leave it blank."""
        serial = self.read("serial_number")
        return serial if serial and serial.lower().strip("0f-") else None

    def handle(self, **extra: str) -> Handle:
        return Handle("PCI", {**self.address.handle_info(), **extra})

    def why_never_offered(self) -> str | None:
        """What rules out giving the whole function to a guest, whichever driver asks."""
        # Subclass 80, "other", is not a real bridge: an NVSwitch is one, and is passed through.
        if self.pci_class.startswith("06") and self.pci_class != "0680":
            return "it is a bridge"
        if self.read("boot_vga") == "1":
            return "it is the host's boot display"
        if (self.path / "virtfn0").is_symlink() or self.read("sriov_numvfs") not in (None, "0"):
            return "it is split into virtual functions"
        if any(self.path.glob("mdev_supported_types/*/devices/*")):
            return "it is split into mediated devices"
        return None


def scan(root: Path) -> list[PciFunction]:
    """In address order. A function that is unplugged while it is read is left out."""
    if not (root / "sys").is_dir():
        raise Unavailable(f"there is no sysfs at {root / 'sys'}")
    folder = root / "sys/bus/pci/devices"
    found = []
    for path in folder.iterdir() if folder.exists() else ():
        vendor, product, pci_class = (_read(path / name) for name in ("vendor", "device", "class"))
        if vendor and product and pci_class:
            ids = (f"{int(vendor, 16):04x}", f"{int(product, 16):04x}")
            address = PciAddress.parse(path.name)
            found.append(PciFunction(path, address, *ids, f"{int(pci_class, 16) >> 8:04x}"))
    return sorted(found, key=lambda function: function.address)


def product_names(root: Path, vendor: str) -> dict[str, str]:
    """Product id -> name, from the host's pci.ids if it has one. For display only."""
    text = next(filter(None, (_read(root / path) for path in _PCI_IDS)), "")
    block = re.search(rf"^{vendor}  .*\n((?:[\t#].*\n)*)", text + "\n", re.MULTILINE)
    return dict(re.findall(r"^\t([0-9a-f]{4})  (.+)", block[1] if block else "", re.MULTILINE))


def _read(path: Path) -> str | None:
    """A sysfs file may be absent, or be there and fail to read."""
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return None
