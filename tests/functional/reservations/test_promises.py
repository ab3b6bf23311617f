"""Our own placing never breaks a reservation, in any order or at once."""

import random
from datetime import UTC, datetime
from functools import partial
from itertools import combinations

import pytest

from tests.support.cloud import CLAIMS, all_at_once
from tests.support.reservations import PATIENT, RESERVATIONS, cards, claim, made, reserve

FOR_EVER = "9999"


def check(cloud, vms=()):
    """Judge by what the API shows, with none of the code that places. Return the reservations."""
    reservations = cloud.admin.get(RESERVATIONS)["reservations"]
    claims = cloud.admin.get(CLAIMS)["claims"]
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    for reservation in reservations:
        assert (len(cards(reservation)), reservation["missing"]) == (reservation["count"], 0)
        assert not cards(reservation) & set(vms)
        for held in claims:
            if held["project_id"] != reservation["project_id"] and cards(held) & cards(reservation):
                assert (held["expires_at"] or FOR_EVER) <= max(reservation["starts_at"], now)
    for one, other in combinations(reservations, 2):
        if one["starts_at"] < other["ends_at"] and other["starts_at"] < one["ends_at"]:
            assert not cards(one) & cards(other)
    return reservations, claims


@pytest.mark.parametrize("seed", [1, 2])
def test_no_sequence_of_requests_breaks_a_reservation(make_cloud, clock, seed):
    cloud, dice = make_cloud(PATIENT, alone=True), random.Random(seed)
    hosts = [cloud.add_host(name, gpus=3) for name in "abc"]
    people = [cloud.user("admin", name) for name in ("vision", "speech", "robots")]
    claims, vms, outcomes = [], {}, set()

    def hours():
        return f"{dice.choice([1, 3, 8, 30])}h"

    def new_claim():
        duration, host = dice.choice([None, hours(), "1h", "2h"]), dice.choice([None, *"abc"])
        more = {"host": host, "release_on_expiry": bool(duration), "queue": dice.random() < 0.3}
        return claim(dice.choice(people), dice.randint(1, 2), duration, **more)

    def new_reservation():
        start = dice.choice(["now", f"in {hours()}", "in 6h", "in 20h"])
        return reserve(dice.choice(people), dice.randint(1, 6), start, hours())

    def extend():
        held = dice.choice([held for held in claims if held["leave_by"]] or claims)
        path = f"{CLAIMS}/{held['uuid']}/extend"
        answer = cloud.admin.call("POST", path, {"duration": dice.choice([hours(), "40h"])})
        outcomes.add(("on a reserved card", bool(held["leave_by"])))
        return answer

    def release():
        return cloud.admin.call("DELETE", f"{CLAIMS}/{dice.choice(claims)['uuid']}")

    def boot():
        host, bus, arq = dice.choice(hosts), dice.randint(1, 3), cloud.request()
        if (answer := cloud.bind(arq, host, bus)).ok:
            vms[cloud.device(host, bus)["uuid"]] = cloud.arq(arq)
        return answer

    def wait():
        clock.advance(hours=dice.choice([1, 2, 5]), seconds=7)
        while vms:
            cloud.release(vms.popitem()[1])
        return cloud.admin.call("GET", "/healthz")

    for _ in range(70):
        of_claims = [extend, extend, release] if claims else []
        step = dice.choice([new_claim, new_claim, *[new_reservation] * 2, boot, wait, *of_claims])
        clock.skip(seconds=2)  # No two times tie, so the speed of the machine decides nothing.
        answer = step()
        assert answer.ok or answer.status_code == 409, answer.text
        outcomes.add((step, answer.ok))
        _, claims = check(cloud, vms)

    assert outcomes >= {(step, ok) for step in (new_claim, new_reservation) for ok in (True, False)}
    assert ("on a reserved card", True) in outcomes
    events = cloud.admin.get("/api/v1/events?limit=1000")["events"]
    assert "reservation.short" not in {event["action"] for event in events}


def test_requests_that_come_at_once_cannot_get_one_card(make_cloud):
    cloud = make_cloud(alone=True)
    for name in "ab":
        cloud.add_host(name, gpus=1)
    people = [cloud.user("admin", f"team-{number}") for number in range(6)]

    for _ in range(4):
        calls = [
            *(partial(reserve, by) for by in people[:3]),
            *(partial(claim, by) for by in people[3:]),
        ]
        answers = all_at_once(*calls)
        assert sorted(answer.status_code for answer in answers) == [201] * 2 + [409] * 4
        reservations, claims = check(cloud)
        assert len({card for holder in reservations + claims for card in cards(holder)}) == 2
        for path, holders in ((RESERVATIONS, reservations), (CLAIMS, claims)):
            for holder in holders:
                made(cloud.admin.call("DELETE", f"{path}/{holder['uuid']}"))
