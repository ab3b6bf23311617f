"""Work that grows with the fleet is paced or cached. Limits are lowered to make a fleet large."""

import pytest

from accelyard.conductor.openstack_sync import publisher
from accelyard.conductor.periodic import JobName
from accelyard.conductor.queue import service as queue
from tests.support.cloud import CLAIMS
from tests.support.reservations import PATIENT, claim, made, reserve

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
