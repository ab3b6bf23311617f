"""Claims that are made together, and a Placement call that does not come back."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa

from accelyard.conductor.periodic import JobName
from tests.support.cloud import CLAIMS, Cloud, all_at_once

# Only a test that is failing waits this long.
GIVE_UP_S = 10


@contextmanager
def hanging(cloud, pattern, request):
    """Starts the request, whose first Placement call that matches hangs until the block ends."""
    reached, resume = threading.Event(), threading.Event()

    def hang_once(call):
        if re.match(pattern, call) and not reached.is_set():
            reached.set()
            resume.wait(GIVE_UP_S)

    cloud.placement.before_call = hang_once
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(request)
        try:
            assert reached.wait(GIVE_UP_S)
            yield answer
            assert not answer.done()
        finally:
            resume.set()


def release(cloud, claim):
    return cloud.admin.call("DELETE", f"{CLAIMS}/{claim['uuid']}").json()


def allocations(cloud, host, bus):
    path = f"/resource_providers/{host.provider(bus)}/allocations"
    return set(cloud.placement.call("GET", path)["allocations"])


def holders(cloud, host, bus):
    return {holder["uuid"] for holder in cloud.device(host, bus)["holders"]}


def add_host(cloud, gpus):
    host = cloud.add_host(gpus=gpus)
    cloud.add_profile("PGPU", {"resources:PGPU": "1"})
    cloud.settle()
    return host


@pytest.mark.parametrize("call", ["PUT /allocations/", "GET .*/allocations"])
def test_a_claim_that_waits_for_placement_holds_up_no_other(cloud, call):
    host = add_host(cloud, gpus=3)
    earlier = cloud.claim().json()

    with hanging(cloud, call, cloud.claim) as slow:
        quick = cloud.claim().json()
        assert (quick["state"], release(cloud, earlier)["state"]) == ("active", "released")

    expected = [set(), {slow.result().json()["uuid"]}, {quick["uuid"]}]
    assert [holders(cloud, host, bus) for bus in (1, 2, 3)] == expected
    assert [allocations(cloud, host, bus) for bus in (1, 2, 3)] == expected


def test_the_last_card_goes_to_the_claim_that_placement_answers_first(cloud):
    host = add_host(cloud, gpus=1)

    with hanging(cloud, "PUT /allocations/", cloud.claim) as slow:
        quick = cloud.claim().json()

    assert slow.result().json()["error"]["code"] == "no_capacity"
    assert holders(cloud, host, 1) == allocations(cloud, host, 1) == {quick["uuid"]}


def test_a_release_that_waits_for_placement_holds_up_no_other(cloud):
    host = add_host(cloud, gpus=2)
    first, second = cloud.claim().json(), cloud.claim().json()
    deletion = f"DELETE /allocations/{first['uuid']}"

    with hanging(cloud, deletion, lambda: release(cloud, first)):
        assert release(cloud, second)["state"] == "released"
        assert (cloud.placement.calls.count(deletion), allocations(cloud, host, 2)) == (1, set())
        assert cloud.claim().json()["state"] == "active"


def test_claims_that_arrive_together_choose_different_cards(cloud):
    add_host(cloud, gpus=8)

    answers = all_at_once(*[cloud.claim] * 8)

    assert len({answer.json()["cards"][0]["address"] for answer in answers}) == 8
    assert sum(call.startswith("PUT /allocations/") for call in cloud.placement.calls) == 8


def test_two_replicas_give_every_card_to_exactly_one_claim(cloud, database_url):
    host = add_host(cloud, gpus=6)
    with closing(Cloud(cloud.folder, database_url, cloud.placement, cloud.nova, "")) as replica:
        answers = all_at_once(
            *[
                lambda user=user: user.call("POST", CLAIMS, {"profile": "PGPU"})
                for user in (cloud.admin, replica.admin) * 5
            ]
        )

    assert sorted(answer.status_code for answer in answers) == [201] * 6 + [409] * 4
    held = [holders(cloud, host, bus) for bus in range(1, 7)]
    assert set().union(*held) == {answer.json()["uuid"] for answer in answers if answer.ok}
    assert held == [allocations(cloud, host, bus) for bus in range(1, 7)]


def test_a_claim_that_is_given_up_just_as_it_gets_its_card_holds_nothing(
    cloud, clock, database_url
):
    if database_url.startswith("sqlite"):
        pytest.skip("SQLite has one writer at a time.")
    host = add_host(cloud, gpus=1)
    allocating, may_bind, bound, given_up = (threading.Event() for _ in range(4))
    this_thread = threading.current_thread()

    def pause_the_claim(call):
        if call.startswith("PUT /allocations/"):
            allocating.set()
            may_bind.wait(GIVE_UP_S)
        elif not given_up.is_set() and holders(cloud, host, 1):
            bound.set()
            given_up.wait(GIVE_UP_S)

    def bind_before_the_first_write(_conn, _cursor, statement, *_):
        if threading.current_thread() is this_thread and re.match(r"UPDATE \S*claims", statement):
            may_bind.set()
            assert bound.wait(GIVE_UP_S)

    cloud.placement.before_call = pause_the_claim
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(cloud.claim)
        assert allocating.wait(GIVE_UP_S)
        clock.skip(minutes=2)
        sa.event.listen(sa.Engine, "before_cursor_execute", bind_before_the_first_write)
        try:
            cloud.service.conductor.periodic_jobs.settle(JobName.CLAIMS)
        finally:
            sa.event.remove(sa.Engine, "before_cursor_execute", bind_before_the_first_write)
            given_up.set()
    cloud.settle()

    assert (bound.is_set(), answer.result().json()["state"]) == (True, "failed")
    assert holders(cloud, host, 1) == allocations(cloud, host, 1) == set()


def test_a_claim_that_is_released_while_the_doctor_repairs_it_keeps_no_allocation(make_cloud):
    cloud = make_cloud("[conductor]\ndoctor_patience = 0")
    host = add_host(cloud, gpus=1)
    claim = cloud.claim().json()
    cloud.placement.deallocate(claim["uuid"])
    allocating, deleting, repaired = (threading.Event() for _ in range(3))

    def answer_the_release_late(call):
        if call.startswith("PUT /allocations/"):
            allocating.set()
            deleting.wait(GIVE_UP_S)
        elif call.startswith("DELETE /allocations/") and not deleting.is_set():
            # Placement finds nothing to delete, and says so only after the repair has ended.
            deleting.set()
            repaired.wait(GIVE_UP_S)
            cloud.placement.fail("DELETE /allocations/", 404)

    cloud.placement.before_call = answer_the_release_late
    with ThreadPoolExecutor(1) as pool:
        repair = pool.submit(cloud.admin.call, "POST", "/api/v1/doctor/fix")
        repair.add_done_callback(lambda _: repaired.set())
        assert allocating.wait(GIVE_UP_S)
        assert release(cloud, claim)["state"] == "released"
    cloud.placement.recover()
    cloud.settle()

    assert holders(cloud, host, 1) == allocations(cloud, host, 1) == set()
