"""The queue's order and plan, on made-up hosts of whole cards."""

import random
from collections import Counter
from functools import cache, partial

import pytest
from msgspec.structs import replace

from accelyard.model.allocation.needs import CardFacts
from accelyard.model.queue import fair_share, planner
from accelyard.model.queue.layouts import lowest
from accelyard.model.queue.quota_use import QuotaUse
from accelyard.model.queue.terms import (
    NEVER,
    Demand,
    Host,
    HostKind,
    Waiter,
    Way,
    Window,
    charge_for,
)
from accelyard.model.quotas.limits import Quota, Quotas

H = 3600


def card(model="T4"):
    return CardFacts("NVIDIA", model, None)


@cache
def demand(count, *models):
    def ways(layout):
        model, size = layout
        charge, pick = charge_for((card(model),) * count), partial(lowest, count=count)
        return [Way((1 << size) - 1, count, charge, pick)] if model in (models or [model]) else []

    return Demand(ways, count)


def waiter(key, count, hours=NEVER, *models, project="p", user="u", **more):
    return Waiter(key, project, user, demand(count, *models), duration=hours * H, **more)


def host(key, *ends, model="T4", firm=True, reserved=()):
    """Each card is free at so many hours from now."""
    kind = HostKind((model, len(ends)), (1 << len(ends)) - 1, reserved)
    busy = [(1 << bit, end * H) for bit, end in enumerate(ends) if end]
    return Host(key, kind, busy, 0 if firm else sum(units for units, _ in busy))


def outcomes(waiters, hosts, quotas=None):
    plan = planner.plan(waiters, hosts, quotas)
    told = {stay.waiter.id: (stay.cause, stay.start / H) for stay in plan.stays}
    return told | {start.waiter.id: start.host for start in plan.starts}


@pytest.mark.parametrize(
    ("holder_ends", "small", "outcome"),
    [
        (2, waiter(2, 1, 2, firm=True), 1),
        (2, waiter(2, 1, 3, firm=True), ("behind", 7)),
        (2, waiter(2, 1, 1), ("behind", 7)),
        (NEVER, waiter(2, 1, 1, firm=True), ("behind", NEVER)),
    ],
)
def test_small_request_passes_only_if_it_is_sure_to_end_in_time(holder_ends, small, outcome):
    told = outcomes([waiter(1, 2, 5), small], [host(1, holder_ends, 0)])
    assert told == {1: ("busy", holder_ends), 2: outcome}


@pytest.mark.parametrize(("firm", "outcome"), [(True, 2), (False, ("behind", 2))])
def test_other_hosts_are_kept_only_while_a_start_is_uncertain(firm, outcome):
    hosts = [host(1, 2, 2, firm=firm), host(2, 9, 0), host(3, 0, model="L4")]
    told = outcomes([waiter(1, 2, 1, "T4"), waiter(2, 1, 8, "T4"), waiter(3, 1)], hosts)
    assert told == {1: ("busy", 2), 2: outcome, 3: 3}


def test_waiter_that_is_tied_to_a_host_keeps_no_other_and_is_told_of_them():
    hosts = [host(1, NEVER), host(2, 0), host(3, 0)]
    plan = planner.plan([waiter(1, 1, host=1), waiter(2, 1), waiter(3, 1, host=9)], hosts)
    assert [start.host for start in plan.starts] == [2]
    assert [(stay.cause, stay.other_hosts) for stay in plan.stays] == [
        ("busy", [3]),
        ("out_of_service", [3]),
    ]


def test_reservation_goes_to_its_project_whoever_is_ahead():
    soon, now = Window(1, 2 * H, 6 * H, "q"), Window(1, -H, 4 * H, "q")
    hosts = [host(1, 0, reserved=(soon,)), host(2, 0, reserved=(now,))]
    line = [waiter(1, 1, 3), waiter(2, 1, project="q"), waiter(3, 1, 2, firm=True)]
    assert outcomes(line, hosts) == {1: ("reserved", 4), 2: 2, 3: 1}


def test_quota_holds_back_its_owner_alone_and_small_ones_leave_a_large_one_its_room():
    quotas = Quotas([Quota(project_id="p", cards=4, cards_per_user=3)])
    use = QuotaUse(quotas, {"p": [("u", card(), 1, hours * H) for hours in (1, 2, 3)]})
    line = [
        waiter(1, 1, 9),
        waiter(2, 4, user="too large"),
        waiter(3, 3, user="v"),
        waiter(4, 1, user="w"),
        waiter(5, 1, project="q"),
    ]
    assert outcomes(line, [host(1, *[0] * 8)], use) == {
        1: ("quota", 1),
        2: ("quota", NEVER),
        3: ("quota", 2),
        4: ("quota", 3),
        5: 1,
    }


def test_many_claims_of_one_user_take_turns_with_everyone_elses():
    flood = [waiter(key, 1, user="flood") for key in range(500)]
    others = [waiter(500, 1, user="mate"), waiter(501, 1, project="q")]
    assert [each.id for each in fair_share.in_order(flood + others, {})[:4]] == [0, 501, 500, 1]


