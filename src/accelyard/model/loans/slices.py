"""Compare a host's lent cards with what its cluster shows of them."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from accelyard.model.kubernetes.clusters import SeenSlice
from accelyard.model.lending.protocol import Step, device_name
from accelyard.model.loans.records import LentCard

_SAME_NAME = "Check that [lending] cluster, node_name and kubeconfig name this cluster and node."


class Mismatch(NamedTuple):
    # The device's name in the slice.
    name: str
    problem: str
    remedy: str


def compare(
    cards: Sequence[LentCard], seen: SeenSlice, unsettled: Collection[str] = ()
) -> Iterator[Mismatch]:
    """Yield each difference, but none for the `unsettled` names, which may yet change."""
    lent = {device_name(card.handle_key): card for card in cards}
    for name in sorted({*lent, *seen.devices, *seen.claims}.difference(unsettled)):
        card, allocated = lent.get(name), seen.claims.get(name, ())
        is_open = bool(card and card.step not in (None, Step.CLOSED, Step.RETURNED))
        if name in seen.devices and not (card and is_open and not card.recalled_at):
            problem = "The node's ResourceSlice offers it, though it is not lent, or is recalled."
            yield Mismatch(name, problem, "Start the host's agent, or delete the ResourceSlice.")
        elif card and card.step == Step.LENT and not card.recalled_at and name not in seen.devices:
            yield Mismatch(name, "It is lent, and not in the node's ResourceSlice.", _SAME_NAME)
        if allocated and not is_open:
            problem = f"It is not lent, yet {', '.join(allocated)} has been allocated it."
            yield Mismatch(name, problem, "Delete that ResourceClaim and its pods.")
        elif len(allocated) > 1:
            problem = f"It is allocated to {' and '.join(allocated)}. Only one gets it."
            yield Mismatch(name, problem, "Delete the pod that has not started.")
        for claim in card.pod_claims if card else ():
            if claim.prepared and (own := f"{claim.namespace}/{claim.name}") not in allocated:
                problem = f"It is prepared for {own}, which the cluster does not show on it."
                yield Mismatch(name, problem, "End what is left of that claim's pods on the node.")
