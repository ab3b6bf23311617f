import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta
from urllib.parse import urlsplit

import pytest

from tests.support.cloud import CLAIMS
from tests.support.hardware import card
from tests.support.metrics import scrape
from tests.support.pages import Visitor
from tests.support.queue import ask, join, member, set_quota
from tests.support.receivers import WebhookReceiver
from tests.support.waiting import wait_for

FIRM = {"release_on_expiry": True}


def show(cloud, claim):
    return cloud.admin.get(f"{CLAIMS}/{claim['uuid']}")


def states(cloud, *claims):
    return [show(cloud, claim)["state"] for claim in claims]


def release(cloud, claim):
    cloud.admin.call("DELETE", f"{CLAIMS}/{claim['uuid']}").raise_for_status()
    cloud.settle()


def wait(user, claim, **body):
    answer = user.call("POST", f"{CLAIMS}/{claim['uuid']}/wait", body)
    assert answer.status_code == 200, answer.text
    return answer.json()


def between(earlier, later):
    return datetime.fromisoformat(later) - datetime.fromisoformat(earlier)


@pytest.fixture
def lab(make_cloud):
    def make(config="", *, gpus=2, alone=False):
        cloud = make_cloud(f"[conductor]\nhost_grace_period = 999999\n{config}", alone=alone)
        cloud.add_host("a", gpus=gpus)
        set_quota(cloud, cards=99)
        cloud.settle()
        return cloud

    return make


def test_waiter_is_passed_only_by_what_cannot_delay_it_and_its_time_counts_from_its_start(
    lab, clock
):
    with closing(WebhookReceiver()) as hook:
        cloud = lab(f"[notify]\n{hook.config}quiet_period = 0\ndigest_interval = 0\n")
        ann = member(cloud, "ann")
        holder = join(ann, duration="2h")
        large = join(ann, count=2, duration="1h")
        assert (holder["state"], large["state"], large["expires_at"]) == ("active", "queued", None)
        assert (large["queue"]["place"], large["queue"]["cause"]) == (1, "busy")
        late = between(holder["expires_at"], large["queue"]["expected_start"])
        assert timedelta(0) <= late <= timedelta(minutes=1)

        assert "kept for a claim that is ahead" in ask(cloud.admin, 409)
        advisory = join(ann, duration="1h")
        assert (advisory["queue"]["place"], advisory["queue"]["cause"]) == (2, "behind")
        short = ask(ann, duration="1h", **FIRM)
        extended = ann.call("POST", f"{CLAIMS}/{short['uuid']}/extend", {"duration": "3h"})
        assert "let in ahead of a claim that still waits" in extended.text

        clock.advance(hours=3)
        assert states(cloud, holder, short, large) == ["active", "released", "queued"]
        assert show(cloud, large)["queue"]["expected_start"] is None
        assert join(ann, duration="1m", **FIRM)["queue"]["cause"] == "behind"

        release(cloud, holder)
        started = show(cloud, large)
        assert (started["state"], started["queue"], len(started["cards"])) == ("active", None, 2)
        assert abs(between(started["started_at"], started["expires_at"]).seconds - 3600) < 60
        assert cloud.admin.get("/api/v1/queue")["queue"][0]["uuid"] == advisory["uuid"]
        cloud.settle()
        told = [notice for notice in hook.notices if notice["kind"] == "holder.claim_started"]
        assert [notice["holder"]["id"] for notice in told] == [large["uuid"]]
        assert cloud.admin.get("/api/v1/doctor")["findings"] == []


def test_order_is_by_recent_use_and_members_see_only_their_projects_waiters(lab, clock):
    cloud = lab(gpus=1, alone=True)
    ann, bob, eve = member(cloud, "ann"), member(cloud, "bob"), member(cloud, "eve", "beta")
    used = join(ann)
    clock.advance(hours=20)
    release(cloud, used)
    clock.advance(hours=1)
    holder = ask(cloud.admin)
    for user in (ann, ann, bob, eve):
        join(user)

    def line(user, query=""):
        page = user.get(f"/api/v1/queue{query}")
        return [(each["user_id"], each["queue"]["place"]) for each in page["queue"]], page["total"]

    assert line(cloud.admin) == ([("eve", 1), ("bob", 2), ("ann", 3), ("ann", 4)], 4)
    assert line(bob, "?limit=2&marker=1") == ([("ann", 3), ("ann", 4)], 4)
    cloud.settle()
    clock.advance(hours=25)
    join(member(cloud, "new", "gamma"))
    release(cloud, holder)
    assert [user for user, _ in line(cloud.admin)[0]] == ["bob", "eve", "new", "ann"]


