"""A host's topology, as the API and the dashboard show it."""

from msgspec import Struct

from accelyard.model.links import sets
from accelyard.model.links.topology import Distance, LinkKind, Topology


class LinkedSetView(Struct, frozen=True, kw_only=True):
    number: int
    kind: LinkKind
    cards: list[str]
    # Each of its cards has this trait.
    trait: str
    # If VMs get it only whole: the resource class of which it is one unit.
    resource_class: str | None


class CardView(Struct, frozen=True, kw_only=True):
    address: str
    numa_node: int | None
    # The topmost PCIe switch that it is behind.
    pcie_switch: str | None
    # False if its links have never been read, as when it has always been under VFIO.
    links_known: bool
    linked_set: int | None
    # The cards to which it has a link of its own, or one through NVSwitches.
    linked_to: list[str]
    near_nics: list[str]
    # Over PCIe: to each other card by address, and to each NIC by name.
    distances: dict[str, Distance]


class NicView(Struct, frozen=True, kw_only=True):
    name: str
    address: str
    numa_node: int | None
    pcie_switch: str | None
    active: bool


class TopologyView(Struct, frozen=True, kw_only=True):
    linked_sets: list[LinkedSetView]
    cards: list[CardView]
    nics: list[NicView]


def view_of(topology: Topology) -> TopologyView:
    links, linked = topology.links(), sets.linked_sets(topology)
    numbers = {address: each.number for each in linked for address in each.addresses}
    return TopologyView(
        linked_sets=[
            LinkedSetView(
                number=number,
                kind=kind,
                cards=list(addresses),
                trait=sets.trait(number),
                resource_class=sets.whole_set_class(len(addresses))
                if topology.sets_for_vms.keeps_whole(kind)
                else None,
            )
            for number, kind, addresses in linked
        ],
        cards=[
            CardView(
                address=card.address,
                numa_node=card.numa_node,
                pcie_switch=card.top_switch,
                links_known=card.peers is not None or card.address in numbers,
                linked_set=numbers.get(card.address),
                linked_to=sorted(links[card.address]),
                near_nics=list(sets.near_nics(card, topology.nics)),
                distances={
                    **{c.address: card.distance_to(c) for c in topology.cards if c is not card},
                    **{nic.name: card.distance_to(nic) for nic in topology.nics},
                },
            )
            for card in topology.cards
        ],
        nics=[
            NicView(
                name=nic.name,
                address=nic.address,
                numa_node=nic.numa_node,
                pcie_switch=nic.top_switch,
                active=nic.active,
            )
            for nic in topology.nics
        ],
    )
