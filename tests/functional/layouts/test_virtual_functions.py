"""Reshaping from end to end, on the cards that are cheapest to simulate."""

from contextlib import closing

from accelyard.simulation import cards, sriov
from accelyard.simulation.machine import QUICKASSIST, write
from tests.support.cloud import new_uuid, operations
from tests.support.hardware import address
from tests.support.layouts import CARD, ask, layout, nic_host, path, reboot, refusal, reshape
from tests.support.openapi import mismatches
from tests.support.plugins import ACME, install_plugins
from tests.support.receivers import WebhookReceiver

FIRST, SECOND = address(1, 4), address(1, 5)


def on_offer(cloud, *functions):
    """Return those of these functions that Placement would give to Nova."""
    cloud.settle()
    return [
        function
        for function in functions
        if cloud.placement.provider(name := f"a_{function}")
        if any(total > reserved for total, reserved in cloud.placement.inventories(name).values())
    ]


def boot_on(cloud, function):
    (deployable,) = (
        listed
        for listed in cloud.admin.get("/v2/deployables")["deployables"]
        if listed["name"] == f"a_{function}"
    )
    arq = cloud.request("CUSTOM_NIC")
    wanted = {arq: operations("a", deployable["rp_uuid"], new_uuid())}
    assert cloud.alpha.call("PATCH", "/v2/accelerator_requests", wanted).status_code == 202
    return cloud.arq(arq)


def actions(cloud):
    listed = cloud.admin.get("/api/v1/events")["events"]
    return [event["action"] for event in reversed(listed) if "reshape" in event["action"]]


def test_a_count_is_changed_waits_for_its_holders_and_comes_back_after_a_reboot(cloud):
    host = nic_host(cloud)
    shown = layout(cloud, host)
    assert (shown["state"], shown["current"]) == ("unmanaged", {})
    assert [(choice["kind"], choice["most"]) for choice in shown["choices"]] == [
        ("whole", 1),
        ("vfs", 16),
    ]
    assert cloud.admin.call("PUT", f"{path(host)}?dry_run=true", {"vfs": 2}).json()["changed"]
    assert on_offer(cloud, CARD) == [CARD]

    asked = ask(cloud, host, vfs=2).json()["layout"]
    document = cloud.admin.get("/api/v1/openapi.json")
    assert not mismatches(document, "/api/v1/devices/{device}/layout", asked)
    assert (cloud.device(host)["state"], on_offer(cloud, CARD)) == ("reshaping", [])
    assert not ask(cloud, host, vfs=2).json()["changed"]
    host.work()
    assert (layout(cloud, host)["state"], cloud.device(host)["slots"]) == ("applied", 2)
    assert on_offer(cloud, CARD, FIRST, SECOND) == [FIRST, SECOND]
    assert not ask(cloud, host, vfs=2).json()["changed"]

    vm = boot_on(cloud, FIRST)
    status, reason = refusal(ask(cloud, host, vfs=4))
    assert status == 409 and "it has a holder" in reason
    assert on_offer(cloud, SECOND) == [SECOND]
    waiting = reshape(cloud, host, vfs=4, when_idle=True)
    assert (waiting["state"], waiting["reason"]) == ("waiting", "it has a holder")
    assert on_offer(cloud, FIRST, SECOND) == []

    # Nova keeps a VM's requests through a reboot, so the VM gets its own function back first.
    reboot(host)
    assert on_offer(cloud, CARD, FIRST, SECOND) == []
    host.work()
    assert sriov.count(host.machine, CARD) == 2
    assert (layout(cloud, host)["state"], cloud.state(vm["uuid"])) == ("waiting", "Bound")

    assert cloud.admin.call("POST", f"{path(host)}/cancel").json()["layout"]["wanted"] == {"vfs": 2}
    assert on_offer(cloud, SECOND) == [SECOND]
    ask(cloud, host, vfs=4, when_idle=True)
    host.machine.start_guest(guest := vm["instance_uuid"], FIRST)
    host.report()
    cloud.release(vm)
    cloud.settle()
    assert guest in layout(cloud, host)["reason"]
    assert guest not in str(cloud.user("manager").get(path(host)))
    host.machine.stop_guest(guest)
    host.report()
    host.work()
    assert (layout(cloud, host)["state"], cloud.device(host)["slots"]) == ("applied", 4)

    assert cloud.admin.call("DELETE", path(host)).json()["layout"]["state"] == "unmanaged"
    reboot(host, "third")
    host.work()
    assert on_offer(cloud, CARD, FIRST) == [CARD]
    assert actions(cloud).count("reshape.done") == 3


