"""A pod keeps its card, and keeps it alone, when the agent has lost what it knew."""

import subprocess
import uuid
from pathlib import Path

import pytest

from accelyard.simulation import kernel_drivers, processes
from accelyard.simulation.machine import write
from tests.support.kubelet import Refusal
from tests.support.lender import plug_gpu
from tests.support.waiting import wait_for

FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"
ONE, TWO = "pci-0000-01-00-0", "pci-0000-02-00-0"
BOOT_ID = "proc/sys/kernel/random/boot_id"


@pytest.mark.parametrize("loss", ["journal", "newest journal", "journal and copy"])
def test_a_recall_waits_for_a_pod_that_the_journal_has_lost(host, cluster, loss):
    plug_gpu(host.machine, FIRST)
    host.start()
    host.wait(card := host.lend(FIRST), "lent")
    older = (journal := host.folder / "lending-c1/loans.json").read_text()
    devices = host.kubelet.prepare(claim := cluster.allocate("train", ONE))
    pid = host.run_pod(claim)

    host.lose_journal(and_copy=loss == "journal and copy")
    if loss == "newest journal":
        write(journal, older)
    host.order(card, recall=True, acknowledged=True)
    host.start(), host.agent.report()
    cluster.wait_for_listings()
    assert host.wait(card, "recalling", check=lambda status: status.claims).claims[0].prepared
    assert host.kubelet.nodes(devices) == {"/dev/nvidia0"}
    with pytest.raises(Refusal, match="prepared for another claim"):
        host.kubelet.prepare(rival := cluster.allocate("rival", ONE))

    cluster.end(rival), cluster.end(claim), cluster.wait_for_listings()
    host.wait(card, "recalling")
    processes.stop(host.machine, pid)
    host.wait(card, "returned")
    assert host.driver_of(FIRST) == ("nvidia" if loss == "journal and copy" else "vfio-pci")
    assert cluster.evicted == []


def test_without_lending_a_card_is_in_use_until_its_pod_has_gone(host, cluster):
    for address in (FIRST, SECOND):
        plug_gpu(host.machine, address)
    host.start()
    first, second = host.lend(FIRST), host.lend(SECOND)
    host.wait(first, "lent"), host.wait(second, "lent")
    running, unstarted = cluster.allocate("train", ONE), cluster.allocate("next", TWO)
    host.kubelet.prepare(running)
    devices, pid = host.kubelet.prepare(unstarted), host.run_pod(running)

    host.start(lends=False)
    assert list(host.guests) == [FIRST] and "alpha/train" in host.discovery.users()[FIRST]
    assert [ONE in file.name for file in host.kubelet.cdi_folder.iterdir()] == [True]
    processes.stop(host.machine, pid)
    host.agent.report()
    assert (host.guests, list(host.kubelet.cdi_folder.iterdir())) == ({}, [])

    # One loan was ended by force, and its card has another holder by now. The other goes on.
    del host.orders[first]
    cluster.end(running)
    host.start(), host.agent.report()
    host.wait(second, "lent")
    assert [card.uuid for card in host.lending.cards] == [second]
    assert (host.driver_of(FIRST), host.kubelet.nodes(devices)) == ("nvidia", {"/dev/nvidia1"})


def test_a_cdi_file_from_an_earlier_boot_starts_no_container(host, cluster):
    def may_start(devices):
        (hook,) = host.kubelet.edits(devices)["hooks"]
        return not subprocess.run(hook["args"], executable=hook["path"], check=False).returncode

    plug_gpu(host.machine, FIRST)
    write(host.machine.root / BOOT_ID, uuid.uuid4())
    host.start()
    host.wait(card := host.lend(FIRST), "lent")
    devices = host.kubelet.prepare(cluster.allocate("train", ONE))

    host.stop()
    write(host.machine.root / BOOT_ID, Path("/", BOOT_ID).read_text().strip())
    kernel_drivers.give_to(host.machine, FIRST, "vfio-pci")
    assert not may_start(devices)
    guest = processes.start(host.machine, FIRST, name="qemu")
    host.start()
    host.wait(card, "moving", "qemu")
    wait_for(lambda: not list(host.kubelet.cdi_folder.iterdir()))
    processes.stop(host.machine, guest)
    wait_for(lambda: list(host.kubelet.cdi_folder.glob("*.json")), 60)
    assert may_start(devices)
