"""The fleet at a glance: each device with its state and its holders, and each host."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct
from sqlalchemy import Connection

from accelyard.model.caller import Caller
from accelyard.model.hardware import is_trait_key
from accelyard.model.names import OWNER_TRAIT
from accelyard.model.records import AttributeRecord, Holder, Host, Offer
from accelyard.store import devices, holds, hosts, offers


class DeviceSummary(Struct, frozen=True):
    # Of its first deployable; the facts of the device are the same in all.
    offer: Offer
    state: str
    reason: str | None
    traits: list[str]
    slots: int
    held: int
    # Only those that the caller may see.
    holders: list[Holder]


def traits_of(attributes: Iterable[AttributeRecord]) -> set[str]:
    """By value, not by key, so that the order in which a driver lists them means nothing."""
    return {OWNER_TRAIT, *(one.value for one in attributes if is_trait_key(one.key))}


def device_page(conn: Connection, caller: Caller, after: int, limit: int) -> list[DeviceSummary]:
    by_device: dict[int, list[Offer]] = defaultdict(list)
    for offer in offers.of_device_page(conn, after, limit):
        by_device[offer.device_id].append(offer)
    ids = [offer.deployable_id for group in by_device.values() for offer in group]
    attributes = devices.attributes_of(conn, ids)
    holders: dict[int, list[Holder]] = defaultdict(list)
    for holder in holds.holders(conn, ids):
        holders[holder.deployable_id].append(holder)

    def summarise(group: list[Offer]) -> DeviceSummary:
        held = [holder for offer in group for holder in holders[offer.deployable_id]]
        current = [offer for offer in group if not offer.missing_since] or group
        slots = sum(offer.total for offer in current)
        withdrawal = next(filter(None, (offer.withdrawal for offer in current)), None)
        state, reason = withdrawal or ("allocated" if len(held) >= slots else "available", None)
        traits = traits_of(one for offer in current for one in attributes[offer.deployable_id])
        seen = [holder for holder in held if caller.sees(holder.project_id)]
        return DeviceSummary(group[0], state, reason, sorted(traits), slots, len(held), seen)

    return [summarise(by_device[device_id]) for device_id in sorted(by_device)]


def host_page(conn: Connection, after: int = 0, limit: int | None = None) -> list[Host]:
    return hosts.page(conn, after, limit)
