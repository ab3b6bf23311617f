"""An agent and a server of different releases: what one does not know does no harm."""

import copy
import json
import re

import msgspec
import pytest

from accelyard.agent.link import HttpLink
from accelyard.model.protocol import REPORT_PATH, Report
from accelyard.model.upgrades import newer_agents
from accelyard.model.work import POLL_PATH, Poll, Result
from accelyard.simulation import cards, faults, links
from accelyard.simulation.machine import A100
from tests.support.cloud import User, new_uuid
from tests.support.hardware import address
from tests.support.neighbours import Neighbour
from tests.support.upgrades import shapes

SENT = f"POST {REPORT_PATH} 200 sends"
RESULT = f"POST {POLL_PATH}/{{uuid}}/result 204 sends"
LINES = shapes.protocol()
CHOICES = [path for path, line in LINES.items() if "values" in line]


def places(value, steps):
    """Return what is at a path of the protocol's description."""
    found = [value]
    for step in re.findall(r"\[\]|\{\}|\w+", steps):
        if step in ("[]", "{}"):
            found = [i for each in found for i in (each.values() if step == "{}" else each)]
        else:
            found = [each[step] for each in found if each.get(step) is not None]
    return found


def with_new_value(message, steps):
    message, (parent, _, field) = copy.deepcopy(message), steps.rpartition(".")
    owners = places(message, parent)
    assert owners, f"the sample has no {steps}"
    owners[0][field] = "from_the_future"
    return message


def with_new_fields(message, name):
    for path, line in LINES.items():
        if path.startswith(name) and "object" in line["type"]:
            for owner in places(message, path.removeprefix(name)):
                owner["from_the_future"] = {"a": [1]}
    return message


def test_nothing_that_a_newer_agent_reports_withdraws_a_card(make_cloud):
    cloud = make_cloud(alone=True)
    host = cloud.add_host()
    host.tools.install()
    for bus in (1, 2):
        cards.nvidia(host.machine, address(bus), A100)
        faults.add_link(host.machine, address(bus))
    links.nvlink(host.machine, address(1), address(2))
    host.report()
    inventory = host.discovery.run()
    report = json.loads(msgspec.json.encode(Report(inventory.digest(), inventory)))
    counter = {"address": address(1), "rule": "aer.correctable", "kind": "counter", "value": 0}
    report["health"] = {"boot_id": "b", "observations": [counter]}
    agent = User(cloud, (host.folder / "agent-a.credential").read_text().strip())

    def states_after(message):
        answer = agent.call("POST", REPORT_PATH, message)
        assert answer.status_code == 200, answer.text
        return [device["state"] for device in cloud.devices()]

    assert states_after(with_new_fields(copy.deepcopy(report), SENT)) == ["available"] * 2
    handle_type = ".inventory.drivers[].devices[].deployables[].handles[].type"
    sent = [path.removeprefix(SENT) for path in CHOICES if path.startswith(SENT)]
    for steps in (handle_type, *(steps for steps in sent if ".lending." not in steps)):
        assert states_after(with_new_value(report, steps)) == ["available"] * 2, steps

    broken = with_new_value(report, handle_type) | {"digest": "short"}
    assert agent.call("POST", REPORT_PATH, broken).status_code == 400

    # A card that is somewhere on its way to a pod must go to nobody else.
    (step,) = (steps for steps in sent if ".lending." in steps)
    lent = {"uuid": new_uuid(), "loan_uuid": new_uuid(), "address": address(1), "step": "lent"}
    lent["handle_key"] = f"PCI {address(1)}"
    report["inventory"]["lending"] = {"cluster": "a", "node": "a", "cards": [lent]}
    first, second = states_after(with_new_value(report, step))
    assert (first != "available", second) == (True, "available")


@pytest.mark.parametrize("path", [path for path in CHOICES if not path.startswith(SENT)])
def test_an_outcome_that_the_server_does_not_know_is_a_failure(path):
    assert path.startswith(RESULT), "newer_agents.py must say what an unknown value there means"
    sent = with_new_fields(with_new_value({}, path.removeprefix(RESULT)), RESULT)

    result = newer_agents.reread(json.dumps(sent).encode(), Result)

    assert "from_the_future" in result.failure
    assert (result.verdict, result.region) in ((None, "untouched"), (None, "unknown"))


class NewerServer(Neighbour):
    def answer(self, _method, path, *_):
        if path == POLL_PATH:
            return 200, [{"uuid": new_uuid(), "kind": "from_the_future", "handle": 7}]
        program = {"processes": [{"pid": 1, "started": 2}]}
        loan = dict.fromkeys(("uuid", "loan_uuid", "handle_uuid"), new_uuid())
        loan |= dict.fromkeys(("cluster", "address", "handle_key"), "a")
        receipt = {"notices": ["hello"], "programs": {"a": program}, "loans": [loan]}
        return 200, with_new_fields(receipt, f"POST {path} 200 gets")


def test_an_agent_reads_what_it_knows_of_a_newer_servers_answers(tmp_path):
    server = NewerServer()
    link = HttpLink("a", tmp_path, server_url=lambda: server.url, enrolment_token=str)
    try:
        receipt, (order,) = link.send(Report("0" * 64)), link.poll(Poll([]))
    finally:
        link.close()
        server.close()

    assert (receipt.notices, receipt.programs["a"].processes[0].pid) == (("hello",), 1)
    assert (receipt.loans[0].cluster, order.kind) == ("a", "from_the_future")
