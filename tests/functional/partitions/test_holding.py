"""MIG instances and MI300 partitions go to claims, each as its share of the card."""

import os

import pytest
from msgspec.structs import replace

from accelyard.model.protocol import DriverResult, Inventory, Report
from accelyard.simulation import cards, faults, mig, processes
from accelyard.simulation.machine import H100, write
from tests.support.cloud import CLAIMS
from tests.support.hardware import address, card
from tests.support.partitions import ask, cut_host, held, partition_states, release, run_on

A, B = address(1), address(2)


def test_an_instance_goes_only_to_a_claim_that_names_it_or_asks_by_memory(
    cloud, commands, monkeypatch
):
    monkeypatch.setenv("ACCELYARD_URL", cloud.url)
    monkeypatch.setenv("ACCELYARD_TOKEN", cloud.admin.headers["X-Auth-Token"])
    host = cut_host(cloud, ["3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb"], [])
    uuids = {made.start: made.uuid for made in mig.Gpu(host.machine, A).state.instances}

    whole = ask(cloud, models=["h100"])
    assert held(whole) == [(B, None)]
    for need in ({"models": ["h100"]}, {"count": 1}, {"min_memory": "41G"}):
        assert ask(cloud, **need).status_code == 409
    assert ask(cloud, count=2, min_memory="10G").status_code == 409
    assert "Did you mean 3g.40gb?" in ask(cloud, models=["3g.20gb"]).text
    assert ask(cloud, models=["a100 3g.40gb"]).status_code == 409

    assert held(ask(cloud, min_memory="12G")) == [(A, "2g.20gb")]
    env = commands.output("claim", "create", "--model", "H100 3g.40gb", "--print", "env")
    (half,) = (made for made in cloud.device(host)["partitions"] if made["model"] == "3g.40gb")
    assert f"export CUDA_VISIBLE_DEVICES={uuids[half['start']]}" in env.splitlines()
    pair = commands.run("claim", "create", "--model", "1g.10gb", "--count", "2", "--print", "env")
    assert "only one MIG instance" in pair.stderr

    assert (cloud.device(host)["state"], half["share"]) == ("allocated", 0.5)
    shares = [hold["fraction"] for hold in cloud.admin.get("/api/v1/holds")["holds"]]
    assert sorted(shares) == [0.125, 0.125, 0.25, 0.5, 1]


def test_nova_gets_no_part_of_a_cut_card_and_nobody_the_whole_while_a_part_is_held(cloud):
    host = cut_host(cloud, [])
    assert cloud.placement.inventories(host.deployable()) == {"PGPU": (1, 0)}
    mig.cut(host.machine, A, "3g.40gb", "3g.40gb")
    host.report()
    cloud.settle()
    assert cloud.placement.inventories(host.deployable()) == {"PGPU": (1, 1)}
    half = f"{host.deployable()}_3g.40gb_0"
    assert cloud.placement.inventories(half) == {"CUSTOM_GPU_PARTITION": (1, 1)}
    assert cloud.bind(cloud.request(), host).status_code == 409

    claim = ask(cloud, models=["3g.40gb"]).json()
    mig.reboot(host.machine)
    host.report()
    assert (cloud.device(host)["state"], ask(cloud, count=1).status_code) == ("conflict", 409)
    assert cloud.admin.get(f"{CLAIMS}/{claim['uuid']}")["card_failed"]

    release(cloud, claim)
    assert held(ask(cloud, count=1)) == [(A, None)]
    assert [each["name"] for each in cloud.admin.get("/v2/deployables")["deployables"]] == [
        host.deployable()
    ]


def test_a_released_instance_is_freed_while_its_sibling_runs_and_kept_while_it_is_open(cloud):
    host = cut_host(cloud, ["3g.40gb", "3g.40gb"])
    first, second = (ask(cloud, models=["3g.40gb"]).json() for _ in range(2))
    pid = run_on(host, second)

    release(cloud, first)
    assert partition_states(cloud, host) == ["available", "allocated"]
    release(cloud, second)
    assert partition_states(cloud, host) == ["available", "in_use"]
    assert cloud.admin.call("POST", f"/api/v1/devices/a:{A}/reset").status_code == 409

    processes.stop(host.machine, pid)
    host.report()
    assert partition_states(cloud, host) == ["available", "available"]


