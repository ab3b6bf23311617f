"""Linked sets, and what each card needs to know of its host's topology."""

import re
from collections import Counter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from accelyard.model.links.topology import Card, Distance, LinkKind, Nic, Topology

_WHOLE_SET_CLASS = re.compile(r"CUSTOM_WHOLE_SET_OF_([1-9][0-9]{0,2})")


class LinkedSet(NamedTuple):
    """Cards that reach each other without PCIe, directly or through others of the set."""

    # From 1 on each host, in the order of the cards' addresses.
    number: int
    kind: LinkKind
    addresses: tuple[str, ...]


class CardLinks(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All of its host's topology that decides who gets a card."""

    linked_set: int | None = None
    # Only if some two cards of its set are not linked directly: its place in the set, and then
    # those of its peers.
    mesh: tuple[int, ...] = ()
    # Only if it is in no set: a number that it has in common with the cards behind its PCIe switch.
    pcie_switch: int | None = None
    # The nearest RDMA NICs that are up, if it reaches any without the CPU.
    nics: tuple[str, ...] = ()
    # If a VM may have it only with its whole set: their addresses. The first stands for the set.
    whole_set: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[object, ...]:
        """Leaves out names and addresses, so that the cards of one set are alike."""
        return self.linked_set, self.mesh, self.pcie_switch, bool(self.nics), len(self.whole_set)


def trait(number: int) -> str:
    return f"CUSTOM_LINKED_SET_{number}"


def whole_set_class(size: int) -> str:
    """Return the resource class of which one unit is a whole set of so many cards."""
    return f"CUSTOM_WHOLE_SET_OF_{size}"


def cards_in(resource_class: str) -> int | None:
    """Return the size of the sets that this class stands for, or None if it is another class."""
    match = _WHOLE_SET_CLASS.fullmatch(resource_class)
    return int(match[1]) if match else None


def linked_sets(topology: Topology) -> list[LinkedSet]:
    links, sets, seen = topology.links(), list[LinkedSet](), set[str]()
    for first in sorted(links):
        if first in seen or not links[first]:
            continue
        members, reached = set[str](), {first}
        while reached:
            members |= reached
            reached = {peer for address in reached for peer in links[address]} - members
        seen |= members
        kinds = {kind for address in members for kind in links[address].values()}
        kind = LinkKind.NVSWITCH if LinkKind.NVSWITCH in kinds else min(kinds)
        sets.append(LinkedSet(len(sets) + 1, kind, tuple(sorted(members))))
    return sets


def near_nics(card: Card, nics: tuple[Nic, ...]) -> tuple[str, ...]:
    for distance in filter(lambda each: each.is_near, Distance):
        if found := [nic.name for nic in nics if nic.active and card.distance_to(nic) == distance]:
            return tuple(sorted(found))
    return ()


def card_links(topology: Topology) -> dict[str, CardLinks]:
    """Return, by address, the links of each card that has anything to tell."""
    links = topology.links()
    behind = Counter(card.top_switch for card in topology.cards if not links[card.address])
    shared = [switch for switch, count in behind.items() if switch and count > 1]
    numbers: dict[str | None, int] = {switch: number for number, switch in enumerate(shared, 1)}
    found = {
        card.address: CardLinks(
            pcie_switch=None if links[card.address] else numbers.get(card.top_switch),
            nics=near_nics(card, topology.nics),
        )
        for card in topology.cards
    }
    for number, kind, addresses in linked_sets(topology):
        is_mesh = any(len(links[address]) < len(addresses) - 1 for address in addresses)
        for address in addresses:
            found[address] = replace(
                found[address],
                linked_set=number,
                mesh=tuple(map(addresses.index, (address, *sorted(links[address]))))
                if is_mesh
                else (),
                whole_set=addresses if topology.sets_for_vms.keeps_whole(kind) else (),
            )
    return {address: own for address, own in found.items() if own != CardLinks()}
