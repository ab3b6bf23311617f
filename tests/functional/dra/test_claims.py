"""What the kubelet gets, whatever it asks and whenever."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from accelyard.simulation import kernel_drivers, processes
from accelyard.simulation.machine import write
from tests.support.kubelet import Refusal
from tests.support.lender import NODE, plug_gpu
from tests.support.waiting import wait_for

FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"
ONE, TWO = "pci-0000-01-00-0", "pci-0000-02-00-0"


def renamed(claim, **metadata):
    return {"metadata": claim["metadata"] | metadata}


def test_a_card_goes_from_vfio_to_a_pod_and_back(host, cluster):
    plug_gpu(host.machine, FIRST)
    plug_gpu(host.machine, SECOND)
    write(host.machine.root / "dev/nvidiactl", "")
    plugin = host.start()
    assert (plugin.type, plugin.name) == ("DRAPlugin", "accelyard.io")
    assert list(plugin.supported_versions) == ["v1.DRAPlugin"]

    card = host.lend(SECOND, linked_set=1)
    host.wait(card, "lent")
    assert (host.driver_of(FIRST), host.driver_of(SECOND)) == ("vfio-pci", "nvidia")
    (device,) = cluster.devices().values()
    assert device["name"] == TWO
    assert device["attributes"]["pciAddress"] == {"string": SECOND}
    assert device["attributes"]["shortModel"] == {"string": "h100"}
    assert device["attributes"]["linkedSet"] == {"int": 1}
    assert device["capacity"] == {"memory": {"value": "81559Mi"}}
    cluster.wipe_slice()  # As the kubelet does when it starts.
    wait_for(cluster.devices)
    # It is bound again behind the agent's back, and gets another node.
    write(host.machine.root / f"proc/driver/nvidia/gpus/{SECOND}/information", "Device Minor: 5")
    kernel_drivers.give_to(host.machine, SECOND, "vfio-pci")

    claim = cluster.allocate("train", TWO)
    (given,) = devices = host.kubelet.prepare(claim)
    assert (list(given.request_names), given.pool_name, given.device_name) == (["gpu"], NODE, TWO)
    assert host.kubelet.nodes(devices) == {"/dev/nvidia5", "/dev/nvidiactl"}

    host.order(card, recall=True)
    (waited_for,) = host.wait(card, "recalling").claims
    assert (waited_for.namespace, waited_for.prepared) == ("alpha", True)
    assert [pod.name for pod in waited_for.pods] == ["train"]
    cluster.wait_for_listings()
    assert (cluster.devices(), cluster.evicted, host.driver_of(SECOND)) == ({}, [], "nvidia")

    write(lock := host.machine.root / f"proc/driver/nvidia/gpus/{SECOND}/unbindLock", 0)
    host.kubelet.unprepare(claim)
    cluster.end(claim)
    host.wait(card, "returned")
    assert (host.driver_of(SECOND), lock.read_text()) == ("vfio-pci", "1\n")
    assert list(host.kubelet.cdi_folder.iterdir()) == []
    host.orders.clear()
    host.agent.report()
    wait_for(lambda: not host.lending.cards)


def test_forged_and_repeated_calls_make_no_second_holder(host, cluster):
    for address in (FIRST, SECOND):
        plug_gpu(host.machine, address, "nvidia")
    host.start()
    first, second = host.lend(FIRST), host.lend(SECOND)
    host.wait(first, "lent"), host.wait(second, "lent")
    rivals = [cluster.allocate(f"rival-{number}", ONE) for number in range(6)]

    def attempt(claim):
        try:
            return host.kubelet.prepare(claim)
        except Refusal as refusal:
            return str(refusal)

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(attempt, rivals))
    assert answers.count(f"{ONE} is still prepared for another claim.") == 5
    ((holder, devices),) = [p for p in zip(rivals, answers, strict=True) if isinstance(p[1], list)]
    assert host.kubelet.prepare(holder) == devices

    unreserved = cluster.allocate("unreserved", TWO)
    del unreserved["status"]["reservedFor"]
    for claim, reason in [
        (renamed(cluster.allocate("real", TWO), uid=str(uuid.uuid4())), "with that UID"),
        (renamed(holder, namespace="beta"), "another claim's"),
        (renamed(holder, uid="../../etc/cdi/x"), "not the namespace, name and UID"),
        (renamed(unreserved, name="../../secrets/x"), "not the namespace, name and UID"),
        (cluster.allocate("elsewhere", TWO, pool="gpu-2"), "not been given a card of the node"),
        (cluster.allocate("foreign", TWO, driver="gpu.nvidia.com"), "not been given a card"),
        (cluster.allocate("monitor", TWO, adminAccess=True), "admin access"),
        (unreserved, "reserved for no pod"),
        (cluster.allocate("both", TWO, ONE), "prepared for another claim"),
    ]:
        assert reason in attempt(claim)
        if claim["metadata"]["uid"] != holder["metadata"]["uid"]:
            host.kubelet.unprepare(claim)
    assert len(list(host.kubelet.cdi_folder.iterdir())) == 1

    # A call that says the pod has gone does not free a card that the pod could still open.
    pid, heir = host.run_pod(holder), cluster.allocate("heir", ONE)
    host.kubelet.unprepare(holder)
    host.wait(first, "cleaning", "still has a process")
    with pytest.raises(Refusal, match="yet to be cleaned"):
        host.kubelet.prepare(heir, seconds=3)
    assert host.kubelet.prepare(holder) == devices
    processes.stop(host.machine, pid)
    host.kubelet.unprepare(holder)
    assert host.kubelet.prepare(heir)

    pid, wanting = processes.start(host.machine, SECOND), cluster.allocate("wanting", TWO)
    assert attempt(wanting) == f"A program on the node has {TWO} open."
    processes.stop(host.machine, pid)
    host.order(second, fault="Xid 79")
    assert attempt(wanting) == f"{TWO} is unhealthy: Xid 79"
    assert host.kubelet.health() == {ONE: True, TWO: False}
    wait_for(lambda: list(cluster.devices()) == [ONE])
    assert cluster.evicted == []


def test_pods_keep_their_cards_through_outages_a_restart_and_a_boot(host, cluster):
    plug_gpu(host.machine, FIRST)
    host.start()
    host.wait(card := host.lend(FIRST), "lent")

    host.server_is_up = False
    host.start()
    claim = cluster.allocate("train", ONE)
    devices = host.kubelet.prepare(claim)

    host.kubelet.unprepare(claim)
    assert host.kubelet.prepare(claim) == devices

    cluster.outage = 404
    host.stop()
    kernel_drivers.give_to(host.machine, FIRST, "vfio-pci")
    write(host.machine.root / "proc/sys/kernel/random/boot_id", uuid.uuid4())
    next(host.kubelet.cdi_folder.iterdir()).unlink()
    host.start()
    assert host.kubelet.prepare(claim) == devices
    assert (host.kubelet.nodes(devices), host.driver_of(FIRST)) == ({"/dev/nvidia0"}, "nvidia")

    # The server has lost the loan, the kubelet never says that the pod has gone, and the cluster
    # is silent. Only when the cluster and the host both say so does the card go home.
    host.server_is_up = True
    host.orders.clear()
    pid = host.run_pod(claim)
    cluster.end(claim)
    host.agent.report()
    host.wait(card, "recalling", check=lambda _: "answered 404" in (host.lending.failure or ""))
    (use,) = host.uses
    assert (use.claim.name, use.began < use.ended) == ("train", True)
    host.wait(card, "recalling", check=lambda status: not status.uses)
    cluster.outage = None
    cluster.wait_for_listings()
    assert host.wait(card, "recalling").claims[0].prepared
    processes.stop(host.machine, pid)
    wait_for(lambda: not host.lending.cards or host.lending.cards[0].step == "returned")
    assert host.driver_of(FIRST) == "vfio-pci"


def test_a_recall_honours_what_was_allocated_and_evicts_only_when_told_or_too_late(
    host, cluster, monkeypatch
):
    plug_gpu(host.machine, FIRST, "nvidia")
    host.start()
    host.wait(card := host.lend(FIRST), "lent")
    claim = cluster.allocate("train", ONE)

    host.order(card, recall=True)
    assert not host.wait(card, "recalling", check=lambda status: status.claims).claims[0].prepared
    host.order(card, recall=False)  # That cannot be undone.
    assert host.kubelet.prepare(claim)
    assert (cluster.evicted, cluster.devices()) == ([], {})

    cluster.protected.add("train")
    host.order(card, recall=True, evict=True)
    host.wait(card, "recalling", "disruption budget")
    cluster.protected.clear()
    wait_for(lambda: "train" in cluster.evicted)
    host.kubelet.unprepare(claim)
    cluster.end(claim)
    host.wait(card, "returned")

    cluster.evicted.clear()
    for late in (cluster.allocate("old", ONE, phase="Running"), cluster.allocate("late", ONE)):
        with pytest.raises(Refusal, match="no longer lent"):
            host.kubelet.prepare(late)
    assert wait_for(lambda: cluster.evicted) == ["late"]
    assert host.tools.changes() == []

    # No kubelet asks for these, so only the agent's own watch finds them.
    monkeypatch.setattr("accelyard.agent.lending.late.STUCK_S", 0)
    cluster.protected.add("guarded")
    cluster.allocate("guarded", ONE), cluster.allocate("unasked", ONE)
    wait_for(lambda: len(host.lending.late) == 4, 60)
    assert cluster.evicted == ["late", "unasked"] and host.lending.failure is None
    stuck = {each.claim.name: each.stuck for each in host.lending.late}
    assert "disruption budget" in stuck["guarded"]


def test_a_claim_whose_end_was_missed_gets_the_card_that_it_has_now(host, cluster):
    for address in (FIRST, SECOND):
        plug_gpu(host.machine, address, "nvidia")
    host.start()
    first, second = host.lend(FIRST), host.lend(SECOND)
    host.wait(first, "lent"), host.wait(second, "lent")
    host.kubelet.prepare(old := cluster.allocate("train", ONE))
    pid = host.run_pod(old)  # Its pod is deleted by force, and runs on.

    (given,) = host.kubelet.prepare(new := cluster.allocate_again(old, TWO))
    assert (given.device_name, host.kubelet.nodes([given])) == (TWO, {"/dev/nvidia1"})
    host.wait(first, "cleaning", "still has a process")
    processes.stop(host.machine, pid)
    host.wait(first, "lent")

    # Here it has the same card again, which both of its pods can then open.
    pid = host.run_pod(new)
    last = cluster.allocate_again(new, TWO)
    assert host.kubelet.prepare(last) == [given]
    host.kubelet.unprepare(last)
    host.wait(second, "cleaning", "still has a process")


def test_a_recall_does_not_wait_for_a_pod_that_its_faulty_card_would_refuse(host, cluster):
    plug_gpu(host.machine, FIRST, "nvidia")
    host.start()
    host.wait(card := host.lend(FIRST), "lent")
    cluster.allocate("train", ONE)

    host.order(card, recall=True, fault="Xid 79")
    host.wait(card, "returned")
    assert wait_for(lambda: cluster.evicted, 60) == ["train"]
