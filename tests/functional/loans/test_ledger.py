"""What the books say of lent cards, and what they say after a restore."""

import time
from contextlib import closing

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from accelyard.cli.main import app
from accelyard.model.lending.protocol import DRIVER, LateClaim, PodClaim, PodUse
from tests.support.cloud import Cloud
from tests.support.kubernetes_objects import node, resource_claim, resource_slice, slice_device
from tests.support.loans import lend, lending_host, recalled, shown, states
from tests.support.metrics import scrape
from tests.support.receivers import WebhookReceiver
from tests.support.reservations import PATIENT, claim, made


def findings(cloud):
    found = cloud.admin.get("/api/v1/doctor")["findings"]
    return {(each["kind"], each["subject"]): each["problem"] for each in found}


def test_usage_bills_the_namespace_and_people_hear_of_a_recall(make_cloud, clock):
    with closing(WebhookReceiver()) as hook:
        cloud = make_cloud(f"{PATIENT}[notify]\n{hook.config}", alone=True)
        a = lending_host(cloud, "a", 2)
        loan = made(lend(cloud, 2, duration="5h"))
        a.say("lent"), clock.skip(hours=1)
        a.say("lent", 1, pod="vision/train"), clock.skip(hours=2)
        a.say("lent", 1, pod="speech/tune"), clock.skip(hours=1)

        def usage(by):
            rows = cloud.admin.get(f"/api/v1/usage?by={by}")["usage"]
            hours = ("hours", "pod_hours", "lent_idle_hours")
            return {row["name"]: [round(row[name], 1) for name in hours] for row in rows}

        assert usage("project") == {
            "research/vision": [2, 2, 0],
            "research/speech": [1, 1, 0],
            "cluster:research": [0, 0, 5],
        }
        assert usage("host") == {"research/a": [3, 3, 0], "a": [0, 0, 5]}
        assert [*usage("model").values()] == [*usage("user").values()] == [[3, 3, 5]]
        gauges = scrape(cloud)
        assert [gauges["accelyard_lent_cards", "research", s] for s in ("idle", "in_use")] == [1, 1]
        assert gauges["accelyard_lending_hosts", "research", "failing"] == 0
        assert not findings(cloud)

        clock.advance(hours=1, minutes=1)
        a.say("returned", 2), clock.advance(hours=1)
        (problem,) = findings(cloud).values()
        assert "still waits for speech/tune" in problem
        a.say("closed", 1, failure="nvidia will not let go"), clock.advance(hours=1)
        assert "will not let go" in findings(cloud)["stuck_loan", "a:0000:01:00.0"]
        a.say("returned", 1), clock.advance(hours=1)
        assert shown(cloud, loan)["state"] == "ended" and not findings(cloud)
        assert cloud.admin.get("/api/v1/holds")["holds"] == []
        kinds = {notice["kind"] for notice in hook.notices}
        assert kinds >= {"loan.waiting", "loan.trouble", "loan.ended"}


def test_pods_that_the_server_missed_are_billed_once_and_a_stuck_one_is_told_of(make_cloud, clock):
    with closing(WebhookReceiver()) as hook:
        cloud = make_cloud(f"{PATIENT}[notify]\n{hook.config}", alone=True)
        a = lending_host(cloud, "a", 1)
        made(lend(cloud))
        a.say("lent", pod="vision/train")
        (known,), start = a.cards[1].claims, time.time()
        missed = PodClaim(uid="u", namespace="speech", name="tune", prepared=True)
        uses = (
            PodUse(claim=known, began=start, ended=start + 3600),
            PodUse(claim=missed, began=start + 2 * 3600, ended=start + 4 * 3600),
        )
        clock.skip(hours=10)
        for failure in (None, "so that it is a new report"):
            a.say("lent", pod="maps/fit", uses=uses, prepared_at=start + 7 * 3600, failure=failure)

        rows = cloud.admin.get("/api/v1/usage?by=project")["usage"]
        hours = {row["name"]: round(row["hours"] + row["lent_idle_hours"], 1) for row in rows}
        assert hours == {
            "research/vision": 1,
            "research/speech": 2,
            "research/maps": 3,
            "cluster:research": 4,
        }

        for name, stuck in (("a", None), ("a", "A budget keeps it."), ("b", "A budget keeps it.")):
            late = LateClaim(device="pci-0000-09-00-0", claim=missed, stuck=stuck)
            a.lending = replace(a.lending, node=name, late=(late,))
            a.hear()
        clock.advance(hours=1)
        assert len(cloud.admin.get("/api/v1/events?action=loan.late")["events"]) == 2
        assert sum("speech/tune" in str(notice) for notice in hook.notices) == 1


