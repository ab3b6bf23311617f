"""Copy Nova's own PCI and vGPU providers, and their allocations, out of Placement."""

import time
from collections import deque

from sqlalchemy import Connection

from accelyard.model.errors import Unavailable
from accelyard.model.inventory.nova_devices import Place, place_of
from accelyard.model.names import OWNER_TRAIT, provider_uuid
from accelyard.openstack.peer import Refused
from accelyard.openstack.placement import Placement, Provider
from accelyard.store import nova_devices
from accelyard.store.database import Database

PER_STEP = 20


class NovaDevices:
    def __init__(self, db: Database, placement: Placement, interval: float) -> None:
        self._db = db
        self._placement = placement
        self._interval = interval
        self._next_round = 0.0
        self._to_read: deque[tuple[Provider, Place]] = deque()

    def step(self, force: bool) -> bool:
        try:
            if force or (not self._to_read and time.monotonic() >= self._next_round):
                self._list()
                self._next_round = time.monotonic() + self._interval
            for _ in range(min(PER_STEP, len(self._to_read))):
                self._read(*self._to_read.popleft())
        except (Refused, Unavailable) as error:
            if getattr(error, "status", None) == 404:  # The next round will forget it.
                return True
            self._next_round = 0
            if self._db.read(nova_devices.page, 0, 1):
                self._db.write(nova_devices.mark_stale, f"Placement cannot be read: {error}")
            raise
        return bool(self._to_read)

    def _list(self) -> None:
        """List Nova's providers, forget those that have gone, and queue those that need reading.

        A deleted allocation does not raise the generation, so a provider that is held is always
        read.
        """
        listed = {
            provider.uuid: (provider, place)
            for provider in self._without_our_trait()
            # Those of ours and Cyborg's that lack the trait have a UUID that is made of the name.
            if provider.parent_uuid and provider.uuid != provider_uuid(provider.name)
            if (place := place_of(provider.name))
        }
        stored, held = self._db.read(nova_devices.page), self._db.read(nova_devices.holders)
        for device in stored:
            if device.uuid not in listed:
                self._db.write(nova_devices.forget, device.uuid)
        unchanged = {
            (device.uuid, device.generation)
            for device in stored
            if not (device.stale_reason or device.uuid in held)
        }
        self._to_read = deque(
            (provider, place)
            for provider, place in listed.values()
            if (provider.uuid, provider.generation) not in unchanged
        )

    def _without_our_trait(self) -> list[Provider]:
        try:
            return self._placement.providers(required=f"!{OWNER_TRAIT}")
        except Refused as error:
            if error.status != 400:
                raise
            return self._placement.providers()  # This Placement is older than the trait.

    def _read(self, provider: Provider, place: Place) -> None:
        placement, uuid = self._placement, provider.uuid
        inventories, traits = placement.inventories(uuid), placement.traits(uuid)
        if not inventories or OWNER_TRAIT in traits:
            self._db.write(nova_devices.forget, uuid)
            return
        known = {holder.uuid for holder in self._db.read(nova_devices.holders, [uuid])[uuid]}
        consumers = {
            consumer: (units, None if consumer in known else placement.project_of(consumer))
            for consumer, units in placement.allocations_on(uuid).items()
        }
        facts = {
            **place._asdict(),
            **{
                part: sum(inventory[part] for inventory in inventories.values())
                for part in ("total", "reserved")
            },
            "resource_class": min(inventories),
            "traits": sorted(traits),
            "generation": provider.generation,
        }
        self._db.write(_save, uuid, facts, consumers)


def _save(
    conn: Connection,
    uuid: str,
    facts: dict[str, object],
    consumers: dict[str, tuple[int, str | None]],
) -> None:
    nova_devices.save(conn, uuid, **facts)
    nova_devices.save_holders(conn, uuid, consumers)


def forget_all(conn: Connection) -> None:
    """Forget all of Nova's devices, for when Placement is no longer configured."""
    for device in nova_devices.page(conn):
        nova_devices.forget(conn, device.uuid)
