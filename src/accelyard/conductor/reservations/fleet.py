"""Read the cards that can be reserved, with who has them and to whom they are promised."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.model.allocation.needs import CardFacts, Need, facts_of
from accelyard.model.inventory.device_state import DeviceState
from accelyard.model.inventory.handle_availability import HandleAvailability
from accelyard.model.inventory.records import DeployableStatus, Host
from accelyard.model.reservations.planning import Card, Wish
from accelyard.store import bookings, deployables, hosts, work

NOT_IN_PLACEMENT = "not in Placement"
_BATCH = 2000
# A card leaves these states by itself, and soon.
_PASSING = (DeviceState.CLEANING, DeviceState.PENDING_CLEANING, DeviceState.DIAGNOSING)


class Entry(NamedTuple):
    card: Card
    facts: CardFacts
    host_labels: dict[str, str]


def read(conn: Connection, host_ids: Collection[int] | None, placement: bool) -> list[Entry]:
    """Return the cards of these hosts, or of all. One that is split into parts is not whole."""
    if host_ids is None:
        return _entries(conn, deployables.every(conn), hosts.page(conn), placement)
    offers = deployables.on_hosts(conn, host_ids)
    return _entries(conn, offers, hosts.with_ids(conn, host_ids), placement)


def read_some(conn: Connection, cards: Mapping[str, int], placement: bool) -> list[Entry]:
    """Return these cards alone. `cards` has the host id of each, by the device's UUID."""
    if not (host_ids := set(cards.values())):
        return []
    offers = [offer for offer in deployables.on_hosts(conn, host_ids) if offer.device_uuid in cards]
    return _entries(conn, offers, hosts.with_ids(conn, host_ids), placement)


def _entries(
    conn: Connection, offers: list[DeployableStatus], records: list[Host], placement: bool
) -> list[Entry]:
    by_device = defaultdict(list)
    for offer in offers:
        if not (offer.missing_since or offer.is_shared):
            by_device[offer.device_uuid].append(offer)
    firsts = [of_device[0] for of_device in by_device.values()]
    availability: dict[int, HandleAvailability] = {}
    for start in range(0, len(firsts), _BATCH):
        availability |= work.handle_availability(conn, firsts[start : start + _BATCH])
    labels = {host.id: host.labels or {} for host in records}
    booked, stays = bookings.by_device(conn, by_device), bookings.stays(conn, by_device)
    entries = []
    for offer in firsts:
        facts = facts_of(offer)
        card = Card(
            uuid=offer.device_uuid,
            host_id=offer.host_id,
            host_name=offer.host_name,
            address=offer.address,
            model=facts.model,
            out=_why_out(offer, availability[offer.deployable_id], placement),
            stays=stays.get(offer.device_uuid, ()),
            bookings=booked.get(offer.device_uuid, ()),
        )
        whole = facts.is_whole and not offer.part and len(by_device[offer.device_uuid]) == 1
        entries.append(Entry(card, facts._replace(is_whole=whole), labels.get(offer.host_id, {})))
    return entries


def meeting(entries: Collection[Entry], need: Need, wish: Wish) -> list[Card]:
    """Return the cards that meet the need, and as unusable those of its own that no longer do."""
    meets = {facts: need.meets(facts) for facts in {entry.facts for entry in entries}}
    cards = []
    for card, facts, labels in entries:
        if meets[facts] and need.allows_host(card.host_name, labels):
            cards.append(replace(card, kind=need.kind_of(facts), preference=need.preference(facts)))
        elif wish.has(card):
            cards.append(replace(card, kind=need.kind_of(facts), out="no longer as asked for"))
    return cards


def _why_out(
    offer: DeployableStatus, availability: HandleAvailability, placement: bool
) -> str | None:
    errors = (availability.blocking_error(handle) for handle in availability.handles)
    for unavailability in (offer.unavailability, *errors):
        if unavailability and unavailability.state not in _PASSING:
            return unavailability.state.replace("_", " ")
    if offer.host_driver_problem:
        return "without a working driver"
    return NOT_IN_PLACEMENT if placement and not offer.root_name else None
