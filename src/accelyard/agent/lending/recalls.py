"""Learn from the cluster which claims still have lent cards, and evict the pods that must go."""

import time
from collections import defaultdict
from collections.abc import Collection

from msgspec.structs import replace

from accelyard.agent.attempt import InUse
from accelyard.agent.lending.cards import Cards
from accelyard.agent.lending.claims import Claims
from accelyard.agent.lending.cluster import Claim, Cluster
from accelyard.agent.lending.late import LateClaims
from accelyard.agent.lending.ledger import Entry, Ledger
from accelyard.config.lending import LendingSettings
from accelyard.drivers.tools import explain
from accelyard.model.errors import Unavailable
from accelyard.model.lending.protocol import PodClaim

# Listing all of a large cluster's claims is costly, so it gets at most this share of the time.
_LISTING_SHARE = 0.1


class Recalls:
    """What it knows is by the UUIDs of the cards' orders, and is learnt anew after a restart."""

    def __init__(
        self,
        settings: LendingSettings,
        ledger: Ledger,
        cluster: Cluster,
        cards: Cards,
        claims: Claims,
    ) -> None:
        self._settings, self._ledger = settings, ledger
        self._cluster, self._cards, self._claims = cluster, cards, claims
        self._withdrawn_at: dict[str, float] = {}
        self._next_listing = 0.0
        self.late = LateClaims(ledger, cluster)
        # The claims to which each recalled card is allocated.
        self.allocated: dict[str, list[PodClaim]] = {}
        # The recalled cards that have long been out of the slice, and that no claim has.
        self.drained: set[str] = set()
        # Why a card's pod could not be evicted.
        self.failures: dict[str, str] = {}

    def look(self, published: Collection[str]) -> None:
        """Compare with the cluster, whose slice has just been seen to have only those cards."""
        entries = [entry for entry in self._ledger.entries() if not entry.closed]
        for claim in {entry.claim.uid: entry.claim for entry in entries if entry.claim}.values():
            self._refresh(claim)
        recalled = [e for e in entries if e.order.recall and e.order.uuid not in published]
        now = time.monotonic()
        self._withdrawn_at = {
            entry.order.uuid: self._withdrawn_at.get(entry.order.uuid, now) for entry in recalled
        }
        if not recalled:
            self.allocated, self.drained, self.failures = {}, set(), {}
        forgotten = any(entry.forgotten for entry in self._ledger.entries())
        may_be_late = self._claims.met_late or now >= self.late.due_at
        is_due = recalled or forgotten or (may_be_late and self._ledger.is_complete)
        if is_due and now >= self._next_listing:
            self._claims.met_late = False
            by_name = self._list(recalled)
            self._next_listing = now + (time.monotonic() - now) / _LISTING_SHARE
            self._evict(recalled)
            if self._ledger.is_complete:
                self.late.look(by_name, recalling=bool(recalled))

    def _refresh(self, known: PodClaim) -> None:
        """Note a prepared claim's pods, or end it if it is over: the kubelet may never say so."""
        claim = self._cluster.claim(known.namespace, known.name, known.uid)
        pods = claim.summary().pods if claim else ()
        with self._ledger.changed:
            entries = self._ledger.prepared_for(known.uid)
            if any(entry.claim != known for entry in entries):
                return
            # With other cards now, a pod may yet have got these while the cluster was silent.
            current = self._cards.with_pods(known, pods)
            entries = [replace(entry, claim=current) for entry in entries]
            if claim and pods and all(entry.name in self._names_in(claim) for entry in entries):
                self._ledger.save(entries)
                return
            try:
                for entry in entries:
                    self._cards.require_unused(entry)
            except InUse:  # A pod that was deleted by force may still be running.
                self._ledger.save(entries if current.pods else ())
            else:
                self._claims.unprepare(known.uid)

    def _list(self, recalled: list[Entry]) -> dict[str, list[PodClaim]]:
        """Return the claims to which each of the node's devices is allocated."""
        long_ago = time.monotonic() - self._settings.recall_delay
        claims = defaultdict(list)
        for claim in self._cluster.claims():
            for name in self._names_in(claim):
                claims[name].append(claim)
        for entry in self._ledger.entries():
            if entry.forgotten:
                self._claims.adopt(entry.order.uuid, claims[entry.name])
        by_name = {name: [claim.summary() for claim in its] for name, its in claims.items()}
        self.allocated = {entry.order.uuid: by_name.get(entry.name, []) for entry in recalled}
        # No claim is prepared on a card with a fault, so waiting for one to run would never end.
        self.drained = {
            order.uuid
            for order in (entry.order for entry in recalled)
            if (order.fault or not self.allocated[order.uuid])
            and self._withdrawn_at[order.uuid] <= long_ago
        }
        return by_name

    def _names_in(self, claim: Claim) -> set[str]:
        devices = claim.devices_on(self._settings.node)
        return {device.device for device in devices if not device.admin_access}

    def _evict(self, recalled: list[Entry]) -> None:
        failures = {}
        for order in (entry.order for entry in recalled if entry.order.evict):
            for claim in self.allocated[order.uuid]:
                for pod in claim.pods:
                    try:
                        self._cluster.evict(claim.namespace, pod)
                    except Unavailable as error:
                        name = f"{claim.namespace}/{pod.name}"
                        failures[order.uuid] = f"{name} is not evicted. {explain(error)}"[:1000]
        self.failures = failures
