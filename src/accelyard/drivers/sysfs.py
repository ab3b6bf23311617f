"""Read PCI functions from sysfs. Links are never followed, since in a capture they may dangle."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from accelyard.model.errors import Invalid, Unavailable
from accelyard.model.hardware import Handle
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.names import MAX_NAME, printable

_DEVICES = "sys/bus/pci/devices"
# Some firmware says 255 or 65535 for "none".
_MAX_NUMA_NODES = 255
_READ_SIZE = 1 << 16
_WILDCARD = re.compile(r"[*?[]")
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
        """Return the text of one of the function's files, or None if it cannot be read."""
        return read(f"{self.path}/{name}")

    def link(self, name: str) -> str | None:
        """Return the last part of the target of one of the function's links."""
        return link(f"{self.path}/{name}")

    def glob(self, pattern: str) -> list[Path]:
        return glob(self.path, pattern)

    def number(self, name: str) -> int | None:
        return whole_number(self.read(name))

    def handle(self, **extra: str) -> Handle:
        return Handle("PCI", {**self.address.handle_info(), **extra})

    @property
    def kernel_driver(self) -> str | None:
        return self.link("driver")

    @property
    def is_on_vfio(self) -> bool:
        """Whether it is bound to VFIO. Its vendor's files are then gone, though it is healthy."""
        return "vfio" in (self.kernel_driver or "")

    @property
    def iommu_group(self) -> int | None:
        group = whole_number(self.link("iommu_group"))
        return group if group is not None and group < 2**31 else None

    @property
    def numa_node(self) -> int | None:
        """The NUMA node, or None if the firmware names one that the host does not have."""
        node = self.number("numa_node")
        if node is None or node >= _MAX_NUMA_NODES:
            return None
        nodes = f"{self._root}/sys/devices/system/node"
        is_known = os.access(f"{nodes}/node{node}", os.F_OK) or not os.access(nodes, os.F_OK)
        return node if is_known else None

    @property
    def serial(self) -> str | None:
        """The PCIe serial number, which recent kernels show to root."""
        return identifier(self.read("serial_number"))

    @property
    def driver_version(self) -> str | None:
        """The version of its kernel driver, or of the kernel if the driver has none of its own."""
        driver = self.kernel_driver
        if not driver or self.is_on_vfio or driver == "pci-stub":
            return None
        module = self.link("driver/module") or driver.replace("-", "_")
        own = read(f"{self._root}/sys/module/{module}/version")
        return label(own or read(f"{self._root}/proc/sys/kernel/osrelease"))

    @property
    def _root(self) -> str:
        return str(self.path).rpartition(_DEVICES)[0] or "."

    def first_id(self, *patterns: str) -> str | None:
        """Return the first serial number or version that the files with these names show."""
        files = (file for pattern in patterns for file in sorted(self.glob(pattern)))
        return next(filter(None, (identifier(read(file)) for file in files)), None)

    @property
    def is_bridge(self) -> bool:
        # Subclass 80, "other", is not a real bridge: an NVSwitch is one, and is passed through.
        return self.pci_class.startswith("06") and self.pci_class != "0680"

    @property
    def parent(self) -> "PciFunction | None":
        """The physical function, if this is a virtual function."""
        name = self.link("physfn")
        return _function(self.path.with_name(name)) if name else None

    @property
    def is_virtual_function(self) -> bool:
        return self.link("physfn") is not None

    def virtual_functions(self) -> list["PciFunction"]:
        links = sorted(self.glob("virtfn*"), key=lambda path: (len(path.name), path.name))
        functions = (
            _function(self.path.with_name(name)) for name in filter(None, map(link, links))
        )
        return list(filter(None, functions))

    def interfaces(self) -> list[str]:
        return sorted(path.name for path in self.glob("net/*"))


