"""Learn which of a host's NVIDIA cards are linked, with as few runs of the tool as will do."""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress

from accelyard.drivers.builtin.nvidia import nvlink
from accelyard.drivers.links import Links, all_linked, peers
from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import DriverError, Tools
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.links.topology import LinkKind

# The NVSwitches of the V100, A100 and H100 boards.
_SWITCHES = ("1ac2", "1af1", "22a3")
# The B200 comes only on a board with NVSwitches, and those are not on the host's PCI bus.
_ALWAYS_SWITCHED = ("2901", "2909")
_ASK_AGAIN_S = 3600


class LinkSurvey:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._asked: tuple[Mapping[str, PciAddress], float] = ({}, 0)
        self._remotes: dict[PciAddress, set[PciAddress | None]] = {}

    def links(
        self,
        cards: list[PciFunction],
        products: Collection[str],
        readable: Mapping[str, PciAddress],
    ) -> Links:
        """Return the links of the host's whole cards.

        `products` has the ids of all NVIDIA's functions. `readable` has, by UUID, the cards that
        the tool describes and that are not in MIG mode, which turns NVLink off.
        """
        if switched := _on_switches(cards, products):
            return all_linked(LinkKind.NVSWITCH, switched)
        if len(readable) < 2:
            return {}
        if readable != self._asked[0] or time.monotonic() > self._asked[1] + _ASK_AGAIN_S:
            self._asked, self._remotes = (readable, time.monotonic()), {}
            with suppress(DriverError):  # The links are then unknown, and the server's stand.
                answer = self._tools.query("nvidia-smi", "nvlink", "-R")
                self._remotes = {at: set() for at in readable.values()}
                self._remotes |= nvlink.remotes(answer, readable)
        own = {card.address for card in cards}
        links = {at: peers(LinkKind.NVLINK, own & ends) for at, ends in self._remotes.items()}
        unnamed = [at for at, ends in self._remotes.items() if None in ends]
        # An end without an address is a switch, unless it may be a card that a guest has.
        if len(readable) == len(cards):
            return links | all_linked(LinkKind.NVSWITCH, unnamed)
        return {at: found for at, found in links.items() if at not in unnamed}


def _on_switches(cards: list[PciFunction], products: Collection[str]) -> list[PciAddress]:
    """Return the cards of an NVSwitch board. The PCI bus shows them even if a guest has them all.

    A board's cards are of one model, so a host's odd card for its display is left out.
    """
    for product, _ in Counter(card.product for card in cards).most_common(1):
        if product in _ALWAYS_SWITCHED or any(switch in products for switch in _SWITCHES):
            return [card.address for card in cards if card.product == product]
    return []
