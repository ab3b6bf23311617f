"""Each check of the failover run objects to what is wrong, and to nothing that is only unknown."""

import pytest
from msgspec.structs import replace

from failover import checker
from failover.record import Call, Holder, Record

CARD = "host0 0000:0c:00.0"
BEFORE, UNSURE, AFTER = (
    Call(0, "bind", 1, 2, 202),
    Call(0, "bind", 9, 20, 503),
    Call(0, "bind", 21, 22, 202),
)
FIRST = Holder("a", False, BEFORE, [CARD, CARD], held_from=3, held_until=21)
# Its bind got no clear answer, and took effect after the first read.
LATE = Holder("b", False, UNSURE, [None, "another"], held_from=23, held_until=24)
NEXT = Holder("c", False, AFTER, [CARD, CARD], held_from=23, held_until=24)
GOOD = Record(
    handles=2,
    bindable=2,
    fault_at=10,
    database_back_at=15,
    calls=[BEFORE, UNSURE, AFTER, replace(AFTER, replica=1)],
    holders=[FIRST, LATE, NEXT],
    events={"a": 3, "b": 23, "c": 23},
)


def with_first(**changes):
    return {"holders": [replace(FIRST, **changes), LATE, NEXT]}


def test_calls_with_no_clear_answer_may_have_gone_either_way():
    assert checker.violations(GOOD) == {}
    assert (checker.service_back_s(GOOD), checker.jobs_back_s(GOOD)) == (7, 8)


@pytest.mark.parametrize(
    ("check", "changes"),
    [
        ("nothing_lost", with_first(vanished=True)),
        ("nothing_lost", with_first(reads=[CARD, None])),
        ("nothing_lost", with_first(reads=[None, CARD])),
        ("nothing_lost", with_first(reads=[CARD, "another"])),
        ("nothing_lost", {"still_there": ["a"]}),
        ("one_holder", with_first(held_until=23.5)),
        ("nothing_leaked", {"bindable": 1}),
        ("no_host_withdrawn", {"withdrawn_hosts": ["host0"]}),
        ("events", {"events": {"b": 23, "c": 23}}),
        ("events", with_first(taking=replace(BEFORE, status=409), reads=[None], held_from=None)),
        ("no_restore", {"restores": 1}),
        ("service_back", {"calls": [*GOOD.calls, Call(1, "read", 30, 31, 503)]}),
        ("service_back", {"calls": [BEFORE, AFTER, replace(BEFORE, replica=1)]}),
        ("jobs_back", {"events": GOOD.events | {"c": 31}}),
    ],
)
def test_each_fault_is_found_by_its_check_alone(check, changes):
    assert list(checker.violations(replace(GOOD, **changes))) == [check]
