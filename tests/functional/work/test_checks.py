"""A card is free when its host says so, and not when the books do."""

import threading

import pytest

from accelyard.agent.loop import Agent
from accelyard.model.protocol import Receipt, Report
from accelyard.model.work import Poll
from accelyard.simulation import cards, processes
from accelyard.simulation.machine import T4
from tests.support.cloud import ARQS, CLAIMS, fault, new_uuid, state_and_reserved
from tests.support.hardware import address, card


@pytest.fixture
def host(cloud):
    """One GPU under its host driver, whose agent answers only when the test lets it."""
    host = cloud.add_host()
    cards.nvidia(host.machine, address(1), T4)
    host.report()
    cloud.settle()
    cloud.agents_listen = False
    return host


def release(cloud, claim):
    assert cloud.admin.call("DELETE", f"{CLAIMS}/{claim.json()['uuid']}").ok


def findings(cloud, kind):
    reported = cloud.admin.get("/api/v1/doctor")["findings"]
    return [finding["problem"] for finding in reported if finding["kind"] == kind]


def with_guest(cloud, host):
    arq = cloud.boot(host)
    host.machine.start_guest(arq["instance_uuid"], address(1))
    host.report()
    return arq


def test_a_card_that_a_program_has_open_goes_to_nobody(cloud, host):
    pid = processes.start(host.machine, address(1), name="Train", user="alice")
    host.report()

    assert state_and_reserved(cloud, host) == ("in_use", 1)
    assert cloud.claim().status_code == 409
    who = f"process {pid} (Train) of user alice"
    assert who in cloud.device(host)["reason"]
    assert [who in problem for problem in findings(cloud, "unknown_guest")] == [True]

    processes.stop(host.machine, pid)
    host.report()
    assert (state_and_reserved(cloud, host), cloud.claim().status_code) == (("available", 0), 201)


def test_only_admins_learn_whose_program_it_is(cloud, host):
    processes.start(host.machine, address(1), user="alice")
    host.report()

    (device,) = cloud.user("manager").get("/api/v1/devices")["devices"]
    refusal = fault(cloud.bind(cloud.request(), host))

    assert (device["state"], device["conditions"][0]["kind"]) == ("in_use", "in_use")
    assert "alice" not in f"{device} {refusal}"


def test_the_agent_reports_a_program_without_waiting_for_its_interval(cloud, host):
    pid = processes.start(host.machine, address(1))
    host.agent.watch()
    assert cloud.device(host)["state"] == "in_use"

    processes.stop(host.machine, pid)
    host.agent.watch()
    assert cloud.device(host)["state"] == "available"


def test_the_end_of_a_program_that_only_a_periodic_report_saw_is_reported_too(cloud, host):
    host.agent.watch()
    pid = processes.start(host.machine, address(1))
    host.report()

    processes.stop(host.machine, pid)
    host.agent.watch()

    assert cloud.device(host)["state"] == "available"


def test_a_claim_that_ends_before_its_program_is_reported_frees_nothing(cloud, host):
    claim = cloud.claim()
    processes.start(host.machine, address(1))
    release(cloud, claim)
    assert cloud.device(host)["state"] == "checking"

    second = cloud.claim().json()
    assert second["state"] == "waiting"
    host.work()

    assert cloud.admin.get(f"{CLAIMS}/{second['uuid']}")["state"] == "failed"
    assert state_and_reserved(cloud, host) == ("in_use", 1)


def test_a_card_that_goes_whole_is_not_free_while_another_function_is_open(cloud, fpga_host):
    host = fpga_host(cloud, xilinx=True)
    cloud.agents_listen = False
    claim = cloud.claim("FPGA")  # It gets the user function, and this is the other.
    processes.start(host.machine, address(1))
    release(cloud, claim)

    second = cloud.claim("FPGA").json()
    host.work()

    assert cloud.admin.get(f"{CLAIMS}/{second['uuid']}")["state"] == "failed"


