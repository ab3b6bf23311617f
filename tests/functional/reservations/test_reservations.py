"""Cards that are promised for a time to come."""

from contextlib import closing
from datetime import UTC, datetime

from accelyard.auth import local
from tests.support.cloud import CLAIMS, User, state_and_reserved
from tests.support.receivers import WebhookReceiver
from tests.support.reservations import (
    PATIENT,
    RESERVATIONS,
    cards,
    claim,
    made,
    refusal,
    reserve,
    shown,
)


def admins(cloud, *projects):
    return [cloud.user("admin", project) for project in projects]


def release(cloud, held):
    made(cloud.admin.call("DELETE", f"{CLAIMS}/{held['uuid']}"))


def extend(cloud, held, duration):
    return cloud.admin.call("POST", f"{CLAIMS}/{held['uuid']}/extend", {"duration": duration})


def test_it_spans_few_hosts_or_says_why_not_and_when(make_cloud, clock):
    clock.set_wall_clock(datetime(2031, 1, 1, 12, tzinfo=UTC))
    cloud = make_cloud(PATIENT, alone=True)
    hosts = {name: cloud.add_host(name, gpus=n) for name, n in {"a": 2, "b": 4, "c": 3}.items()}
    vision, speech = admins(cloud, "vision", "speech")
    monday = {"start": "monday", "duration": "three days", "time_zone": "Europe/Paris"}

    first = made(reserve(vision, 6, models=["t4"], key="k", **monday))
    assert (first["state"], first["hosts"], len(first["cards"])) == ("booked", ["a", "b"], 6)
    assert [first["starts_at"], first["ends_at"]] == [f"2031-01-0{n}T23:00:00Z" for n in (5, 8)]
    assert made(reserve(vision, 6, models=["t4s"], key="k", **monday)) == first
    assert "not the same" in refusal(reserve(vision, 1, key="k"))

    message = refusal(reserve(speech, 4, **monday))
    assert "3 could be" in message and "6 are in another reservation" in message
    assert "It could start on Thu 2031-01-09 00:00 +01:00." in message
    assert "only 9 such cards" in refusal(reserve(speech, 10))
    assert "no such card" in refusal(reserve(speech, models=["h100"]))

    cloud.boot(hosts["c"], 1)
    made(claim(speech, host="c"))
    message = refusal(reserve(speech, 8, start="in 30d"))
    assert "2 are held by a VM or a claim with no end" in message and "No later start" in message
    assert made(reserve(speech, 7, start="Thu 2031-01-09 00:00 +01:00"))["hosts"] == ["a", "b", "c"]


def test_others_have_its_cards_only_until_its_start_and_its_project_draws_on_it(make_cloud, clock):
    cloud = make_cloud(PATIENT, alone=True)
    cloud.add_host("a", gpus=2), cloud.add_host("b", gpus=1)
    vision, speech = admins(cloud, "vision", "speech")
    reservation = made(reserve(vision, 2))

    for duration in (None, "25h"):
        message = refusal(claim(speech, 2, duration))
        assert "reserved for another project" in message and "A claim that ends by" in message
    spare = made(claim(speech, 1, "1h"))
    assert spare["host"] == "b", "a card that is not promised comes first"
    release(cloud, spare)
    short = made(claim(speech, 2, "2h", release_on_expiry=True))
    assert short["leave_by"] == reservation["starts_at"]
    assert made(extend(cloud, short, "3d"))["expires_at"] == reservation["starts_at"]
    assert "reserved for another project" in refusal(extend(cloud, short, "3d"))

    clock.advance(hours=24, seconds=2)
    assert [shown(cloud, reservation)[key] for key in ("state", "missing")] == ["active", 0]
    assert "reserved for another project" in refusal(claim(speech, 2, "1m"))
    own = made(claim(vision, 1))
    assert cards(own) < cards(reservation)
    assert sorted(card["in_use"] for card in shown(cloud, reservation)["cards"]) == [False, True]

    clock.advance(days=2)
    assert [shown(cloud, reservation)[key] for key in ("state", "cards")] == ["ended", []]
    assert cloud.admin.get(f"{CLAIMS}/{own['uuid']}")["state"] == "active"
    made(claim(speech, 1, host="a"))


