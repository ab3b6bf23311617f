"""A device on the network, whose slots the VMs and programs of many hosts hold."""

from contextlib import closing
from functools import partial

import msgspec
import pytest

from accelyard.drivers import shared_device
from accelyard.model.allocation import claim_forms
from accelyard.model.allocation.claims import ClaimView
from accelyard.model.names import provider_uuid
from tests.support.appliance import CRYPTO, PROVIDER, Appliance
from tests.support.cloud import ARQS, CLAIMS, all_at_once, fault, new_uuid, operations

DRIVERS = "enabled_drivers = nvidia_gpu_driver, shared_driver\n"


@pytest.fixture
def vault():
    with closing(Appliance()) as appliance:
        yield appliance


def add_hosts(cloud, vault, names="ab", *, gpus=0, agent="", **options):
    config = DRIVERS + agent + vault.options(**options)
    hosts = [cloud.add_host(name, gpus=gpus, config=config) for name in names]
    report(cloud, *hosts)
    return hosts


def report(cloud, *hosts):
    for host in hosts:
        host.report()
    cloud.settle()


def shown(cloud, name="vault"):
    (device,) = (d for d in cloud.devices() if (d["host"], d["local_id"]) == ("_shared", name))
    return device


def bind(cloud, hostname, arq=None):
    wanted = operations(hostname, provider_uuid(PROVIDER), new_uuid())
    return cloud.alpha.call("PATCH", ARQS, {arq or cloud.request(CRYPTO): wanted})


def aggregates(cloud, name):
    uuid = cloud.placement.provider(name)["uuid"]
    return set(cloud.placement.call("GET", f"/resource_providers/{uuid}/aggregates")["aggregates"])


def members(cloud, *names):
    """Those of the compute nodes that are in an aggregate with the device."""
    return [name for name in names if aggregates(cloud, name) & aggregates(cloud, PROVIDER)]


def test_it_counts_once_and_racing_vms_on_two_hosts_get_no_more_than_its_slots(cloud, vault):
    add_hosts(cloud, vault)
    cloud.add_host("c", gpus=1)
    cloud.settle()

    assert (len(cloud.devices()), shown(cloud)["slots"]) == (2, 3)
    assert (shown(cloud)["reached_from"], shown(cloud)["endpoint"]) == (["a", "b"], vault.endpoint)
    assert cloud.placement.provider(PROVIDER)["parent_provider_uuid"] is None
    assert "MISC_SHARES_VIA_AGGREGATE" in cloud.placement.provider(PROVIDER)["traits"]
    assert cloud.placement.inventories(PROVIDER) == {CRYPTO: (3, 0)}
    assert members(cloud, "a", "b", "c") == ["a", "b"]
    assert "Host c may not use the shared device vault" in fault(bind(cloud, "c"))

    calls = [partial(bind, cloud, host, cloud.request(CRYPTO)) for host in "ababab"]
    assert sorted(answer.status_code for answer in all_at_once(*calls)) == [202] * 3 + [409] * 3
    bound = [arq for arq in cloud.arqs() if arq["state"] == "Bound"]
    assert sorted(arq["attach_handle_info"]["slot"] for arq in bound) == ["0", "1", "2"]
    assert {arq["attach_handle_info"]["endpoint"] for arq in bound} == {vault.endpoint}
    cloud.release(bound[0])
    assert bind(cloud, "b").status_code == 202


def test_it_lives_while_any_host_sees_it_and_its_holders_outlast_that(cloud, vault, clock):
    first, second = add_hosts(cloud, vault)
    theirs = new_uuid()
    cloud.placement.edit("a", "aggregates", [theirs, *aggregates(cloud, "a")])
    assert bind(cloud, "a").status_code == 202

    clock.advance(seconds=540)
    report(cloud, second)
    clock.advance(seconds=61)
    cloud.settle()
    assert (shown(cloud)["state"], shown(cloud)["reached_from"]) == ("available", ["b"])
    assert aggregates(cloud, "a") == {theirs}
    assert bind(cloud, "a").status_code == 409

    vault.close()
    report(cloud, second)
    assert shown(cloud)["state"] == "stale"
    assert "a: it has stopped reporting; b: vault does not answer" in shown(cloud)["reason"]
    assert cloud.placement.inventories(PROVIDER) == {CRYPTO: (3, 3)}
    assert len(shown(cloud)["holders"]) == 1

    vault.switch_on()
    report(cloud, first, second)
    assert (shown(cloud)["state"], members(cloud, "a", "b")) == ("available", ["a", "b"])

    for host in (first, second):
        host.start_agent("")
    report(cloud, first, second)
    assert (shown(cloud)["state"], len(shown(cloud)["holders"])) == ("missing", 1)
    assert (aggregates(cloud, "a"), aggregates(cloud, "b")) == ({theirs}, set())


def test_a_host_that_describes_it_otherwise_or_is_draining_is_kept_off_it(cloud, vault):
    add_hosts(cloud, vault, "a", slots=30)
    add_hosts(cloud, vault, "bcd", more="hosts = a, d, no-agent")
    cloud.placement.add_provider("no-agent.example.org")
    drain = cloud.admin.call("POST", "/api/v1/hosts/d/drain", {"reason": "firmware"})
    assert drain.status_code == 200, drain.text
    cloud.settle()

    assert (shown(cloud)["slots"], shown(cloud)["reached_from"]) == (3, ["b", "c", "no-agent"])
    assert members(cloud, *"abcd", "no-agent.example.org") == ["b", "c", "no-agent.example.org"]
    assert "a may not use it" in cloud.admin.get("/api/v1/hosts/_shared")["problems"][0]
    assert bind(cloud, "no-agent.example.org").status_code == 202


