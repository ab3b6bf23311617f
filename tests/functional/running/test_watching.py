"""A claim ends when its program's processes have ended, and not before."""

import os
import signal

import pytest

from accelyard.client import processes
from accelyard.model.programs import SILENT_AFTER_S, ProgramFates
from accelyard.model.protocol import Report
from accelyard.model.work import Poll
from accelyard.store import tables
from tests.support.cloud import CLAIMS
from tests.support.commands import PROGRAM
from tests.support.waiting import wait_for


def has_news(lab):
    """Let the agent look at the processes, as it does every second."""
    return lab.host.agent.report_faults()


def test_a_killed_run_keeps_its_cards_until_the_last_process_has_ended(lab):
    process = lab.start("--", "sh", "-c", 'sleep 100 & echo "$$ $!."; read line')
    program, worker = map(int, lab.until(process.stdout, ".").rstrip(".").split())
    assert lab.claims()[0]["pid"] == program
    process.kill()
    process.wait()
    # The server tells the agent of the program, with no periodic report.
    wait_for(lambda: lab.host.link.poll(Poll([])))
    lab.host.work()
    assert not (has_news(lab) or lab.host.link.poll(Poll([])))

    os.kill(program, signal.SIGKILL)
    wait_for(lambda: processes.started(program) is None)
    assert not has_news(lab)
    lab.host.start_agent()
    lab.host.report()
    assert not has_news(lab)
    assert lab.states() == ["active"]

    os.kill(worker, signal.SIGKILL)
    wait_for(lambda: has_news(lab))
    assert [(claim["state"], claim["reason"]) for claim in lab.claims()] == [
        ("released", "its program ended")
    ]
    assert not has_news(lab)
    lab.host.work()
    assert lab.cloud.device(lab.host)["state"] == "available"


def test_a_program_that_leaves_a_process_behind_leaves_it_the_cards(lab):
    code, worker, errors = lab.run("--", "sh", "-c", "sleep 100 >&- 2>&- & echo $!")
    lab.host.report()

    assert (code, "left processes behind" in errors, has_news(lab)) == (0, True, False)
    assert lab.states() == ["active"]
    os.kill(int(worker), signal.SIGKILL)
    wait_for(lambda: has_news(lab))
    assert lab.states() == ["released"]


def test_a_process_that_the_shell_started_is_none_of_the_programs(lab):
    script = f"sleep 100 >&- 2>&- & exec {PROGRAM} run -- true"

    code, _, errors = lab.run(program=("sh", "-c", script))

    assert (code, "left processes" in errors, lab.states()) == (0, False, ["released"])


def test_a_waiter_that_is_killed_leaves_the_queue_and_its_program_never_starts(lab):
    lab.cloud.claim()
    process = lab.start("--", "echo", "never")
    lab.until(process.stderr, "in the queue")
    process.kill()

    assert process.communicate(timeout=60)[0] == b""
    lab.host.report()
    wait_for(lambda: has_news(lab))
    assert lab.states() == ["active", "released"]


@pytest.mark.parametrize("reason", ["its program ended", "its program's host restarted"])
def test_another_process_with_the_same_id_keeps_no_claim(lab, reason):
    program = processes.describe(os.getpid(), here=True)
    lab.cloud.claim(program=program)
    lab.host.report()
    assert not has_news(lab)

    if "restarted" in reason:
        program["boot_id"] = "0" * 36
    else:
        program["processes"][0]["started"] -= 1
    rewritten = tables.claims.update().values(program=program)
    lab.cloud.service.db.write(lambda conn: conn.execute(rewritten))
    lab.host.start_agent()
    lab.host.report()

    assert has_news(lab)
    assert lab.claims()[0]["reason"] == reason


def test_only_the_watching_agent_can_end_a_claim_and_a_key_serves_one_program(lab):
    program = processes.describe(os.getpid(), here=True)
    uuid = lab.cloud.claim(program=program, key="k").json()["uuid"]
    other = lab.cloud.add_host("b", gpus=1)

    other.link.send(Report("0" * 64, programs=ProgramFates(ended=(uuid,))))

    assert lab.cloud.claim(program=program, key="k").json()["state"] == "active"
    assert lab.run("PGPU", "--key", "k", "--", "true")[0] == 5
    assert lab.states() == ["active"]


def test_where_no_agent_can_see_a_program_its_clients_silence_counts(lab, clock):
    laptop = processes.describe(os.getpid(), here=True) | {"boot_id": "0" * 36}
    assert "No agent has reported from this machine" in lab.cloud.claim(program=laptop).text
    uuid = lab.cloud.claim(program=laptop | {"here": False}).json()["uuid"]

    clock.skip(days=1)  # The server was down.
    clock.advance(seconds=SILENT_AFTER_S - 60)
    lab.cloud.admin.call("POST", f"{CLAIMS}/{uuid}/wait", {})
    clock.advance(seconds=SILENT_AFTER_S - 60)
    assert lab.states() == ["active"]

    clock.advance(seconds=120)
    assert "silent for 10 minutes" in lab.claims()[0]["reason"]