def test_it_moves_when_that_lets_both_be_served(make_cloud, clock):
    cloud = make_cloud(PATIENT, alone=True)
    for name in "ab":
        cloud.add_host(name, gpus=2)
    vision, speech = admins(cloud, "vision", "speech")
    reservation = made(reserve(vision, 2))
    assert reservation["hosts"] == ["a"]

    endless = made(claim(speech, 2, host="a"))
    assert shown(cloud, reservation)["hosts"] == ["b"]
    release(cloud, endless)

    short = made(claim(speech, 2, "1h", host="b"))
    assert made(extend(cloud, short, "9d"))["expires_at"] > reservation["ends_at"]
    assert shown(cloud, reservation)["hosts"] == ["a"]
    release(cloud, short)

    assert made(reserve(speech, 2, host="a"))["hosts"] == ["a"]
    assert shown(cloud, reservation)["hosts"] == ["b"]
    refusal(claim(cloud.admin, 1))


def test_a_waiter_gets_a_move_too_and_never_holds_up_the_reserving_project(make_cloud):
    cloud = make_cloud(alone=True)
    for name in "ab":
        cloud.add_host(name, gpus=1)
    vision, speech = admins(cloud, "vision", "speech")
    reservation = made(reserve(vision))

    def settled(waiter):
        cloud.settle()
        return cloud.admin.get(f"{CLAIMS}/{waiter['uuid']}")

    assert settled(made(claim(speech, host="a", queue=True)))["state"] == "active"
    assert shown(cloud, reservation)["hosts"] == ["b"]

    made(reserve(vision, start="now", duration="1h"))
    waiter = made(claim(speech, 1, "5m", queue=True))
    assert settled(waiter)["state"] == "queued"
    assert made(claim(vision))["host"] == "b"


def test_a_lost_card_is_replaced_and_people_are_told_early_if_it_cannot_be(make_cloud, clock):
    with closing(WebhookReceiver()) as hook:
        cloud = make_cloud(f"{PATIENT}[notify]\n{hook.config}", alone=True)
        a, b, c, _ = (cloud.add_host(name, gpus=1) for name in "abcd")
        vision, speech = admins(cloud, "vision", "speech")
        reservation = made(reserve(vision, 1, start="in 5d"))

        def after(*_changes):
            cloud.settle()
            now = shown(cloud, reservation)
            return now["hosts"], now["missing"]

        def told():
            clock.advance(minutes=20)  # Until a digest is due.
            taken, hook.messages = hook.notices, []
            return {(n["kind"], n["holder"] and n["holder"]["id"]) for n in taken}

        quarantine = f"/api/v1/devices/{cloud.device(a)['uuid']}/quarantine"
        assert after(made(cloud.admin.call("POST", quarantine, {"reason": "hot"}))) == (["b"], 0)
        drain = cloud.admin.call("POST", f"/api/v1/hosts/{b.name}/drain", {"reason": "fans"})
        assert after(made(drain)) == (["c"], 0)
        c.send()
        assert after() == (["d"], 0)
        late = made(claim(speech, 1, "1h"))
        told()

        clock.advance(hours=2)
        assert after() == (["d"], 1) and "overdue" in shown(cloud, reservation)["problem"]
        assert "accelyard_reserved_cards_missing 1.0" in cloud.admin.call("GET", "/metrics").text
        assert told() >= {
            ("reservation.short", None),
            ("reservation.short", reservation["uuid"]),
            ("holder.claim_in_the_way", late["uuid"]),
        }
        clock.advance(hours=2)
        assert not told(), "nobody is told twice"
        assert after(release(cloud, late)) == (["d"], 0)
        assert ("reservation.whole", reservation["uuid"]) in told()


def test_a_running_reservation_gets_the_next_card_that_comes_free(make_cloud, clock):
    cloud = make_cloud(PATIENT, alone=True)
    a, _ = (cloud.add_host(name, gpus=1) for name in "ab")
    vision, speech = admins(cloud, "vision", "speech")
    reservation = made(reserve(vision, start="now"))
    other = made(claim(speech, 1, "1h"))
    cloud.set_status(a, "disable")
    cloud.settle()

    assert [shown(cloud, reservation)[key] for key in ("hosts", "missing")] == [["b"], 1]
    refusal(extend(cloud, other, "2h"))
    release(cloud, other)
    refusal(claim(speech, 1, "1h"))
    assert made(claim(vision))["host"] == "b"


def test_it_lapses_when_unused_but_not_through_an_outage(make_cloud, clock):
    cloud = make_cloud(PATIENT, alone=True)
    cloud.add_host(gpus=1)
    vision, speech = admins(cloud, "vision", "speech")
    reservation = made(reserve(vision, start="now", duration="9d"))
    cloud.settle()

    def state_after(**time):
        clock.advance(**time)
        return shown(cloud, reservation)["state"]

    assert state_after(hours=23) == "active"
    release(cloud, made(claim(vision)))
    assert state_after(seconds=1) == state_after(hours=23) == "active"
    clock.skip(days=3)
    assert state_after(minutes=1) == "active"
    assert state_after(hours=1) == "lapsed"
    made(claim(speech))
    events = cloud.admin.get(f"/api/v1/events?subject={reservation['uuid']}")["events"]
    assert {event["action"] for event in events} == {
        f"reservation.{verb}" for verb in ("create", "start", "lapse")
    }


