"""The field cases' leaks, and all else that the doctor looks for."""

from datetime import UTC, datetime

import pytest

from accelyard.model.names import provider_uuid
from accelyard.simulation import drives
from tests.support.cloud import new_uuid
from tests.support.hardware import DRIVE, address, card, drive_config


@pytest.fixture
def cloud(make_cloud):
    return make_cloud("[conductor]\ndoctor_patience = 0")


@pytest.fixture
def host(cloud):
    host = cloud.add_host(gpus=2)
    cloud.settle()
    return host


def boot(cloud, host, bus=1):
    """With all that Nova does around a bind."""
    cloud.placement.allocate(instance := new_uuid(), host.deployable(bus))
    cloud.boot(host, bus, instance=instance)
    cloud.nova.instances[instance] = "ACTIVE"
    host.machine.start_guest(instance, address(bus))
    host.report()
    cloud.settle()
    return instance


def check(cloud):
    return cloud.admin.get("/api/v1/doctor")


def kinds(cloud):
    return sorted(finding["kind"] for finding in check(cloud)["findings"])


def fix(cloud):
    """Kind -> whether it was repaired."""
    findings = cloud.admin.call("POST", "/api/v1/doctor/fix").json()["findings"]
    cloud.settle()
    return {finding["kind"]: finding["fixed"] for finding in findings}


def lose(cloud, host, instance, status=None):
    """Nova removes it, and we are not told."""
    host.machine.stop_guest(instance)
    host.report()
    cloud.nova.instances[instance] = status or ""
    cloud.placement.deallocate(instance)


def test_a_sound_cloud_is_clean(cloud, host):
    boot(cloud, host)
    assert cloud.claim().status_code == 201
    assert (check(cloud)["clean"], check(cloud)["findings"]) == (True, [])


@pytest.mark.parametrize("status", [None, "SHELVED_OFFLOADED"], ids=["case_7", "case_8"])
def test_the_card_of_a_vm_that_left_unnoticed_is_released(cloud, host, status):
    gone, live = boot(cloud, host), boot(cloud, host, 2)
    lose(cloud, host, gone, status)

    assert (kinds(cloud), len(cloud.arqs())) == (["server_gone"], 2)
    assert fix(cloud) == {"server_gone": True}

    assert [arq["instance_uuid"] for arq in cloud.arqs()] == [live]
    assert check(cloud)["clean"]
    assert cloud.admin.get("/api/v1/events?action=doctor")["events"][0]["subject"] == gone


@pytest.mark.parametrize("status", [None, "SHELVED_OFFLOADED"], ids=["case_7", "case_8"])
def test_cards_of_vms_that_left_during_an_outage_come_back_by_themselves(make_cloud, clock, status):
    cloud = make_cloud()
    host = cloud.add_host(gpus=4)
    cloud.settle()
    *gone, unshelving, unknown = (boot(cloud, host, bus) for bus in range(1, 5))
    for instance in gone:
        lose(cloud, host, instance, status)
    lose(cloud, host, unshelving, "SHELVED_OFFLOADED unshelving")
    lose(cloud, host, unknown)  # As the Nova of another region would answer.
    cloud.nova.changed = dict.fromkeys([*gone, unshelving], datetime.now(UTC))
    clock.skip(hours=3)

    cloud.settle()

    assert {arq["instance_uuid"] for arq in cloud.arqs()} == {unshelving, unknown}
    assert [cloud.device(host, bus)["state"] for bus in (1, 2)] == ["available"] * 2
    events = cloud.admin.get("/api/v1/events?action=arq.release")["events"]
    assert {event["detail"] for event in events} == {
        f"of VM {instance}, which Nova shows as {status or 'DELETED'}" for instance in gone
    }


@pytest.mark.parametrize(
    ("status", "listing", "unchecked"),
    [
        ("SHUTOFF", 200, []),
        ("SOFT_DELETED", 200, []),
        ("SHELVED_OFFLOADED unshelving", 200, []),
        ("ACTIVE", 403, ["nova"]),
        ("ACTIVE", 0, ["nova"]),
    ],
)
def test_a_card_stays_unless_nova_proves_its_vm_gone(cloud, host, status, listing, unchecked):
    lose(cloud, host, boot(cloud, host), status)
    cloud.nova.listing = listing

    assert not any(fix(cloud).values())

    assert (len(cloud.arqs()), list(check(cloud)["not_checked"])) == (1, unchecked)
    assert kinds(cloud) == ([] if "unshelving" in status else ["no_allocation"])


def test_a_placement_that_is_down_is_not_checked(cloud, host):
    boot(cloud, host)
    cloud.placement.fail()
    assert fix(cloud) == {}
    assert (check(cloud)["clean"], list(check(cloud)["not_checked"])) == (False, ["placement"])


@pytest.mark.parametrize("body", [{"versions": []}, {"server": {}}, [], None])
@pytest.mark.parametrize("peer", ["nova", "placement"])
def test_a_peer_that_answers_as_another_service_is_not_checked(cloud, host, peer, body):
    boot(cloud, host)
    getattr(cloud, peer).answer = lambda *_: (200, body)
    assert fix(cloud) == {}
    assert "is not that of a" in check(cloud)["not_checked"][peer]
    assert len(cloud.arqs()) == 1


