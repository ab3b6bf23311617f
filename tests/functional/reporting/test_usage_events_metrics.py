"""Usage, events and metrics."""

from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from tests.support.hardware import card
from tests.support.kubernetes_objects import container, gpu_node, pod
from tests.support.metrics import scrape

DAY = "since=2026-01-02&until=2026-01-03"


def at_hour(hour):
    """Stop the wall clock at an hour of 2 January."""
    return time_machine.travel(datetime(2026, 1, 2, tzinfo=UTC) + timedelta(hours=hour), tick=False)


def hours(user, query):
    rows = user.get(f"/api/v1/usage?{query}")["usage"]
    return {row.pop("name"): {k: v for k, v in row.items() if v} for row in rows}


def test_usage_is_weighted_by_share_and_clipped_to_the_period(follow):
    cluster = follow()
    cloud, host = cluster.cloud, cluster.cloud.add_host()
    host.send(card("a"), card("a", 2, functions=range(4), kind="VGPU", model="A10"))
    cluster.put(gpu_node("k", "GPU-0"))
    with at_hour(-5):
        whole = cloud.boot(host)
    with at_hour(3):
        cloud.release(whole)
    with at_hour(14):
        cluster.put(pod("p", "k", containers=[container()], allocated="GPU-0,NVIDIA,1,50:;"))
    with at_hour(16):
        cloud.boot(host, 2, profile="VGPU")
    with at_hour(23):
        cloud.claim(project_id="beta")
    (share,) = cloud.admin.get("/api/v1/devices/k:GPU-0")["holders"]

    pods = {"hours": 10 * share["fraction"], "pod_hours": 10 * share["fraction"]}
    assert hours(cloud.admin, DAY) == {
        "alpha": {"hours": 5, "vm_hours": 5},
        "beta": {"hours": 1, "claim_hours": 1},
        f"a/{share['namespace']}": pytest.approx(pods, abs=1e-4),
    }
    assert hours(cloud.user("reader"), f"{DAY}&by=model") == {
        "T4": {"hours": 3, "vm_hours": 3},
        "A10": {"hours": 2, "vm_hours": 2},
    }
    assert set(hours(cloud.admin, f"{DAY}&by=host")) == {"a", "a/k"}
    assert hours(cloud.admin, "since=2025-01-01&until=2025-06-01T00:00%2B02:00") == {}
    for query in ("since=01/02/2026", "since=1h&until=2h", "by=colour", "until=0001-01-01"):
        assert cloud.admin.call("GET", f"/api/v1/usage?{query}").status_code == 400


def test_events_tell_who_did_what_and_why_to_those_who_may_know(cloud):
    host = cloud.add_host(gpus=1)
    arq = cloud.boot(host)
    cloud.bind(cloud.request(), host)
    cloud.release(arq)

    events = cloud.admin.get("/api/v1/events?action=arq&since=1h")["events"]

    assert [(event["action"], event["project_id"]) for event in events] == [
        (f"arq.{verb}", "alpha") for verb in ("release", "bind_failed", "bind")
    ]
    assert "no free attach handle" in events[1]["detail"]
    betas_events = cloud.user("manager", "beta").get("/api/v1/events")["events"]
    assert {event["action"] for event in betas_events} == {"host.enrol", "device.add"}


@pytest.mark.parametrize(("days", "left", "events_left"), [(0, 2, 3), (32, 2, 3), (30, 1, 0)])
def test_only_what_has_ended_is_pruned_and_only_when_asked(
    make_cloud, days, left, events_left, clock
):
    cloud = make_cloud(f"[conductor]\nhistory_retention_days = {days}")
    host = cloud.add_host(gpus=1)
    cloud.release(cloud.boot(host))
    cloud.boot(host)

    clock.advance(days=31)

    assert len(cloud.admin.get("/api/v1/holds?all=true")["holds"]) == left
    assert len(cloud.admin.get("/api/v1/events?action=arq")["events"]) == events_left


def test_a_pruned_event_leaves_no_note_of_its_devices(make_cloud, clock):
    cloud = make_cloud("[conductor]\nhistory_retention_days = 30")
    cloud.add_host(gpus=2)
    assert len(cloud.sql("SELECT id FROM accelyard_event_devices")) == 2

    clock.advance(days=31)

    assert cloud.sql("SELECT id FROM accelyard_event_devices") == []


def test_metrics_follow_the_fleet(cloud):
    host = cloud.add_host(gpus=2)
    cloud.boot(host)
    cloud.bind(cloud.request(), host)
    before = scrape(cloud)
    cloud.settle()
    cloud.admin.get("/api/v1/doctor")

    metrics = scrape(cloud)

    assert (
        before["accelyard_placement_lag_seconds",]
        > metrics["accelyard_placement_lag_seconds",]
        == 0
    )
    assert ("accelyard_doctor_findings", "conflict") not in before
    assert metrics["accelyard_devices", "Tesla T4", "agent", "allocated"] == 1
    assert metrics["accelyard_slots_free", "Tesla T4", "agent"] == 1
    assert metrics["accelyard_bind_seconds_count", "arq", "failed"] == 1
    assert metrics["accelyard_recent_bind_failures",] == 1


def test_the_number_of_labels_is_bounded(cloud):
    cloud.add_host().send(*(card("a", bus, model=f"model {bus}") for bus in range(1, 81)))
    slots = {key[1]: n for key, n in scrape(cloud).items() if key[0] == "accelyard_slots"}
    assert (len(slots), slots["other"]) == (51, 30)
