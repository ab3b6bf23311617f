"""Read a card's PCIe link: its errors, its width, and whether the card is still there.

These files belong to the PCI core, so they can be read under any driver, VFIO included.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from accelyard.drivers import sysfs
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.hardware import models
from accelyard.model.health.observations import Observation

_TOTALS = {"fatal": "FATAL", "nonfatal": "NONFATAL", "correctable": "COR"}
_BRIDGE_CLASS = "0x0604"
_WIDTHS = (1, 2, 4, 8, 12, 16, 32)
# More than the ids is read, because a healthy virtual function's ids are also all ones.
_HEADER_BYTES = 16


class Link:
    def __init__(self, card: PciFunction) -> None:
        self._card = card
        self._ports = list(_ports_above(card))
        # The two ends of the link in the slot.
        self._ends = [card.path, *self._ports][-2:] if self._ports else []
        self._fatal_files = _existing([card.path, *self._ports], "aer_dev_fatal")

    def fatal_texts(self) -> list[bytes]:
        """Return what changes with each fatal error. This is cheap enough to ask every second."""
        return [_raw(file, 4096) for file in self._fatal_files]

    def errors(self) -> Iterator[Observation]:
        """Yield the counts of AER errors.

        The port's are kept apart, since they may be from a card that was in the slot before.
        """
        address = self._card.address
        for severity in _TOTALS:
            if (count := _count([self._card.path], severity)) is not None:
                yield Observation.counter(address, f"aer.{severity}", count)
            if (count := _count(self._ports, severity)) is not None:
                port = f"counted on the port {self._ports[-1].name}"
                yield Observation.lifetime(address, f"aer.{severity}.port", count, port)

    def presence(self) -> Observation | None:
        """Say if the card has left the bus. It then stays in sysfs, and reads as all ones."""
        if self._is_asleep() and self._card.read("power_state") == "D3cold":
            return None  # Reading it would switch the card on at every pass.
        header = _raw(f"{self._card.path}/config", _HEADER_BYTES)
        if len(header) < 4:
            return None
        return Observation.state(self._card.address, "pci.unreachable", not header.strip(b"\xff\n"))

    def width(self) -> Observation | None:
        """Say if the link is narrower than both of its ends can be."""
        if not self._ends or self._is_asleep():
            return None
        files = [self._ends[0] / "current_link_width", *(e / "max_link_width" for e in self._ends)]
        widths = [sysfs.whole_number(sysfs.read(file)) or 0 for file in files]
        if not all(width in _WIDTHS for width in widths):
            return None
        now, most = widths[0], min(widths[1:])
        return Observation.state(self._card.address, "link.width", now < most, f"x{now} of x{most}")

    def is_resting(self) -> bool:
        """Return whether the link runs below the card's speed, as an idle GPU's does."""
        return self._card.read("current_link_speed") != self._card.read("max_link_speed")

    def _is_asleep(self) -> bool:
        return self._card.read("power/runtime_status") == "suspended"


def _ports_above(card: PciFunction) -> Iterator[Path]:
    """Yield the port of the card's slot, after the bridges that an AMD GPU has on its own board."""
    for folder in _real_folder(card).parents:
        if not (sysfs.read(folder / "class") or "").startswith(_BRIDGE_CLASS):
            return
        yield folder
        if sysfs.read(folder / "vendor") != f"0x{models.AMD}":
            return


def _real_folder(card: PciFunction) -> Path:
    """Return the card's folder, below those of its bridges. Only the last step there is a link."""
    try:
        return Path(os.path.normpath(card.path.parent / card.path.readlink()))
    except OSError:
        return card.path


def _existing(folders: list[Path], name: str) -> list[str]:
    return [file for folder in folders if os.access(file := f"{folder}/{name}", os.F_OK)]


def _count(folders: list[Path], severity: str) -> int | None:
    """Add up the folders' counts. A part of the sum would later pass for a rise, so it is None."""
    files = _existing(folders, f"aer_dev_{severity}")
    pattern = rf"(?m)^TOTAL_ERR_{_TOTALS[severity]} ([0-9]{{1,17}})$"
    totals = [re.search(pattern, sysfs.read(file) or "") for file in files]
    return sum(int(total[1]) for total in totals if total) if totals and all(totals) else None


def _raw(file: str, size: int) -> bytes:
    with suppress(OSError):
        descriptor = os.open(file, os.O_RDONLY)
        try:
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    return b""
