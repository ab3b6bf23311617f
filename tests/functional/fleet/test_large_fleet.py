"""Work that grows with the fleet is paced or cached. Limits are lowered to make a fleet large."""

from types import SimpleNamespace

import pytest

from accelyard.conductor.openstack_sync import publisher
from accelyard.conductor.periodic import JobName
from accelyard.conductor.queue import service as queue
from accelyard.web import rates
from accelyard.workers import cpu_time
from tests.support.cloud import CLAIMS
from tests.support.queue import ask, join, member, set_quota
from tests.support.reservations import PATIENT, claim, made, reserve
from tests.support.statements import just_before, sent_to_the_driver

# With this share of a core, any work is followed by a rest of hours.
NEXT_TO_NOTHING = 1e-7


def run(cloud, *jobs):
    """Run the jobs as their threads would, without hurrying them as `settle` does."""
    cloud.service.conductor.periodic_jobs.settle(*jobs, force=False)


@pytest.mark.parametrize("has_cpu_left", [True, False])
def test_passes_that_start_nobody_are_limited_and_no_waiter_is_forgotten(
    make_cloud, clock, monkeypatch, has_cpu_left
):
    monkeypatch.setattr(queue, "FRUITLESS_DUTY", NEXT_TO_NOTHING)
    monkeypatch.setattr(queue, "FRUITLESS_S", 1000 if has_cpu_left else 1e-9)
    cloud = make_cloud(PATIENT, alone=True)
    cloud.add_host(gpus=1)
    holder, waiter = (made(claim(cloud.admin, queue=True)) for _ in range(2))
    run(cloud, JobName.QUEUE)

    cloud.admin.call("DELETE", f"{CLAIMS}/{holder['uuid']}").raise_for_status()
    cloud.answer_checks()
    run(cloud, JobName.QUEUE)
    at_once = cloud.admin.get(f"{CLAIMS}/{waiter['uuid']}")["state"]
    clock.skip(days=3650)
    run(cloud, JobName.QUEUE)

    assert at_once == ("active" if has_cpu_left else "queued")
    assert cloud.admin.get(f"{CLAIMS}/{waiter['uuid']}")["state"] == "active"


def test_a_pass_reads_only_what_has_changed_and_plans_only_if_a_waiter_might_fit(make_cloud, clock):
    cloud = make_cloud(PATIENT, alone=True)
    for name in "ab":
        cloud.add_host(name, gpus=2)
    first, second, elsewhere = (ask(cloud.admin, count=1, host=name) for name in "aab")
    waiter = join(cloud.admin, count=2, host="a")
    run(cloud, JobName.QUEUE)

    def queries_of_a_pass():
        with sent_to_the_driver() as sent:
            run(cloud, JobName.QUEUE)
        return sum(sql.startswith("SELECT") for batch in sent for sql in batch)

    def release(held):
        cloud.admin.call("DELETE", f"{CLAIMS}/{held['uuid']}").raise_for_status()
        cloud.answer_checks()

    # The waiters, and the version of their host.
    release(elsewhere)
    assert queries_of_a_pass() == 2
    # That host's deployables, traits, handles and layouts too.
    release(first)
    assert queries_of_a_pass() == 6
    # The pass of each second also catches up with the other host, and reads holds, quotas
    # and places.
    clock.skip(minutes=1)
    run(cloud, JobName.WAITERS)
    assert queries_of_a_pass() == 9

    release(second)
    run(cloud, JobName.QUEUE)
    assert cloud.admin.get(f"{CLAIMS}/{waiter['uuid']}")["state"] == "active"


def test_filling_the_cache_does_not_count_against_the_callers_rate(make_cloud, monkeypatch):
    cloud = make_cloud("[api]\ncalls_per_second = 200", alone=True)
    cloud.add_host(gpus=2)
    set_quota(cloud, cards=2)
    user, cpu = member(cloud, "ann"), SimpleNamespace(seconds=0)
    monkeypatch.setattr(cpu_time, "time", SimpleNamespace(thread_time=lambda: cpu.seconds))
    monkeypatch.setattr(rates, "REFUSAL_S", 0)

    def after_a_costly(statement, call):
        before = cpu.seconds
        with just_before(statement, lambda _: setattr(cpu, "seconds", before + 60)):
            call()
        assert cpu.seconds > before
        return user.call("GET", CLAIMS).status_code

    fill = "SELECT accelyard_attributes.deployable_id"
    assert after_a_costly(fill, lambda: user.get("/api/v1/free_cards")) == 200
    assert after_a_costly("SELECT accelyard_claims", lambda: user.get(CLAIMS)) == 429


def test_a_large_fleets_audit_rests_but_not_for_changes_nor_while_it_repairs(
    make_cloud, clock, monkeypatch
):
    cloud = make_cloud(PATIENT)
    first, second, third, last = (cloud.add_host(name, gpus=1) for name in "abcd")
    cloud.settle()
    for name, value in {"FEW_HOSTS": 3, "HOSTS_PER_STEP": 1, "DUTY": NEXT_TO_NOTHING}.items():
        monkeypatch.setattr(publisher, name, value)
    for host in (first, second, last):
        cloud.placement.edit(host.deployable(), "inventories", {"PGPU": {"total": 5}})

    def inventories():
        return [cloud.placement.inventories(h.deployable())["PGPU"] for h in (first, second, last)]

    clock.skip(minutes=2)
    run(cloud, JobName.PLACEMENT)
    cloud.set_status(third, "disable")
    run(cloud, JobName.PLACEMENT)
    assert inventories() == [(1, 0), (1, 0), (5, 0)]
    assert cloud.placement.inventories(third.deployable()) == {"PGPU": (1, 1)}

    clock.skip(days=3650)
    run(cloud, JobName.PLACEMENT)
    assert inventories() == [(1, 0)] * 3


def test_the_timeline_rereads_only_the_hosts_that_have_changed(make_cloud):
    cloud = make_cloud(PATIENT, alone=True)
    for name in "ab":
        cloud.add_host(name, gpus=1)
    cards = cloud.service.conductor.reservations.cards
    _, untouched = cards()

    held = made(claim(cloud.admin, duration="1h", host="a"))
    (stay,) = cards()[0].card.stays
    extend = {"duration": "3h"}
    cloud.admin.call("POST", f"{CLAIMS}/{held['uuid']}/extend", extend).raise_for_status()
    assert cards()[0].card.stays[0].ends_at > stay.ends_at
    made(reserve(cloud.admin, host="a"))

    assert cards()[0].card.bookings
    assert cards()[1] is untouched
