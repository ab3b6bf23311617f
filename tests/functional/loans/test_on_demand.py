"""Loans that the server makes and recalls by itself."""

from contextlib import closing

import pytest

from accelyard.store.tables import quotas
from tests.support.kubernetes_objects import node, pod
from tests.support.loans import LOANS, lend, lending_host
from tests.support.pages import Visitor
from tests.support.queue import set_quota
from tests.support.reservations import PATIENT, made, reserve
from tests.support.synced_cluster import SyncedCluster

NO_CARD = "0/2 nodes are available: 2 cannot allocate all claims."


@pytest.fixture
def research(tmp_path):
    with closing(SyncedCluster(tmp_path, "research")) as cluster:
        yield cluster


def follow(make_cloud, research, options):
    cloud = make_cloud(f"{PATIENT}[kubernetes]\nclusters = research\n{research.section(options)}")
    research.seen_by(cloud)
    return cloud


def waits(research, name, count=1, selector="true", message=NO_CARD, **spec):
    exactly = {"deviceClassName": "accelyard.io", "count": count}
    exactly["selectors"] = [{"cel": {"expression": selector}}]
    waiting = pod(name, "", phase="Pending", claim=name)
    waiting["spec"] |= spec
    why = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    waiting["status"]["conditions"] = [why]
    claim = {"kind": "ResourceClaim", "metadata": waiting["metadata"]}
    research.api.put(claim | {"spec": {"devices": {"requests": [{"exactly": exactly}]}}}, waiting)


def on_demand(cloud):
    """The host and the state of each card that is lent on demand."""
    cloud.settle()
    loans = [loan for loan in cloud.admin.get(LOANS)["loans"] if loan["on_demand"]]
    return sorted((card["host"], card["state"]) for loan in loans for card in loan["cards"])


def said(research):
    return " ".join(research.cluster()["on_demand"])


def test_it_is_off_unless_it_is_turned_on(make_cloud, research):
    cloud = follow(make_cloud, research, "")
    lending_host(cloud, "a", 4)
    research.api.put(node("a"))
    waits(research, "train")

    assert on_demand(cloud) == [] and research.cluster()["on_demand"] is None


def test_a_waiting_pod_gets_cards_on_its_node_and_they_go_home_once_idle(
    clock, make_cloud, research
):
    cloud = follow(make_cloud, research, "lend_on_demand = true\nhome_reserve = 3")
    a, b = lending_host(cloud, "a", 3), lending_host(cloud, "b", 3)
    tainted = node("a")
    tainted["spec"]["taints"] = [{"key": "vms", "effect": "NoSchedule"}]
    research.api.put(tainted, node("b"))
    waits(research, "no-cpu", message="0/2 nodes are available: 2 Insufficient cpu.")
    waits(research, "odd", selector="device.attributes.size() > 3")
    waits(research, "h100", selector='device.attributes["accelyard.io"].shortModel == "h100"')
    waits(research, "train", 2, 'device.attributes["accelyard.io"].shortModel == "t4"')
    waits(research, "greedy", 2, tolerations=[{"operator": "Exists"}])

    assert on_demand(cloud) == on_demand(cloud) == [("b", "lending")] * 2
    assert "3 are kept free at home" in said(research) and "no-cpu" not in said(research)
    assert "team-a/odd gets no loan: its selectors" in said(research)
    assert "team-a/h100 gets no loan: no node" in said(research)
    assert "team-a/greedy gets no loan: the free cards are kept" in said(research)
    assert "team-a/greedy" in Visitor(cloud.url, token=cloud.token("admin")).read("loans").text
    assert "greedy" not in Visitor(cloud.url, token=cloud.token("manager")).read("loans").text
    assert "greedy" not in str(cloud.user("manager").get("/api/v1/clusters"))

    for name in ("train", "greedy"):
        research.api.delete("pod", name)
    made(lend(cloud, host="a"))
    a.say("lent"), b.say("lent"), b.say("lent", 1, pod="team-a/train")
    clock.advance(minutes=14)
    assert on_demand(cloud) == [("b", "idle"), ("b", "in_use")]

    research.api.fail()
    clock.advance(minutes=2)
    assert on_demand(cloud) == [("b", "idle"), ("b", "in_use")] and "paused" in said(research)
    research.api.recover()
    assert on_demand(cloud) == [("b", "in_use"), ("b", "recalling")]
    assert [order.recall or order.evict for order in a.hear().values()] == [False]


def test_quotas_and_reservations_hold(clock, make_cloud, research):
    cloud = follow(make_cloud, research, "lend_on_demand = true\nhome_reserve = 0")
    lending_host(cloud, "a", 3)
    research.api.put(node("a"))
    made(reserve(cloud.admin, project_id="alpha", new_project=True))
    set_quota(cloud, "cluster:research", cards=1)
    for name in ("one", "two", "three"):
        waits(research, name)

    assert len(on_demand(cloud)) == len(on_demand(cloud)) == 1 and "quota" in said(research)
    assert len(cloud.admin.get(f"{LOANS}?all=true")["loans"]) == 2
    for _ in range(3):
        clock.advance(minutes=3)
    assert len(cloud.admin.get(f"{LOANS}?all=true")["loans"]) == 3
    actions = [event["action"] for event in cloud.admin.get("/api/v1/events")["events"]]
    assert actions.count("loan.refused") == 1

    cloud.service.db.write(lambda conn: conn.execute(quotas.delete()).rowcount)
    clock.advance(minutes=3)
    assert len(on_demand(cloud)) == 2 and "team-a/three gets no loan" in said(research)