def test_a_lent_card_counts_once_and_the_doctor_reads_the_cluster(make_cloud, fake_cluster):
    options = "[conductor]\nstuck_timeout = 1\n[kubernetes]\nclusters = a\n"
    cloud = make_cloud(options + fake_cluster.section(), alone=True)
    fake_cluster.seen_by(cloud)
    driver = lending_host(cloud, "n1", 4, cluster="a")
    made(lend(cloud, 3, "a"))
    driver.say("lent"), driver.say("lent", 1, pod="team-a/train")

    def show(*buses):
        devices = (
            slice_device(f"pci-0000-0{n}-00-0", pciAddress=f"0000:0{n}:00.0", type="gpu")
            for n in buses
        )
        return resource_slice("n1", "n1", *devices, driver=DRIVER)

    def allocated(name, bus):
        return resource_claim(name, "n1", f"pci-0000-0{bus}-00-0", driver=DRIVER)

    def mismatches():
        cloud.service.db.write(
            lambda conn: conn.exec_driver_sql(
                "UPDATE accelyard_lent_cards SET changed_at = '2001-01-01 00:00:00'"
            )
        )
        return {subject[-6:-5]: problem for (_, subject), problem in findings(cloud).items()}

    fake_cluster.put(node("n1"), show(1, 2, 3), allocated("train-gpu", 1))
    assert [device["platform"] for device in cloud.devices()] == ["agent"] * 4
    assert fake_cluster.cluster()["problems"] == [] and mismatches() == {}

    fake_cluster.put(show(1, 3, 4), allocated("x", 3), allocated("y", 3))
    fake_cluster.delete("resourceclaim", "train-gpu")
    found = mismatches()
    assert "prepared for team-a/train-gpu" in found["1"] and "not in the node's" in found["2"]
    assert "Only one gets it" in found["3"] and "though it is not lent" in found["4"]


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_restore_returns_nothing(tmp_path, is_lost):
    def db(*args):
        argv = ["db", *map(str, args), "--state-dir", str(tmp_path)]
        assert CliRunner().invoke(app, argv, catch_exceptions=False).exit_code == 0

    file = tmp_path / "accelyard.sqlite"
    with closing(Cloud(tmp_path, f"sqlite:///{file}", None, None, "")) as cloud:
        a = lending_host(cloud, "a", 2)
        known = made(lend(cloud))
        a.say("lent", pod="vision/old")
        db("backup", tmp_path / "backup")
        made(lend(cloud)), recalled(cloud, known)
        a.say("lent", 2, pod="vision/new")

        with cloud.outage():
            if is_lost:
                file.unlink()
            db("restore", tmp_path / "backup", "--force")
        cloud.agents_listen = False
        early = claim(cloud.admin)
        assert early.json().get("state") == ("waiting" if is_lost else None)
        assert [order.recall for order in a.hear().values()] == [not is_lost]
        a.hear(), cloud.settle()
        assert cloud.admin.get("/api/v1/claims")["claims"] == []
        assert "waits for vision/new-gpu" in findings(cloud)["loan_mismatch", "a:0000:02:00.0"]
        a.say("recalling", 1, pod="vision/old")
        assert states(cloud, known) == {"a1": "recalling"}
