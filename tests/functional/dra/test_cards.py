"""What a loan does to the card: its driver, its group, its cleaning and its nodes."""

import json
import subprocess
import sys

import pytest

from accelyard.model.errors import BadConfiguration
from accelyard.model.lending.protocol import device_name
from accelyard.simulation import kernel_drivers, mig, processes
from accelyard.simulation.machine import Card, write
from tests.support.kubelet import Refusal
from tests.support.lender import plug_gpu
from tests.support.waiting import wait_for

FIRST, SECOND, SOUND = "0000:01:00.0", "0000:02:00.0", "0000:01:00.1"
ONE = "pci-0000-01-00-0"


def install(host, name, script):
    write(tool := host.machine.root / "usr/bin" / name, f"#!/bin/sh\n{script}")
    tool.chmod(0o755)
    return tool


def test_a_group_moves_whole_and_only_when_all_of_it_is_lent_and_closed(host, cluster):
    for address in (FIRST, SECOND):
        plug_gpu(host.machine, address, iommu_group="7")
    host.machine.plug(SOUND, Card("10de", "22ba", "0403"), driver="snd_hda_intel", iommu_group="7")
    kernel_drivers.give_to(host.machine, SOUND, "vfio-pci")
    host.start()

    def drivers():
        return [host.driver_of(address) for address in (FIRST, SOUND, SECOND)]

    first = host.lend(FIRST)
    host.wait(first, "moving", f"IOMMU group 7 also holds {SECOND}")
    guest = processes.start(host.machine, FIRST, name="qemu")
    second = host.lend(SECOND)
    host.wait(second, "moving", "(qemu) of user alice has it open")
    assert (drivers(), cluster.devices()) == (["vfio-pci"] * 3, {})

    processes.stop(host.machine, guest)
    host.wait(first, "lent"), host.wait(second, "lent")
    assert drivers() == ["nvidia", "snd_hda_intel", "nvidia"]

    host.order(first, recall=True)
    host.wait(first, "closed", f"{SECOND}, of its IOMMU group, is still lent")
    assert drivers() == ["nvidia", "snd_hda_intel", "nvidia"]
    # NVIDIA's driver would hang in the kernel even on a monitor.
    monitor = processes.start(host.machine, FIRST, name="nvtop", program="/usr/bin/nvtop")
    host.order(second, recall=True)
    host.wait(second, "closed", "(nvtop)")
    processes.stop(host.machine, monitor)
    host.wait(first, "returned"), host.wait(second, "returned")
    assert drivers() == ["vfio-pci"] * 3


def test_a_card_that_never_reached_the_cluster_goes_home_without_it(host, cluster):
    plug_gpu(host.machine, FIRST)
    host.machine.plug(SECOND, Card("8086", "1234", "0200"), driver="vfio-pci")
    cluster.outage = 503
    host.tools.plan("tee", "work", *["spoil"] * 50)  # It is unbound, and then no driver takes it.
    host.start()

    host.wait(card := host.lend(FIRST), "moving", "is bound to no driver after the change")
    host.wait(host.lend(SECOND), "moving", "no driver reports it")
    host.wait(host.lend(FIRST, cluster="other"), "moving", "is a node of research")
    host.stop()
    host.tools.plan("tee")
    host.orders = {}
    host.start()
    host.agent.report()

    wait_for(lambda: all(s.step == "returned" for s in host.lending.cards if s.uuid == card), 60)
    assert [host.driver_of(address) for address in (FIRST, SECOND)] == ["vfio-pci"] * 2


def test_a_card_is_cleaned_between_two_pods_and_kept_from_them_if_that_fails(host, cluster):
    plug_gpu(host.machine, FIRST, "nvidia")
    log, broken = host.folder / "cleaned", host.folder / "broken"
    script = install(host, "scrub", f'test ! -e {broken} && echo "$1" >> {log}')
    host.start(f"[cleaning_PGPU]\nsteps = script\nscript = {script}\n")
    host.wait(card := host.lend(FIRST), "lent")
    host.kubelet.prepare(first := cluster.allocate("first", ONE))

    broken.touch()
    host.kubelet.unprepare(first)
    cluster.end(first)
    host.wait(card, "cleaning", "scrub exited with status 1")
    wait_for(lambda: not cluster.devices())
    second = cluster.allocate("second", ONE, namespace="beta")
    with pytest.raises(Refusal, match="yet to be cleaned"):
        host.kubelet.prepare(second, seconds=3)

    broken.unlink()
    host.start()
    assert host.kubelet.prepare(second)
    assert set(log.read_text().split()) == {FIRST}


