"""A host's topology, as its agent reports it and as the server remembers it."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from accelyard.model import names
from accelyard.model.hardware.pci import PciAddress

MAX_CARDS = 128
MAX_NICS = 128
MAX_DEPTH = 32
# A host bridge and a root port stand above every PCIe switch.
_ABOVE_SWITCHES = 2


class LinkKind(StrEnum):
    NVLINK = "nvlink"
    NVSWITCH = "nvswitch"
    XGMI = "xgmi"

    @property
    def label(self) -> str:
        return {"nvlink": "NVLink", "nvswitch": "NVSwitch", "xgmi": "xGMI"}[self]


class Distance(StrEnum):
    """How far apart two functions are on PCIe, the nearest first, in `nvidia-smi topo`'s words."""

    # On one switch.
    PIX = "PIX"
    # Through several switches, but not through the CPU.
    PXB = "PXB"
    # Through one host bridge.
    PHB = "PHB"
    # Between the host bridges of one NUMA node.
    NODE = "NODE"
    # Between NUMA nodes, or not known to be within one.
    SYS = "SYS"

    @property
    def is_near(self) -> bool:
        """Whether it avoids the CPU. Only then does NCCL use GPUDirect RDMA by default."""
        return self in (Distance.PIX, Distance.PXB)


class SetsForVms(StrEnum):
    """Which linked sets go to a VM only whole."""

    # Those on NVSwitches.
    AUTO = "auto"
    WHOLE = "whole"
    # None of them.
    CARDS = "cards"

    def keeps_whole(self, kind: LinkKind) -> bool:
        return kind == LinkKind.NVSWITCH if self == SetsForVms.AUTO else self == SetsForVms.WHOLE


class Function(Struct, frozen=True, kw_only=True):
    address: str
    # The host bridge, and then each bridge down to the function.
    bridges: Annotated[tuple[str, ...], Meta(max_length=MAX_DEPTH)] = ()
    numa_node: Annotated[int, Meta(ge=0, lt=2**31)] | None = None

    def __post_init__(self) -> None:
        PciAddress.parse(self.address)
        for bridge in self.bridges:
            names.check_text(bridge, "A bridge's name", 32)

    @property
    def top_switch(self) -> str | None:
        """The upper port of the PCIe switch that is nearest to the CPU, if it is behind one."""
        return self.bridges[_ABOVE_SWITCHES] if len(self.bridges) > _ABOVE_SWITCHES else None

    def distance_to(self, other: "Function") -> Distance:
        shared = len({*self.bridges} & {*other.bridges})
        if shared > _ABOVE_SWITCHES:
            # Below the upper port of their one switch, each has only its own lower port.
            is_one = max(len(self.bridges), len(other.bridges)) <= shared + 1
            return Distance.PIX if is_one else Distance.PXB
        if shared:
            return Distance.PHB
        same_node = self.numa_node is not None and self.numa_node == other.numa_node
        return Distance.NODE if same_node else Distance.SYS


class Peers(Struct, frozen=True):
    """The cards that one card reaches without PCIe. It has no `kind` if there are none."""

    kind: LinkKind | None = None
    addresses: Annotated[tuple[str, ...], Meta(max_length=MAX_CARDS)] = ()


class Card(Function, frozen=True, kw_only=True):
    # "vendor:product", which shows under any driver.
    ids: str
    # None while they cannot be read, as under VFIO.
    peers: Peers | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        names.check_text(self.ids, "A card's ids")


class Nic(Function, frozen=True, kw_only=True):
    # Its RDMA device, such as mlx5_0.
    name: str
    # One of its ports is up.
    active: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        names.check_text(self.name, "A NIC's name", 64)


class Topology(Struct, frozen=True, kw_only=True):
    cards: Annotated[tuple[Card, ...], Meta(max_length=MAX_CARDS)] = ()
    nics: Annotated[tuple[Nic, ...], Meta(max_length=MAX_NICS)] = ()
    sets_for_vms: SetsForVms = SetsForVms.AUTO

    def links(self) -> dict[str, dict[str, LinkKind]]:
        """Return each card's peers by address. A link counts if either end shows it."""
        links: dict[str, dict[str, LinkKind]] = {card.address: {} for card in self.cards}
        for card in self.cards:
            if card.peers and (kind := card.peers.kind):
                for peer in card.peers.addresses:
                    if peer in links and peer != card.address:
                        links[card.address][peer] = links[peer][card.address] = kind
        return links


def remember(old: Topology, new: Topology, stored: Mapping[str, object]) -> Topology:
    """Return `new`, with the links that it could not see as they were before.

    A link is hidden at both ends while either is under VFIO. A card that is no longer reported
    keeps its place for as long as it is among the `stored` devices, by address.
    """
    before, links = {card.address: card for card in old.cards}, old.links()
    cards = {card.address: card for card in new.cards}
    for address, card in before.items():
        if address in stored and address not in cards and len(cards) < MAX_CARDS:
            cards[address] = replace(card, peers=None)
    same = {at for at, card in cards.items() if at in before and before[at].ids == card.ids}

    def with_hidden(card: Card) -> Card:
        if card.address not in same:
            return card
        hidden = {
            peer: kind
            for peer, kind in links[card.address].items()
            if peer in same and None in (card.peers, cards[peer].peers)
        }
        if not (seen := card.peers or (before[card.address].peers and Peers())):
            return card
        kind = seen.kind or next(iter(hidden.values()), None)
        addresses = sorted({*seen.addresses, *hidden} & cards.keys())
        return replace(card, peers=Peers(kind, tuple(addresses)))

    return replace(new, cards=tuple(with_hidden(cards[address]) for address in sorted(cards)))
