"""The Placement calls that we make."""

import logging
from collections.abc import Collection, Mapping, Set
from urllib.parse import urlencode

from msgspec import Struct, field

from accelyard.config.files import Config
from accelyard.model.names import is_custom
from accelyard.openstack.peer import Peer, Refused

LOG = logging.getLogger(__name__)
# The first microversion that allows `reserved` to equal `total`.
MICROVERSION = "1.26"
CONCURRENT_UPDATE = "placement.concurrent_update"
INVENTORY_IN_USE = "placement.inventory.inuse"

Inventories = dict[str, dict[str, float]]


class Provider(Struct, frozen=True):
    uuid: str
    name: str
    generation: int
    parent_uuid: str | None = field(name="parent_provider_uuid")


class _Providers(Struct):
    resource_providers: list[Provider]


class _Traits(Struct):
    traits: set[str]


class _Inventory(Struct):
    # Whole numbers must stay whole: they are written back.
    inventories: dict[str, dict[str, int | float]]


class _Allocation(Struct):
    resources: dict[str, int]


class _Allocations(Struct):
    allocations: dict[str, _Allocation]
    project_id: str | None = None


class _Aggregates(Struct):
    aggregates: set[str]
    resource_provider_generation: int


class _Written(Struct):
    resource_provider_generation: int


def inventory(total: int, reserved: int) -> dict[str, float]:
    """Return an inventory with every field, so that it can be compared with Placement's."""
    limits = {"min_unit": 1, "max_unit": total, "step_size": 1, "allocation_ratio": 1.0}
    return {"total": total, "reserved": reserved, **limits}


class Placement:
    def __init__(self, config: Config) -> None:
        self._peer = Peer(config, "placement", "placement", MICROVERSION)
        self._created: set[str] = set()
        # Standard traits that are newer than this Placement's os-traits.
        self.lacked: set[str] = set()

    def providers(self, **filters: str) -> list[Provider]:
        path = f"/resource_providers?{urlencode(filters)}"
        return self._peer.ask(_Providers, "GET", path).resource_providers

    def create_provider(self, uuid: str, name: str, parent_uuid: str | None) -> Provider:
        body = {"uuid": uuid, "name": name, "parent_provider_uuid": parent_uuid}
        return self._peer.ask(Provider, "POST", "/resource_providers", body)

    def update_provider(self, uuid: str, name: str, parent_uuid: str | None) -> None:
        body = {"name": name, "parent_provider_uuid": parent_uuid}
        self._peer.call("PUT", f"/resource_providers/{uuid}", body, microversion="1.37")

    def delete_provider(self, uuid: str) -> bool:
        """Delete a provider. Return False if it must stay for its allocations or children."""
        try:
            self._peer.call("DELETE", f"/resource_providers/{uuid}")
        except Refused as error:
            if error.status not in (404, 409):
                raise
            return error.status == 404
        return True

    def traits(self, uuid: str) -> set[str]:
        return self._peer.ask(_Traits, "GET", f"/resource_providers/{uuid}/traits").traits

    def lacking(self, traits: Set[str], *, only_suspects: bool = False) -> set[str]:
        """Return the standard traits among these that Placement does not know, and would refuse.

        With `only_suspects`, Placement is asked only about those that it has lacked before.
        """
        asked = {trait for trait in traits if not is_custom(trait)}
        if not (asked := asked & self.lacked if only_suspects else asked):
            return set()
        query = urlencode({"name": f"in:{','.join(sorted(asked))}"})
        lacking = asked - self._peer.ask(_Traits, "GET", f"/traits?{query}").traits
        for trait in sorted(lacking - self.lacked):
            LOG.warning("Placement lacks the trait %s: upgrade its os-traits to use it.", trait)
        self.lacked = (self.lacked - asked) | lacking
        return lacking

    def inventories(self, uuid: str) -> Inventories:
        return self._peer.ask(
            _Inventory, "GET", f"/resource_providers/{uuid}/inventories"
        ).inventories

    def set_traits(self, uuid: str, generation: int, traits: Collection[str]) -> int:
        """Replace a provider's traits, and return its new generation."""
        return self._put(uuid, generation, "traits", sorted(traits), "traits")

    def set_inventories(self, uuid: str, generation: int, inventories: Inventories) -> int:
        return self._put(uuid, generation, "inventories", inventories, "resource_classes")

    def set_member(self, uuid: str, aggregate: str, *, is_member: bool) -> None:
        """Put a provider in an aggregate, or take it out. Its other aggregates stay."""
        path = f"/resource_providers/{uuid}/aggregates"
        now = self._peer.ask(_Aggregates, "GET", path)
        wanted = now.aggregates | {aggregate} if is_member else now.aggregates - {aggregate}
        body = {"resource_provider_generation": now.resource_provider_generation}
        self._peer.call("PUT", path, {**body, "aggregates": sorted(wanted)})

    def project_of(self, consumer_uuid: str) -> str | None:
        """Return a consumer's project, or None if it has no allocation."""
        return self._peer.ask(_Allocations, "GET", f"/allocations/{consumer_uuid}").project_id

    def allocations_on(self, uuid: str) -> dict[str, int]:
        """Return how many units of the provider each consumer has."""
        answer = self._peer.ask(_Allocations, "GET", f"/resource_providers/{uuid}/allocations")
        return {
            who: sum(allocation.resources.values())
            for who, allocation in answer.allocations.items()
        }

    def capacity(self, uuid: str) -> int:
        """Return how many units of the provider may be allocated, all consumers together."""
        inventories = self.inventories(uuid).values()
        return int(sum(entry["total"] - entry["reserved"] for entry in inventories))

    def free_on(self, uuid: str) -> int:
        """Return the provider's free units, which are fewer than zero if it is overbooked."""
        try:
            return self.capacity(uuid) - sum(self.allocations_on(uuid).values())
        except Refused as error:
            if error.status != 404:
                raise
            return 0

    def allocate(
        self, consumer: str, project_id: str, user_id: str, wanted: Mapping[str, Mapping[str, int]]
    ) -> None:
        """Replace a consumer's allocations. `wanted` maps provider to resource class to amount."""
        if not wanted:  # This microversion refuses an empty allocation.
            self.deallocate(consumer)
            return
        allocations = {uuid: {"resources": resources} for uuid, resources in wanted.items()}
        body = {"allocations": allocations, "project_id": project_id, "user_id": user_id}
        self._peer.call("PUT", f"/allocations/{consumer}", body)

    def deallocate(self, consumer: str) -> None:
        try:
            self._peer.call("DELETE", f"/allocations/{consumer}")
        except Refused as error:
            if error.status != 404:
                raise

    def _put(
        self, uuid: str, generation: int, part: str, value: Collection[str], collection: str
    ) -> int:
        """Write a provider's traits or inventories, after creating the custom names in them."""
        for path in {f"/{collection}/{name}" for name in value if is_custom(name)} - self._created:
            self._peer.call("PUT", path)
            self._created.add(path)
        body = {"resource_provider_generation": generation, part: value}
        try:
            answer = self._peer.ask(_Written, "PUT", f"/resource_providers/{uuid}/{part}", body)
        except Refused as error:
            if error.status == 400:
                self._created.clear()  # Someone may have deleted a name that we made.
            raise
        return answer.resource_provider_generation
