"""A waiter whose first start failed has the same allocation in Placement at its second."""

import pytest

from accelyard.model.errors import AccelyardError
from tests.support.cloud import CLAIMS
from tests.support.neighbours import HANG_UP
from tests.support.queue import ask, join


@pytest.fixture
def cloud(make_cloud):
    made = make_cloud()
    made.add_host("a", gpus=1)
    made.settle()
    return made


def allocated(cloud):
    path = f"/resource_providers/{cloud.hosts['a'].provider()}/allocations"
    return list(cloud.placement.call("GET", path)["allocations"])


def once_before(cloud, wanted, action):
    def before_call(call):
        if call == wanted:
            cloud.placement.before_call = lambda call: None
            action()

    cloud.placement.before_call = before_call


def waiter_with_a_free_card(cloud):
    holder, waiter = ask(cloud.admin), join(cloud.admin)
    cloud.admin.call("DELETE", f"{CLAIMS}/{holder['uuid']}")
    cloud.answer_checks()
    return waiter["uuid"]


@pytest.mark.parametrize("earlier_deletions", [0, 1])
def test_clearing_up_after_a_failed_start_leaves_the_next_start_its_allocation(
    cloud, earlier_deletions
):
    conductor, uuid = cloud.service.conductor, waiter_with_a_free_card(cloud)
    cloud.placement.fail("PUT /allocations", HANG_UP)
    with pytest.raises(AccelyardError):
        conductor.queue.run_pass()
    cloud.placement.recover()
    for _ in range(earlier_deletions):
        conductor.claim_allocations.reconcile(force=True)

    # As another replica might, just as this one deletes what the failed start may have left.
    once_before(cloud, f"DELETE /allocations/{uuid}", conductor.queue.run_pass)
    conductor.claim_allocations.reconcile(force=True)

    assert cloud.admin.get(f"{CLAIMS}/{uuid}")["state"] == "active"
    assert allocated(cloud) == [uuid]
    cloud.admin.call("DELETE", f"{CLAIMS}/{uuid}")
    cloud.settle()
    assert allocated(cloud) == []


def test_a_start_whose_allocation_is_deleted_under_it_makes_it_again(cloud):
    uuid, provider = waiter_with_a_free_card(cloud), cloud.hosts["a"].provider()
    read = f"GET /resource_providers/{provider}/allocations"
    once_before(cloud, read, lambda: cloud.placement.deallocate(uuid))

    cloud.service.conductor.queue.run_pass()

    assert cloud.admin.get(f"{CLAIMS}/{uuid}")["state"] == "active"
    assert allocated(cloud) == [uuid]