def test_one_device_under_two_names_is_offered_once(cloud, vault):
    add_hosts(cloud, vault, "a")
    add_hosts(cloud, vault, "b", name="safe")

    assert (shown(cloud)["state"], shown(cloud, "safe")["state"]) == ("available", "unusable")
    assert cloud.placement.inventories("_shared_safe") == {CRYPTO: (3, 3)}


def test_a_renamed_device_is_offered_only_once_its_old_name_has_no_holder(cloud, vault):
    (host,) = add_hosts(cloud, vault, "a")
    assert bind(cloud, "a").status_code == 202
    host.start_agent(DRIVERS + vault.options(name="safe"))
    report(cloud, host)
    assert (shown(cloud)["state"], shown(cloud, "safe")["state"]) == ("missing", "unusable")

    cloud.release(*cloud.arqs())
    cloud.settle()
    assert shown(cloud, "safe")["state"] == "available"


@pytest.mark.parametrize(("nova", "status"), [("33", 409), ("34", 202)])
def test_a_vm_gets_a_slot_beside_a_card_only_if_nova_keeps_the_card(cloud, vault, nova, status):
    (host,) = add_hosts(cloud, vault, "a", gpus=1, agent=f"nova_version = {nova}\n")
    instance = new_uuid()
    patch = {
        cloud.request(): operations("a", host.provider(), instance),
        cloud.request(CRYPTO): operations("a", provider_uuid(PROVIDER), instance),
    }

    answer = cloud.alpha.call("PATCH", ARQS, patch)

    assert answer.status_code == status
    assert status == 202 or "Nova would boot it without the card" in fault(answer)
    assert bind(cloud, "a").status_code == 202  # A slot alone is safe with any Nova.


def test_a_plugins_device_is_withdrawn_if_its_driver_fails_or_any_host_finds_it_sick(cloud):
    device = partial(
        shared_device, "vault", endpoint="rdma://fpga7", slots=2, resource_class=CRYPTO
    )
    first, second = cloud.add_host("a"), cloud.add_host("b")
    first.send(device())
    second.send(device(healthy=False, health_reason="it is too hot"))
    cloud.settle()
    assert (shown(cloud)["state"], shown(cloud)["reason"]) == ("unhealthy", "it is too hot")

    for host in (first, second):
        host.send(error="its library is gone")
    cloud.settle()
    assert shown(cloud)["state"] == "stale"
    assert "its library is gone" in shown(cloud)["reason"]


def test_the_doctor_repairs_its_provider(cloud, vault):
    add_hosts(cloud, vault)
    assert cloud.admin.get("/api/v1/doctor")["findings"] == []
    cloud.placement.edit(PROVIDER, "inventories", {CRYPTO: {"total": 99}})

    cloud.admin.call("POST", "/api/v1/doctor/fix")

    assert cloud.placement.inventories(PROVIDER) == {CRYPTO: (3, 0)}


def claim(cloud, **asked):
    return cloud.admin.call("POST", CLAIMS, {"models": ["vault 9"], **asked})


def test_claims_on_any_host_that_reaches_it_share_its_slots_and_one_queue(cloud, vault):
    add_hosts(cloud, vault, gpus=1)
    cloud.add_host("c", gpus=1)
    cloud.settle()
    assert "fit on a host that reaches the shared device" in claim(cloud, host="c").text
    assert claim(cloud, models=[], count=2).status_code == 409  # Any card is never a slot.
    reservation = {"models": ["vault 9"], "start": "2099-01-01", "duration": "1d"}
    assert cloud.admin.call("POST", "/api/v1/reservations", reservation).status_code in (400, 409)

    two = claim(cloud, host="b", count=2).json()
    one = cloud.claim(CRYPTO).json()
    waiter = claim(cloud, host="b", queue=True).json()

    assert [(held["state"], held["host"]) for held in (two, one)] == [("active", h) for h in "ba"]
    variables = claim_forms.variables(msgspec.convert(two, ClaimView))
    assert variables["ACCELYARD_ENDPOINTS"].split() == [vault.endpoint] * 2
    slots = [*variables["ACCELYARD_SLOTS"].split(), one["cards"][0]["handle_info"]["slot"]]
    assert sorted(slots) == ["0", "1", "2"]
    assert (waiter["state"], bind(cloud, "a").status_code) == ("queued", 409)

    cloud.admin.call("DELETE", f"{CLAIMS}/{one['uuid']}")
    cloud.settle()
    started = cloud.admin.get(f"{CLAIMS}/{waiter['uuid']}")
    assert (started["state"], started["host"]) == ("active", "b")
    assert started["cards"][0]["handle_info"] == one["cards"][0]["handle_info"]
    assert cloud.admin.get("/api/v1/doctor")["findings"] == []


@pytest.mark.parametrize("queue", [False, True])
def test_a_claim_gets_the_one_of_two_like_devices_that_its_host_reaches(cloud, vault, queue):
    with closing(Appliance()) as other:
        add_hosts(cloud, vault, "a")
        add_hosts(cloud, other, "b", name="safe")
        cloud.admin.call("POST", "/api/v1/hosts/b/labels", {"set": {"rack": "r2"}})
        made = [
            claim(cloud, queue=queue, **where) for where in ({"host": "b"}, {"selector": "rack=r2"})
        ]
        cloud.settle()

    for answer in made:
        held = cloud.admin.get(f"{CLAIMS}/{answer.json()['uuid']}")
        assert held["state"] == "active", held["queue"]
        assert (held["host"], held["cards"][0]["address"]) == ("b", "safe")