def test_a_release_wakes_the_agent_and_its_report_frees_the_card(cloud, host):
    release(cloud, cloud.claim())
    second = cloud.claim().json()

    assert [order.kind for order in host.link.poll(Poll([]))] == ["check"]
    host.work()

    assert cloud.admin.get(f"{CLAIMS}/{second['uuid']}")["state"] == "active"
    assert host.link.poll(Poll([])) == []


@pytest.mark.parametrize(("lingers", "outcome"), [(True, "failed"), (False, "completed")])
def test_a_bind_waits_to_learn_whether_the_last_guest_has_gone(cloud, host, lingers, outcome):
    first = with_guest(cloud, host)
    if not lingers:
        host.machine.stop_guest(first["instance_uuid"])
    cloud.release(first)
    assert state_and_reserved(cloud, host) == ("checking", 0)  # Nova may schedule to it at once.

    second = cloud.boot(host)
    read = f"{ARQS}?instance={second['instance_uuid']}&bind_state=resolved"
    assert (second["state"], cloud.alpha.call("GET", read).status_code) == ("BindStarted", 423)
    host.work()

    assert cloud.nova.statuses[second["uuid"]] == outcome
    assert cloud.alpha.call("GET", read).status_code == (409 if lingers else 200)
    assert state_and_reserved(cloud, host) == (("in_use", 1) if lingers else ("allocated", 0))


def test_a_report_from_before_the_release_settles_nothing(cloud, host):
    claim = cloud.claim()
    idle = host.discovery.run()
    processes.start(host.machine, address(1))
    release(cloud, claim)

    receipt = host.link.send(Report(idle.digest(), idle, checks=()))

    assert (cloud.device(host)["state"], len(receipt.checks)) == ("checking", 1)
    host.report()
    assert cloud.device(host)["state"] == "in_use"


class Checks(list):
    """One check, which shows when the agent has taken note of it."""

    def __init__(self):
        super().__init__([new_uuid()])
        self.noted = threading.Event()

    def __iter__(self):
        self.noted.set()
        return super().__iter__()


def test_checks_that_come_during_a_report_share_a_look_that_begins_after_them(host):
    sent, late = [], [Checks(), Checks()]
    callers = [threading.Thread(target=lambda c=checks: agent.report(c)) for checks in late]

    def send(report):
        if not sent:
            processes.start(host.machine, address(1))
            for caller, checks in zip(callers, late, strict=True):
                caller.start()
                checks.noted.wait()
        sent.append((set(report.checks), list(report.inventory.guests)))
        return Receipt()

    agent = Agent(host.discovery, send)
    agent.report([first := new_uuid()])
    for caller in callers:
        caller.join()

    assert sent == [({first}, []), ({*late[0], *late[1]}, [address(1)])]


def test_a_check_that_a_receipt_and_a_poll_both_bring_is_answered_once(host):
    sent, check = [], new_uuid()

    def send(report):
        sent.append(report.checks)
        return Receipt(checks=() if report.checks else (check,))

    agent = Agent(host.discovery, send)
    agent.report()
    agent.report([check])
    assert sent == [(), (check,)]

    agent.report([check])  # The server still wants it.
    assert sent == [(), (check,), (check,)]


def test_a_card_that_nobody_had_open_is_bound_again_at_once(cloud, host):
    cloud.release(cloud.boot(host))
    assert (host.link.poll(Poll([])), cloud.boot(host)["state"]) == ([], "Bound")


def test_an_agent_that_cannot_be_asked_answers_with_its_next_report(cloud):
    host = cloud.add_host()
    host.send(card("a"), guests={})
    cloud.settle()
    release(cloud, cloud.claim())

    assert (cloud.device(host)["state"], host.link.poll(Poll([]))) == ("checking", [])
    host.send(card("a"), guests={})
    assert cloud.device(host)["state"] == "available"


def test_the_doctor_compares_a_guest_with_the_holder(cloud, host):
    arq = with_guest(cloud, host)
    assert findings(cloud, "wrong_guest") == []

    host.machine.stop_guest(arq["instance_uuid"])
    host.machine.start_guest(other := new_uuid(), address(1))
    host.report()

    (problem,) = findings(cloud, "wrong_guest")
    assert other in problem and arq["instance_uuid"] in problem
