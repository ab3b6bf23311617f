"""Each check of the chaos run objects to what is wrong, and to nothing that is merely unknown."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from chaos import checker, history
from chaos.history import (
    GONE,
    Card,
    Device,
    Event,
    Fleet,
    Hold,
    HolderState,
    Ledger,
    Notice,
    Pod,
    Probe,
    Program,
    Provider,
    RecordedCall,
    Reshaped,
    Shape,
    Snapshot,
)

CARD = Card("gpu", "host", "0000:1a:00.0", "PGPU", 1)
HANDLE = ("host 0000:1a:00.0",)
FREE = Device("available", True, 1, ["CUSTOM_A100"], [])
PROVIDER = Provider("host", {"PGPU": (1, 0)}, ["CUSTOM_A100"], {})
RESERVED = replace(PROVIDER, inventories={"PGPU": (1, 1)})
LOST = (0, 500, 503)


def call(action, at, status=200, holders=(), **more):
    return RecordedCall(action, at, at + 1, status, tuple(holders), project="alpha", **more)


def create(arq, at):
    return call("create", at, 201, seen=(HolderState(arq, "Initial"),))


def bind(arq, at, status=202, instance=None):
    return call("bind", at, status, [arq], cards=("gpu",), instance=instance or f"vm-{arq}")


def bound(arq, handles=HANDLE):
    return HolderState(arq, "Bound", handles, f"vm-{arq}")


def read(what, at):
    return call("read", at, seen=(what,))


def boot(arq, at):
    told = Event(at + 3, arq, f"vm-{arq}", "completed")
    return [create(arq, at), bind(arq, at + 2), told, read(bound(arq), at + 4)]


def delete(arq, at, status=204):
    return call("delete", at, status, [arq])


def order(action, at, status=200):
    return call(action, at, status, cards=("gpu",))


def snapshot(device=FREE, provider=PROVIDER, at=9000, **more):
    empty = Snapshot(at - 5, at, at + 1, [], {"gpu": device}, {"gpu": provider}, [], [], {})
    return replace(empty, **more)


def hold(arq="a", since=2, until=3602):
    return Hold(arq, "gpu", "alpha", since, until)


def ledger(*holds, hours=1.0):
    return Ledger(list(holds), {"alpha": hours}, {"host": hours})


def violations(check, *records):
    fleet = [] if any(isinstance(record, Fleet) for record in records) else [Fleet([CARD])]
    return checker.check([*fleet, *records])[check]


def held(name, state="active", handles=HANDLE, project="alpha"):
    return HolderState(name, state, tuple(handles), project=project)


def take(kind, what, at):
    return call("claim", at, 201, key=what.holder, seen=(what,), kind=kind, cards=("gpu",))


def piece(name, handle, at):
    return take("claim", held(name, handles=[handle]), at)


def see(kind, what, at):
    return call("read", at, seen=(what,), kind=kind, cards=("gpu",))


def end(kind, name, at, status=200):
    return call("recall" if kind == "loan" else "release", at, status, [name], kind=kind)


def reserve(name, at, handles=HANDLE, project="alpha"):
    what = held(name, "reserved", handles, project)
    return [take("reservation", what, at), see("reservation", what, at + 50)]


def reshape(layout, at, status=202):
    return call("reshape", at, status, cards=("gpu",), kind="reshape", note=layout)


def shaped(layout="whole", handles=HANDLE, state="applied", **more):
    return snapshot(shapes={"gpu": Shape(layout, list(handles), state)}, **more)


AN_HOUR = [*boot("a", 0), delete("a", 3602)]
SOUND = [Fleet([CARD]), *AN_HOUR, snapshot(), Probe({"gpu": 1}), ledger(hold())]
ON_ONE_VM = [bind(arq, 0, instance="vm") for arq in "ab"]
CLAIMED = take("claim", held("c"), 10)
QUARANTINED = replace(FREE, state="quarantined", offered=False)
ALLOCATED = replace(PROVIDER, allocations={"c": 1})
PLACING = {"claims": [HolderState("c", "placing")], "placing": {"c": 8990}}
PROBED = Probe({"gpu": 1})
HALF, QUARTER, OTHER_HALF = (f"{HANDLE[0]}/{part}" for part in ("3g/0", "2g/2", "3g/4"))
PARTS = {HANDLE[0]: (*range(8),), HALF: (0, 1, 2, 3), QUARTER: (2, 3), OTHER_HALF: (4, 5, 6, 7)}
CUT = Fleet([replace(CARD, parts=PARTS)], {"alpha": 0.5})
WHOLE = "host_0000:1a:00.0"
LENT = take("loan", held("l"), 0)
RETURNED = [LENT, end("loan", "l", 10), see("loan", held("l", "ended", ()), 20)]
QUEUED = take("queue", held("w", "queued", ()), 0)
DELETED = [*reserve("r", 0), end("reservation", "r", 60)]
DELETED.append(see("reservation", held("r", "deleted", ()), 62))
TOLD = Notice(70, "m", "reservation.deleted", "r")
OUTLIVED = [take("claim", held("c"), 0), end("claim", "c", 5), Program("gpu", 3, 100, "c")]
IN_A_POD = Hold("p", "gpu", "k/ns", 0, 3600, "pod")
IS_LENT = {"device": replace(FREE, holders=["l"]), "loans": [held("l")]}

# fmt: off
WRONG = [
    ("one_holder", "held by both a and b", [*boot("a", 0), *boot("b", 10)]),
    ("one_holder", "held by both a and c", [*boot("a", 0), CLAIMED]),
    ("one_holder", "both a and b", [*boot("a", 0), delete("a", 6, 403), *boot("b", 10)]),
    ("one_bind", "both a and b", [*ON_ONE_VM, read(bound("a"), 5), read(bound("b"), 5)]),
    ("nothing_lost", "was Initial", [*boot("a", 0), read(HolderState("a", "Initial"), 9)]),
    ("nothing_lost", "was gone", [*boot("a", 0), snapshot()]),
    ("nothing_lost", "was gone", [CLAIMED, snapshot()]),
    ("nothing_lost", "was created", [create("a", 0), read(HolderState("a", GONE), 9)]),
    ("nothing_lost", "after its release", [*AN_HOUR, read(bound("a"), 4000)]),
    ("nothing_lost", "after its deletion", [delete("a", 0), read(HolderState("a", "Initial"), 9)]),
    ("nothing_lost", "was refused", [bind("a", 0, 409), read(bound("a"), 9)]),
    ("nothing_lost", "without a handle", [bind("a", 0), read(bound("a", ()), 9)]),
    ("nothing_lost", "moved", [*boot("a", 0), read(bound("a", ("host other",)), 9)]),
    ("quarantine", "given out", [order("quarantine", 0), bind("a", 5)]),
    ("quarantine", "given out", [order("quarantine", 0), CLAIMED]),
    ("quarantine", "on offer", [order("restore", 0, 0), order("quarantine", 500), snapshot()]),
    (
        "quarantine",
        "last word",
        [order("quarantine", 0), order("restore", 5), snapshot(QUARANTINED)],
    ),
    ("nothing_stuck", "ended before", []),
    ("nothing_stuck", "0 of its 1", [snapshot(), Probe({"gpu": 0})]),
    ("nothing_stuck", "kept for a", [PROBED, snapshot(replace(FREE, holders=["a"]))]),
    ("nothing_stuck", "not kept", [PROBED, snapshot(requests=[bound("a")])]),
    (
        "nothing_stuck",
        "BindStarted",
        [PROBED, snapshot(requests=[HolderState("a", "BindStarted")])],
    ),
    ("nothing_stuck", "placing", [PROBED, snapshot(at=9200, **PLACING)]),
    ("nothing_stuck", "still stale", [PROBED, snapshot(replace(QUARANTINED, state="stale"))]),
    ("nothing_stuck", "its host shows", [PROBED, snapshot(unplugged=["gpu"])]),
    ("nothing_stuck", "not listed", [PROBED, snapshot(devices={})]),
    ("events", "never heard", [bind("a", 0), read(bound("a"), 9)]),
    ("events", "never heard", [bind("a", 0, 0), read(bound("a"), 9)]),
    ("events", "had failed", [read(HolderState("a", "BindFailed", (), "vm"), 9)]),
    ("events", "was refused", [bind("a", 0, 409), Event(5, "a", "vm-a", "completed")]),
    ("placement", "reserved", [snapshot(QUARANTINED)]),
    ("placement", "reserved", [snapshot(provider=RESERVED)]),
    ("placement", "traits", [snapshot(provider=replace(PROVIDER, traits=[]))]),
    ("placement", "parent", [snapshot(provider=replace(PROVIDER, parent="other"))]),
    ("placement", "allocations", [snapshot(provider=ALLOCATED)]),
    ("placement", "allocations", [snapshot(replace(FREE, holders=["c"]), claims=[*CLAIMED.seen])]),
    ("placement", "lacks", [snapshot(providers={})]),
    ("placement", "no card", [snapshot(providers={"gpu": PROVIDER, "other": PROVIDER})]),
    ("placement", "31 s after", [snapshot(quiet_since=8970)]),
    ("usage", "ended before", []),
    ("usage", "0 holds", [*AN_HOUR, ledger(hours=0)]),
    ("usage", "2 holds", [*AN_HOUR, ledger(hold(), hold(), hours=2)]),
    ("usage", "is charged 1.01", [*AN_HOUR, ledger(hold(), hours=1.01)]),
    ("usage", "is charged 0.99", [*AN_HOUR, ledger(hold(), hours=0.99)]),
    ("usage", "hosts' to", [*AN_HOUR, replace(ledger(hold()), hours_by_host={})]),
    ("usage", "charged to beta", [*AN_HOUR, ledger(replace(hold(), project="beta"))]),
    ("usage", "no calls explain", [*AN_HOUR, ledger(hold(since=0))]),
    ("usage", "no calls explain", [*AN_HOUR, ledger(hold(until=3605))]),
    ("usage", "no calls explain", [*AN_HOUR, ledger(hold(until=None))]),
    ("usage", "no calls explain", [*AN_HOUR, ledger(hold(), hold("b"))]),
    ("usage", "only part", [call("bind", 2, 0, "ab"), delete("a", 3602), ledger(hold())]),
    ("one_holder", "both a and c", [CUT, *boot("a", 0), piece("c", HALF, 9)]),
    ("one_holder", "slot 2 of", [CUT, piece("b", QUARTER, 0), piece("c", HALF, 9)]),
    ("one_holder", "both r and a", [*reserve("r", 0), *boot("a", 10)]),
    ("one_holder", "both r and s", [*reserve("r", 0), *reserve("s", 10)]),
    ("one_holder", "both r and l", [*reserve("r", -9, project="beta"), LENT]),
    ("one_holder", "both l and a", [LENT, *boot("a", 10)]),
    ("one_holder", "pod of l and a", [*RETURNED, Pod(HANDLE[0], "l", 5, 19), *boot("a", 12)]),
    ("one_holder", "l and a pod of l", [Pod(HANDLE[0], "l", 5, 9), Pod(HANDLE[0], "l", 6, 9)]),
    ("nothing_lost", "was ended", [LENT, see("loan", held("l", "ended", ()), 20)]),
    ("nothing_lost", "was reserved, and was gone", [*reserve("r", 0), snapshot()]),
    ("nothing_lost", "after its deletion", [*reserve("r", 0), end("reservation", "r", 9)]),
    ("nothing_lost", "was refused", [snapshot(reservations=[held("r", "reserved")])]),
    ("quarantine", "given out", [order("quarantine", -9), QUEUED, see("queue", held("w"), 9)]),
    ("quarantine", "given out", [order("quarantine", -9), LENT]),
    ("nothing_stuck", "still recalling", [PROBED, snapshot(loans=[held("l", "recalling")])]),
    ("nothing_stuck", "still reshaping", [PROBED, shaped(state="reshaping")]),
    ("nothing_stuck", "still waiting", [PROBED, shaped(state="waiting")]),
    ("nothing_stuck", "its 2 handles", [PROBED, shaped(handles=[HALF, OTHER_HALF])]),
    ("nothing_stuck", "it is open", [PROBED, snapshot(opened=["gpu"])]),
    ("placement", "reserved", [snapshot(reserved=["gpu"])]),
    ("placement", "which is lent", [snapshot(**IS_LENT)]),
    ("placement", "does not offer", [CUT, shaped(providers={WHOLE: RESERVED})]),
    ("placement", "does not have now", [CUT, shaped(handles=[HALF], providers={WHOLE: PROVIDER})]),
    ("placement", "no holder explains", [CUT, shaped(providers={WHOLE: ALLOCATED})]),
    ("usage", "is charged 1.0 hours", [*RETURNED, ledger(replace(hold("l", 0, 15), kind="loan"))]),
    ("quotas", "held 1 cards", [CUT, LENT]),
    ("quotas", "held 0.75 cards", [CUT, piece("b", QUARTER, 0), piece("c", OTHER_HALF, 9)]),
    ("quotas", "had reserved 1", [CUT, *reserve("r", 0)]),
    ("waiters", "was gone", [QUEUED, snapshot()]),
    ("waiters", "was released", [QUEUED, see("queue", held("w", "released", ()), 9)]),
    ("waiters", "was failed", [QUEUED, see("queue", held("w", "failed", ()), 9)]),
    ("waiters", "every card is free", [QUEUED, snapshot(claims=[*QUEUED.seen])]),
    ("notifications", "never got reservation.deleted", DELETED),
    ("notifications", "never got loan.ended", RETURNED),
    ("notifications", "never got holder.claim_started", [QUEUED, snapshot(claims=[held("w")])]),
    ("notifications", "nobody asked for", [*reserve("r", 0), TOLD]),
    ("notifications", "2 messages", [*DELETED, TOLD, replace(TOLD, message="n")]),
    ("in_use", "given to a", [*OUTLIVED, *boot("a", 10)]),
    ("in_use", "on offer", [*OUTLIVED, call("read", 9, cards=("gpu",), note="available")]),
    ("in_use", "stayed on offer", [snapshot(opened=["gpu"])]),
    ("in_use", "stayed on offer", [snapshot(QUARANTINED, opened=["gpu"])]),
    ("in_use", "had ended", [*RETURNED, Pod(HANDLE[0], "l", 5, 30)]),
    ("reshapes", "while a had it", [*boot("a", 0), Reshaped("gpu", [*HANDLE], 9, 10)]),
    ("reshapes", "while r had it", [*reserve("r", 0), Reshaped("gpu", [*HANDLE], 9, 10)]),
    ("reshapes", "a pod of l", [Pod(HANDLE[0], "l", 5, 30), Reshaped("gpu", [*HANDLE], 9, 10)]),
    ("reshapes", "last asked for", [reshape("whole", 0), reshape("2", 9), shaped()]),
]
# What looks much like one of those, and is right.
RIGHT = [
    ("one_holder", [CUT, piece("b", HALF, 0), piece("c", OTHER_HALF, 0)]),
    ("one_holder", [*reserve("r", -9), LENT, Pod(HANDLE[0], "l", 5, 9)]),
    ("one_holder", [*reserve("r", 0), Notice(9, "m", "reservation.moved", "r"), *boot("a", 10)]),
    ("nothing_lost", [LENT, end("loan", "l", 5), see("loan", held("l", "recalling"), 9)]),
    ("nothing_lost", [bind("a", 0), read(HolderState("a", "BindFailed"), 9)]),
    ("nothing_lost", [bind("a", 0), read(HolderState("a", "BindStarted"), 5), read(bound("a"), 9)]),
    ("events", [bind("a", 0), delete("a", 5)]),
    ("placement", [snapshot(provider=replace(PROVIDER, allocations={"hidden": 1}), **IS_LENT)]),
    ("placement", [snapshot(provider=RESERVED, **IS_LENT)]),
    ("quotas", [CUT, piece("b", HALF, 0), end("claim", "b", 5, 0), piece("c", HALF, 9)]),
    ("waiters", [QUEUED, end("queue", "w", 5, 0), snapshot()]),
    ("waiters", [QUEUED, see("queue", held("w", "failed"), 9), snapshot()]),
    ("notifications", [*DELETED, TOLD, TOLD]),
    ("usage", [Ledger([IN_A_POD], {"k/ns": 1}, {"k/host": 1})]),
    ("in_use", [*OUTLIVED, end("claim", "c", 2, 0), *boot("a", 10)]),
    ("in_use", [*OUTLIVED, see("claim", held("c"), 3.5), *boot("a", 95.5)]),
    ("reshapes", [*boot("a", 0), delete("a", 9.5), Reshaped("gpu", [*HANDLE], 9, 10)]),
    ("reshapes", [reshape("whole", 0, 0), reshape("2", 9), shaped()]),
]
# fmt: on


def test_a_sound_history_passes_every_check_after_it_was_written_down(tmp_path):
    written = history.History(tmp_path / "history.jsonl")
    for record in SOUND:
        written.add(record)
    written.close()
    reported = checker.check(history.load(tmp_path / "history.jsonl"))
    assert reported == {check: [] for check, _, _ in WRONG}


@pytest.mark.parametrize(("check", "words", "records"), WRONG)
def test_a_planted_fault_is_found(check, words, records):
    assert words in " ".join(violations(check, *records))


@pytest.mark.parametrize(("check", "records"), RIGHT)
def test_what_may_be_right_is_not_objected_to(check, records):
    assert not violations(check, *records)


def test_polls_and_lost_calls_are_no_operations_and_refusals_add_nothing_to_the_share():
    counts = history.Counts()
    waiting, started = (see("queue", held("w", state), 5) for state in ("queued", "active"))
    refused, lost = (call("claim", 0, status, kind="loan") for status in (409, 0))
    for made in (QUEUED, waiting, waiting, started, started, refused, lost, create("a", 0)):
        counts.add(made)
    assert (counts.operations, counts.sharing, counts.calls["queue", "polls"]) == (5, 3, 2)


@pytest.mark.parametrize("status", LOST)
def test_a_delete_without_an_answer_may_have_happened_or_not(status):
    before = [*boot("a", 0), delete("a", 6, status)]
    assert not violations("one_holder", *before, *boot("b", 10))
    assert not violations(
        "nothing_lost", *before, read(bound("a"), 10), read(HolderState("a", GONE), 20)
    )


@pytest.mark.parametrize("status", LOST)
def test_a_bind_without_an_answer_may_take_effect_late_or_never(status):
    before = [create("a", 0), bind("a", 2, status), read(HolderState("a", "Initial"), 5)]
    assert not violations("events", *before)
    assert not violations("nothing_lost", *before, read(bound("a"), 20))
    assert not violations("usage", *before, delete("a", 3620), ledger(hours=0))
    assert not violations("usage", *before, delete("a", 3620), ledger(hold(since=20, until=3620)))


@pytest.mark.parametrize("status", LOST)
def test_a_restore_without_an_answer_may_overtake_a_later_quarantine(status):
    orders = [order("restore", 0, status), order("quarantine", 5)]
    assert not violations("quarantine", *orders, bind("a", 10), snapshot())
    assert not violations("quarantine", *orders, snapshot(QUARANTINED))


def test_a_claim_whose_caller_never_heard_of_it_is_explained_by_the_lost_call():
    taken = snapshot(replace(FREE, holders=["c"]), ALLOCATED, claims=[*CLAIMED.seen])
    assert not violations("nothing_lost", call("claim", 0, 0, key="k", kind="claim"), taken)
    assert not violations("placement", taken)
    assert violations("nothing_lost", call("claim", 0, 409, key="k"), taken)


def test_a_retried_claim_may_have_got_its_card_before_the_quarantine():
    assert not violations(
        "quarantine", call("claim", 0, 0, key="c"), order("quarantine", 5), CLAIMED
    )


def test_a_claim_that_is_choosing_may_have_an_allocation():
    taken = snapshot(provider=ALLOCATED, **PLACING)
    assert not violations("placement", taken) + violations("nothing_stuck", taken, PROBED)


def test_calls_that_overlap_may_take_effect_in_either_order():
    assert not violations("nothing_lost", bind("a", 2), read(HolderState("a", "Initial"), 2.5))
    assert not violations("one_holder", *boot("a", 0), delete("a", 12.5), *boot("b", 10))
    assert not violations("quarantine", order("quarantine", 0), bind("a", 0.5))


def test_the_checker_imports_nothing_of_the_product():
    code = "import sys, chaos.checker; sys.exit('accelyard' in sys.modules)"
    env = {**os.environ, "PYTHONPATH": str(Path(history.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
