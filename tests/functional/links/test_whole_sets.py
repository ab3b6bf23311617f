"""A VM that has a whole set has one allocation for all its cards, and a claim there has none."""

from accelyard.simulation.machine import H100, NVSWITCH
from tests.support.cloud import ARQS, new_uuid, operations
from tests.support.hardware import address

PAIR = "CUSTOM_WHOLE_SET_OF_2"


def test_the_doctor_accepts_that_and_a_claim_gets_its_own_once_the_set_is_split(make_cloud):
    cloud = make_cloud("[conductor]\ndoctor_patience = 0")
    host, instance = cloud.add_host(), new_uuid()
    for bus, card in enumerate((H100, H100, NVSWITCH), 1):
        host.machine.plug(address(bus), card)
    host.report()
    cloud.settle()
    cloud.add_profile(PAIR, {f"resources:{PAIR}": "1"})
    cloud.placement.allocate(instance, host.deployable(), resource_class=PAIR)
    arqs = cloud.alpha.call("POST", ARQS, {"device_profile_name": PAIR}).json()["arqs"]
    wanted = operations(host.name, host.provider(), instance)
    assert cloud.alpha.call("PATCH", ARQS, {arq["uuid"]: wanted for arq in arqs}).ok
    cloud.nova.instances[instance] = "SHUTOFF"
    cloud.settle()
    assert cloud.admin.get("/api/v1/doctor")["findings"] == []

    cloud.release({"instance_uuid": instance})
    cloud.placement.deallocate(instance)
    allocations = f"/allocations/{cloud.claim().json()['uuid']}"
    cloud.settle()
    assert cloud.admin.get("/api/v1/doctor")["findings"] == []
    assert not cloud.placement.call("GET", allocations)["allocations"]

    host.start_agent("linked_sets_for_vms = cards")
    host.report()
    cloud.settle()
    assert list(cloud.placement.call("GET", allocations)["allocations"]) == [host.provider()]
