import json
import random
import time

import pytest
from msgspec.structs import replace

from accelyard.conductor.inventory.digests import TRUSTED_S
from accelyard.model.hardware import Skipped
from accelyard.model.protocol import DriverResult, Inventory, Report
from accelyard.model.work import Poll
from accelyard.simulation import cards, processes
from accelyard.simulation.machine import T4
from tests.support.cloud import ARQS, CLAIMS
from tests.support.hardware import address, card
from tests.support.statements import sent_to_the_driver


def attributes(cloud):
    (deployable,) = cloud.admin.get("/v2/deployables")["deployables"]
    return {k: v for pair in json.loads(deployable["attributes_list"]) for k, v in pair.items()}


def add_attribute(cloud, key, value):
    body = {"deployable_id": 1, "key": key, "value": value}
    return cloud.admin.call("POST", "/v2/attributes", body).json()["uuid"]


def test_an_operators_attributes_survive_and_a_drivers_follow_the_report(cloud):
    host = cloud.add_host()
    host.send(card("a", traits=["CUSTOM_A", "CUSTOM_B"]))
    add_attribute(cloud, "rack", "r12")
    added = add_attribute(cloud, "trait_mine", "CUSTOM_MINE")
    cloud.settle()

    host.send(card("a", traits=["CUSTOM_B"]))
    cloud.settle()

    expected = {"rc": "PGPU", "trait0": "CUSTOM_B", "rack": "r12", "trait_mine": "CUSTOM_MINE"}
    assert attributes(cloud) == expected
    traits = {"OWNER_CYBORG", "CUSTOM_B"}
    assert cloud.placement.provider(host.deployable())["traits"] == traits | {"CUSTOM_MINE"}
    cloud.admin.call("DELETE", f"/v2/attributes/{added}")
    cloud.settle()
    assert cloud.placement.provider(host.deployable())["traits"] == traits


def test_a_drivers_attribute_that_was_deleted_comes_back(cloud):
    host = cloud.add_host(gpus=1)
    before = attributes(cloud)
    (rc,) = cloud.admin.get("/v2/attributes?key=rc")["attributes"]
    assert cloud.admin.call("DELETE", f"/v2/attributes/{rc['uuid']}").status_code == 204

    host.report()

    assert attributes(cloud) == before


def test_a_disabled_device_stays_so_through_a_resize_and_a_long_absence(make_cloud):
    cloud = make_cloud("[conductor]\nmissing_device_retention = 0")
    host = cloud.add_host()
    host.send(card("a", 1), card("a", 2))
    cloud.set_status(host, "disable", 2)

    for report in ([], [card("a", 1), card("a", 2, functions=range(3))]):
        host.send(*report)
        cloud.settle()

    assert cloud.placement.inventories(host.deployable(1)) == {"PGPU": (1, 0)}
    assert cloud.placement.inventories(host.deployable(2)) == {"PGPU": (3, 3)}
    cloud.set_status(host, "enable", 2)
    cloud.settle()
    inventory = cloud.placement.provider(host.deployable(2))["inventories"]["PGPU"]
    assert (inventory["total"], inventory["reserved"], inventory["max_unit"]) == (3, 0, 3)


def test_a_disabled_card_stays_out_when_it_changes_places(cloud):
    host = cloud.add_host()
    host.send(card("a", 1, serial="sick"), card("a", 2, serial="sound"))
    cloud.set_status(host, "disable", 1)
    swapped = card("a", 1, serial="sound"), card("a", 2, serial="sick")

    for _ in range(3):
        host.send(*swapped)
        assert [device["state"] for device in cloud.devices()] == ["replaced", "conflict"]

    cloud.set_status(host, "enable", 1)
    host.send(*swapped)
    assert [device["state"] for device in cloud.devices()] == ["available"] * 2


def test_a_revoked_hosts_cards_are_forgotten_once_they_are_free(make_cloud, commands):
    cloud = make_cloud("[conductor]\nmissing_device_retention = 0")
    host = cloud.add_host(gpus=2)
    arq = cloud.boot(host, 1)
    cloud.settle()

    commands.output("enrolment", "revoke", "a", "--config-file", cloud.config_file)
    cloud.settle()
    assert cloud.placement.children("a") == [host.deployable(1)]
    assert cloud.arq(arq["uuid"]) == arq

    cloud.release(arq)
    cloud.settle()
    assert cloud.placement.children("a") == cloud.devices() == []


def test_a_missing_device_with_an_operators_attribute_is_not_forgotten(make_cloud):
    cloud = make_cloud("[conductor]\nmissing_device_retention = 0", alone=True)
    host = cloud.add_host(gpus=2)
    add_attribute(cloud, "rack", "r12")

    host.send()
    cloud.settle()

    assert [(device["local_id"], device["state"]) for device in cloud.devices()] == [
        ("0000:01:00.0", "missing")
    ]


