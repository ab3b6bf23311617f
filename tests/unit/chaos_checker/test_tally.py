"""A long chaos run goes on from its finished rounds."""

import pytest

from chaos.tally import Tally
from oslab import LabError, processes
from oslab.layout import Lab


def finished(number, violations=0):
    sums = {"operations": 90, "sharing_operations": 30, "faults": 2, "seconds": 5}
    counts = {"calls": {"loan": {"writes": 4}}, "outcomes": {}, "fault_kinds": {}, "cpu_s": {}}
    set_up = {"database": "mariadb", "placement": "real", "commit": "abc"}
    return {"round": number, "violations": violations, **sums, **counts, **set_up}


def test_a_new_run_counts_the_finished_rounds_and_not_one_that_was_being_written(tmp_path):
    first = Tally(tmp_path)
    first.add(finished(first.next_number, violations=3))
    first.add(finished(first.next_number))
    (tmp_path / "draft").write_text('{"round": 3, "oper')

    totals = (second := Tally(tmp_path)).totals()

    assert second.next_number == 3
    assert (totals["operations"], totals["faults"], totals["sharing_share"]) == (180, 4, 0.3333)
    assert (totals["calls"], totals["rounds_with_violations"]) == ({"loan": {"writes": 8}}, [1])


def test_two_runs_cannot_share_a_tally(tmp_path):
    with (
        Tally(tmp_path).alone(),
        pytest.raises(LabError, match="another run"),
        Tally(tmp_path).alone(),
    ):
        pass


def test_the_servers_that_a_killed_run_has_left_are_stopped(tmp_path):
    tally = Tally(tmp_path / "tally")
    lab = Lab(tmp_path / "left", tmp_path, 0)
    for folder in (lab.logs, lab.run):
        folder.mkdir(parents=True)
    processes.start(lab, "replica1", ["sleep", "60"])
    (tmp_path / "tally/running").symlink_to(lab.root)

    with tally.running_in(tmp_path / "next"):
        assert processes.pid(lab, "replica1") is None