def test_a_fault_withdraws_every_instance_and_no_reset_undoes_a_layout_made_by_hand(cloud):
    host = cut_host(cloud, ["3g.40gb", "3g.40gb"])
    claim = ask(cloud, models=["3g.40gb"]).json()
    faults.cause(host.machine, A, "remap.pending")
    host.report()
    cloud.settle()
    assert partition_states(cloud, host) == ["unhealthy", "unhealthy"]
    assert cloud.admin.get(f"{CLAIMS}/{claim['uuid']}")["card_failed"]

    release(cloud, claim)
    assert cloud.device(host)["work"] == []

    assert cloud.admin.call("POST", f"/api/v1/devices/a:{A}/reset").status_code == 202
    host.work()
    host.report()
    # The instances are gone, and the card is still in MIG mode.
    assert (cloud.device(host)["healthy"], cloud.device(host)["state"]) == (True, "unusable")
    assert "device.conflict" not in str(cloud.admin.get("/api/v1/events"))


@pytest.fixture
def mi300(cloud):
    host = cloud.add_host(config="enabled_drivers = amd_gpu_driver")
    cards.kfd_card(host.machine, A, cards.MI308X, 192, partitions=4)
    for number in range(1, 5):
        write(host.machine.root / f"sys/class/kfd/kfd/topology/nodes/{number}/gpu_id", 100 + number)
    (host.machine.root / "sys/class/kfd/kfd/proc").mkdir()
    os.mkfifo(shader := host.machine.folder(A) / "run_cleaner_shader")  # It keeps every write.
    host.cleaned = os.open(shader, os.O_RDWR | os.O_NONBLOCK)
    host.report()
    cloud.settle()
    yield host
    os.close(host.cleaned)


def test_a_released_mi300_partition_is_cleaned_alone_while_its_siblings_run(cloud, mi300):
    pair, single = ask(cloud, count=2, models=["mi308x cpx"]), ask(cloud, min_memory="40G").json()
    assert [part["runtime_ids"] for part in pair.json()["cards"]] == [["0"], ["1"]]
    # ROCm opens every render node, whichever it has been told to use.
    pid = processes.start(mi300.machine, nodes=[f"dri/renderD{n}" for n in range(128, 132)])
    write(mi300.machine.root / f"sys/class/kfd/kfd/proc/{pid}/queues/0/gpuid", 101)

    release(cloud, single)
    mi300.work()

    assert os.read(mi300.cleaned, 64) == b"2"
    assert partition_states(cloud, mi300) == ["allocated", "allocated", "available", "available"]


def test_an_mi300_that_an_older_agent_gave_out_whole_is_cleaned_before_its_parts_are(cloud, mi300):
    (device,) = mi300.discovery.run().drivers[0].devices
    whole = card("a").deployables[0]
    older = replace(device, deployables=(replace(whole, cleaning=device.deployables[0].cleaning),))
    inventory = Inventory((DriverResult("amd_gpu_driver", (older,)),))
    mi300.link.send(Report(inventory.digest(), inventory))
    cloud.settle()
    claim = cloud.claim().json()
    mi300.report()
    assert (cloud.device(mi300)["state"], ask(cloud, models=["cpx"]).ok) == ("conflict", False)

    release(cloud, claim)
    mi300.work()
    mi300.report()

    assert os.read(mi300.cleaned, 64) == b"0123"
    assert partition_states(cloud, mi300) == ["available"] * 4


def test_instances_are_not_offered_if_their_memory_would_pass_to_the_next_holder(cloud):
    host = cloud.add_host()
    cards.nvidia(host.machine, A, H100)
    host.tools.install("nvidia-smi")
    mig.cut(host.machine, A, "3g.40gb")
    write(host.machine.root / "proc/driver/nvidia/params", "RegistryDwords: RMDisableScrubOnFree=1")
    host.report()
    assert "not to scrub memory" in cloud.device(host)["reason"]
    assert ask(cloud, models=["3g.40gb"]).status_code == 409