def test_a_partition_gets_its_own_nodes_or_what_the_vendors_toolkit_lists(host, cluster):
    plug_gpu(host.machine, FIRST, "nvidia")
    mig.cut(host.machine, FIRST, "3g.40gb", "3g.40gb")
    host.start()
    _, device = host.discovery.discover().devices[FIRST]
    left, right = (deployable.handles[0] for deployable in device.deployables)
    gpu = mig.Gpu(host.machine, FIRST)

    host.wait(host.lend(FIRST, left.key), "lent")
    attributes = cluster.devices()[device_name(left.key)]["attributes"]
    assert attributes["profile"] == {"string": "3g.40gb"}
    devices = host.kubelet.prepare(cluster.allocate("left", device_name(left.key)))
    instance = next(i for i in gpu.state.instances if str(i.id) == left.info["gpu_instance"])
    own = {"/dev/nvidia0", *(f"/dev/{node}" for node in gpu.nodes(instance))}
    assert host.kubelet.nodes(devices) == own

    library = {"hostPath": "/usr/lib/libcuda.so.1", "containerPath": "/usr/lib/libcuda.so.1"}
    names = ("all", left.info["runtime_ids"], right.info["runtime_ids"])
    listed = {
        "cdiVersion": "0.3.0",
        "kind": "nvidia.com/gpu",
        "devices": [{"name": n, "containerEdits": {"deviceNodes": [{"path": n}]}} for n in names],
        "containerEdits": {"mounts": [library]},
    }
    install(host, "nvidia-ctk", f"echo '{json.dumps(listed)}'")
    host.wait(host.lend(FIRST, right.key), "lent")
    devices = host.kubelet.prepare(cluster.allocate("right", device_name(right.key)))
    edits = host.kubelet.edits(devices)
    assert (edits["deviceNodes"], edits["mounts"]) == ([{"path": names[2]}], [library])


def test_persistence_follows_the_card_if_the_hosts_daemon_runs(host):
    plug_gpu(host.machine, FIRST)
    write(host.machine.root / "proc/1/root/run/nvidia-persistenced/socket", "")
    (tool := host.machine.root / "usr/bin/nvidia-smi").rename(real := host.folder / "nvidia-smi")
    log = host.folder / "modes"
    install(host, tool.name, f'[ "$3" = -pm ] || exec {real} "$@"\necho "$2 $4" >> {log}')
    host.start()
    host.wait(card := host.lend(FIRST), "lent")
    host.order(card, recall=True)
    host.wait(card, "returned")

    assert log.read_text().splitlines() == [f"{FIRST} 1", f"{FIRST} 0"]


def test_a_step_that_waits_only_a_little_is_no_news_to_the_server(host, monkeypatch, caplog):
    monkeypatch.setattr("accelyard.agent.lending.lender.BRIEF_S", 3600)
    caplog.set_level("INFO")
    plug_gpu(host.machine, FIRST)
    processes.start(host.machine, FIRST, name="qemu")
    host.start()
    card = host.lend(FIRST)

    host.wait(host.lend(SECOND), "moving", "no driver reports it")
    wait_for(lambda: "(qemu)" in caplog.text, 60)
    host.agent.report()
    assert {each.uuid: each.failure for each in host.lending.cards}[card] is None


def test_the_agent_does_not_start_on_a_journal_that_it_cannot_trust(host):
    plug_gpu(host.machine, FIRST, "nvidia")
    host.start()
    host.wait(host.lend(FIRST), "lent")

    with pytest.raises(BadConfiguration, match="as the node gpu-1"):
        host.start("node_name = gpu-2")
    with pytest.raises(BadConfiguration, match="is not like 8086:0bd5=xe"):
        host.start("host_drivers = 10de:2330=../nvidia")
    (host.folder / "lending-c1/loans.json").write_text('{"cluster": "res')
    with pytest.raises(BadConfiguration, match="Cannot read the journal of loans"):
        host.start("")


def test_an_agent_that_lends_nothing_imports_nothing_of_the_driver():
    script = "import sys, accelyard.cli.commands.agent; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "accelyard.agent.loop" in modules
    heavy = {"accelyard.agent.lending.lender", "grpc", "google.protobuf", "lightkube"}
    assert not heavy & set(modules)
