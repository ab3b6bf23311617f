"""The rules of busy time and idle claims, and the program that closes cards."""

from datetime import datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from accelyard.agent.device_nodes import Number
from accelyard.agent.enforcement.program import assemble
from accelyard.model.use.busy import add_reading
from accelyard.model.use.idle import IdlePolicy, idle_period, is_due, next_mark
from tests.support.device_cgroup import BLOCK, CHARACTER, MKNOD, READ, WRITE, FakeKernel

START = datetime(2026, 1, 1)
MINUTE = timedelta(minutes=1)
quickly = settings(max_examples=80, derandomize=True, deadline=None)
# Minutes since the last reading, and the card's load.
readings = st.lists(
    st.tuples(st.sampled_from([1, 1, 5, 10, 10, 11, 90]), st.sampled_from([0, 0, 0, 4.9, 5, 100])),
    max_size=60,
)
numbers = st.builds(
    Number,
    st.booleans(),
    st.sampled_from([0, 195, 4095]),
    st.sampled_from([0, 1, 2, 3, 2**20 - 1]),
)
UIDS = [0, 999, 1000, 1001, 2**31, 2**32 - 2]
uid_ranges = st.lists(st.sampled_from(UIDS), min_size=2, max_size=2).map(sorted).map(tuple)


@quickly
@given(st.dictionaries(numbers, st.lists(uid_ranges, max_size=3), max_size=8), numbers)
def test_the_program_lets_a_user_open_just_what_the_rules_say(rules, other):
    kernel = FakeKernel()
    kernel.set_program(assemble(rules))

    for number in (*rules, other):
        kind = BLOCK if number.is_block else CHARACTER
        for uid in UIDS:
            is_open = number not in rules or any(low <= uid <= high for low, high in rules[number])
            verdicts = [
                kernel.allows(uid, number.major, number.minor, kind=kind, access=access)
                for access in (READ, WRITE, MKNOD)
            ]
            assert verdicts == [is_open, is_open, True]


@quickly
@given(readings)
def test_spans_cover_the_measured_time_once_and_count_the_busy_part(readings):
    spans, last, now, measured, busy = {}, None, START, 0, 0
    for minutes, load in readings:
        now += minutes * MINUTE
        last = add_reading(last, 1, START, now, load)
        spans[last.started_at] = last
        assert add_reading(last, 1, START, now, load) is None
        if minutes <= 10:
            measured, busy = measured + minutes, busy + minutes * (load >= 5)

    lengths = [((s.ended_at - s.started_at) / MINUTE, s.busy_share) for s in spans.values()]
    assert sum(length for length, _ in lengths) == measured
    assert round(sum(length * share for length, share in lengths), 3) == busy
    assert all(length <= 60 for length, share in lengths if 0 < share < 1)


@quickly
@given(readings)
def test_a_claim_is_ended_only_after_an_unbroken_run_of_idle_readings_with_a_warning(readings):
    policy = IdlePolicy(after=10 * MINUTE, end_after=10 * MINUTE)
    last, mark, now, idle_for, warned_at = None, None, START, None, None
    for minutes, load in readings:
        now += minutes * MINUTE
        unbroken = idle_for is not None and minutes <= 10
        idle_for = None if load >= 5 else idle_for + minutes if unbroken else 0
        last = add_reading(last, 1, START, now, load)
        period = idle_period([last], now)
        mark = next_mark(mark, period, policy, now)
        warned_at = (warned_at or now) if mark else None

        assert bool(mark) == (idle_for is not None and idle_for >= 10)
        assert not mark or is_due(mark, period) == (now - warned_at >= policy.end_after)
        assert idle_period([last, None], now) is None
        assert idle_period([last], now + 11 * MINUTE) is None
