from functools import partial

import pytest

from accelyard.conductor.fleet import capacity_cache
from accelyard.simulation import cards, drives
from accelyard.simulation.images import xclbin
from accelyard.simulation.machine import T4, write
from accelyard.store import hosts, tables
from accelyard.store.database import utcnow
from tests.support.cloud import ARQS, CLAIMS, all_at_once, new_uuid
from tests.support.fpga import NEW, shown, upload
from tests.support.hardware import DRIVE, address, card, drive_config
from tests.support.neighbours import HANG_UP


def claimed(cloud, *args, **more):
    answer = cloud.claim(*args, **more)
    assert answer.status_code == 201, answer.text
    return answer.json()


def again(cloud, claim):
    return cloud.admin.get(f"{CLAIMS}/{claim['uuid'][:8]}")


def release(cloud, claim):
    return cloud.admin.call("DELETE", f"{CLAIMS}/{claim['uuid']}")


def places(claim):
    return claim["host"], [int(entry["address"][5:7]) for entry in claim["cards"]]


def allocations(cloud, host, bus=1):
    path = f"/resource_providers/{host.provider(bus)}/allocations"
    return set(cloud.placement.call("GET", path)["allocations"])


@pytest.fixture
def host(cloud):
    host = cloud.add_host(gpus=2)
    cloud.settle()
    return host


