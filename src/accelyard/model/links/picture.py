"""Lay a host's topology out for drawing: a column for each card and NIC, and bars across them."""

from itertools import groupby
from typing import NamedTuple

from accelyard.model.links.view import CardView, NicView, TopologyView


class Bar(NamedTuple):
    label: str
    # The columns that it joins, in order.
    columns: list[int]


class Picture(NamedTuple):
    columns: list[CardView | NicView]
    nodes: list[Bar]
    switches: list[Bar]
    # The sets in which every card is linked to every other.
    sets: list[Bar]
    # Each link of the other sets, as its two columns.
    arcs: list[tuple[int, int]]


def picture_of(topology: TopologyView) -> Picture | None:
    """Return None if the host has no link, PCIe switch or RDMA NIC to draw."""
    columns: list[CardView | NicView] = [*topology.cards, *topology.nics]
    if not (topology.linked_sets or topology.nics or any(each.pcie_switch for each in columns)):
        return None
    columns.sort(key=lambda each: (str(each.numa_node), each.pcie_switch or "~", each.address))
    numbered = list(enumerate(columns))
    place = {each.address: n for n, each in numbered if isinstance(each, CardView)}
    peers = {card.address: card.linked_to for card in topology.cards}
    sets, arcs = [], []
    for each in topology.linked_sets:
        if all(len(peers[address]) == len(each.cards) - 1 for address in each.cards):
            label = f"Set {each.number}: {each.kind.label}"
            sets.append(Bar(label, sorted(place[address] for address in each.cards)))
        else:
            pairs = ((place[own], place[peer]) for own in each.cards for peer in peers[own])
            arcs += [(left, right) for left, right in pairs if left < right]
    return Picture(
        columns=columns,
        nodes=[
            Bar("CPU" if node is None else f"NUMA node {node}", [n for n, _ in run])
            for node, run in groupby(numbered, lambda pair: pair[1].numa_node)
        ],
        switches=[
            Bar("PCIe switch", [n for n, _ in run])
            for switch, run in groupby(numbered, lambda pair: pair[1].pcie_switch)
            if switch
        ],
        sets=sets,
        arcs=arcs,
    )
