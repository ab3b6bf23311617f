"""The choice of cards by their links, beside a search through every choice."""

from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from accelyard.model.allocation import need_fit
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.allocation.needs import Need
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.links.sets import card_links
from accelyard.model.links.topology import Card, LinkKind, Peers, Topology
from accelyard.model.queue.layouts import Layout
from tests.support.hardware import address

CARDS = range(6)
PAIRS = [(0, 1), (2, 3), (4, 5)]


def host_with(edges, free=CARDS, switches=()):
    def card(n):
        peers = Peers(LinkKind.NVLINK, tuple(address(b) for a, b in edges if a == n))
        bridges = next((("pci", "port", str(on)) for on in switches if n in on), ())
        return Card(address=address(n), ids="10de:20b2", peers=peers, bridges=bridges)

    links = card_links(Topology(cards=tuple(map(card, CARDS))))
    values = dict.fromkeys(DeployableStatus.__struct_fields__)
    values |= {"total": 1, "resource_class": "PGPU", "handle_type": "PCI", "vendor": "10de"}
    offer = DeployableStatus(**values | {"model": "NVIDIA A100"})
    return [
        DeployableCapacity(
            replace(offer, deployable_id=n, links=links.get(address(n))),
            frozenset(),
            free=int(n in free),
            held=int(n not in free),
            state="allocated",
        )
        for n in CARDS
    ]


def chosen(need, *hosts):
    choice = need_fit.choose(need, dict(enumerate(hosts)))
    return choice and (choice[0], {card.offer.deployable_id for card in choice[1]})


def are_linked(cards, edges):
    reached = {min(cards)}
    for _ in cards:
        reached |= {n for edge in edges if {*edge} <= {*cards} and reached & {*edge} for n in edge}
    return reached == {*cards}


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sets(st.sampled_from([*combinations(CARDS, 2)])),
    st.sets(st.sampled_from(CARDS)),
    st.integers(2, 5),
)
def test_linked_cards_are_given_exactly_when_there_are_some(edges, taken, count):
    free = {*CARDS} - {*sorted(taken)[:3]}
    host, need = host_with(edges, free), Need(count=count, linked=True)
    possible = [{*cards} for cards in combinations(free, count) if are_linked(cards, edges)]

    demanded, preferred = chosen(need, host), chosen(Need(count=count), host)
    units = sum(1 << n for n in free)
    picks = [way.pick(units & way.among) for way in Layout(host).ways(need) if way.fits(units)]

    assert (bool(demanded), bool(picks)) == (bool(possible),) * 2
    assert bool(preferred) == (len(free) >= count)
    if possible:
        queued = [{n for n in CARDS if pick >> n & 1} for pick in picks]
        assert all(cards in possible for cards in (demanded[1], preferred[1], *queued))
    ever = any(are_linked(cards, edges) for cards in combinations(CARDS, count))
    assert (need_fit.why_never(need, [host]) is None) == ever


def test_whole_sets_are_left_whole():
    host = host_with(PAIRS, free=[0, 1, 2, 3, 5])

    assert chosen(Need(), host) == (0, {5})
    assert chosen(Need(count=3), host)[1] in ({0, 1, 5}, {2, 3, 5})
    assert chosen(Need(), host_with(PAIRS, [0, 1]), host_with(PAIRS, [1, 2, 3])) == (1, {1})


def test_linked_cards_go_before_a_fuller_host_for_claims_and_waiters_alike():
    need, apart, together = Need(count=2), host_with((), [0, 1]), host_with(PAIRS)

    assert chosen(need, apart, together)[0] == 1
    ranks = [min(way.rank for way in Layout(host).ways(need)) for host in (apart, together)]
    assert ranks[1] < ranks[0]


def test_unlinked_cards_are_taken_from_behind_one_pcie_switch():
    assert chosen(Need(count=2), host_with((), switches=[(1, 4)])) == (0, {1, 4})
