"""The tests' fake Kubernetes API and kubelet, for each host. The DRA driver is the real one."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc

from chaos.hardware import CARDS, HOST_DRIVERS, HOSTS
from chaos.history import History, Pod
from cybench.api import new_uuid
from tests.support.dra_cluster import DraCluster
from tests.support.kubelet import Kubelet, Refusal

NAME = "research"
LOOK_S = 0.2
PREPARE_S = 3


class Cluster:
    def __init__(self, history: History) -> None:
        self._history = history
        self._apis = {host: DraCluster(host) for host in HOSTS}
        self._kubelets = {host: Kubelet() for host in HOSTS}
        self._closed = threading.Event()
        for host in HOSTS:
            threading.Thread(target=self._keep_registering, args=(host,), daemon=True).start()

    def options(self, host: str, folder: Path) -> str:
        """Return the `[lending]` section for a host's agent."""
        kubeconfig = self._apis[host].write_kubeconfig(folder / f"{host}.kubeconfig", token="chaos")
        return (
            f"[lending]\ncluster = {NAME}\nnode_name = {host}\nkubeconfig = {kubeconfig}\n"
            f"recall_delay = 0\nhost_drivers = {HOST_DRIVERS}\n{self._kubelets[host].options()}"
        )

    def set_outage(self, status: int | None) -> None:
        for api in self._apis.values():
            api.outage = status

    def published(self, loan: str) -> list[tuple[str, str]]:
        """Return the host and the name of each of a loan's devices in the ResourceSlices."""
        return [
            (host, name)
            for host, api in self._apis.items()
            for name, device in api.devices().items()
            if device["attributes"]["loan"]["string"] == loan
        ]

    @contextmanager
    def pod(self, loan: str, host: str, device: str) -> Iterator[bool]:
        """Schedule a pod onto a lent device, and say whether the driver let it start."""
        api, kubelet, start = self._apis[host], self._kubelets[host], None
        claim = api.allocate(f"pod-{new_uuid()}", device)
        with suppress(Refusal, grpc.RpcError):
            kubelet.prepare(claim, PREPARE_S)
            start = time.time()
        try:
            yield start is not None
        finally:
            if start:
                self._history.add(Pod(handle_of(host, device), loan, start, time.time()))
            # If the agent is away, it finds by itself that the claim is over.
            with suppress(Refusal, grpc.RpcError):
                kubelet.unprepare(claim)
            api.end(claim)

    def close(self) -> None:
        self._closed.set()
        for fake in (*self._apis.values(), *self._kubelets.values()):
            fake.close()

    def _keep_registering(self, host: str) -> None:
        """Register the driver whenever its socket is new, as the kubelet does."""
        kubelet, known = self._kubelets[host], None
        while not self._closed.wait(LOOK_S):
            with suppress(OSError, AssertionError, grpc.RpcError):  # The agent was killed again.
                for socket in kubelet.folder.glob("plugins_registry/*.sock"):
                    if (made := socket.stat().st_ctime_ns) != known:
                        kubelet.register()
                        known = made


def handle_of(host: str, device: str) -> str:
    """Return the handle of a device in a slice, whose name has its address and its profile."""
    handles = (h for c in CARDS.values() if c.host == host for h in (c.handle, *c.parts))
    labels = {
        handle.split()[1].translate(str.maketrans(":./", "---")): handle for handle in handles
    }
    return labels[max((label for label in labels if label in device), key=len)]