def test_what_cannot_be_done_is_refused_before_the_card_is_touched(cloud):
    host = nic_host(cloud, ports=2)
    for body, status, said in [
        ({"vfs": 17}, 400, "from 0 to 16 virtual functions, not 17"),
        ({"vfs": -1}, 400, "from 0 to 16"),
        ({"mig": ["3g.40gb"]}, 400, "no MIG profiles"),
        ({"vgpu": "T4-4Q"}, 400, "no vGPU types"),
        ({"compute_partition": "CPX"}, 400, "no compute partition modes"),
        ({"vfs": 1, "whole": True}, 400, "exactly one"),
        ({}, 400, "exactly one"),
    ]:
        got, reason = refusal(ask(cloud, host, **body))
        assert (got, said in reason) == (status, True), reason
    assert cloud.user("manager").call("PUT", path(host), {"vfs": 1}).status_code == 403
    assert ask(cloud, host, address(9), vfs=1).status_code == 404
    assert (
        "no agent's driver reports layouts"
        in refusal(ask(cloud, cloud.add_host("b", gpus=1), vfs=1))[1]
    )

    write(host.machine.folder(SECOND) / "net/eth9/operstate", "up")
    host.report()
    assert "the host uses its interface eth9" in refusal(ask(cloud, host, vfs=1, when_idle=True))[1]
    write(host.machine.folder(SECOND) / "net/eth9/operstate", "down")
    host.report()

    # The server has not heard of this guest yet, and the agent has the last word.
    assert ask(cloud, host, vfs=1).status_code == 202
    host.machine.start_guest(guest := new_uuid(), FIRST)
    host.work()
    shown = layout(cloud, host)
    assert (shown["wanted"], guest in shown["failure"]) == (None, True)
    assert (host.tools.changes(), on_offer(cloud, FIRST, SECOND)) == ([], [SECOND])


def test_a_failure_is_rolled_back_or_else_fences_the_card(make_cloud, clock):
    with closing(WebhookReceiver()) as webhook:
        cloud = make_cloud(config=f"[notify]\n{webhook.config}")
        host = nic_host(cloud)
        reshape(cloud, host, vfs=2)

        host.tools.plan("tee", "work", "spoil")
        shown = reshape(cloud, host, vfs=6)
        assert shown["failure"] == "i40e made 3 virtual functions, not 6; it is 2 VFs again"
        assert (shown["state"], shown["wanted"]) == ("applied", {"vfs": 2})
        assert on_offer(cloud, FIRST, SECOND) == [FIRST, SECOND]

        host.tools.plan("tee", "work", "fail", "fail")
        shown = reshape(cloud, host, vfs=6)
        assert (shown["state"], "could not be made 2 VFs again" in shown["reason"]) == (
            "fenced",
            True,
        )
        assert (cloud.device(host)["state"], on_offer(cloud, CARD, FIRST)) == ("error", [])
        clock.advance(minutes=10)
        assert "is fenced" in str(webhook.notices)

    # Once it is restored it must get its layout again. If that fails, it is tried after a pause.
    host.report()
    host.tools.plan("tee", "fail")
    assert cloud.admin.call("POST", f"/api/v1/devices/a:{CARD}/restore", {}).status_code == 200
    host.work()
    assert (layout(cloud, host)["state"], on_offer(cloud, CARD)) == ("drifted", [CARD])
    findings = cloud.admin.get("/api/v1/doctor")["findings"]
    assert "layout_lost" in [finding["kind"] for finding in findings]
    assert 'accelyard_layouts{state="drifted"} 1.0' in cloud.admin.call("GET", "/metrics").text
    clock.advance(seconds=61)
    host.report()
    cloud.settle()
    host.work()
    shown = layout(cloud, host)
    assert (shown["state"], shown["failure"], shown["current"]) == ("applied", None, {"vfs": 2})


def test_functions_that_are_devices_of_their_own_change_together(cloud):
    listed = '[pci]\npassthrough_whitelist = {"vendor_id": "8086"}'
    host = cloud.add_host(config=f"enabled_drivers = pci_driver\n{listed}")
    host.tools.install("tee")
    host.machine.plug(CARD, QUICKASSIST, driver="4xxx")
    cards.split(host.machine, CARD, QUICKASSIST, 0)
    host.report()

    def states():
        cloud.settle()
        return {device["local_id"]: device["state"] for device in cloud.devices()}

    reshape(cloud, host, vfs=2)
    assert states() == {FIRST: "available", SECOND: "available"}
    claim = cloud.claim("CUSTOM_PCI").json()
    assert {ask(cloud, host, name, whole=True).status_code for name in (CARD, SECOND)} == {409}

    reboot(host)
    assert "available" not in states().values()
    host.work()
    assert sorted(states().values()) == ["allocated", "available"]
    cloud.admin.call("DELETE", f"/api/v1/claims/{claim['uuid']}")
    assert ask(cloud, host, FIRST, whole=True).status_code == 202
    host.work()
    assert states() == {CARD: "available"}


def test_a_reserved_card_keeps_its_layout_until_the_reservation_is_gone(cloud):
    host = nic_host(cloud)
    wanted = {"project_id": "alpha", "count": 1, "start": "now", "duration": "4h"}
    made = cloud.admin.call("POST", "/api/v1/reservations", wanted | {"models": ["XXV710"]})
    assert made.status_code == 201, made.text
    uuid = made.json()["uuid"]

    assert f"reservation {uuid} has it until" in refusal(ask(cloud, host, vfs=2))[1]
    assert reshape(cloud, host, vfs=2, when_idle=True)["state"] == "waiting"
    cloud.settle()
    assert cloud.device(host)["state"] == "available"

    assert cloud.admin.call("DELETE", f"/api/v1/reservations/{uuid}").ok
    cloud.settle()
    host.work()
    assert layout(cloud, host)["current"] == {"vfs": 2}


def test_a_plugin_in_its_own_process_reshapes_its_card(cloud, tmp_path, monkeypatch):
    install_plugins(tmp_path, monkeypatch)
    host = cloud.add_host(config="enabled_drivers = two_modes")
    host.machine.plug(CARD, ACME, mode="single")
    host.report()

    shown = reshape(cloud, host, compute_partition="DUAL")

    assert (shown["state"], shown["current"]) == ("applied", {"compute_partition": "dual"})
    assert (host.machine.folder(CARD) / "mode").read_text() == "dual"