def test_an_empty_report_reserves_and_deletes_nothing_yet(cloud):
    host = cloud.add_host(gpus=1)
    cloud.settle()

    host.send()
    cloud.settle()

    assert cloud.device(host)["state"] == "missing"
    assert cloud.placement.inventories(host.deployable()) == {"PGPU": (1, 1)}


def test_a_failed_drivers_devices_are_stale_and_never_forgotten(make_cloud):
    cloud = make_cloud("[conductor]\nmissing_device_retention = 0")
    host = cloud.add_host()
    host.send(card("a"))
    cloud.settle()

    host.send(error="the bus is on fire")
    cloud.settle()

    device = cloud.device(host)
    assert (device["state"], device["reason"]) == (
        "stale",
        "test_driver failed: the bus is on fire",
    )
    assert cloud.problems(host) == device["reason"]
    assert cloud.placement.inventories(host.deployable()) == {"PGPU": (1, 1)}
    host.send(card("a"))
    assert cloud.device(host)["state"] == "available"


def test_the_handle_that_vanishes_is_the_one_removed(cloud):
    host = cloud.add_host()
    host.send(card("a", functions=range(4)))
    held = cloud.boot(host)

    host.send(card("a", functions=[1, 3]))
    cloud.settle()

    assert cloud.arq(held["uuid"]) == held
    assert cloud.placement.inventories(host.deployable()) == {"PGPU": (3, 0)}
    cloud.release(held)
    cloud.settle()
    assert cloud.placement.inventories(host.deployable()) == {"PGPU": (2, 0)}
    assert [cloud.boot(host)["attach_handle_info"]["function"] for _ in range(2)] == ["1", "3"]
    assert cloud.bind(cloud.request(), host).status_code == 409


@pytest.mark.parametrize(
    "recut",
    [{"kind": "VGPU"}, {"functions": [1, 2]}, {"name": "a_renamed"}],
    ids=["class", "handles", "name"],
)
def test_a_held_card_is_not_offered_again_in_a_new_shape(cloud, recut):
    host = cloud.add_host()
    host.send(card("a"))
    arq = cloud.boot(host)
    before = cloud.admin.get("/v2/deployables")

    receipt = host.send(card("a", **recut), card("a", 2))

    assert "0000:01:00.0 is not offered: it is held" in receipt.notices[0]
    assert [device["state"] for device in cloud.devices()] == ["conflict", "available"]
    assert cloud.admin.get("/v2/deployables")["deployables"][:1] == before["deployables"]
    cloud.release(arq)
    assert host.send(card("a", **recut), card("a", 2)).notices == ()
    assert cloud.device(host)["state"] == "available"


@pytest.mark.parametrize("seed", range(3))
def test_whatever_hosts_report_no_address_has_two_holders(make_cloud, seed):
    """Random reports, binds and releases, checked after each step and at the end."""
    cloud = make_cloud("[conductor]\nmissing_device_retention = 0")
    host, chance = cloud.add_host(), random.Random(seed)
    held, last = {}, []

    def some_card(bus):
        functions = chance.sample(range(3), chance.randint(1, 3))
        traits = chance.sample(["CUSTOM_A", "CUSTOM_B"], chance.randint(0, 2))
        return card(
            "a", bus, functions=functions, traits=traits, serial=chance.choice("xxy") + str(bus)
        )

    for _ in range(50):
        match chance.choice(["report", "report", "bind", "bind", "release", "settle"]):
            case "report":
                last = [some_card(bus) for bus in (1, 2, 3) if chance.random() < 0.8]
                host.send(*last)
            case "bind":
                arq = cloud.request()
                if cloud.bind(arq, host, chance.randint(1, 3)).status_code == 202:
                    held[arq] = cloud.arq(arq)
                    offered = [h.info for device in last for h in device.deployables[0].handles]
                    assert held[arq]["attach_handle_info"] in offered
                else:
                    cloud.alpha.call("DELETE", f"{ARQS}/{arq}")
            case "release" if held:
                cloud.release(held.pop(chance.choice(list(held))))
            case _:
                cloud.settle()
        assert cloud.arqs() == list(held.values())
        assert len({str(arq["attach_handle_info"]) for arq in held.values()}) == len(held)

    for arq in held.values():
        cloud.release(arq)
    host.send(*last)
    cloud.settle()
    wanted = {deployable.name: deployable for device in last for deployable in device.deployables}
    assert cloud.placement.children("a") == sorted(wanted)
    for name, deployable in wanted.items():
        assert cloud.placement.inventories(name) == {"PGPU": (len(deployable.handles), 0)}
        assert cloud.placement.provider(name)["traits"] == {"OWNER_CYBORG", *deployable.traits}


def test_an_unhealthy_card_keeps_its_holder_and_gets_no_new_one(cloud):
    host = cloud.add_host()
    host.send(card("a", functions=(0, 1)))
    arq = cloud.boot(host)

    host.send(card("a", functions=(0, 1), healthy=False, health_reason="row remapping failed"))
    cloud.settle()

    assert (cloud.device(host)["state"], cloud.arq(arq["uuid"])) == ("unhealthy", arq)
    assert cloud.placement.inventories(host.deployable()) == {"PGPU": (2, 2)}
    assert "row remapping failed" in cloud.bind(cloud.request(), host).text
    host.send(card("a", functions=(0, 1)))
    assert cloud.device(host)["state"] == "unhealthy"
    host.send(card("a", functions=(0, 1), healthy=True))
    assert cloud.boot(host)["state"] == "Bound"


