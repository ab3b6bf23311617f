"""Keep the claims' allocations in Placement in step with the cards that they hold."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection

from accelyard.conductor.allocation import whole_sets
from accelyard.conductor.allocation.handle_selection import BindFailed
from accelyard.model.allocation.claims import HOLDING, OPEN, Claim, ClaimState
from accelyard.model.inventory.records import DeployableStatus
from accelyard.openstack.peer import Refused
from accelyard.openstack.placement import Placement
from accelyard.store import claims, current_holds, deployables
from accelyard.store.database import Database

# How long after a deletion Placement may still carry out an allocation that was sent before it.
LATE_ALLOCATION_S = 10
TAKING = (ClaimState.PLACING, *HOLDING)


class ClaimAllocations:
    """Makes and deletes the allocations of claims. Without Placement it makes no call."""

    def __init__(self, db: Database, placement: Placement | None) -> None:
        self._db = db
        self._placement = placement
        # Claim -> when its allocation was first deleted, for those that need a second time.
        self._freed_at: dict[str, float] = {}

    def allocate(self, claim: Claim, amounts: Iterable[tuple[DeployableStatus, int]]) -> None:
        """Replace the claim's allocation with these amounts of these deployables."""
        if self._placement:
            wanted: dict[str, Counter[str]] = defaultdict(Counter)
            for offer, amount in amounts:
                # One that is kept from Nova is all reserved, and needs no allocation.
                if not offer.kept_from_nova:
                    wanted[offer.provider_uuid][offer.resource_class] += amount
            self._placement.allocate(claim.uuid, claim.project_id, claim.user_id, wanted)

    def give_way_to_vms(self, chosen: Sequence[DeployableStatus]) -> None:
        """Raise BindFailed if Nova has chosen a card's whole linked set, and has yet to bind it."""
        if not (self._placement and any(offer.whole_set for offer in chosen)):
            return
        for uuid, holding in self._db.read(whole_sets.providers_of, chosen).items():
            exists = self._placement.providers(uuid=uuid)
            if exists and self._placement.allocations_on(uuid).keys() - holding:
                raise BindFailed("Placement has given these cards' linked set to a VM.")

    def restore(self, claim: Claim) -> None:
        """Make the allocation of a claim that holds its cards."""
        if held := self._db.read(_held_amounts, claim.uuid):
            self.allocate(claim, held)
            self._db.write(claims.note_allocated, claim, allocated=True)
            # A release may have sent its deletion just before this allocation, and may yet note
            # that the claim has none. Then nothing else would delete it.
            latest = self._db.read(claims.get, claim.uuid)
            if self._placement and not (latest and latest.state in OPEN):
                self._placement.deallocate(claim.uuid)

    def free(self, uuid: str) -> None:
        """Delete the allocation of one claim that has ended or is queued, if it still has one."""
        claim = self._db.read(claims.get, uuid) if self._placement else None
        if self._placement and claim and claim.allocated and claim.state not in TAKING:
            self._delete(self._placement, claim, force=False)

    def reconcile(self, force: bool = False) -> None:
        """Delete the allocations of claims that have ended, and make those that claims lack."""
        if not self._placement:
            return
        pending, freed_at = self._db.read(claims.out_of_step), self._freed_at
        self._freed_at = {
            claim.uuid: freed_at[claim.uuid] for claim in pending if claim.uuid in freed_at
        }
        for claim in pending:
            try:
                if claim.state in HOLDING:
                    self.restore(claim)
                else:
                    self._delete(self._placement, claim, force=force)
            except Refused as error:
                if error.status not in (400, 409):  # Its providers may not be there yet.
                    raise

    def _delete(self, placement: Placement, claim: Claim, *, force: bool) -> None:
        """Delete the allocation of a claim that has ended, or is back in the queue.

        If it never had a host, a call to allocate may still be on its way to Placement.
        So its allocation is deleted a second time, a little later.
        """
        first = self._freed_at.get(claim.uuid)
        if first is not None and not force and time.monotonic() < first + LATE_ALLOCATION_S:
            return
        placement.deallocate(claim.uuid)
        if claim.host_name or first is not None:
            self._db.write(claims.note_freed, claim)
        else:
            self._freed_at[claim.uuid] = time.monotonic()
        if claim.state == ClaimState.QUEUED:
            # Another pass may have started it meanwhile, and the deletion undone its allocation.
            # If it has no cards yet, that pass finds this when it checks Placement.
            self.restore(claim)


def _held_amounts(conn: Connection, uuid: str) -> list[tuple[DeployableStatus, int]]:
    counts = Counter(hold.deployable_id for hold in current_holds.of_consumer(conn, uuid))
    offers = deployables.by_id(conn, counts).values()
    return [(offer, 1 if offer.whole else counts[offer.deployable_id]) for offer in offers]
