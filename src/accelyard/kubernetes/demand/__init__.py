"""Find the pods that cannot be scheduled for want of our cards. It needs only the right to list."""

from collections.abc import Collection, Iterator
from contextlib import closing
from typing import TypeVar

from accelyard.config.clusters import ClusterSettings
from accelyard.kubernetes.client import DRA, Client
from accelyard.kubernetes.demand import selectors
from accelyard.kubernetes.demand.objects import Claim, Node, Pod
from accelyard.model.lending.protocol import DRIVER
from accelyard.model.loans.on_demand import PendingPod, Request

T = TypeVar("T")
MAX_PODS = 500
# The scheduler says this of a node that has passed its other filters, such as that for CPU.
_LACKS_DEVICES = "cannot allocate all claims"
_UNBOUND = {"fieldSelector": "spec.nodeName=,status.phase=Pending"}


def pending_pods(settings: ClusterSettings, nodes: Collection[str]) -> list[PendingPod]:
    """Return them in the scheduler's order, each with those of these nodes that it may run on."""
    with closing(Client(settings)) as client:
        pods = [pod for pod in _all(client, "/api/v1/pods", _UNBOUND, Pod) if _lacks_devices(pod)]
        if not pods:
            return []
        claims = _all(client, f"{DRA}/v1/resourceclaims", {}, Claim)
        by_name = {(claim.metadata.namespace, claim.metadata.name): claim for claim in claims}
        ours = [n for n in _all(client, "/api/v1/nodes", {}, Node) if n.metadata.name in nodes]
    pods.sort(key=lambda pod: (-pod.spec.priority, pod.metadata.creation_timestamp or ""))
    found = []
    for pod in pods:
        # Pods that share a claim share its cards, so only the first of them asks for any.
        its = (by_name.pop((pod.metadata.namespace, name), None) for name in pod.claim_names())
        asked = [request for claim in its if claim for request in _requests(claim)]
        if asked:
            found.append(
                PendingPod(
                    uid=pod.metadata.uid,
                    name=f"{pod.metadata.namespace}/{pod.metadata.name}",
                    requests=tuple(filter(None, asked)) if all(asked) else None,
                    nodes=frozenset(node.metadata.name for node in ours if pod.may_run_on(node)),
                )
            )
        if len(found) == MAX_PODS:
            break
    return found


def _all(client: Client, path: str, query: dict[str, str], kind: type[T]) -> Iterator[T]:
    return (item for page, _ in client.pages(path, query, kind) for item in page)


def _lacks_devices(pod: Pod) -> bool:
    return any(
        (condition.type, condition.reason) == ("PodScheduled", "Unschedulable")
        and _LACKS_DEVICES in condition.message
        for condition in pod.status.conditions
    )


def _requests(claim: Claim) -> Iterator[Request | None]:
    if claim.status.allocation is not None:
        return
    for request in claim.spec.devices.requests:
        choices = [request.exactly] if request.exactly else request.first_available
        ours = (each for each in choices if each.device_class_name == DRIVER)
        if (first := next(ours, None)) and not first.admin_access:
            expressions = [selector.cel.expression for selector in first.selectors]
            yield selectors.parse(max(first.count, 1), expressions)