def test_waiter_hears_of_its_quota_of_other_hosts_and_of_what_can_never_start(lab):
    cloud = lab(gpus=1, alone=True)
    cloud.add_host("b").send(card("b", 1), card("b", 2))
    set_quota(cloud, "beta", cards_per_user=1)
    ann, eve = member(cloud, "ann"), member(cloud, "eve", "beta")
    first = join(eve, host="a", duration="1h")
    tied, over = join(ann, host="a"), join(eve)
    assert tied["queue"]["other_hosts"] == ["b"]
    assert over["queue"]["cause"] == "quota"
    assert "quota of eve in project beta is 1 card" in over["queue"]["why"]
    assert over["queue"]["expected_start"] >= first["expires_at"]

    cloud.add_profile("three", *[{"resources:PGPU": "1"}] * 3)
    cloud.add_profile("two", *[{"resources:PGPU": "1"}] * 2)
    assert "can never fit" in ask(ann, 409, queue=True, count=3)
    assert "can never fit" in ask(ann, 409, queue=True, profile="three")
    assert "quota" in ask(eve, 409, queue=True, count=2)
    pair, doomed = (join(ann, profile="two", key=key) for key in "12")
    assert join(ann, profile="two", key="2")["uuid"] == doomed["uuid"]

    cloud.admin.call("POST", "/api/v1/hosts/a/drain", {"reason": "fan"}).raise_for_status()
    release(cloud, first)
    assert show(cloud, tied)["queue"]["cause"] == "out_of_service"
    release(cloud, doomed)
    release(cloud, pair)
    assert states(cloud, tied, over, doomed) == ["queued", "active", "released"]


