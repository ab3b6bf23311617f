"""Read the cards that could be lent to a cluster."""

import difflib
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.claims.scheduler import NeverFits, allowed_hosts
from accelyard.conductor.fleet.capacity import on_host
from accelyard.model.allocation.needs import Need, facts_of
from accelyard.model.errors import NotFound, quoted
from accelyard.model.links.topology import LinkKind
from accelyard.model.loans import choice
from accelyard.model.loans.choice import Bundle
from accelyard.model.loans.records import Lender
from accelyard.store import topology
from accelyard.store.lending import lenders, lent_cards


class Stock(NamedTuple):
    lenders: dict[int, Lender]
    # All that these hosts have, free or not.
    bundles: list[Bundle]
    # How many handles each has lent already.
    lent: Counter[int]


def cluster_named(conn: Connection, typed: str) -> str:
    """Return a cluster's name as agents give it, or refuse one that no host lends to."""
    known = sorted({lender.cluster for lender in lenders.every(conn).values()})
    name = typed.strip()
    for cluster in (name, *known):
        if cluster in known and cluster.lower() == name.lower():
            return cluster
    meant = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {quoted(meant[0])}? " if meant else ""
    raise NotFound(
        f"No host lends to a cluster {quoted(name)}. {hint}"
        "A host's agent names its cluster in [lending] cluster."
    )


def for_need(conn: Connection, cluster: str, need: Need, placement: bool) -> Stock:
    """Read the hosts that lend to the cluster, and that the need allows."""
    stock = read(conn, cluster, placement, allowed_hosts(conn, need.host, need.selector))
    if not stock.lenders:
        which = f"Host {need.host} does not lend" if need.host else "No such host lends"
        raise NeverFits(f"{which} to {cluster}.")
    return stock


def read(
    conn: Connection, cluster: str, placement: bool, among: Collection[int] | None = None
) -> Stock:
    lending = {
        host_id: lender
        for host_id, lender in lenders.every(conn).items()
        if lender.cluster == cluster and (among is None or host_id in among)
    }
    groups, bundles = lenders.iommu_groups(conn, lending), []
    for host_id in lending:
        cards = on_host(conn, host_id, placement)
        bundles += choice.bundles(cards, groups, _on_nvswitch(conn, host_id))
    return Stock(lending, bundles, Counter(card.host_id for card in lent_cards.every(conn)))


def free_cards(conn: Connection, placement: bool) -> dict[str, Counter[str]]:
    """Count, for each cluster and by model, the GPUs and NPUs that are free on its hosts."""
    free = {}
    for cluster in sorted({lender.cluster for lender in lenders.every(conn).values()}):
        stock = read(conn, cluster, placement)
        free[cluster] = Counter(
            facts_of(card.offer).model
            for bundle in stock.bundles
            if bundle.is_free and bundle.meets(Need()) and not stock.lenders[bundle.host_id].problem
            for card in bundle.cards
        )
    return free


def _on_nvswitch(conn: Connection, host_id: int) -> list[str]:
    links = topology.of_host(conn, host_id).links()
    return [address for address, peers in links.items() if LinkKind.NVSWITCH in peers.values()]
