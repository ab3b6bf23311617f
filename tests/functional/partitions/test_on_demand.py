"""A marked card is cut and put together by the queue, through a real agent and simulated tools."""

import os

from accelyard.client import processes
from accelyard.simulation import mig
from accelyard.simulation.machine import H100
from tests.support.cloud import CLAIMS
from tests.support.hardware import address
from tests.support.layouts import CARD, layout, path
from tests.support.pages import Visitor
from tests.support.partitions import ask, cut_host, release


def mark(cloud, host):
    return cloud.admin.call("PUT", f"{path(host)}/on_demand", {"on_demand": True})


def latest(cloud, claim):
    cloud.settle()
    return cloud.admin.get(f"{CLAIMS}/{claim['uuid']}")


def test_a_card_is_cut_for_a_small_claim_and_put_together_for_a_whole_one(cloud):
    host, member = cut_host(cloud, []), cloud.user("member")
    # Half a card would never be enough for this project, were the card not cut.
    assert cloud.admin.call("POST", "/api/v1/quotas", {"project_id": "alpha", "cards": 0.5}).ok
    assert "never fit" in ask(cloud, models=["1g.10gb"], queue=True).text
    assert member.call("PUT", f"{path(host)}/on_demand", {"on_demand": True}).status_code == 403
    assert [mark(cloud, host).json()["changed"] for _ in range(2)] == [True, False]
    assert "add --wait" in ask(cloud, models=["1g.10gb"]).text

    small = ask(cloud, by=member, min_memory="10G", queue=True).json()
    whole = ask(cloud, models=["h100"], queue=True).json()
    assert latest(cloud, small)["queue"]["cause"] == "reshaping"
    assert cloud.placement.inventories(host.deployable()) == {"PGPU": (1, 1)}
    host.work()
    assert latest(cloud, small)["cards"][0]["partition"]["model"] == "1g.10gb"
    assert latest(cloud, whole)["queue"]["cause"] == "busy"
    page = Visitor(cloud.url, token=cloud.token("admin")).read(f"devices/a:{CARD}").html
    assert "It is cut on demand" in page
    assert 'data-key="1g.10gb 6"' in page

    # There is room for it, but it would keep the card from the claim that is ahead.
    late = ask(cloud, min_memory="10G", queue=True).json()
    assert (latest(cloud, late)["state"], layout(cloud, host)["state"]) == ("queued", "applied")

    release(cloud, small)
    host.work()
    assert latest(cloud, whole)["cards"][0]["partition"] is None
    assert not mig.Gpu(host.machine, CARD).state.enabled
    assert latest(cloud, late)["state"] == "queued"


def test_a_card_that_fails_to_change_is_given_whole_and_is_not_tried_again_at_once(cloud):
    host = cut_host(cloud, [])
    mark(cloud, host)
    host.tools.plan("nvidia-smi", "fail")
    # A claim of `run`'s, which takes a free card without queueing wherever it can.
    program = processes.describe(os.getpid(), here=False)
    small = ask(cloud, min_memory="10G", queue=True, program=program).json()
    cloud.settle()
    host.work()
    assert latest(cloud, small)["cards"][0]["partition"] is None
    assert len(host.tools.changes()) == 1


def test_a_card_that_a_guest_has_left_on_vfio_is_passed_over_for_one_that_can_be_cut(cloud):
    host = cut_host(cloud, [], [])
    for bus in (1, 2):
        cloud.admin.call("PUT", f"{path(host, address(bus))}/on_demand", {"on_demand": True})
    host.machine.unplug(CARD)
    host.machine.plug(CARD, H100, driver="vfio-pci")
    host.report()

    small = ask(cloud, models=["1g.10gb"], queue=True).json()
    cloud.settle()
    host.work()

    assert latest(cloud, small)["cards"][0]["address"] == address(2)
    assert cloud.device(host)["state"] == "available"


def test_only_a_card_with_mig_can_be_marked(cloud):
    assert mark(cloud, cloud.add_host(gpus=1)).status_code == 409
