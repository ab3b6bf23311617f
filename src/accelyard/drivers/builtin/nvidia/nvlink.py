"""Learn from `nvidia-smi nvlink -R` what is at the far end of each card's NVLinks."""

import re
from collections.abc import Iterator, Mapping

from accelyard.drivers.switches import SwitchLinks
from accelyard.model.hardware.pci import PciAddress

_CARD = re.compile(r"GPU [0-9]+: .*\(UUID: (\S+)\)")
_LINK = re.compile(
    r"Link [0-9]+: Remote Device ([0-9A-F]{4,8}:[0-9A-F]{2}:[01][0-9A-F]\.[0-7]): "
    r"Link ([0-9]{1,3})",
    re.IGNORECASE | re.ASCII,
)
# The far end is not on this host's PCI bus, as the NVSwitches of a B200 or a GB200 are not.
_UNNAMED = re.compile(r"Link [0-9]+: Remote Device F{4,8}:FF:FF\.0\b.*", re.IGNORECASE | re.ASCII)


def parse(output: bytes, by_uuid: Mapping[str, PciAddress]) -> SwitchLinks:
    return {
        (PciAddress.parse(link[1]), int(link[2])): card
        for card, line in _lines(output, by_uuid)
        if (link := _LINK.fullmatch(line))
    }


def remotes(
    output: bytes, by_uuid: Mapping[str, PciAddress]
) -> dict[PciAddress, set[PciAddress | None]]:
    """Return the far ends of each card's links. None is an end that has no address."""
    ends: dict[PciAddress, set[PciAddress | None]] = {}
    for card, line in _lines(output, by_uuid):
        if (link := _LINK.fullmatch(line)) or _UNNAMED.fullmatch(line):
            ends.setdefault(card, set()).add(PciAddress.parse(link[1]) if link else None)
    return ends


def _lines(output: bytes, by_uuid: Mapping[str, PciAddress]) -> Iterator[tuple[PciAddress, str]]:
    """Yield each line about a link, with its card."""
    card = None
    for line in map(str.strip, output.decode(errors="replace").splitlines()):
        if not line.startswith("Link"):  # After a garbled heading, the links are nobody's.
            heading = _CARD.fullmatch(line)
            card = by_uuid.get(heading[1]) if heading else None
        elif card:
            yield card, line
