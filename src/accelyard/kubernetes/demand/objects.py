"""What we read of a pod that waits, of its claims, and of the nodes that might take it."""

from collections.abc import Mapping

from msgspec import Struct

from accelyard.kubernetes.objects import Meta, PodClaim, Requirement


class _Object(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Taint(_Object, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class Toleration(Taint, frozen=True):
    operator: str = "Equal"

    def bears(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class NodeSpec(_Object, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Node(_Object, frozen=True):
    metadata: Meta
    spec: NodeSpec = NodeSpec()


class Term(_Object, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, node: Meta) -> bool:
        results = [_holds(each, node.labels) for each in self.match_expressions]
        results += [_holds(each, {"metadata.name": node.name}) for each in self.match_fields]
        return bool(results) and all(results)


class Terms(_Object, frozen=True):
    node_selector_terms: tuple[Term, ...] = ()


class NodeAffinity(_Object, frozen=True):
    required_during_scheduling_ignored_during_execution: Terms | None = None


class Affinity(_Object, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()


class PodSpec(_Object, frozen=True):
    priority: int = 0
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()


class Condition(_Object, frozen=True):
    type: str = ""
    reason: str = ""
    message: str = ""


class PodStatus(_Object, frozen=True):
    conditions: tuple[Condition, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()


class Pod(_Object, frozen=True):
    metadata: Meta
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    def claim_names(self) -> list[str]:
        """A claim that was made from a template is named only in the status."""
        claims = (*self.spec.resource_claims, *self.status.resource_claim_statuses)
        return [claim.resource_claim_name for claim in claims if claim.resource_claim_name]

    def may_run_on(self, node: Node) -> bool:
        spec, affinity = self.spec, self.spec.affinity.node_affinity
        required = affinity.required_during_scheduling_ignored_during_execution
        barring = (taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
        return (
            not node.spec.unschedulable
            and spec.node_selector.items() <= node.metadata.labels.items()
            and all(any(each.bears(taint) for each in spec.tolerations) for taint in barring)
            and (
                not required or any(t.matches(node.metadata) for t in required.node_selector_terms)
            )
        )


class Cel(_Object, frozen=True):
    expression: str = ""


class Selector(_Object, frozen=True):
    cel: Cel = Cel()


class Choice(_Object, frozen=True):
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    # It is left out with `allocationMode: All`, for which one card is enough.
    count: int = 1
    admin_access: bool | None = None


class DeviceRequest(_Object, frozen=True):
    exactly: Choice | None = None
    first_available: tuple[Choice, ...] = ()


class Devices(_Object, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()


class ClaimSpec(_Object, frozen=True):
    devices: Devices = Devices()


class ClaimStatus(_Object, frozen=True):
    allocation: _Object | None = None


class Claim(_Object, frozen=True):
    metadata: Meta
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


def _holds(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement.key)
    match requirement.operator:
        case "In" | "NotIn":
            return (value in requirement.values) == (requirement.operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (requirement.operator == "Exists")
    try:
        difference = int(value or "") - int(requirement.values[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if requirement.operator == "Gt" else difference < 0
