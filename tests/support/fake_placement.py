"""As much of Placement as the tests need. `make test-peers` runs them on the real one too."""

import re
import uuid

import os_traits


class Error(Exception):
    def __init__(self, status, code="placement.undefined_code"):
        self.status, self.code = status, code


class FakePlacement:
    def __init__(self):
        self.providers = {}
        self.consumers = {}
        self.names = {
            "traits": set(os_traits.get_traits()),
            "resource_classes": {"FPGA", "PGPU", "VGPU", "VCPU"},
        }

    def __call__(self, method, path, query, body):
        collection, *rest = path.strip("/").split("/")
        try:
            if collection == "traits" and not rest:
                asked = query["name"].removeprefix("in:").split(",")
                return 200, {"traits": sorted(self.names["traits"].intersection(asked))}
            if collection in self.names:
                return self._name(method, self.names[collection], *rest)
            if collection == "allocations":
                return self._allocations(method, *rest, body)
            if not rest:
                return 200, self._list(query) if method == "GET" else self._create(body)
            if rest[0] not in self.providers:
                raise Error(404)
            if rest[1:]:
                return 200, self._part(method, self.providers[rest[0]], rest[1], body)
            return self._provider(method, self.providers[rest[0]], body)
        except Error as error:
            return error.status, {"errors": [{"code": error.code, "detail": "refused"}]}

    def _name(self, method, known, name):
        if method == "DELETE":
            known.remove(name)
            return 204, None
        if not re.fullmatch(r"CUSTOM_[A-Z0-9_]+", name):
            raise Error(400)
        status = 204 if name in known else 201
        known.add(name)
        return status, None

    def _view(self, provider):
        return {k: provider[k] for k in ("uuid", "name", "generation", "parent_provider_uuid")}

    def _root(self, provider_uuid):
        parent = self.providers.get(provider_uuid, {}).get("parent_provider_uuid")
        return self._root(parent) if parent else provider_uuid

    def _list(self, query):
        tree = query.pop("in_tree", None)
        aggregate = query.pop("member_of", None)
        forbidden = query.pop("required", "").removeprefix("!")
        providers = [
            self._view(provider)
            for provider in self.providers.values()
            if query.items() <= provider.items()
            and forbidden not in provider["traits"]
            and (aggregate is None or aggregate in provider["aggregates"])
            and (tree is None or self._root(provider["uuid"]) == self._root(tree))
        ]
        return {"resource_providers": providers}

    def _create(self, body):
        new = {"uuid": str(uuid.uuid4()), "parent_provider_uuid": None, **body}
        if new["parent_provider_uuid"] not in (None, *self.providers):
            raise Error(400)
        if any(new[key] == old[key] for old in self.providers.values() for key in ("uuid", "name")):
            raise Error(409, "placement.duplicate_name")
        empty = {"traits": [], "inventories": {}, "aggregates": []}
        self.providers[new["uuid"]] = {**new, "generation": 0, **empty}
        return self._view(self.providers[new["uuid"]])

    def _used(self, provider):
        return {
            name
            for consumer in self.consumers.values()
            for name in consumer["allocations"].get(provider["uuid"], {}).get("resources", ())
        }

    def _provider(self, method, provider, body):
        if method == "DELETE":
            if self._used(provider):
                raise Error(409, "placement.resource_provider.inuse")
            del self.providers[provider["uuid"]]
            return 204, None
        provider.update(body or {})
        return 200, self._view(provider)

    def _on(self, provider_uuid):
        consumers = self.consumers.items()
        return {
            k: v["allocations"][provider_uuid]
            for k, v in consumers
            if provider_uuid in v["allocations"]
        }

    def _check_room(self, consumer, provider_uuid, resources):
        if provider_uuid not in self.providers:
            raise Error(400)
        others = [
            allocation for name, allocation in self._on(provider_uuid).items() if name != consumer
        ]
        for kind, amount in resources.items():
            inventory = self.providers[provider_uuid]["inventories"].get(kind)
            used = sum(allocation["resources"].get(kind, 0) for allocation in others)
            if not inventory or used + amount > inventory["total"] - inventory["reserved"]:
                raise Error(409)

    def _part(self, method, provider, part, body):
        if part == "allocations":
            return {part: self._on(provider["uuid"])}
        if method == "PUT":
            if body["resource_provider_generation"] != provider["generation"]:
                raise Error(409, "placement.concurrent_update")
            value = body[part]
            known = self.names["traits" if part == "traits" else "resource_classes"]
            if part != "aggregates" and not known >= set(value):
                raise Error(400)
            if part == "inventories":
                if self._used(provider) - set(value):
                    raise Error(409, "placement.inventory.inuse")
                defaults = {"reserved": 0, "min_unit": 1, "max_unit": 2**31 - 1, "step_size": 1}
                value = {k: {**defaults, "allocation_ratio": 1.0, **v} for k, v in value.items()}
            provider[part] = value
            provider["generation"] += 1
        return {part: provider[part], "resource_provider_generation": provider["generation"]}

    def _allocations(self, method, consumer, body):
        if method == "GET":
            return 200, self.consumers.get(consumer, {"allocations": {}})
        if method == "DELETE":
            if not self.consumers.pop(consumer, None):
                raise Error(404)
        else:
            for provider_uuid, wanted in body["allocations"].items():
                self._check_room(consumer, provider_uuid, wanted["resources"])
            self.consumers[consumer] = body
            for provider_uuid in body["allocations"]:
                self.providers[provider_uuid]["generation"] += 1
        return 204, None
