"""Read a host's topology. Only built-in drivers report links between cards."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Protocol, runtime_checkable

from accelyard.drivers import sysfs
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.links import topology
from accelyard.model.links.topology import Card, LinkKind, Nic, Peers, SetsForVms, Topology

# The peers of each card whose links can be read now.
Links = Mapping[PciAddress, Peers]

_BRIDGE = re.compile(r"pci[0-9a-f]{4,8}:[0-9a-f]{2}|[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
# NCCL and the shell must be able to take a list of these names.
_NIC_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_NETWORK_CLASSES = ("02", "0c06")


@runtime_checkable
class ReportsLinks(Protocol):
    def links(self) -> Links:
        """Return the links that can be read. This is called just after `discover`."""


def all_linked(kind: LinkKind, cards: Collection[PciAddress]) -> dict[PciAddress, Peers]:
    """Return the links of cards of which each reaches every other."""
    return {card: peers(kind, set(cards) - {card}) for card in cards}


def peers(kind: LinkKind, cards: Collection[PciAddress]) -> Peers:
    return Peers(kind if cards else None, tuple(map(str, sorted(cards)))[: topology.MAX_CARDS])


def read(
    functions: list[PciFunction], cards: Collection[str], links: Links, sets_for_vms: SetsForVms
) -> Topology:
    """Return the topology of the cards at these addresses. PCIe's part shows under any driver."""
    whole = (each for each in functions if str(each.address) in cards)
    found = (
        Card(
            address=str(card.address),
            bridges=_bridges(card),
            numa_node=card.numa_node,
            ids=f"{card.vendor}:{card.product}",
            peers=links.get(card.address),
        )
        for card in whole
        if not card.is_virtual_function
    )
    return Topology(
        cards=tuple(islice(found, topology.MAX_CARDS)),
        nics=tuple(islice(_nics(functions), topology.MAX_NICS)),
        sets_for_vms=sets_for_vms,
    )


def _nics(functions: list[PciFunction]) -> Iterator[Nic]:
    for function in functions:
        # A card's virtual functions are meant for guests and containers. In a VM none shows as one.
        if not function.pci_class.startswith(_NETWORK_CLASSES) or function.is_virtual_function:
            continue
        for folder in sorted(function.glob("infiniband/*")):
            if _NIC_NAME.fullmatch(folder.name):
                yield Nic(
                    name=folder.name,
                    address=str(function.address),
                    bridges=_bridges(function),
                    numa_node=function.numa_node,
                    active="4: ACTIVE" in map(sysfs.read, folder.glob("ports/*/state")),
                )


def _bridges(function: PciFunction) -> tuple[str, ...]:
    try:
        above = function.path.readlink().parts[:-1]
    except OSError:
        return ()
    # Behind Intel's VMD or Hyper-V's bus a new hierarchy starts, with a host bridge of its own.
    bridges = list(filter(_BRIDGE.fullmatch, above))
    start = max((n for n, name in enumerate(bridges) if name.startswith("pci")), default=0)
    return tuple(bridges[start : start + topology.MAX_DEPTH])