def test_long_poll_answers_at_the_start_and_only_a_client_that_asks_keeps_its_place(lab, clock):
    cloud = lab(gpus=1)
    ann = member(cloud, "ann")
    holder = join(ann, attended=True)
    silent, cut, polling = (join(ann, attended=True) for _ in range(3))
    unattended = join(ann)

    clock.skip(hours=1)  # The server is down, which costs nobody a place.
    cloud.restart()
    cloud.settle()
    assert states(cloud, silent, cut, polling) == ["queued"] * 3

    body = json.dumps({"version": show(cloud, cut)["version"]})
    with socket.create_connection(("127.0.0.1", urlsplit(cloud.url).port)) as connection:
        connection.sendall(
            f"POST {CLAIMS}/{cut['uuid']}/wait HTTP/1.1\r\nHost: a\r\nX-Auth-Token: "
            f"{ann.headers['X-Auth-Token']}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        wait_for(lambda: cloud.sql("SELECT 1 FROM accelyard_waiters WHERE polls > 0"))
    wait_for(lambda: cloud.sql("SELECT 1 FROM accelyard_waiters WHERE heard_uptime < -30"))
    wait(ann, silent, wait_s=0)
    wait(ann, polling, wait_s=0)
    clock.advance(seconds=20)
    assert states(cloud, silent, cut) == ["queued", "released"]

    # It starts, but its client never learns of that, so the card goes to the next.
    wait(ann, polling, wait_s=0)
    release(cloud, holder)
    assert states(cloud, silent) == ["active"]
    wait(cloud.admin, silent, wait_s=0)
    clock.advance(seconds=20)
    seen = wait(ann, polling, wait_s=0)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(wait, ann, polling, version=seen["version"], wait_s=30)
        cloud.service.conductor.liveness.count_uptime(30)
        cloud.settle()
        seen = answer.result()
    cloud.settle()  # The host's check may have been answered in the other thread.
    assert show(cloud, silent)["reason"] == "its client has gone"
    assert seen["state"] != "queued" or seen["version"] != polling["version"]
    assert wait(ann, polling)["state"] == "active"

    clock.advance(hours=1)
    assert states(cloud, polling, unattended) == ["active", "queued"]
    assert len(cloud.sql("SELECT 1 FROM accelyard_waiters")) == 1


def test_waiter_keeps_its_place_while_nova_has_the_card_in_placement(lab, clock):
    cloud = lab(gpus=1)
    holder, waiter = ask(cloud.admin), join(cloud.admin)
    cloud.admin.call("DELETE", f"{CLAIMS}/{holder['uuid']}")
    taken = {cloud.hosts["a"].provider(): {"PGPU": 1}}
    placement = cloud.service.conductor.claim_allocations._placement
    placement.allocate(instance := "0" * 8 + holder["uuid"][8:], "alpha", "nova", taken)
    cloud.settle()
    assert "Placement has no room" in show(cloud, waiter)["queue"]["why"]

    placement.deallocate(instance)
    clock.advance(minutes=2)
    assert states(cloud, waiter) == ["active"]
    assert list(placement.allocations_on(cloud.hosts["a"].provider())) == [waiter["uuid"]]


def test_command_waits_its_turn_or_leaves_a_claim_in_the_queue(lab, commands, monkeypatch):
    cloud = lab(gpus=1, alone=True)
    monkeypatch.setenv("ACCELYARD_URL", cloud.url)
    monkeypatch.setenv("ACCELYARD_TOKEN", member(cloud, "ann").headers["X-Auth-Token"])
    holder = ask(cloud.admin, duration="1h")
    impatient = commands.start("claim", "create", "--wait")
    impatient.wait_for_line("is number 1 in the queue. Too few .* It should start by")
    patient = commands.start("claim", "create", "--wait", "--print", "addresses")
    patient.wait_for_line("is number 2")
    left = json.loads(commands.output("claim", "create", "--queue", "--format", "json"))
    assert (left["state"], left["queue"]["place"]) == ("queued", 3)
    assert f"3,{left['uuid']},ann,alpha,1 x any card,free cards," in commands.output(
        "queue", "--format", "csv"
    )

    impatient.stop()
    assert "has left the queue" in impatient.output
    release(cloud, holder)
    assert patient.process.wait(60) == 0
    assert patient.output.endswith("0000:01:00.0\n")


def test_pages_show_a_member_their_claims_place_quota_and_what_is_free(lab):
    cloud = lab(gpus=3, alone=True)
    set_quota(cloud, "alpha", cards_per_user=2)
    ann = member(cloud, "<ann>")
    held, waiting = join(ann, count=2, duration="3h"), join(ann)
    join(member(cloud, "eve", "beta"), count=3, duration="1h")
    visitor = Visitor(cloud.url, token=ann.headers["X-Auth-Token"])

    home = visitor.open("home")
    ((short, state, host, cards, *_),) = home.rows("Your claims")
    assert (short, state, host, cards[:4]) == (held["uuid"][:8], "active", "a", "2 x ")
    ((place, short, _, why, _, start),) = home.rows("Waiting claims")
    assert (place, short, start[:3]) == ("2", waiting["uuid"][:8], "in ")
    assert "The quota of <ann> in project alpha is 2 cards" in why
    assert [list(row) for row in home.rows("Your quota")] == [
        ["alpha", "any", "2", "99"],
        ["Yours", "any", "2", "2"],
    ]
    assert [list(row[1:]) for row in home.rows("Free now")] == [["1", "1", "3"]]

    assert len(visitor.open("queue", page=7).rows("Waiting claims")) == 1
    assert "Other projects have 1 claim in the queue" in visitor.read("queue").text
    assert "number 2 in the queue" in visitor.read(f"workloads/{waiting['uuid']}").text
    visitor.send(f"workloads/{waiting['uuid']}/release")
    assert states(cloud, waiting) == ["released"]
    metrics = scrape(cloud)
    assert metrics["accelyard_waiters", "busy"] == 1
    assert metrics["accelyard_waiters", "quota"] == 0
