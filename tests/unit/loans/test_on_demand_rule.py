"""The rule for lending on demand, and the selectors that it follows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from accelyard.kubernetes.demand import selectors
from accelyard.model.loans.on_demand import (
    MAX_HOSTS_TRIED,
    Card,
    Group,
    Policy,
    Request,
    Side,
    WaitingPod,
    plan,
)

HOSTS, MODELS = "abcde", ("h100", "t4")
TIMES = st.sampled_from([0, 100, 1000])
POLICIES = st.builds(
    Policy,
    home_reserve=st.integers(0, 4),
    cluster_reserve=st.integers(0, 3),
    idle_s=st.just(50),
    least_stay_s=st.just(500),
)


def cards(model, count):
    return (Card({"shortModel": model}, 1024),) * count


def wanting(model, count):
    return Request(count, (("shortModel", frozenset([model])),) if model else ())


@st.composite
def fleets(draw, sides=tuple(Side)):
    groups = []
    for key in range(draw(st.integers(0, 10))):
        side, size = draw(st.sampled_from(sides)), draw(st.sampled_from([1, 1, 1, 2, 4]))
        spare = cards(draw(st.sampled_from(MODELS)), size)
        group = Group(key=str(key), host=draw(st.sampled_from(HOSTS)), side=side, size=size)
        if side is Side.LENT:
            unused_s = draw(st.none() | TIMES)
            spare = spare[draw(st.integers(0, size)) :] if unused_s is None else spare
            group = replace(group, unused_s=unused_s, stayed_s=draw(TIMES))
        groups.append(replace(group, spare=() if side is Side.RETURNING else spare))
    return groups


REQUESTS = st.builds(wanting, st.sampled_from([None, *MODELS]), st.integers(1, 3))
PODS = st.lists(
    st.builds(
        WaitingPod,
        uid=st.uuids().map(str),
        requests=st.lists(REQUESTS, min_size=1, max_size=2).map(tuple),
        hosts=st.frozensets(st.sampled_from(HOSTS), min_size=1),
        waited_s=st.just(0),
        tried=st.just(frozenset()),
    ),
    max_size=4,
)


def size(groups, side=None):
    return sum(group.size for group in groups if side in (None, group.side))


def after(groups, decided, seconds):
    """The fleet once the plan has been carried out and that time has passed, with no pod run."""
    moved = []
    for group in groups:
        if group in decided.lend:
            group = replace(group, side=Side.LENT, unused_s=0)
        if group in decided.recall:
            group = Group(
                key=group.key, host=group.host, side=Side.FREE, size=group.size, spare=group.spare
            )
        if group.side is Side.LENT:
            unused_s = None if group.unused_s is None else group.unused_s + seconds
            times = {"stayed_s": group.stayed_s + seconds, "offered_s": group.offered_s + seconds}
            group = replace(group, unused_s=unused_s, **times)
        moved.append(group)
    return moved


@given(POLICIES, fleets(), PODS)
def test_each_side_keeps_its_reserve_and_a_served_pod_has_cards_on_one_node(policy, groups, pods):
    decided = plan(policy, groups, pods)

    assert len({group.key for group in decided.lend}) == len(decided.lend)
    assert all(group.side is Side.FREE for group in decided.lend)
    if decided.lend:
        assert size(groups, Side.FREE) - size(decided.lend) >= policy.home_reserve
    is_short = size(groups, Side.FREE) + size(groups, Side.RETURNING) < policy.home_reserve
    for group in decided.recall:
        assert group.side is Side.LENT and group.stayed_s >= policy.least_stay_s
        assert group.unused_s >= (0 if is_short else policy.idle_s)
    lent = [group for group in after(groups, decided, 0) if group.side is Side.LENT]
    served = [pod for pod in pods if pod.uid not in decided.unmet]
    for pod in served:
        on_nodes = ([c for g in lent if g.host == host for c in g.spare] for host in pod.hosts)
        assert any(
            all(sum(map(r.takes, there)) >= r.count for r in pod.requests) for there in on_nodes
        )
    kept = policy.cluster_reserve if decided.recall and not is_short else 0
    asked = sum(request.count for pod in served for request in pod.requests)
    assert sum(len(group.spare) for group in lent) >= asked + kept


@given(POLICIES, fleets())
def test_with_no_pods_the_cards_come_to_rest(policy, groups):
    for _ in range(4):
        groups = after(groups, plan(policy, groups, []), 1000)

    assert plan(policy, groups, [])[:2] == ([], [])


@given(fleets([Side.FREE]), REQUESTS)
def test_a_pod_that_never_takes_its_cards_is_offered_few_nodes_and_then_they_go_home(groups, asked):
    policy = Policy(home_reserve=0, cluster_reserve=0, idle_s=50, least_stay_s=500)
    pod, offers = WaitingPod("pod", (asked,), frozenset(HOSTS)), []
    could_run = any(
        sum(map(asked.takes, (c for g in groups if g.host == h for c in g.spare))) >= asked.count
        for h in HOSTS
    )
    for _ in range(40):
        decided = plan(policy, groups, [pod])
        offers += {group.host for group in decided.lend}
        groups = after(groups, decided, 30)
        pod = pod._replace(tried=decided.tried["pod"], waited_s=pod.waited_s + 30)

    assert could_run <= len(offers) == len(set(offers)) <= MAX_HOSTS_TRIED * could_run
    assert size(groups, Side.LENT) == 0


OURS, MEMORY = 'device.attributes["accelyard.io"]', 'device.capacity["accelyard.io"].memory'


@pytest.mark.parametrize(
    ("expression", "takes"),
    [
        (f'{OURS}.model == "NVIDIA A100"', True),
        ("device.attributes['accelyard.io'].shortModel in ['h100', 'a100']", True),
        (f'({OURS}.shortModel == "a100") &&\n {MEMORY}.compareTo(quantity("40Gi")) >= 0', True),
        (f'{MEMORY}.isGreaterThan(quantity("40Gi"))', False),
        (f'{OURS}.shortModel == "t4"', False),
        (f'{OURS}.shortModel != "t4"', None),
        (f'{OURS}.shortModel == "a100" || {OURS}.shortModel == "t4"', None),
        (f'{MEMORY}.compareTo(quantity("40Gi")) < 0', None),
        (f'{MEMORY}.compareTo(quantity("lots")) >= 0', None),
    ],
)
def test_a_selector_is_followed_or_else_not_guessed_at(expression, takes):
    request = selectors.parse(1, [expression])

    card = Card({"model": "NVIDIA A100", "shortModel": "a100"}, 40960)
    assert (request and request.takes(card)) is takes
