"""MIG, vGPU types and MI300 modes, on simulated cards."""

import json

from accelyard.simulation import cards, compute_partitions, faults, mediated, mig, processes, sriov
from accelyard.simulation.machine import A100, H100, L40S, T4
from tests.support.cloud import CLAIMS
from tests.support.hardware import VGPU, address
from tests.support.layouts import (
    CARD,
    ask,
    install_nvidia_smi,
    layout,
    path,
    reboot,
    refusal,
    reshape,
)
from tests.support.pages import Visitor

HALF = "3g.40gb"


def claim(cloud, model):
    response = cloud.admin.call("POST", CLAIMS, {"models": [model]})
    assert response.status_code == 201, response.text
    return response.json()["uuid"]


def on_card(host):
    return [(made.profile, made.start) for made in mig.Gpu(host.machine, CARD).layout]


def test_mig_instances_change_beside_one_that_is_in_use_and_outlive_a_reboot(cloud):
    host = cloud.add_host()
    install_nvidia_smi(host)
    cards.nvidia(host.machine, CARD, H100)
    host.report()
    status, reason = refusal(ask(cloud, host, mig=["4g.40gb", "4g.40gb"]))
    assert (status, "at most 1 of 4g.40gb" in reason, host.tools.changes()) == (400, True, [])

    assert reshape(cloud, host, mig=[HALF, HALF.upper()])["state"] == "applied"
    assert on_card(host) == [(HALF, 0), (HALF, 4)]
    held = claim(cloud, HALF)
    gpu = mig.Gpu(host.machine, CARD)
    page = Visitor(cloud.url, token=cloud.token("admin")).read(f"devices/a:{CARD}")
    (kept,) = (made for made in gpu.state.instances if f"slot {made.start}, held" in page.html)
    program = processes.start(host.machine, CARD, nodes=gpu.nodes(kept))
    assert ask(cloud, host, whole=True).status_code == 409

    # This tool leaves the new instances without compute instances, and says that all is well.
    host.tools.plan("nvidia-smi", "work", "work", "spoil")
    shown = reshape(cloud, host, mig=["1g.20gb", HALF, "1g.20gb"])
    assert shown["failure"].startswith("only 1 of its 3 instances can run programs")
    assert on_card(host) == [(HALF, 0), (HALF, 4)]
    assert reshape(cloud, host, mig=["1g.20gb", HALF, "1g.20gb"])["failure"] is None
    assert kept in mig.Gpu(host.machine, CARD).state.instances
    wanted = on_card(host)

    processes.stop(host.machine, program)
    mig.reboot(host.machine)
    reboot(host)
    assert cloud.admin.call("POST", CLAIMS, {"models": ["h100"]}).status_code == 409
    host.work()
    assert on_card(host) == wanted
    assert (cloud.device(host)["state"], cloud.admin.get(f"{CLAIMS}/{held}")["state"]) == (
        "available",
        "active",
    )


def test_a_card_that_boots_before_its_tool_answers_is_not_offered_whole(cloud):
    host = cloud.add_host()
    install_nvidia_smi(host)
    cards.nvidia(host.machine, CARD, H100)
    mig.cut(host.machine, CARD, HALF)
    host.report()
    assert reshape(cloud, host, mig=[HALF])["state"] == "applied"

    tool = host.machine.root / "usr/bin/nvidia-smi"
    away = tool.rename(f"{tool}.away")
    mig.reboot(host.machine)
    reboot(host)
    cloud.settle()
    assert cloud.placement.inventories(host.deployable()) == {"PGPU": (1, 1)}
    assert layout(cloud, host)["reason"] == "its driver cannot read its layout now"
    assert "layout_lost" in str(cloud.admin.get("/api/v1/doctor")["findings"])
    assert "cannot read its layout" in refusal(ask(cloud, host, mig=["7g.80gb"]))[1]

    away.rename(tool)
    host.report()
    host.work()
    assert (on_card(host), cloud.device(host)["state"]) == ([(HALF, 4)], "available")


def test_an_a100_that_boots_with_a_fault_and_no_instance_is_checked_and_cut_again(cloud):
    host = cloud.add_host()
    install_nvidia_smi(host)
    cards.nvidia(host.machine, CARD, A100)
    mig.cut(host.machine, CARD, HALF)
    host.report()
    reshape(cloud, host, mig=[HALF])
    faults.cause(host.machine, CARD, "remap.pending")
    host.report()
    mig.reboot(host.machine)
    host.report()

    for _ in ("the reset", "the reshape"):
        cloud.settle()
        host.work()

    assert (on_card(host), cloud.device(host)["state"]) == ([(HALF, 4)], "available")