def test_nova_is_kept_off_from_the_promise_until_the_last_claim_has_left(cloud):
    host = cloud.add_host(gpus=1)
    assert state_and_reserved(cloud, host) == ("available", 0)
    reservation = made(reserve(cloud.user("admin", "alpha"), start="in 9d"))

    # Placement has not heard yet, and it is no help that the VM is of the same project.
    slipped = cloud.bind(cloud.request(), host)
    assert slipped.status_code == 409 and "reservation" in slipped.text
    assert state_and_reserved(cloud, host) == ("available", 1)

    short = made(claim(cloud.admin, 1, "1h"))
    made(cloud.admin.call("DELETE", f"{RESERVATIONS}/{reservation['uuid']}"))
    assert state_and_reserved(cloud, host) == ("allocated", 1), "the claim has no allocation"
    release(cloud, short)
    assert state_and_reserved(cloud, host) == ("available", 0)
    cloud.boot(host)


def test_members_reserve_within_their_quotas_and_see_only_their_own(make_cloud):
    cloud = make_cloud(alone=True)
    cloud.add_host(gpus=8)

    def person(name, role="member", project="vision"):
        write = cloud.service.db.write
        return User(cloud, write(local.create, None, name, project_id=project, roles=[role]))

    ann, bo, boss, eve = (
        person("ann"),
        person("bo"),
        person("cy", "manager"),
        person("eve", project="x"),
    )
    refusal(reserve(ann), 403)
    quota = {"project_id": "vision", "cards": 4, "cards_per_user": 2, "longest": "2d"}
    made(cloud.admin.call("POST", "/api/v1/quotas", quota))

    refusal(reserve(ann, project_id="x"), 403)
    assert "at most 2d" in refusal(reserve(ann, duration="3d"))
    anns = made(reserve(ann, 2))
    assert "quota of ann" in refusal(reserve(ann, 1, start="in 2d"))
    assert "quota of project vision is 4" in refusal(reserve(boss, 3, start="in 12h"))
    made(reserve(boss, 4, start="in 4d", duration="9d"))
    made(reserve(bo, 1))

    # A claim beside the reserved cards may not use the quota that they have been promised.
    beside = made(claim(bo, 2, "1h"))
    assert not cards(beside) & cards(anns)
    assert "3 reserved, and 2 claimed" in refusal(extend(cloud, beside, "36h"))

    path = f"{RESERVATIONS}/{anns['uuid'][:8]}"
    assert eve.get(RESERVATIONS)["reservations"] == []
    refusal(eve.call("GET", path), 404)
    refusal(bo.call("DELETE", path), 403)
    assert {made(by.call("DELETE", path))["state"] for by in (boss, ann)} == {"deleted"}
    assert len(ann.get(RESERVATIONS)["reservations"]) == 2
    assert len(ann.get(f"{RESERVATIONS}?all=true")["reservations"]) == 3


def test_waiters_whose_quota_is_promised_to_a_reservation_say_so_and_hold_up_nobody(make_cloud):
    cloud = make_cloud(alone=True)
    for name in "abc":
        cloud.add_host(name, gpus=1)
    vision, speech = admins(cloud, "vision", "speech")
    made(cloud.admin.call("POST", "/api/v1/quotas", {"project_id": "vision", "cards": 1}))
    reservation = made(reserve(vision))
    endless = [made(claim(vision, queue=True)) for _ in range(3)]
    behind = [made(claim(user, 1, "1h", queue=True)) for user in (speech, vision)]

    def latest(waiters):
        cloud.settle()
        return [cloud.admin.get(f"{CLAIMS}/{waiter['uuid']}") for waiter in waiters]

    assert reservation["hosts"] == ["a"]
    assert {each["host"] for each in latest(behind)} == {"b", "c"}, "promised cards come last"
    release(cloud, behind[1])
    for waiter in latest(endless):
        assert (waiter["queue"]["cause"], waiter["queue"]["expected_start"]) == ("quota", None)
        assert "1 reserved" in waiter["queue"]["why"]
    assert made(claim(speech, 1, "1h"))["host"] not in reservation["hosts"]
