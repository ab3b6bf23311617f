"""A long chaos run goes on from its finished rounds."""

from chaos.tally import Tally
from oslab import processes
from oslab.layout import Lab


def finished(number, violations=0):
    sums = {"operations": 90, "sharing_operations": 30, "faults": 2, "seconds": 5}
    counts = {"calls": {"loan": {"writes": 4}}, "outcomes": {}, "fault_kinds": {}, "cpu_s": {}}
    set_up = {"database": "mariadb", "placement": "real", "commit": "abc"}
    return {"round": number, "violations": violations, **sums, **counts, **set_up}


def finish_next(tally, folder, violations=0):
    with tally.next_round(folder) as number:
        tally.add(finished(number, violations))
    return number


def test_a_new_run_counts_the_finished_rounds_and_not_one_that_was_being_written(tmp_path):
    first = Tally(tmp_path)
    finish_next(first, tmp_path, violations=3)
    finish_next(first, tmp_path)
    (tmp_path / "draft-0003").write_text('{"round": 3, "oper')

    totals = (second := Tally(tmp_path)).totals()

    assert finish_next(second, tmp_path) == 3
    assert (totals["operations"], totals["faults"], totals["sharing_share"]) == (180, 4, 0.3333)
    assert (totals["calls"], totals["rounds_with_violations"]) == ({"loan": {"writes": 8}}, [1])


def test_runs_that_share_a_tally_take_different_rounds_and_repeat_an_unfinished_one(tmp_path):
    first, second = Tally(tmp_path), Tally(tmp_path)

    with first.next_round(tmp_path) as unfinished:
        assert (unfinished, finish_next(second, tmp_path)) == (1, 2)

    assert [finish_next(first, tmp_path) for _ in range(2)] == [1, 3]
    assert second.totals()["rounds"] == 3


def test_the_servers_that_a_killed_run_has_left_are_stopped(tmp_path):
    tally = Tally(tmp_path / "tally")
    lab = Lab(tmp_path / "left", tmp_path, 0)
    for folder in (lab.logs, lab.run):
        folder.mkdir(parents=True)
    processes.start(lab, "replica1", ["sleep", "60"])
    (tmp_path / "tally/running-0002").write_text(str(lab.root))

    with tally.next_round(tmp_path / "next"):
        assert processes.pid(lab, "replica1") is None