def test_a_vgpu_type_replaces_the_configured_one_and_gets_its_functions_after_a_reboot(cloud):
    host = cloud.add_host(config=VGPU)
    install_nvidia_smi(host)
    host.tools.install("sriov-manage", "mdevctl")
    cards.nvidia(host.machine, CARD, T4)
    mediated.add_type(host.machine, CARD, "nvidia-233", "GRID T4-8Q", 2)
    mediated.add_type(host.machine, CARD, "nvidia-230", "GRID T4-4Q", 4)
    cards.nvidia(host.machine, second := address(2), L40S)
    types = (("nvidia-1153", "NVIDIA L40S-24Q", 2), ("nvidia-1154", "NVIDIA L40S-48Q", 1))
    sriov.support_vgpus(host.machine, second, L40S, *types)
    host.report()

    def in_placement():
        cloud.settle()
        inventories = cloud.placement.inventories(host.deployable())
        return {kind: total for kind, (total, _) in inventories.items()}

    assert layout(cloud, host)["current"] == {"vgpu": "T4-8Q"}
    assert "It has: T4-4Q, T4-8Q" in refusal(ask(cloud, host, vgpu="T4-1Q"))[1]
    assert reshape(cloud, host, vgpu="grid t4-4q")["wanted"] == {"vgpu": "T4-4Q"}
    assert in_placement() == {"VGPU": 4}
    assert (host.folder / "vgpu-types" / CARD).read_text().strip() == "T4-4Q"
    assert reshape(cloud, host, second, vgpu="L40S-24Q")["state"] == "applied"

    reboot(host)
    assert layout(cloud, host)["state"] == "applied"
    host.work()
    states = {device["local_id"]: (device["state"], device["slots"]) for device in cloud.devices()}
    assert states == {
        CARD: ("available", 4),
        address(2, 4): ("available", 1),
        address(2, 5): ("available", 1),
    }
    reshape(cloud, host, whole=True)
    assert in_placement() == {"PGPU": 1}


def test_mi300_modes_are_set_by_selector_and_from_the_cards_page(make_cloud, commands, monkeypatch):
    cloud = make_cloud(alone=True)
    monkeypatch.setenv("ACCELYARD_URL", cloud.url)
    monkeypatch.setenv("ACCELYARD_TOKEN", cloud.admin.headers["X-Auth-Token"])
    hosts = [cloud.add_host(name, config="enabled_drivers = amd_gpu_driver") for name in "ab"]
    for host in hosts:
        host.tools.install("tee")
        for bus in (1, 2):
            cards.kfd_card(host.machine, address(bus), cards.MI308X, 192)
        host.report()
    first, other = hosts
    cloud.admin.call("POST", "/api/v1/hosts/a/labels", {"set": {"rack": "r1"}})
    assert "--compute-partition DPX  2" in commands.output("device", "layouts", f"a:{CARD}")
    assert "Give one of" in commands.error(
        "device", "reshape", f"a:{CARD}", "--whole", "--vfs", "2"
    )

    for more, result in (
        (["--dry-run"], "would_change"),
        (["--no-wait"], "done"),
        ([], "unchanged"),
    ):
        words = ("--selector", "rack=r1", "--compute-partition", "cpx", "--format", "json")
        rows = json.loads(commands.output("device", "reshape", *words, *more))
        assert [row["result"] for row in rows] == [result, result]
        first.work()
    listed = json.loads(commands.output("device", "layouts", "--format", "json"))
    assert [card["current_name"] for card in listed] == ["CPX", "CPX", "whole", "whole"]
    assert cloud.device(first)["slots"] == 4

    # A reload of the driver loses the mode, with no reboot.
    compute_partitions.set_mode(first.machine, CARD, "SPX")
    first.report()
    assert cloud.device(first)["state"] == "reshaping"
    assert "may shift the number" in cloud.device(first, 2)["reason"]
    first.work()
    assert cloud.device(first, 2)["state"] == "available"
    assert (cloud.device(first)["state"], cloud.device(first)["slots"]) == ("available", 4)

    # These partitions share a UUID, so a claim names one by its place among the host's GPUs.
    claim(cloud, "CPX")
    reasons = {refusal(ask(cloud, first, address(bus), whole=True))[1] for bus in (1, 2)}
    assert sum("selects it by a number" in reason for reason in reasons) == 1

    admin, form = Visitor(cloud.url, token=cloud.token("admin")), f"devices/b:{CARD}/reshape"
    assert "Choose what" in admin.send(form).text
    fields = {"kind": "compute_partition", "compute_partition": "DPX"}
    assert "After this: DPX" in admin.send(form, preview="1", **fields).text
    assert layout(cloud, other)["wanted"] is None
    assert "Now: whole" in (page := admin.send(form, **fields).text) and "Wanted: DPX" in page

    other.tools.plan("tee", "fail")
    waiting = commands.start("device", "reshape", f"b:{CARD}", "--compute-partition", "DPX")
    waiting.wait_for_line("reshaping")
    other.work()
    waiting.wait_for_line("Could not reshape .* simulated failure; it is whole again")
    assert waiting.process.wait() == 1
    assert "Its last reshape failed" in admin.read(f"devices/b:{CARD}").text


def test_a_card_that_has_gone_is_no_longer_listed_once_nothing_is_decided_for_it(make_cloud):
    cloud = make_cloud("[conductor]\nmissing_device_retention = 0")
    host = cloud.add_host()
    install_nvidia_smi(host)
    cards.nvidia(host.machine, CARD, H100)
    host.report()
    reshape(cloud, host, whole=True)
    host.machine.unplug(CARD)
    for _ in range(3):
        host.agent.report(["00000000-0000-4000-8000-000000000000"])
        cloud.settle()
    assert (cloud.devices(), len(cloud.admin.get("/api/v1/layouts")["layouts"])) == ([], 1)

    assert cloud.admin.call("DELETE", path(host)).status_code == 200
    host.report()

    assert cloud.admin.get("/api/v1/layouts")["layouts"] == []
