"""A made-up sysfs tree, laid out as Linux lays out its own."""

import shutil
from pathlib import Path
from typing import NamedTuple

from accelyard.model.pci import PciAddress


class Card(NamedTuple):
    vendor: str
    product: str
    pci_class: str


T4 = Card("10de", "1eb8", "0302")
A100 = Card("10de", "20b2", "0302")
L40S = Card("10de", "26b9", "0302")
H100 = Card("10de", "2330", "0302")
NVSWITCH = Card("10de", "22a3", "0680")
ALVEO_U250 = Card("10ee", "5005", "1200")
QUICKASSIST = Card("8086", "4940", "0b40")
HOST_BRIDGE = Card("8086", "09a2", "0600")

_PCI_IDS = """\
10de  NVIDIA Corporation
\t1eb8  TU104GL [Tesla T4]
\t20b2  GA100 [A100 SXM4 80GB]
\t2330  GH100 [H100 SXM5 80GB]
\t26b9  AD102GL [L40S]
"""


class Machine:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._links = root / "sys/bus/pci/devices"
        self._links.mkdir(parents=True, exist_ok=True)
        (root / "usr/share/misc").mkdir(parents=True, exist_ok=True)
        (root / "usr/share/misc/pci.ids").write_text(_PCI_IDS)

    def plug(self, address: str, card: Card, **files: str) -> Path:
        """Replaces whatever is at the address. `files` are further attributes, such as a serial."""
        self.unplug(address)
        folder = self._folder(address)
        folder.mkdir(parents=True)
        ids = {"vendor": card.vendor, "device": card.product, "class": f"{card.pci_class}00"}
        for name, text in {**{key: f"0x{id_}" for key, id_ in ids.items()}, **files}.items():
            (folder / name).write_text(text + "\n")
        (self._links / address).symlink_to(Path("../../..") / folder.relative_to(self.root / "sys"))
        return folder

    def unplug(self, address: str) -> None:
        (self._links / address).unlink(missing_ok=True)
        shutil.rmtree(self._folder(address), ignore_errors=True)

    def enable_virtual_functions(self, address: str, card: Card, count: int) -> list[str]:
        """They follow their parent on its bus, from function 4 on. Returns their addresses."""
        parent = PciAddress.parse(address)
        folder = self._folder(address)
        (folder / "sriov_numvfs").write_text(f"{count}\n")
        addresses = []
        for index in range(count):
            slot, function = divmod(index + 4, 8)
            addresses.append(child := str(parent._replace(slot=slot, function=function)))
            (self.plug(child, card) / "physfn").symlink_to(f"../{address}")
            (folder / f"virtfn{index}").symlink_to(f"../{child}")
        return addresses

    def _folder(self, address: str) -> Path:
        return self.root / "sys/devices" / f"pci{address.rpartition(':')[0]}" / address
