"""The Placement calls that we make."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

from accelyard.config.files import Config
from accelyard.model.names import is_custom
from accelyard.openstack.peer import Peer, Refused

# The first that allows `reserved` to equal `total`.
MICROVERSION = "1.26"
CONCURRENT_UPDATE = "placement.concurrent_update"
INVENTORY_IN_USE = "placement.inventory.inuse"

Inventories = dict[str, dict[str, float]]


class Provider(NamedTuple):
    uuid: str
    name: str
    generation: int
    parent_uuid: str | None


def inventory(total: int, reserved: int) -> dict[str, float]:
    """With every field, so that it can be compared with what Placement has."""
    limits = {"min_unit": 1, "max_unit": total, "step_size": 1, "allocation_ratio": 1.0}
    return {"total": total, "reserved": reserved, **limits}


class Placement:
    def __init__(self, config: Config) -> None:
        self._peer = Peer(config, "placement", "placement", MICROVERSION)
        self._created: set[str] = set()

    def providers(self, **filters: str) -> list[Provider]:
        answer = self._peer.call("GET", f"/resource_providers?{urlencode(filters)}")
        return [_provider(item) for item in answer["resource_providers"]]

    def create_provider(self, uuid: str, name: str, parent_uuid: str) -> Provider:
        body = {"uuid": uuid, "name": name, "parent_provider_uuid": parent_uuid}
        return _provider(self._peer.call("POST", "/resource_providers", body))

    def update_provider(self, uuid: str, name: str, parent_uuid: str) -> None:
        body = {"name": name, "parent_provider_uuid": parent_uuid}
        self._peer.call("PUT", f"/resource_providers/{uuid}", body, microversion="1.37")

    def delete_provider(self, uuid: str) -> bool:
        """False if it must stay for now, because allocations or children hang on it."""
        try:
            self._peer.call("DELETE", f"/resource_providers/{uuid}")
        except Refused as error:
            if error.status not in (404, 409):
                raise
            return error.status == 404
        return True

    def traits(self, uuid: str) -> set[str]:
        return set(self._peer.call("GET", f"/resource_providers/{uuid}/traits")["traits"])

    def inventories(self, uuid: str) -> Inventories:
        return dict(
            self._peer.call("GET", f"/resource_providers/{uuid}/inventories")["inventories"]
        )

    def set_traits(self, uuid: str, generation: int, traits: Collection[str]) -> int:
        """Returns the provider's new generation."""
        return self._put(uuid, generation, "traits", sorted(traits), "traits")

    def set_inventories(self, uuid: str, generation: int, inventories: Inventories) -> int:
        return self._put(uuid, generation, "inventories", inventories, "resource_classes")

    def project_of(self, consumer_uuid: str) -> str | None:
        """None if the consumer has no allocation."""
        answer = self._peer.call("GET", f"/allocations/{consumer_uuid}")
        project: str | None = answer.get("project_id")
        return project

    def allocations_on(self, uuid: str) -> dict[str, int]:
        """Consumer -> how many units it has of the provider."""
        found = self._peer.call("GET", f"/resource_providers/{uuid}/allocations")["allocations"]
        return {consumer: sum(one["resources"].values()) for consumer, one in found.items()}

    def room_on(self, uuid: str) -> int:
        """Less than zero if it is overbooked."""
        try:
            stock, used = self.inventories(uuid).values(), self.allocations_on(uuid).values()
        except Refused as error:
            if error.status != 404:
                raise
            return 0
        return int(sum(one["total"] - one["reserved"] for one in stock)) - sum(used)

    def allocate(
        self, consumer: str, project_id: str, user_id: str, wanted: Mapping[str, Mapping[str, int]]
    ) -> None:
        """Replaces what it had. `wanted` is provider -> class -> amount."""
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
        for path in {f"/{collection}/{name}" for name in value if is_custom(name)} - self._created:
            self._peer.call("PUT", path)
            self._created.add(path)
        body = {"resource_provider_generation": generation, part: value}
        try:
            answer = self._peer.call("PUT", f"/resource_providers/{uuid}/{part}", body)
        except Refused as error:
            if error.status == 400:
                self._created.clear()  # Someone may have deleted a name that we made.
            raise
        return int(answer["resource_provider_generation"])


def _provider(item: dict[str, Any]) -> Provider:
    return Provider(item["uuid"], item["name"], item["generation"], item["parent_provider_uuid"])
