"""The calls that the DRA driver makes to its cluster's API server."""

from collections.abc import Iterator
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct, field

from accelyard.config.lending import LendingSettings
from accelyard.kubernetes.client import DRA, Client
from accelyard.model.errors import Unavailable
from accelyard.model.lending.protocol import DRIVER, MAX_CLAIM_PODS, ClaimPod, PodClaim

T = TypeVar("T")
Json = dict[str, Any]
_SLICES = f"{DRA}/v1/resourceslices"


class _Metadata(Struct):
    name: str
    uid: str
    namespace: str = ""


class Allocated(Struct, rename="camel"):
    """One device that the scheduler has given to a claim."""

    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None


class _Devices(Struct):
    results: list[Allocated] = []


class _Allocation(Struct):
    devices: _Devices = field(default_factory=_Devices)


class _Consumer(Struct):
    resource: str
    name: str
    uid: str


class _ClaimStatus(Struct, rename="camel"):
    allocation: _Allocation = field(default_factory=_Allocation)
    reserved_for: list[_Consumer] = []


class Claim(Struct):
    metadata: _Metadata
    status: _ClaimStatus = field(default_factory=_ClaimStatus)

    def devices_on(self, node: str) -> list[Allocated]:
        results = self.status.allocation.devices.results
        return [each for each in results if (each.driver, each.pool) == (DRIVER, node)]

    def summary(self) -> PodClaim:
        pods = (each for each in self.status.reserved_for if each.resource == "pods")
        return PodClaim(
            uid=self.metadata.uid,
            namespace=self.metadata.namespace,
            name=self.metadata.name,
            pods=tuple(ClaimPod(name=pod.name, uid=pod.uid) for pod in pods)[:MAX_CLAIM_PODS],
        )


class _PodStatus(Struct):
    phase: str = "Pending"


class _Object(Struct):
    metadata: _Metadata


class _Pod(_Object):
    status: _PodStatus = field(default_factory=_PodStatus)


class _Details(Struct):
    kind: str = ""


class _Status(Struct):
    message: str = ""
    details: _Details = field(default_factory=_Details)


class Cluster:
    """Every call raises Unavailable unless the API server itself has answered it."""

    def __init__(self, settings: LendingSettings) -> None:
        self._settings = settings
        self._slice_name = f"{settings.node}-{DRIVER}"
        self._client: Client | None = Client(self._settings)

    def claim(self, namespace: str, name: str, uid: str) -> Claim | None:
        path = f"{DRA}/v1/namespaces/{_part(namespace)}/resourceclaims/{_part(name)}"
        claim = self._call("GET", path, Claim)
        return claim if claim and claim.metadata.uid == uid else None

    def claims(self) -> Iterator[Claim]:
        """Yield every claim as it is now, and not as a cache has it."""
        query = {"limit": "500"}
        while True:
            page = self._call("GET", f"{DRA}/v1/resourceclaims", _ClaimList, query=query)
            if page is None:
                raise Unavailable("The API server has no ResourceClaims.")
            yield from page.items or ()
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    def has_not_started(self, namespace: str, pod: ClaimPod) -> bool:
        found = self._call("GET", _pod_path(namespace, pod), _Pod)
        return bool(found and found.metadata.uid == pod.uid and found.status.phase == "Pending")

    def evict(self, namespace: str, pod: ClaimPod) -> None:
        """Evict this very pod, and no later one of its name. Its disruption budget holds."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        self._call("POST", f"{_pod_path(namespace, pod)}/eviction", msgspec.Raw, eviction)

    def publish(self, devices: list[Json]) -> None:
        """Make the node's slice list just these devices. With none, the node has no slice."""
        node, path = self._settings.node, f"{_SLICES}/{self._slice_name}"
        old = self._call("GET", path, Json)
        if not devices:
            if old:
                self._call("DELETE", path, msgspec.Raw)
            return
        if old and old["spec"].get("devices") == devices:
            return
        if not (owner := self._call("GET", f"/api/v1/nodes/{node}", _Object)):
            raise Unavailable(f"The cluster has no node {node}. Set [lending] node_name.")
        reference = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": owner.metadata.uid}
        generation = old["spec"]["pool"]["generation"] + 1 if old else 1
        new = {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceSlice",
            "metadata": {
                **(old["metadata"] if old else {"name": self._slice_name}),
                "ownerReferences": [{**reference, "controller": True}],
            },
            "spec": {
                "driver": DRIVER,
                "nodeName": node,
                "pool": {"name": node, "generation": generation, "resourceSliceCount": 1},
                "devices": devices,
            },
        }
        stored = self._call(*(("PUT", path) if old else ("POST", _SLICES)), Json, new)
        if not stored or stored["spec"].get("devices") != devices:
            raise Unavailable("The API server did not store the ResourceSlice as it was sent.")

    def _call(
        self,
        method: str,
        path: str,
        kind: type[T],
        body: Json | None = None,
        query: dict[str, str] | None = None,
    ) -> T | None:
        """Return the answer, or None if the API server says that there is no such object."""
        client = self._client = self._client or Client(self._settings)
        try:
            status, content = client.send(method, path, query or {}, body)
            if status < 300:
                return msgspec.json.decode(content, type=kind)
            refusal = msgspec.json.decode(content, type=_Status)
        except (msgspec.DecodeError, UnicodeError):
            raise Unavailable(f"The API server's answer {status} cannot be read.") from None
        # A proxy that has lost the API server answers 404 too, but names no kind of object.
        if status == 404 and refusal.details.kind:
            return None
        if status == 401:  # The kubeconfig may have new credentials by now.
            self._client = None
        raise Unavailable(f"The API server answered {status} for {path}: {refusal.message}")


class _ListVersion(Struct):
    # It is required, so that other JSON does not pass for an empty list.
    version: str = field(name="resourceVersion")
    next_page: str = field(default="", name="continue")


class _ClaimList(Struct):
    metadata: _ListVersion
    items: list[Claim] | None = None


def _pod_path(namespace: str, pod: ClaimPod) -> str:
    return f"/api/v1/namespaces/{_part(namespace)}/pods/{_part(pod.name)}"


def _part(name: str) -> str:
    return quote(name, safe="")
