"""Hosts whose cards are cut, and claims on their partitions."""

from accelyard.simulation import cards, mig, processes
from accelyard.simulation.machine import H100
from accelyard.simulation.tools import nvidia_smi
from tests.support.cloud import CLAIMS
from tests.support.hardware import address
from tests.support.layouts import install_nvidia_smi


def cut_host(cloud, *layouts, name="a"):
    """A host with an H100 for each list of MIG profiles. An empty list leaves the card whole."""
    host = cloud.add_host(name)
    install_nvidia_smi(host)
    for bus, profiles in enumerate(layouts, 1):
        cards.nvidia(host.machine, address(bus), H100)
        if profiles:
            mig.cut(host.machine, address(bus), *profiles)
    report = host.report

    def report_quickly():
        nvidia_smi.prepare(host.tools, {})
        report()

    host.report = report_quickly
    host.report()
    cloud.settle()
    return host


def ask(cloud, *, by=None, **need):
    return (by or cloud.admin).call("POST", CLAIMS, need)


def held(response):
    """Each card's address, with the name of the partition that the claim has of it."""
    assert response.ok, response.text
    return [
        (card["address"], card["partition"] and card["partition"]["model"])
        for card in response.json()["cards"]
    ]


def release(cloud, claim):
    assert cloud.admin.call("DELETE", f"{CLAIMS}/{claim['uuid']}").ok
    cloud.settle()


def partition_states(cloud, host, bus=1):
    listed = sorted(cloud.device(host, bus)["partitions"], key=lambda part: part["start"])
    return [part["state"] for part in listed]


def run_on(host, claim):
    """Start a program on the claim's MIG instance, and return its process id."""
    (card,) = claim["cards"]
    gpu = mig.Gpu(host.machine, card["address"])
    (instance,) = (made for made in gpu.state.instances if [made.uuid] == card["runtime_ids"])
    return processes.start(host.machine, card["address"], nodes=gpu.nodes(instance))