def test_case_7_a_request_that_was_never_bound_is_deleted_once_it_is_old(make_cloud, clock):
    cloud = make_cloud()
    cloud.request()
    clock.skip(minutes=16)
    young = cloud.request()
    assert fix(cloud) == {"never_bound": True}
    assert [arq["uuid"] for arq in cloud.arqs()] == [young]


def test_case_13_a_running_vm_whose_card_no_guest_has_is_shown_with_the_remedy(cloud, host):
    host.machine.stop_guest(instance := boot(cloud, host))
    host.report()

    (finding,) = check(cloud)["findings"]

    assert (finding["kind"], finding["fixable"]) == ("not_attached", False)
    assert finding["remedy"].endswith(f"reboot --hard {instance}")
    assert cloud.device(host)["state"] == "allocated"


def test_an_allocation_without_a_request_is_deleted_only_if_it_was_a_vms(cloud, host):
    host.machine.stop_guest(instance := boot(cloud, host))
    cloud.release({"instance_uuid": instance})
    host.report()
    cloud.placement.allocate(unrelated := new_uuid(), host.deployable(2))
    cloud.nova.instances |= {instance: "ERROR", unrelated: "BUILD"}
    cloud.settle()
    assert fix(cloud) == {"allocation_without_arq": False}

    cloud.nova.instances.clear()
    fix(cloud)

    assert [finding["subject"] for finding in check(cloud)["findings"]] == [unrelated]


def test_a_claims_allocation_is_made_again(cloud, host):
    cloud.placement.deallocate(cloud.claim().json()["uuid"])
    assert (fix(cloud), check(cloud)["clean"]) == ({"no_allocation": True}, True)


@pytest.mark.parametrize(
    "edit",
    [
        lambda placement, name: placement.edit(name, "inventories", {"PGPU": {"total": 4}}),
        lambda placement, name: placement.edit(name, "traits", []),
        lambda placement, name: placement.delete_provider(name),
    ],
    ids=["inventory", "traits", "deleted"],
)
def test_a_provider_that_was_edited_by_hand_is_written_again(cloud, host, edit):
    assert check(cloud)["clean"]
    edit(cloud.placement, host.deployable())
    assert kinds(cloud) == ["provider_drift"]
    cloud.admin.call("POST", "/api/v1/doctor/fix")
    assert (check(cloud)["clean"], cloud.placement.inventories(host.deployable())) == (
        True,
        {"PGPU": (1, 0)},
    )


def test_an_orphan_that_may_be_a_running_cyborgs_is_not_deleted(cloud, host):
    cloud.placement.add_provider("cyborgs")
    for name in ("a_old", "a_live", "cyborgs_old"):
        root = cloud.placement.provider(name.partition("_")[0])["uuid"]
        body = {"name": name, "uuid": provider_uuid(name), "parent_provider_uuid": root}
        cloud.placement.call("POST", "/resource_providers", body)
        cloud.placement.edit(name, "traits", ["OWNER_CYBORG"])
    cloud.placement.edit("a_live", "inventories", {"FPGA": {"total": 1}})
    fix(cloud)
    assert {finding["subject"] for finding in check(cloud)["findings"]} == {"a_live", "cyborgs_old"}


def test_a_deleted_vm_whose_guest_and_allocation_remain_is_repaired_without_a_gap(cloud, host):
    del cloud.nova.instances[instance := boot(cloud, host)]

    assert fix(cloud) == {"server_gone": True, "allocation_without_arq": True}

    assert instance in cloud.device(host)["reason"]
    assert cloud.bind(cloud.request(), host).status_code == 409


def test_what_our_own_tables_show_is_told_and_left_to_a_person(make_cloud, clock):
    cloud = make_cloud("[conductor]\ndoctor_patience = 0", alone=True)
    cloud.add_host("silent", gpus=1)
    clock.advance(seconds=700)
    cloud.add_host("broken").send(error="no licence")
    (shrunk := cloud.add_host("shrunk")).send(card("shrunk"), card("shrunk", 2))
    cloud.claim(host="shrunk", duration="1m")
    shrunk.send(card("shrunk", product_id="ffff"))
    (taken := cloud.add_host("taken", gpus=1)).machine.start_guest(new_uuid(), address(1))
    taken.report()
    for number, name in enumerate(("failed", "waiting")):
        disk = cloud.add_host(name, config=drive_config())
        drives.plug(disk.machine, address(1), number=number)
        disk.report()
        cloud.release(cloud.boot(disk, profile=DRIVE))
        if name == "failed":  # It has no tool to erase with.
            disk.work()
    clock.skip(minutes=2)

    expected = "silent_agent driver_failed conflict missing_card overdue_claim unknown_guest"
    assert fix(cloud) == dict.fromkeys(f"{expected} device_error stuck_work".split(), False)


def test_the_doctor_makes_rounds_by_itself(make_cloud, clock):
    cloud = make_cloud("[conductor]\ndoctor_patience = 0")
    cloud.request()
    clock.advance(minutes=5)
    assert cloud.admin.call("GET", "/api/v1/doctor?last=true").status_code == 404

    clock.advance(minutes=5)
    assert cloud.admin.get("/api/v1/doctor?last=true")["counts"] == {"never_bound": 1}
    assert len(cloud.arqs()) == 1
