"""VMs and pods that use cards, and tell the checker of it."""

import itertools
import shutil
from contextlib import contextmanager, suppress
from time import sleep

import grpc

from accelyard.simulation.machine import write
from oslab import LabError
from oslab.client import ApiError
from oslab.layout import IMAGE_ID
from tests.integration.lending.fleet import PATIENCE_S
from tests.support import dra_objects
from tests.support.cloud import new_uuid
from tests.support.dra_objects import claim_path, pod_path
from tests.support.kubelet import Refusal
from tests.support.waiting import wait_for

_PROCESS_IDS = itertools.count(10_000)


def flavor(fleet, cards=1):
    name, call = f"gpu-{new_uuid()}", fleet.admin.call
    profile = {"name": name, "groups": [{"resources:PGPU": "1"}] * cards}
    call("accelerator", "POST", "/device_profiles", [profile])
    sizes = {"id": name, "name": name, "vcpus": 1, "ram": 128, "disk": 1}
    call("compute", "POST", "/flavors", {"flavor": sizes})
    specs = {"extra_specs": {"accel:device_profile": name}}
    call("compute", "POST", f"/flavors/{name}/os-extra_specs", specs)
    return name


@contextmanager
def vm(fleet, flavor_name, host=None):
    """Yields the VM's card, or None if Nova has failed to build it.

    Its card is never shown as open, so that the agent's look at that hides no fault of the ledger.
    """
    admin, name = fleet.admin, new_uuid()
    wanted = {"name": name, "flavorRef": flavor_name, "imageRef": IMAGE_ID, "networks": "none"}

    def found():
        return admin.get("compute", f"/servers/detail?name={name}")["servers"]

    try:
        admin.call(
            "compute", "POST", "/servers", {"server": wanted | ({"host": host} if host else {})}
        )
    except ApiError:  # Nova asks for the device profile, and the server may be away.
        yield None
        return
    wait_for(lambda: sleep(1.5) or found()[0]["status"] != "BUILD", PATIENCE_S)
    (server,) = found()
    try:
        if server["status"] == "ACTIVE":
            card = _card_of(fleet, server["id"])
            with fleet.checker.using(card, f"the VM {name}", "vfio-pci"):
                yield card
        else:
            yield None
    finally:
        admin.call("compute", "DELETE", f"/servers/{server['id']}")
        wait_for(lambda: sleep(1.5) or not found(), PATIENCE_S)


def _card_of(fleet, instance):
    """As nova-compute reads it."""

    def requests():
        with suppress(ApiError):
            return fleet.admin.get("accelerator", f"/accelerator_requests?instance={instance}")

    (arq,) = wait_for(requests, PATIENCE_S)["arqs"]
    return arq["hostname"], "{domain}:{bus}:{device}.{function}".format(**arq["attach_handle_info"])


class Pod:
    """The real scheduler places it. This stands in for its kubelet and the controller manager."""

    def __init__(self, fleet, selector="true"):
        self._fleet, self._api = fleet, fleet.api
        self.name = f"pod-{new_uuid()}"
        dra_objects.start_pod(self._api, self.name, selector)

    def node(self):
        return self._api.get(pod_path(self.name))["spec"].get("nodeName")

    def is_evicted(self):
        return "deletionTimestamp" in self._api.get(pod_path(self.name))["metadata"]

    @contextmanager
    def running(self):
        """Yields its card, or None if the driver refuses it. It must have its node by now."""
        node, claim = self.node(), self._api.get(claim_path(self.name))
        host, uid = self._fleet.hosts[node], claim["status"]["reservedFor"][0]["uid"]
        process = host.machine.root / f"proc/{next(_PROCESS_IDS)}"
        try:
            (device,) = _answer(host.kubelet.prepare, claim)
        except Refusal as refusal:
            self.refusal, device = str(refusal), None
        try:
            if device:
                card = node, "{1}:{2}:{3}.{4}".format(*device.device_name.split("-"))
                write(process / "cgroup", f"0::/kubepods/pod{uid}/main")
                self._api.send(
                    "PATCH", f"{pod_path(self.name)}/status", {"status": {"phase": "Running"}}
                )
                with self._fleet.checker.using(card, self.name, host.pods_driver):
                    yield card
            else:
                yield None
        finally:
            shutil.rmtree(process, ignore_errors=True)
            _answer(host.kubelet.unprepare, claim)
            self.delete()

    def delete(self):
        """At once, as `kubectl delete --force` does. The scheduler may be writing to its claim."""
        claim = claim_path(self.name)
        for call in (
            ("DELETE", f"{pod_path(self.name)}?gracePeriodSeconds=0"),
            ("DELETE", claim),
            ("PATCH", claim, {"metadata": {"finalizers": None}}),
        ):
            try:
                self._api.send(*call)
            except LabError as error:
                if ": 404 " not in str(error):
                    raise


def _answer(ask, claim):
    """Ask again while the agent is away, as the kubelet does."""

    def answered():
        with suppress(grpc.RpcError):
            return [ask(claim)]

    return wait_for(answered, PATIENCE_S)[0]