class PciBus:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._kept: list[PciFunction] | None = None

    def functions(self) -> list[PciFunction]:
        """Return the functions in address order, leaving out any whose ids cannot be read."""
        if (kept := self._kept) is not None:
            return list(kept)
        if not (self._root / "sys").is_dir():
            raise Unavailable(f"there is no sysfs at {self._root / 'sys'}")
        folder = self._root / _DEVICES
        functions = filter(None, map(_function, folder.iterdir() if folder.exists() else ()))
        return sorted(functions, key=lambda function: function.address)

    def function(self, address: str | PciAddress) -> PciFunction | None:
        return _function(self._root / _DEVICES / str(PciAddress.parse(str(address))))

    @contextmanager
    def reusing(self, functions: list[PciFunction] | None) -> Iterator[None]:
        """Answer from this list within the block, so that a pass's drivers share one scan."""
        self._kept = functions
        try:
            yield
        finally:
            self._kept = None


def listed_names(root: Path, vendor: str) -> tuple[str | None, dict[str, str]]:
    """Return the display names of a vendor and its products, from the host's pci.ids if any."""
    text = next(filter(None, (read(root / path) for path in _PCI_IDS)), "")
    block = re.search(rf"\n{vendor}  (.*)\n((?:[\t#].*\n)*)", f"\n{text}\n")
    if not block:
        return None, {}
    return block[1], dict(re.findall(r"^\t([0-9a-f]{4})  (.+)", block[2], re.MULTILINE))


def boot_id(root: Path) -> str:
    """Return the id that the kernel has given this boot."""
    return (label(read(root / "proc/sys/kernel/random/boot_id")) or "unknown")[:64]


def read(path: Path | str) -> str | None:
    """Return a file's text, or None if it cannot be read.

    A pass reads hundreds of small files, and a file object costs several times what the read does.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            content = b"".join(iter(lambda: os.read(descriptor, _READ_SIZE), b""))
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return content.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n").strip()


def glob(folder: Path, pattern: str) -> list[Path]:
    """Return what `folder.glob(pattern)` yields, at little cost where there is nothing to find.

    That is the usual case, since most of what is looked for is on one kind of card only.
    """
    above, _, start = _WILDCARD.split(pattern, 1)[0].rpartition("/")
    try:
        names = os.listdir(f"{folder}/{above}")  # noqa: PTH208
    except OSError:
        return []
    return list(folder.glob(pattern)) if any(name.startswith(start) for name in names) else []


def link(path: Path | str) -> str | None:
    """Return the last part of a link's target, or None if the link cannot be read."""
    try:
        return os.readlink(path).rstrip("/").rpartition("/")[2]  # noqa: PTH115
    except OSError:
        return None


def whole_number(text: str | None) -> int | None:
    """Parse a whole number, or return None. Sysfs says -1 for unknown, so that is None too."""
    return int(text) if text and re.fullmatch("[0-9]{1,20}", text) else None


def label(text: str | None) -> str | None:
    """Return the text made safe and short enough to show as a name, or None if it is empty."""
    return printable(text or "", MAX_NAME) or None


def identifier(text: str | None) -> str | None:
    """Return a serial number or a similar id, or None if it is blank or garbled.

    Some cards leave theirs blank, and those would otherwise all seem to be one card.
    """
    text = label(text)
    garbled = not text or "\ufffd" in text or text.upper() == "N/A"
    return text if text and not garbled and text.lower().strip("0f-") else None


def _function(path: Path) -> PciFunction | None:
    vendor, product, pci_class = (read(f"{path}/{name}") for name in ("vendor", "device", "class"))
    if not (vendor and product and pci_class):
        return None
    try:
        ids = (int(vendor, 16), int(product, 16), int(pci_class, 16) >> 8)
        address = PciAddress.parse(path.name)
    except (ValueError, Invalid):
        return None
    if not all(0 <= value <= 0xFFFF for value in ids):
        return None
    vendor, product, pci_class = (f"{value:04x}" for value in ids)
    return PciFunction(
        path=path, address=address, vendor=vendor, product=product, pci_class=pci_class
    )
