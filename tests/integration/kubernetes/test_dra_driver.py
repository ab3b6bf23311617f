"""The agent's DRA driver, with a real API server and scheduler, and only the rights it lists."""

from contextlib import closing

import pytest

from accelyard.simulation import mig
from kubelab import client
from tests.support import dra_objects
from tests.support.dra_objects import claim_path, pod_path
from tests.support.kubelet import Refusal
from tests.support.lender import NODE, LendingHost, plug_gpu
from tests.support.waiting import wait_for

WHOLE, CUT = "0000:01:00.0", "0000:02:00.0"
ROOM = {"cpu": "8", "memory": "8Gi", "pods": "10"}
WHOLE_H100 = (
    'device.attributes["accelyard.io"].shortModel == "h100" && '
    'device.capacity["accelyard.io"].memory.compareTo(quantity("70Gi")) >= 0'
)


def test_the_scheduler_gives_a_published_card_to_a_pod_and_a_recall_evicts_it(second_lab, tmp_path):
    api = second_lab.api
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}}
    node["status"] = {"capacity": ROOM, "allocatable": ROOM}
    for item in (node, dra_objects.DEVICE_CLASS, *dra_objects.agents_rights("reader")):
        client.create(api, item)

    def is_evicted(name):
        return "deletionTimestamp" in api.get(pod_path(name))["metadata"]

    with closing(LendingHost(tmp_path, second_lab.env["LAB_READER_KUBECONFIG"])) as host:
        plug_gpu(host.machine, WHOLE)
        plug_gpu(host.machine, CUT, "nvidia")
        mig.cut(host.machine, CUT, "3g.40gb")
        host.start()
        _, cut = host.discovery.discover().devices[CUT]
        whole, part = host.lend(WHOLE, linked_set=1), host.lend(CUT, cut.handle_keys()[0])
        host.wait(whole, "lent"), host.wait(part, "lent")
        (published,) = dra_objects.slices(api)
        assert published["metadata"]["ownerReferences"][0]["name"] == NODE
        api.send("DELETE", f"{dra_objects.DRA}/resourceslices/{published['metadata']['name']}")

        dra_objects.start_pod(api, "train", WHOLE_H100)
        wait_for(lambda: api.get(pod_path("train"))["spec"].get("nodeName") == NODE, 90)
        claim = api.get(claim_path("train"))
        assert host.kubelet.nodes(host.kubelet.prepare(claim)) == {"/dev/nvidia0"}
        with pytest.raises(Refusal, match="has no ResourceClaim"):
            host.kubelet.prepare({"metadata": claim["metadata"] | {"name": "x", "uid": whole}})

        host.order(whole, recall=True)
        host.wait(whole, "recalling")
        wait_for(lambda: len(dra_objects.slices(api)[0]["spec"]["devices"]) == 1)
        assert not is_evicted("train")
        host.order(whole, evict=True)
        wait_for(lambda: is_evicted("train"))
        api.send("DELETE", pod_path("train") + "?gracePeriodSeconds=0")
        dra_objects.delete_claim(api, "train")
        host.order(part, recall=True)
        host.wait(whole, "returned"), host.wait(part, "returned")
        assert (dra_objects.slices(api), host.driver_of(WHOLE)) == ([], "vfio-pci")
