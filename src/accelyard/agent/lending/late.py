"""Watch for claims that were allocated a card after it had gone home.

The kubelet is refused such a claim, and its pod would stay on this node for good.
"""

import logging
import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from accelyard.agent.lending.cluster import Cluster
from accelyard.agent.lending.ledger import Ledger
from accelyard.drivers.tools import explain
from accelyard.model.errors import Unavailable
from accelyard.model.lending.protocol import MAX_LATE_CLAIMS, LateClaim, PodClaim

LOG = logging.getLogger(__name__)
# After a recall it looks this soon, and then ever more seldom.
FIRST_S, LAST_S = 5, 600
# A claim that is still allocated after this long is stuck.
STUCK_S = 60


class LateClaims:
    def __init__(self, ledger: Ledger, cluster: Cluster) -> None:
        self._ledger, self._cluster = ledger, cluster
        self._stirred_at = float("-inf")
        # By the claims' UIDs.
        self._seen_at: dict[str, float] = {}
        self._evicted: set[tuple[str, str]] = set()
        self.due_at = 0.0
        self.found: tuple[LateClaim, ...] = ()

    def look(self, allocated: Mapping[str, Sequence[PodClaim]], *, recalling: bool) -> None:
        """Evict the pods that will never start. `allocated` has each device's claims, by name."""
        now = time.monotonic()
        late = {
            claim.uid: LateClaim(device=name, claim=claim)
            for name, claims in sorted(allocated.items())
            for claim in claims
            if self._is_late(name, claim)
        }
        self._seen_at = {uid: self._seen_at.get(uid, now) for uid in late}
        self._evicted = {(uid, pod) for uid, pod in self._evicted if uid in late}
        self.found = tuple(self._evict(each, now) for each in late.values())[:MAX_LATE_CLAIMS]
        if recalling or now in self._seen_at.values():
            self._stirred_at = now
        self.due_at = now + min(max(now - self._stirred_at, FIRST_S), LAST_S)

    def _is_late(self, name: str, claim: PodClaim) -> bool:
        return not (self._ledger.open_loan(name) or self._ledger.prepared_for(claim.uid))

    def _evict(self, late: LateClaim, now: float) -> LateClaim:
        claim, why = late.claim, "Delete the ResourceClaim and its pods."
        for pod in claim.pods:
            try:
                if (
                    (claim.uid, pod.uid) not in self._evicted
                    and self._cluster.has_not_started(claim.namespace, pod)
                    and self._is_late(late.device, claim)  # It may have been lent again since.
                ):
                    self._cluster.evict(claim.namespace, pod)
                    self._evicted.add((claim.uid, pod.uid))
                    LOG.info("Evicted %s/%s: its card had gone home.", claim.namespace, pod.name)
            except Unavailable as error:
                why = f"{claim.namespace}/{pod.name} is not evicted. {explain(error)}"[:1000]
        return replace(late, stuck=why) if now - self._seen_at[claim.uid] >= STUCK_S else late
