"""Make one deployable's resource provider match what is stored."""

from accelyard.conductor.openstack_sync.provider_plan import ProviderPlan
from accelyard.model.errors import Conflict
from accelyard.model.names import NOVA_OWNER_TRAIT
from accelyard.openstack.peer import Refused
from accelyard.openstack.placement import (
    INVENTORY_IN_USE,
    Inventories,
    Placement,
    Provider,
    inventory,
)


class ProviderWriter:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        # Any write raises a provider's generation, so one that has not moved needs no reading.
        self._in_step: dict[str, tuple[int, ProviderPlan]] = {}
        # How many providers it has had to create or correct.
        self.writes = 0

    def sync(self, wanted: ProviderPlan, existing: Provider | None, root_uuid: str | None) -> None:
        """Create or update a provider so that it matches its plan.

        It writes only against the generation in `existing`, which was read before `wanted` was. So
        a replica that was paused past its lease cannot overwrite something newer.
        """
        lacking = self._placement.lacking(wanted.traits, only_suspects=True)
        wanted = wanted._replace(traits=wanted.traits - lacking)
        known = self._in_step.pop(wanted.uuid, None)
        if existing is None:
            known = None
            if not wanted.create:
                return
            if created := self._create(wanted, root_uuid):
                generation = self._write_traits(wanted, created.generation, set())
                generation = self._write_inventory(wanted, generation, {})
                self._remember(wanted, generation)
                self.writes += 1
                return
            (existing,) = self._placement.providers(uuid=wanted.uuid)
        if (existing.name, existing.parent_uuid) != (wanted.name, root_uuid):
            self._placement.update_provider(wanted.uuid, wanted.name, root_uuid)
        generation = existing.generation
        if known != (generation, wanted):
            generation = self._update(wanted, generation)
            self.writes += generation != existing.generation
        self._remember(wanted, generation)

    def _remember(self, wanted: ProviderPlan, generation: int) -> None:
        """Remember what was written, without the traits that Placement does not know yet."""
        written = wanted._replace(traits=wanted.traits - self._placement.lacked)
        self._in_step[wanted.uuid] = (generation, written)

    def _create(self, wanted: ProviderPlan, root_uuid: str | None) -> Provider | None:
        """Create the provider. Return None if it exists outside this compute node's tree."""
        try:
            return self._placement.create_provider(wanted.uuid, wanted.name, root_uuid)
        except Refused as error:
            if error.status == 409 and self._placement.providers(uuid=wanted.uuid):
                return None
            raise

    def _update(self, wanted: ProviderPlan, generation: int) -> int:
        traits = self._placement.traits(wanted.uuid)
        inventories = self._placement.inventories(wanted.uuid)
        # Withdrawing must not wait on a trait that is refused.
        if inventories and wanted.reserved == wanted.total:
            generation = self._write_inventory(wanted, generation, inventories)
            return self._write_traits(wanted, generation, traits)
        # Traits first, or a request that forbids one of them could land here.
        generation = self._write_traits(wanted, generation, traits)
        return self._write_inventory(wanted, generation, inventories)

    def _write_traits(self, wanted: ProviderPlan, generation: int, current: set[str]) -> int:
        traits = (current - wanted.former_traits - {NOVA_OWNER_TRAIT}) | wanted.traits
        if traits == current:
            return generation
        try:
            return self._placement.set_traits(wanted.uuid, generation, traits)
        except Refused as error:
            # A trait that is newer than Placement must not keep the card from everyone.
            if error.status != 400 or not (lacking := self._placement.lacking(traits)):
                raise
        return self._placement.set_traits(wanted.uuid, generation, traits - lacking)

    def _write_inventory(self, wanted: ProviderPlan, generation: int, current: Inventories) -> int:
        inventories = {wanted.resource_class: inventory(wanted.total, wanted.reserved)}
        if inventories == current:
            return generation
        try:
            return self._placement.set_inventories(wanted.uuid, generation, inventories)
        except Refused as error:
            if error.reason != INVENTORY_IN_USE:
                raise
        closed = {name: {**counts, "reserved": counts["total"]} for name, counts in current.items()}
        if closed != current:
            self._placement.set_inventories(wanted.uuid, generation, closed)
        raise Conflict(
            f"It becomes {wanted.resource_class} when the allocations of its old class have gone."
        )
