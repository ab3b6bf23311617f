"""Learn from the cluster which claims still have lent cards, and evict the pods that must go."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from msgspec.structs import replace

from accelyard.agent.attempt import InUse
from accelyard.agent.lending.cards import Cards
from accelyard.agent.lending.claims import Claims
from accelyard.agent.lending.cluster import Claim, Cluster
from accelyard.agent.lending.ledger import Entry, Ledger
from accelyard.config.lending import LendingSettings
from accelyard.drivers.tools import explain
from accelyard.model.errors import Unavailable
from accelyard.model.lending.protocol import PodClaim

LOG = logging.getLogger(__name__)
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
        elif now >= self._next_listing:
            self._list(recalled)
            self._next_listing = now + (time.monotonic() - now) / _LISTING_SHARE
            self._evict(recalled)
        self._evict_late()

    def _refresh(self, known: PodClaim) -> None:
        """Note a prepared claim's pods, or end it if it is over: the kubelet may never say so."""
        claim = self._cluster.claim(known.namespace, known.name, known.uid)
        pods = claim.summary().pods if claim else ()
        with self._ledger.changed:
            entries = self._ledger.prepared_for(known.uid)
            if any(entry.claim != known for entry in entries):
                return
            if claim and pods and all(entry.name in self._names_in(claim) for entry in entries):
                current = replace(known, pods=pods)
                self._ledger.save(replace(entry, claim=current) for entry in entries)
                return
            # A pod that was deleted by force may still be running.
            with suppress(InUse):
                for entry in entries:
                    self._cards.require_unused(entry)
                self._claims.unprepare(known.uid)

    def _list(self, recalled: list[Entry]) -> None:
        long_ago = time.monotonic() - self._settings.recall_delay
        by_name = defaultdict(list)
        for claim in self._cluster.claims():
            for name in self._names_in(claim):
                by_name[name].append(claim.summary())
        self.allocated = {entry.order.uuid: by_name[entry.name] for entry in recalled}
        self.drained = {
            uuid
            for uuid, claims in self.allocated.items()
            if not claims and self._withdrawn_at[uuid] <= long_ago
        }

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

    def _evict_late(self) -> None:
        """Evict the pods of refused claims. Each would otherwise stay on this node for good."""
        for uid, claim in list(self._claims.late.items()):
            for pod in claim.pods:
                # Its card may have been lent again since.
                is_refused = not self._ledger.prepared_for(uid)
                if is_refused and self._cluster.has_not_started(claim.namespace, pod):
                    self._cluster.evict(claim.namespace, pod)
                    LOG.info("Evicted %s/%s: its card had gone home.", claim.namespace, pod.name)
            del self._claims.late[uid]
