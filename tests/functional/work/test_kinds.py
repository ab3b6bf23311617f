"""An agent gets only the kinds of work that it can do, and refuses any other."""

import json
from contextlib import closing
from importlib.metadata import version

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from accelyard.agent.link import HttpLink
from accelyard.agent.worker import Worker
from accelyard.model.protocol import Report
from accelyard.model.work import Poll, Progress
from accelyard.simulation import drives
from accelyard.simulation.images import gbs
from accelyard.simulation.machine import write
from tests.support.cloud import fault, new_uuid
from tests.support.fpga import EMPTY, NEW, ask_to_program, shown, upload
from tests.support.hardware import DRIVE, address, card, drive_config
from tests.support.neighbours import Neighbour
from tests.support.waiting import wait_for


def report_as(host, agent_version, work_kinds):
    """Report the host as another version of the agent would."""
    inventory = replace(host.discovery.run(), agent_version=agent_version, work_kinds=work_kinds)
    host.link.send(Report(inventory.digest(), inventory))


def agent_of(cloud):
    (host,) = cloud.admin.get("/api/v1/hosts")["hosts"]
    return host["agent_version"], host["work_kinds"]


def work(cloud, uuid):
    return cloud.admin.get(f"/api/v1/work/{uuid}")


def test_a_host_shows_its_agents_version_and_kinds(cloud):
    host = cloud.add_host(gpus=1)
    kinds = ["program", "clean", "reset", "diagnose", "reshape"]
    assert agent_of(cloud) == (version("accelyard"), kinds)
    report_as(host, "9.0", ("clean", "polish"))
    assert agent_of(cloud) == ("9.0", ["clean", "polish"])
    host.send(card("a"))  # As an agent from before they were reported.
    assert agent_of(cloud) == (None, ["program", "clean"])


def test_an_agent_that_reports_no_kinds_is_given_programming(cloud, fpga_host):
    host = fpga_host(cloud)
    report_as(host, None, None)
    ask_to_program(cloud, host, gbs(NEW))
    assert [order.kind for order in host.link.poll(Poll([]))] == ["program"]


def test_programming_is_refused_at_once_if_the_agent_cannot(cloud, fpga_host):
    host = fpga_host(cloud)
    report_as(host, "9.0", ("clean",))
    image = upload(cloud.admin, gbs(NEW))
    cloud.add_profile("image", {"resources:FPGA": "1", "accel:bitstream_id": image})

    by_operator = ask_to_program(cloud, host, image)
    by_nova = cloud.bind(cloud.request("image"), host)

    assert (by_operator.status_code, by_nova.status_code) == (409, 409)
    reason = "the agent of a, version 9.0, cannot do programming"
    assert reason in by_operator.text
    assert reason in fault(by_nova)


def test_a_handle_that_its_agent_cannot_clean_stays_unoffered(cloud):
    host = cloud.add_host(config=drive_config())
    host.tools.install()
    drives.plug(host.machine, address(1), abilities="crypto")
    report_as(host, "9.0", ("program",))
    cloud.agents_listen = False
    cloud.release(cloud.boot(host, profile=DRIVE))
    assert host.link.poll(Poll([])) == []
    cloud.settle()

    device = cloud.device(host)
    assert (device["state"], "cannot do cleaning" in device["reason"]) == ("error", True)
    assert cloud.placement.inventories(host.deployable()) == {DRIVE: (1, 1)}
    assert cloud.claim(DRIVE).status_code == 409
    retry = ("POST", f"/api/v1/devices/a:{address(1)}/clean")
    assert "cannot do cleaning" in cloud.admin.call(*retry).text

    host.report()
    assert cloud.admin.call(*retry).status_code == 202
    host.work()
    assert cloud.device(host)["state"] == "available"


def test_work_that_another_version_began_waits_for_that_version(cloud, fpga_host):
    host = fpga_host(cloud)
    uuid = ask_to_program(cloud, host, gbs(NEW)).json()["uuid"]
    host.link.progress(uuid, Progress("starting", begin_for_s=600))

    report_as(host, "9.0", ("clean",))
    cloud.settle()

    assert host.link.poll(Poll([])) == []
    assert work(cloud, uuid)["state"] == "running"
    assert "cannot do programming" in work(cloud, uuid)["note"]
    host.report()
    assert [order.uuid for order in host.link.poll(Poll([]))] == [uuid]


def test_an_order_of_an_unknown_kind_is_refused_and_the_rest_are_done(cloud, fpga_host):
    strange, usual = fpga_host(cloud), cloud.add_host("b", gpus=1)
    uuid = ask_to_program(cloud, strange, gbs(NEW)).json()["uuid"]
    (order,) = strange.link.poll(Poll([]))
    checks = []
    worker = Worker(strange.discovery, strange.link, checks.extend, strange.folder, cloud.closing)
    check = replace(order, uuid=new_uuid(), kind="check")

    worker.take([replace(order, kind="polish"), check])
    wait_for(lambda: not worker.known())

    assert "cannot do 'polish' work" in work(cloud, uuid)["reason"]
    assert (strange.tools.changes(), shown(strange.machine), checks) == ([], EMPTY, [check.uuid])
    assert (cloud.device(strange)["state"], cloud.device(usual)["state"]) == ("available",) * 2


def test_an_unknown_kind_of_any_shape_spoils_no_other_order(cloud, fpga_host, tmp_path):
    host = fpga_host(cloud)
    ask_to_program(cloud, host, gbs(NEW))
    (order,) = host.link.poll(Poll([]))
    orders = [{"uuid": new_uuid(), "kind": "polish", "handle": None}, to_builtins(order)]

    with closing(Neighbour()) as server:
        server.answer = lambda *_: (200, orders)
        link = HttpLink("a", tmp_path, server_url=lambda: server.url, enrolment_token=str)
        with closing(link):
            strange, usual = link.poll(Poll([]))

    assert (strange.kind, usual) == ("polish", order)


@pytest.mark.parametrize("ordered", [False, True])
def test_a_journal_entry_of_an_unknown_kind_is_left_alone(cloud, fpga_host, ordered):
    host = fpga_host(cloud)
    uuid = ask_to_program(cloud, host, gbs(NEW)).json()["uuid"]
    entry = host.folder / f"work-a/journal/attempt-{uuid if ordered else new_uuid()}"
    write(entry, json.dumps({"kind": "polish", "deadline": "of another shape"}))
    before = entry.read_text()

    host.work()

    assert entry.read_text() == before
    if ordered:
        assert "cannot do 'polish' work" in work(cloud, uuid)["reason"]
        assert (host.tools.changes(), cloud.device(host)["state"]) == ([], "error")
    else:
        assert shown(host.machine) == NEW