def test_claims_fill_a_used_host_and_stay_on_one_numa_node(make_cloud):
    cloud = make_cloud(alone=True)
    for name in "ab":
        cloud.add_host(name).send(*(card(name, bus, numa_node=bus // 4) for bus in range(1, 7)))
    cloud.add_profile("two", *[{"resources:PGPU": "1"}] * 2)

    assert places(claimed(cloud, "two", host="B")) == ("b", [1, 2])
    assert places(claimed(cloud, "two")) == ("b", [4, 5])
    assert places(claimed(cloud, "two")) == ("b", [3, 6])
    assert places(claimed(cloud)) == ("a", [1])


def test_a_claim_holds_its_card_in_placement_and_is_no_business_of_novas(cloud, host):
    claim = claimed(cloud, project_id="alpha")
    cloud.settle()

    assert allocations(cloud, host) == {claim["uuid"]}
    assert (cloud.arqs(), cloud.nova.events) == ([], [])
    assert cloud.bind(cloud.request(), host).status_code == 409
    cloud.admin.call("DELETE", f"{ARQS}?instance={claim['uuid']}")
    assert [(h["kind"], h["uuid"]) for h in cloud.device(host)["holders"]] == [
        ("claim", claim["uuid"])
    ]

    assert [release(cloud, claim).json()["state"] for _ in range(2)] == ["released"] * 2
    assert (allocations(cloud, host), cloud.device(host)["state"]) == (set(), "available")


def test_a_card_that_nova_has_chosen_and_not_yet_bound_is_passed_over(cloud, host):
    cloud.placement.allocate(instance := new_uuid(), host.deployable(1))
    assert places(claimed(cloud)) == ("a", [2])
    assert "Placement has no room" in cloud.claim().text
    assert allocations(cloud, host) == {instance}


def test_a_claim_gives_way_when_placement_grants_its_card_to_a_vm_too(cloud, host):
    placement, instance, rivalled = cloud.placement, new_uuid(), []

    def overbook(call):
        if call.endswith("/allocations") and not rivalled:
            rivalled.append(bus := next(n for n in (1, 2, 3, 4) if host.provider(n) in call))
            placement.edit(host.deployable(bus), "inventories", {"PGPU": {"total": 2}})
            placement.allocate(instance, host.deployable(bus))
            placement.edit(host.deployable(bus), "inventories", {"PGPU": {"total": 1}})

    placement.before_call = overbook
    (card,) = cloud.claim().json()["cards"]

    assert card["address"] != address(rivalled[0])
    assert cloud.boot(host, rivalled[0], instance=instance)["state"] == "Bound"


def test_claims_on_a_large_fleet_are_right_though_the_fleet_cache_lags(make_cloud):
    cloud = make_cloud(alone=True)
    for number in range(capacity_cache.FEW_HOSTS):
        cloud.service.db.write(hosts.add, f"empty{number}")
    a, b = (cloud.add_host(name, gpus=2) for name in "ab")
    first = claimed(cloud)
    cloud.boot(a, 2)

    assert places(first) == ("a", [1])
    assert [places(claimed(cloud)) for _ in range(2)] == [("b", [1]), ("b", [2])]
    assert cloud.claim().status_code == 409
    release(cloud, first)
    assert places(claimed(cloud)) == ("a", [1])
    assert cloud.device(b)["state"] == "allocated"


def test_a_retry_gets_the_same_claim(cloud, host):
    cloud.add_profile("gpu", {"resources:PGPU": "1"})
    answers = all_at_once(*[lambda: claimed(cloud, "gpu", key="job-7")] * 4)
    assert answers == [answers[0]] * 4
    assert len(cloud.admin.get(CLAIMS)["claims"]) == 1
    assert "That key belongs to" in cloud.claim("FPGA", key="job-7").text
    cloud.add_host("b", gpus=1)
    assert "That key belongs to" in cloud.claim("gpu", key="job-7", host="b").text


def test_a_key_whose_claim_found_no_room_may_be_used_again(cloud, host):
    first, _ = claimed(cloud), claimed(cloud)
    assert cloud.claim(key="k").json()["error"]["code"] == "no_capacity"
    release(cloud, first)
    assert claimed(cloud, key="k")["state"] == "active"


def test_claims_and_binds_at_once_never_share_a_handle(make_cloud):
    cloud = make_cloud(alone=True)
    host = cloud.add_host()
    host.send(card("a", functions=range(8)))
    binds = [partial(cloud.bind, cloud.request(), host) for _ in range(8)]

    answers = all_at_once(*binds, *[cloud.claim] * 8)

    assert sorted(answer.status_code // 100 for answer in answers) == [2] * 8 + [4] * 8
    assert len({holder["uuid"] for holder in cloud.device(host)["holders"]}) == 8


def test_an_allocation_whose_answer_was_lost_is_deleted(cloud, host):
    def allocate_and_hang_up(call):
        if call.startswith("PUT /allocations/"):
            cloud.placement.allocate(call.rpartition("/")[2], host.deployable())
            cloud.placement.before_call = lambda call: None

    cloud.placement.before_call = allocate_and_hang_up
    cloud.placement.fail("allocations", HANG_UP)
    assert cloud.claim().status_code == 503
    assert allocations(cloud, host)

    cloud.placement.recover()
    cloud.restart()
    cloud.settle()
    assert (allocations(cloud, host), cloud.device(host)["holders"]) == (set(), [])


def test_an_allocation_that_arrives_after_its_deletion_is_deleted_again(cloud, host):
    cloud.placement.fail("PUT /allocations", HANG_UP)
    assert cloud.claim().status_code == 503
    cloud.settle()

    (failed,) = cloud.admin.get(f"{CLAIMS}?all=true")["claims"]
    cloud.placement.allocate(failed["uuid"], host.deployable())
    cloud.settle()
    assert allocations(cloud, host) == set()

    cloud.placement.calls.clear()
    cloud.settle()
    assert cloud.placement.writes() == []


def test_a_claim_that_was_released_while_its_replica_stood_still_leaves_nothing(cloud, host):
    def release_and_clear_up(call):
        if call.startswith("PUT /allocations/"):
            ended = "state = 'released', allocated = false"
            cloud.service.db.write(
                lambda conn: conn.exec_driver_sql(f"UPDATE accelyard_claims SET {ended}")
            )

    cloud.placement.before_call = release_and_clear_up
    cloud.placement.fail("GET .*/allocations")
    assert cloud.claim().status_code == 503
    assert allocations(cloud, host)

    cloud.placement.recover()
    cloud.settle()
    assert allocations(cloud, host) == set()


def test_a_release_does_not_wait_for_placement(cloud, host):
    claim = claimed(cloud)
    cloud.placement.fail()
    assert release(cloud, claim).json()["state"] == "released"
    cloud.placement.recover()
    cloud.settle()
    assert allocations(cloud, host) == set()


def test_an_expired_claim_is_overdue_and_is_freed_only_if_it_asked(cloud, host, clock):
    kept, freed = (claimed(cloud, duration="1h", release_on_expiry=free) for free in (False, True))
    clock.advance(minutes=59)
    assert again(cloud, freed)["state"] == "active"
    clock.advance(minutes=2)

    assert (again(cloud, kept)["state"], again(cloud, kept)["overdue"]) == ("active", True)
    assert (again(cloud, freed)["state"], allocations(cloud, host, 2)) == ("released", set())

    def extend(claim, duration):
        return cloud.admin.call("POST", f"{CLAIMS}/{claim['uuid']}/extend", {"duration": duration})

    assert extend(kept, "1h30m").json()["overdue"] is False
    assert "already runs until" in extend(kept, "1h").text
    assert [extend(kept, text).status_code for text in ("soon", "0h", "9999w")] == [400] * 3
    assert extend(freed, "1h").status_code == 409


@pytest.mark.parametrize(("plan", "state"), [("work", "active"), ("fail", "failed")])
def test_a_claim_is_programmed_as_a_request_is(cloud, plan, state):
    host = cloud.add_host(config="enabled_drivers = xilinx_fpga_driver")
    cards.alveo(host.machine, address(1))
    host.tools.install()
    host.tools.plan("xrt-smi", plan)
    host.report()
    cloud.settle()
    bitstream = {"accel:bitstream_id": upload(cloud.admin, xclbin(NEW))}
    cloud.add_profile(
        "p", {"resources:FPGA": "1", "trait:CUSTOM_FPGA_XILINX": "required", **bitstream}
    )

    claim = claimed(cloud, "p")
    assert (claim["state"], len(claim["cards"])) == ("waiting", 2)
    host.work()

    assert (again(cloud, claim)["state"], cloud.nova.events) == (state, [])
    assert (shown(host.machine) == NEW) == bool(allocations(cloud, host)) == (state == "active")


def test_a_released_claims_drive_is_erased(cloud):
    host = cloud.add_host(config=drive_config())
    host.tools.install()
    node = drives.plug(host.machine, address(1))
    host.report()
    cloud.settle()
    release(cloud, claimed(cloud, DRIVE))
    assert cloud.claim(DRIVE).status_code == 409
    host.work()
    assert (any(node.read_bytes()), claimed(cloud, DRIVE)["state"]) == (False, "active")


def test_policy_can_let_members_claim_within_their_project(make_cloud, tmp_path):
    rules = (f"accelyard:claim:{verb}: role:member" for verb in ("create", "update", "delete"))
    (tmp_path / "policy.yaml").write_text("\n".join(rules))
    cloud = make_cloud(alone=True)
    cloud.add_host(gpus=2)
    beta = cloud.user("member", "beta")

    claim = claimed(cloud, by=cloud.alpha, key="k")

    assert (beta.get(CLAIMS)["claims"], beta.get("/api/v1/holds")["holds"]) == ([], [])
    assert beta.call("DELETE", f"{CLAIMS}/{claim['uuid']}").status_code == 404
    assert cloud.claim(by=beta, project_id="alpha").status_code == 403
    assert claimed(cloud, by=beta, key="k")["uuid"] != claim["uuid"]
    assert cloud.alpha.get(CLAIMS)["claims"] == [claim]


def test_a_renamed_machines_held_card_is_not_offered_under_its_new_name(make_cloud, commands):
    cloud = make_cloud(alone=True)
    old, new = cloud.add_host("old"), cloud.add_host("new")
    for host in (old, new):
        for name in ("etc/machine-id", "sys/class/dmi/id/product_uuid"):
            write(host.machine.root / name, name)
        for bus in (1, 2):
            host.machine.plug(address(bus), T4)
    old.report()
    claim = claimed(cloud)

    def offered():
        new.report()
        return [device["local_id"] for device in cloud.devices() if device["host"] == "new"]

    assert (offered(), "also enrolled as old" in cloud.problems(new)) == ([], True)
    here = ("--config-file", cloud.config_file, "--state-dir", cloud.folder)
    commands.output("enrolment", "revoke", "old", *here)
    assert offered() == [address(2)]
    release(cloud, claim)
    assert len(offered()) == 2


def test_a_released_claims_card_waits_for_its_guest_to_end(cloud, host):
    claim = claimed(cloud, project_id=" beta ")
    host.machine.start_guest(guest := new_uuid(), address(1))
    host.report()

    release(cloud, claim)
    assert cloud.device(host)["state"] == "in_use"
    host.machine.stop_guest(guest)
    host.report()

    assert cloud.device(host)["state"] == "available"
    betas_events = cloud.user("manager", "beta").get("/api/v1/events?action=claim")["events"]
    assert [event["action"] for event in betas_events] == ["claim.release", "claim.create"]


def test_a_claim_that_a_crash_left_half_made_is_undone(cloud, host, clock):
    facts = {"project_id": "p", "user_id": "u", "profile_name": "x", "allocated": True}
    facts |= {"uuid": new_uuid(), "state": "placing", "created_at": utcnow()}
    cloud.service.db.write(lambda conn: conn.execute(tables.claims.insert(), facts))
    cloud.placement.allocate(facts["uuid"], host.deployable())
    clock.advance(minutes=2)
    assert (again(cloud, facts)["state"], allocations(cloud, host)) == ("failed", set())