def test_the_virtual_functions_of_a_held_card_are_not_offered(cloud):
    host = cloud.add_host()
    host.send(card("a"))
    cloud.boot(host)
    host.send(card("a", 2, parent_address=address(1)))
    assert cloud.device(host, 2)["state"] == "conflict"


def statements_of(call):
    with sent_to_the_driver() as sent:
        call()
    return [sql for trip in sent for sql in trip if not sql.startswith("BEGIN")]


def test_reports_and_polls_cost_only_what_is_new(cloud, clock):
    clock.skip(seconds=TRUSTED_S - time.time() % TRUSTED_S)
    host = cloud.add_host()
    cards.nvidia(host.machine, address(1), T4)
    for _ in range(2):  # The second release finds the hardware as the first has left it.
        host.report()
        cloud.settle()
        claim = cloud.claim().json()
        cloud.agents_listen = False
        cloud.admin.call("DELETE", f"{CLAIMS}/{claim['uuid']}")
    (check,) = host.link.poll(Poll([]))
    processes.start(host.machine, address(1))

    answer = statements_of(lambda: host.agent.report([check.uuid]))

    assert cloud.device(host)["state"] == "in_use"
    assert not [sql for sql in answer if "accelyard_attributes" in sql]
    assert len(answer) <= 15
    assert len(statements_of(host.report)) == 1
    assert len(statements_of(lambda: host.link.poll(Poll([])))) == 2

    clock.skip(seconds=TRUSTED_S)
    answer = statements_of(lambda: host.agent.report([check.uuid]))
    assert [sql for sql in answer if "accelyard_attributes" in sql]


def test_a_handle_that_went_while_held_is_dropped_by_the_same_report_after_its_release(cloud):
    host = cloud.add_host()
    host.send(whole := card("a", functions=(0, 1)), guests={})
    cloud.settle()
    cloud.agents_listen = False
    claims = [cloud.claim().json()["uuid"] for _ in range(2)]
    (part,) = whole.deployables
    halved = replace(whole, deployables=(replace(part, handles=part.handles[:1]),))
    for guests in ({address(9): "a guest has it open"}, {}):
        host.send(halved, guests=guests)
    assert cloud.sql("SELECT count(*) FROM accelyard_handles") == [(2,)]

    cloud.admin.call("DELETE", f"{CLAIMS}/{claims[1]}")
    host.send(halved, guests={})

    assert cloud.sql("SELECT count(*) FROM accelyard_handles") == [(1,)]


def send_whole(host, *devices, skipped=(), **more):
    """Send the inventory unasked, as after a release. The second finds nothing new."""
    seen = Inventory((DriverResult("test_driver", devices, skipped=skipped),), **more)
    for _ in range(2):
        host.link.send(Report(seen.digest(), seen))


def test_a_moved_card_is_withdrawn_when_it_is_disabled_at_its_old_address(cloud):
    host, moved = cloud.add_host(), card("a", 2, serial="S1")
    send_whole(host, card("a", 1, serial="S1"))
    send_whole(host, moved)

    cloud.set_status(host, "disable", 1)
    host.send(moved)

    assert cloud.device(host, 2)["state"] == "conflict"


def test_virtual_functions_are_withdrawn_once_their_unreadable_card_has_a_holder(cloud):
    host, function = cloud.add_host(), card("a", 2, kind="VGPU", parent_address=address(1))
    unread = (Skipped(address(1), "it cannot be read", unreadable=True),)
    send_whole(host, card(host.name, 1))
    send_whole(host, function, skipped=unread)
    cloud.settle()

    cloud.boot(host)
    send_whole(host, function, skipped=unread)

    assert cloud.device(host, 2)["state"] == "conflict"


@pytest.mark.parametrize("at_first", ["on an unknown machine", "revoked"])
def test_a_machines_newer_name_gives_its_cards_up_when_the_older_comes_back(
    cloud, commands, at_first
):
    old, new, machine = cloud.add_host("old"), cloud.add_host("new"), "a" * 64
    here = ("--config-file", cloud.config_file, "--state-dir", cloud.folder)
    send_whole(old, card("old"), machine=machine if at_first == "revoked" else None)
    if at_first == "revoked":
        commands.output("enrolment", "revoke", "old", *here)
    send_whole(new, card("new"), machine=machine)
    assert cloud.device(new)["state"] != "conflict"

    if at_first == "revoked":
        commands.output("enrolment", "reset", "old", *here)
    else:
        send_whole(old, card("old"), machine=machine)
    send_whole(new, card("new"), machine=machine)

    assert cloud.device(new)["state"] == "conflict"
