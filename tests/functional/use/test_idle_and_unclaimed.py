"""Idle claims and unclaimed use are listed with the person, who is told once."""

import json
from contextlib import closing

import pytest

from accelyard.simulation import processes
from accelyard.simulation.machine import T4, write
from tests.support.cloud import CLAIMS
from tests.support.hardware import address
from tests.support.metrics import scrape
from tests.support.pages import Visitor, measure
from tests.support.partitions import ask, cut_host, run_on
from tests.support.people import list_user
from tests.support.receivers import SmtpServer, WebhookReceiver
from tests.support.use import person


@pytest.fixture
def hook():
    with closing(WebhookReceiver()) as receiver:
        yield receiver


@pytest.fixture
def smtp():
    with closing(SmtpServer()) as server:
        yield server


def told(hook):
    notices, hook.messages = hook.notices, []
    return [(notice["kind"], (notice["holder"] or {}).get("user_id")) for notice in notices]


def listed(user, name):
    return user.get(f"/api/v1/{name}")[name]


def read_for(cloud, clock, host, minutes, **by_bus):
    for _ in range(minutes // 5):
        clock.skip(minutes=5)
        measure(cloud, host, **by_bus)


def bus_of(claim):
    return [f"b{int(card['address'][5:7])}" for card in claim["cards"]]


def test_an_idle_claim_is_listed_and_told_of_once_and_usage_has_the_busy_hours(
    make_cloud, clock, hook, commands, monkeypatch
):
    cloud = make_cloud(f"[notify]\n{hook.config}[idle]\nwarn_after = 840", alone=True)
    host = cloud.add_host(gpus=5)
    ann, bo, cy = (
        ask(cloud, by=person(cloud, name), count=count).json()
        for name, count in (("ann", 1), ("bo", 2), ("cy", 2))
    )
    (anns,), (bos, bos_other), (cys, _unmeasured) = map(bus_of, (ann, bo, cy))
    others = {bos: 0, bos_other: 90, cys: 0}

    read_for(cloud, clock, host, 15, **{anns: 50}, **others)
    read_for(cloud, clock, host, 15, **{anns: 4}, **others)
    assert listed(cloud.admin, "idle_claims") == []
    read_for(cloud, clock, host, 30, **{anns: 0}, **others)

    (idle,) = listed(cloud.admin, "idle_claims")
    assert (idle["uuid"], idle["user_id"], idle["ends_at"]) == (ann["uuid"], "ann", None)
    assert told(hook) == [("holder.claim_idle", "ann")]
    shown = cloud.admin.get(f"{CLAIMS}/{ann['uuid']}")
    assert (shown["state"], shown["idle_since"]) == ("active", idle["idle_since"])
    assert listed(cloud.user("member", "other"), "idle_claims") == []
    metrics = scrape(cloud)
    assert metrics["accelyard_idle_claims",] == metrics["accelyard_user_idle_cards", "ann"] == 1
    assert "ann" not in cloud.user("manager").call("GET", "/metrics").text.split('"')
    visitor = Visitor(cloud.url, token=cloud.admin.headers["X-Auth-Token"])
    (row,) = visitor.read("workloads/idle").rows("Idle claims")
    assert row[:4] == [f"Claim {ann['uuid'][:8]}", "ann", "lab", "a"]
    assert "have been idle since" in visitor.read(f"workloads/{ann['uuid']}").text
    monkeypatch.setenv("ACCELYARD_URL", cloud.url)
    monkeypatch.setenv("ACCELYARD_TOKEN", cloud.admin.headers["X-Auth-Token"])
    assert json.loads(commands.output("idle", "--format", "json")) == [idle]

    rows = {row["name"]: row for row in cloud.admin.get("/api/v1/usage?by=user")["usage"]}
    hours = {
        name: pytest.approx([row["hours"], row["measured_hours"], row["busy_hours"]], abs=0.1)
        for name, row in rows.items()
    }
    assert hours == {"ann": [1, 1, 0.25], "bo": [2, 2, 1], "cy": [2, 1, 0]}

    clock.advance(hours=1)  # The host says nothing.
    assert listed(cloud.admin, "idle_claims") == []
    (row,) = cloud.admin.get("/api/v1/usage?since=30m")["usage"]
    assert (round(row["hours"], 1), row["measured_hours"], row["busy_hours"]) == (2.5, 0, None)


def test_an_idle_claim_is_ended_only_after_its_warning_and_on_fresh_readings(
    make_cloud, clock, hook
):
    config = f"[notify]\n{hook.config}[idle]\nwarn_after = 240\nend_after = 480"
    cloud = make_cloud(config, alone=True)
    host = cloud.add_host(gpus=1)
    path = f"{CLAIMS}/{cloud.claim(by=person(cloud, 'ann')).json()['uuid']}"
    warning = ("holder.claim_idle", "ann")

    read_for(cloud, clock, host, 15, b1=0)
    assert (told(hook), bool(cloud.admin.get(path)["idle_ends_at"])) == ([warning], True)
    read_for(cloud, clock, host, 5, b1=5)
    assert cloud.admin.get(path)["idle_ends_at"] is None

    read_for(cloud, clock, host, 10, b1=0)
    clock.advance(minutes=9)  # Its time is up, but the last reading is from before that.
    assert (told(hook), cloud.admin.get(path)["state"]) == ([warning], "active")

    measure(cloud, host, b1=0)
    cloud.settle()
    ended = cloud.admin.get(path)
    assert (ended["state"], ended["reason"][:11]) == ("released", "it was idle")
    assert told(hook) == [("holder.idle_claim_ended", "ann")]
    host.report()
    assert cloud.device(host)["state"] == "available"


def test_whoever_uses_a_card_that_they_do_not_hold_is_listed_and_told_once(
    make_cloud, clock, hook, smtp
):
    mail = f"holder_url = {smtp.url}\nuser_addresses = ann: ann@example.org"
    cloud = make_cloud(f"[notify]\n{hook.config}{mail}", alone=True)
    list_user(cloud, "bo", email="bo@example.org")
    host = cloud.add_host()
    for bus in (1, 2):
        host.machine.plug(address(bus), T4, driver="nvidia")
    write(host.machine.root / "etc/subuid", "ann:100000:65536")
    host.report()
    claim = cloud.claim(by=person(cloud, "ann")).json()
    held = claim["cards"][0]["address"]
    (free,) = {address(1), address(2)} - {held}
    for user, uid in (("ann", 1000), ("in-anns-container", 100_001), ("root", 0)):
        processes.start(host.machine, held, user=user, uid=uid)
    first = processes.start(host.machine, held, user="bo", uid=1001)
    processes.start(host.machine, free, user="root", uid=0, name="train")

    def uses(user=cloud.admin):
        host.report()
        cloud.settle()
        fields = ("user", "address", "holder_user_id")
        return {tuple(use[name] for name in fields) for use in listed(user, "unclaimed_uses")}

    assert uses() == {("bo", held, "ann"), ("root", free, None)}
    assert told(hook) == []
    for _ in range(2):  # Another process takes over, and it is still the same use.
        clock.advance(minutes=2)
        following = processes.start(host.machine, held, user="bo", uid=1001)
        processes.stop(host.machine, first)
        first = following
        uses()
    assert sorted(told(hook)) == [("card.unclaimed_use", None), ("holder.unclaimed_use", "bo")]
    (mail,) = smtp.messages
    assert mail.to == ["bo@example.org"]
    assert "somebody else holds" in mail.body and "ann" not in mail.body.split()
    assert uses(cloud.user("manager", "lab")) == set()
    assert scrape(cloud)["accelyard_user_unclaimed_cards", "bo"] == 1
    visitor = Visitor(cloud.url, token=cloud.admin.headers["X-Auth-Token"])
    rows = visitor.read("workloads/idle").rows("Unclaimed use")
    assert {(row[0], row[-1]) for row in rows} == {("bo", "ann"), ("root", "nobody")}

    processes.stop(host.machine, first)
    cloud.admin.call("DELETE", f"{CLAIMS}/{claim['uuid']}")
    assert uses() == {("ann", held, None), ("root", held, None), ("root", free, None)}
    clock.advance(hours=1)  # What a silent host last said is not listed.
    assert listed(cloud.admin, "unclaimed_uses") == []


def test_on_a_cut_card_each_user_is_compared_with_their_own_partitions_holder(make_cloud):
    cloud = make_cloud(alone=True)
    host = cut_host(cloud, ["3g.40gb", "2g.20gb"])
    own = ask(cloud, by=person(cloud, "alice"), models=["3g.40gb"]).json()
    others = ask(cloud, by=person(cloud, "bo"), models=["2g.20gb"]).json()

    def holders_of_what_alice_uses(claim):
        run_on(host, claim)
        host.report()
        cloud.settle()
        return [use["holder_user_id"] for use in listed(cloud.admin, "unclaimed_uses")]

    assert holders_of_what_alice_uses(own) == []
    assert holders_of_what_alice_uses(others) == ["bo"]