def test_recent_use_counts_for_more_than_old_use_until_a_wait_is_long():
    week = fair_share.HALF_LIFE_S
    assert fair_share.past_use(2, H, 0) == pytest.approx(2, rel=0.01)
    assert fair_share.past_use(2, week + H, week) == pytest.approx(1, rel=0.01)
    use = {("p", "u"): 1, ("p", "gone"): 90, ("q", "u"): 50, ("q", "v"): 10}
    line = [waiter(1, 1), waiter(2, 1, project="q"), waiter(3, 1, project="q", user="v")]
    assert [each.id for each in fair_share.in_order(line, use)] == [3, 2, 1]
    line[0] = replace(line[0], first_for=fair_share.LONG_WAIT_S)
    assert [each.id for each in fair_share.in_order(line, use)] == [1, 3, 2]


def play(sizes, holders, line, lasts, quotas=None):
    """Run hour by hour until all have started. Return each start, and the latest that was foretold.

    A holder is a host, a unit, its stated end, its true end, whether it is firm, and its user.
    """
    kinds = {size: HostKind(("T4", size), (1 << size) - 1) for size in sizes}
    starts, foretold = {}, Counter()
    for now in range(400):
        holders = [each for each in holders if each[3] > now]
        hosts = [Host(key, kinds[size], []) for key, size in enumerate(sizes)]
        held = []
        for key, unit, stated, _, firm, user in holders:
            assert not any(unit & units for units, _ in hosts[key].busy)
            hosts[key].busy.append((unit, end := (stated - now) * H if stated > now else NEVER))
            hosts[key].advisory |= 0 if firm else unit
            held += [(user, card(), 1, end)] * unit.bit_count()
        if quotas:
            assert len(held) <= 6
            assert max(Counter(user for user, *_ in held).values(), default=0) <= 4
        if not line:
            return starts, foretold
        plan = planner.plan(line, hosts, quotas and QuotaUse(quotas, {"p": held}))
        for start in plan.starts:
            each = start.waiter
            assert start.units.bit_count() == each.demand.size
            assert each.host in (None, start.host)
            starts[each.id] = now
            ends = (now + each.duration / H, now + lasts[each.id])
            holders.append((start.host, start.units, *ends, each.firm, each.user))
        for stay in plan.stays:
            if stay.start < NEVER:
                foretold[stay.waiter.id] = max(foretold[stay.waiter.id], now + stay.start / H)
        line = [stay.waiter for stay in plan.stays]
    raise AssertionError(f"These never started: {line}")


def some_length(rng):
    """Return a stated length, a true one, and whether it is firm. One that is not may overrun."""
    stated, firm = rng.randint(1, 8), rng.random() < 0.6
    true = rng.randint(1, stated if firm else 12)
    return stated if firm or rng.random() < 0.7 else NEVER, true, firm


def some_line(rng, sizes):
    line, lasts = [], {}
    for key in range(12):
        stated, lasts[key], firm = some_length(rng)
        tied = rng.randrange(len(sizes)) if rng.random() < 0.3 else None
        count = rng.choice((1, 1, 2, 4)) if key else rng.randint(2, 4)
        line.append(waiter(key, count, stated, firm=firm, host=tied, user=rng.choice("uvw")))
    return line, lasts


def test_first_waiter_is_never_delayed_by_those_behind_it():
    passed = 0
    for seed in range(300):
        rng = random.Random(seed)
        sizes = [rng.choice((4, 6)) for _ in range(rng.randint(1, 3))]
        holders = [
            (key, 1 << bit, *some_length(rng), "u")
            for key, size in enumerate(sizes)
            for bit in range(size)
            if rng.random() < 0.7
        ]
        line, lasts = some_line(rng, sizes)
        alone, _ = play(sizes, holders, line[:1], lasts)
        starts, foretold = play(sizes, holders, line, lasts)
        assert starts[0] <= max(alone[0], foretold[0]), seed
        passed += min(starts.values()) < starts[0]
    assert passed > 30


def test_everyone_starts_and_no_quota_is_ever_passed():
    quotas = Quotas([Quota(project_id="p", cards=6, cards_per_user=4)])
    for seed in range(60):
        line, lasts = some_line(random.Random(seed), [4, 6])
        assert len(play([4, 6], [], line, lasts, quotas)[0]) == len(line), seed


def test_waiters_too_far_back_to_be_timed_are_still_not_passed():
    hosts = [host(1, *range(1, 9)), host(2, 0, 5, model="L4")]
    line = [waiter(key, 1, 1 + key % 7, "T4", firm=True) for key in range(3000)]
    told = outcomes([*line, waiter(3000, 2, 1, "L4"), waiter(3001, 1, 6, "L4", firm=True)], hosts)
    assert (told[0], told[3000], told[3001]) == (("busy", 1), ("busy", NEVER), ("behind", NEVER))
