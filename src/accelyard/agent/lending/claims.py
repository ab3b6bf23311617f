"""Answer the kubelet's calls. Preparing a claim is the one fence between two holders of a card."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from accelyard.agent.attempt import InUse
from accelyard.agent.lending import cdi
from accelyard.agent.lending.cards import Cards
from accelyard.agent.lending.cluster import Allocated, Claim, Cluster
from accelyard.agent.lending.ledger import Entry, Ledger
from accelyard.config.lending import LendingSettings
from accelyard.model.errors import AccelyardError, Unavailable
from accelyard.model.lending.protocol import MAX_CARD_USES, PodClaim, PodUse

LOG = logging.getLogger(__name__)
# These become parts of paths.
_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
# Whoever had a card before the journal lost it.
_UNKNOWN = PodClaim(uid="unknown", namespace="unknown", name="unknown")


class Refused(AccelyardError):
    """The claim does not get its cards. The kubelet shows why among its pod's events."""

    code = "refused"


class _NotLent(Refused):
    """The scheduler chose the card from a slice that was out of date."""


class _Busy(Refused):
    """The card will be ready once the agent has done some work on it."""


class PreparedCard(NamedTuple):
    request: str
    name: str
    cdi_id: str


class Claims:
    def __init__(
        self,
        settings: LendingSettings,
        ledger: Ledger,
        cluster: Cluster,
        cards: Cards,
        wake: Callable[[], None],
    ) -> None:
        self._settings, self._ledger = settings, ledger
        self._cluster, self._cards, self._wake = cluster, cards, wake
        # The orders whose cards are being cleaned just now. The ledger's lock guards it.
        self.in_cleaning: set[str] = set()
        # A claim was refused since its loan had closed, and its pods are yet to be evicted.
        self.met_late = False

    def prepare(self, namespace: str, name: str, uid: str, deadline: float) -> list[PreparedCard]:
        """Give a claim all the cards that the cluster has allocated to it, or raise.

        A card that is being cleaned or set up is waited for, until that monotonic time.
        """
        if not (_UID.fullmatch(uid) and _NAME.fullmatch(namespace) and _NAME.fullmatch(name)):
            raise Refused("That is not the namespace, name and UID of a ResourceClaim.")
        claim = None
        # What is prepared gets the same answer again, unless the cluster has changed the claim.
        if self._ledger.prepared_for(uid) and time.monotonic() < deadline:
            with suppress(Unavailable):
                if claim := self._cluster.claim(namespace, name, uid):
                    self._follow(self._checked(claim))
        while True:
            if not (claim or self._ledger.prepared_for(uid)):
                claim = self._allocated(namespace, name, uid)
            with self._ledger.changed:
                try:
                    if not self._ledger.prepared_for(uid):
                        if not claim:
                            continue
                        self._take(claim)
                    return self._answer(namespace, name, uid)
                except _Busy:
                    if (seconds_left := deadline - time.monotonic()) <= 0:
                        raise
                    self._ledger.changed.wait(seconds_left)
                except _NotLent:
                    self.met_late = True
                    self._wake()
                    raise

    def unprepare(self, uid: str) -> None:
        """End a claim, if it is prepared. Its cards then wait until its pods have really gone."""
        with self._ledger.changed:
            entries = self._ledger.prepared_for(uid)
            self._ledger.save(map(_let_go, entries))
            self.write_files()
        if entries:
            LOG.info("The claim %s has let go of its cards.", uid)
            self._wake()

    def write_files(self) -> None:
        """Keep a CDI file for each prepared card that is still bound as it was read, and no other.

        After a boot the kubelet may start a pod again without asking the driver.
        """
        with self._ledger.changed:
            prepared = [entry for entry in self._ledger.entries() if entry.claim]
            current = [entry for entry in prepared if self._cards.is_set_up(entry)]
            if self._ledger.is_complete:  # Until then a file may be all that is known of a claim.
                unread = (entry for entry in prepared if not entry.offer)
                cdi.keep_only(self._settings.cdi_dir, [*current, *unread])
            cdi.write(self._settings.cdi_dir, current)

    def adopt(self, uuid: str, claims: list[Claim]) -> None:
        """Give a card that the journal had lost to the one of its claims that had been prepared."""
        with self._ledger.changed:
            entry = self._ledger.get(uuid)
            assert entry
            found = replace(entry, forgotten=False, left=_UNKNOWN)
            for claim in claims:
                holder = replace(claim.summary(), prepared=True)
                if self._cards.runs(holder) or cdi.exists(
                    self._settings.cdi_dir, holder.uid, entry
                ):
                    request = self._requests(claim)[entry.name]
                    found = replace(found, claim=holder, request=request, left=None)
            self._ledger.save([found])
        LOG.warning("The journal had lost the loan of %s. It is read again.", entry.order.address)
        self._wake()

    def _follow(self, claim: Claim) -> None:
        """The kubelet may have missed a claim's end, which was then allocated for another pod."""
        now = claim.summary()
        with self._ledger.changed:
            entries = self._ledger.prepared_for(now.uid)
            if {entry.name: entry.request for entry in entries} != self._requests(claim):
                self.unprepare(now.uid)
            elif known := entries[0].claim:
                current = self._cards.with_pods(known, now.pods)
                self._ledger.save(replace(entry, claim=current) for entry in entries)

    def _requests(self, claim: Claim) -> dict[str, str]:
        return {each.device: each.request for each in claim.devices_on(self._settings.node)}

    def _allocated(self, namespace: str, name: str, uid: str) -> Claim:
        """Ask the cluster, since the caller's word is no proof."""
        if not (claim := self._cluster.claim(namespace, name, uid)):
            raise Refused(f"The cluster has no ResourceClaim {namespace}/{name} with that UID.")
        return self._checked(claim)

    def _checked(self, claim: Claim) -> Claim:
        node = self._settings.node
        if not (devices := claim.devices_on(node)):
            raise Refused(f"The claim has not been given a card of the node {node}.")
        if any(device.admin_access for device in devices):
            raise Refused("A lent card has one holder at a time, so admin access is not given.")
        if not claim.summary().pods:
            raise Refused("The claim is reserved for no pod.")
        return claim

    def _take(self, claim: Claim) -> None:
        if not self._ledger.is_complete:
            raise _Busy("The agent has yet to learn which of its cards are lent, and to whom.")
        holder = replace(claim.summary(), prepared=True)
        devices = claim.devices_on(self._settings.node)
        loans = [(device, self._ledger.open_loan(device.device)) for device in devices]
        for device, entry in loans:
            if not entry:
                raise _NotLent(f"{device.device} is no longer lent to this cluster.")
        taken = [self._given(entry, device, holder) for device, entry in loans if entry]
        self._ledger.save(taken)
        LOG.info("Prepared the claim %s/%s (%s).", holder.namespace, holder.name, holder.uid)
        self._wake()

    def _given(self, entry: Entry, device: Allocated, holder: PodClaim) -> Entry:
        """Return the entry as the claim's, or raise if the card cannot be."""
        # Another namespace's claim or process is not named, since a tenant reads this.
        if entry.claim:
            raise Refused(f"{entry.name} is still prepared for another claim.")
        if entry.order.fault:
            raise Refused(f"{entry.name} is unhealthy: {entry.order.fault}")
        if not self._cards.is_set_up(entry):
            raise _Busy(f"{entry.name} does not have its host driver yet.")
        is_back = entry.left is not None and entry.left.uid == holder.uid
        if entry.order.uuid in self.in_cleaning or (entry.left and not is_back):
            raise _Busy(f"{entry.name} has yet to be cleaned after its last holder.")
        if entry.left:
            holder = self._cards.with_pods(entry.left, holder.pods)
        else:
            try:
                self._cards.require_unused(entry)
            except InUse as reason:
                LOG.warning("%s cannot be given to a pod: %s.", entry.order.address, reason)
                raise Refused(f"A program on the node has {entry.name} open.") from None
        given = replace(entry, claim=holder, request=device.request, prepared_at=time.time())
        return replace(given, left=None, exposed=True)

    def _answer(self, namespace: str, name: str, uid: str) -> list[PreparedCard]:
        entries = self._ledger.prepared_for(uid)
        for entry in entries:
            assert entry.claim
            if (entry.claim.namespace, entry.claim.name) != (namespace, name):
                raise Refused("That UID is another claim's.")
            if not self._cards.is_set_up(entry):
                raise _Busy(f"{entry.name} does not have its host driver yet.")
        cdi.write(self._settings.cdi_dir, entries)  # A boot erases the files.
        return [
            # A subrequest is named after its request, which is all that a container knows of.
            PreparedCard(entry.request.partition("/")[0], entry.name, cdi.device_id(uid, entry))
            for entry in entries
        ]


def _let_go(entry: Entry) -> Entry:
    """End the card's claim, and note its use. Of too many for one report, the shortest is lost."""
    assert entry.claim
    uses = list(entry.uses)
    if entry.prepared_at:
        # Two pods are enough to show that they shared it.
        claim = replace(entry.claim, pods=entry.claim.pods[:2])
        uses.append(PodUse(claim=claim, began=entry.prepared_at, ended=time.time()))
    if len(uses) > MAX_CARD_USES:
        uses.remove(min(uses[1:], key=lambda use: use.ended - use.began))
    return replace(entry, claim=None, prepared_at=None, left=entry.claim, uses=tuple(uses))
