"""Load the cards that can be reshaped, with all that decides whether they may be now."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection

from accelyard.conductor.fleet import device_names
from accelyard.model.allocation.bookings import Booking
from accelyard.model.errors import Conflict
from accelyard.model.layouts.records import LayoutRecord
from accelyard.model.layouts.steps import Card
from accelyard.store import bookings, deployables, devices, hosts, inventory, layouts, work
from accelyard.store.database import utcnow


def record_named(conn: Connection, name: str) -> LayoutRecord:
    """Find a card by its own name, or by that of one of its virtual functions."""
    _, host_name, address = device_names.parse(name)
    host = hosts.by_name(conn, host_name) if host_name else None
    if host and address and (record := layouts.at(conn, host.id, address)):
        return record  # While it is split, the card itself may be no device.
    ids = device_names.device_ids(conn, name)
    for device_id in ids:
        if record := layouts.of_device(conn, device_id):
            return record
    if not ids:
        raise device_names.unknown(name)
    raise Conflict(
        f"Device {name} cannot be reshaped: no agent's driver reports layouts for it. "
        "A card shows them only while it is healthy and on its host driver."
    )


def record_of_device(conn: Connection, device_uuid: str) -> LayoutRecord | None:
    device_id = devices.id_of(conn, device_uuid)
    return layouts.of_device(conn, device_id) if device_id else None


def locked(conn: Connection, record: LayoutRecord) -> Card:
    """Lock the card's host, and return the card as it is under that lock."""
    hosts.lock(conn, record.host_id)
    if latest := layouts.get(conn, record.id):
        # If the card has gone, the next report drops its record unless a decision still stands.
        if not latest.is_readable:
            hosts.update(conn, record.host_id, digest=None)
        return of_record(conn, latest)
    raise Conflict(f"The driver of {record.name} has just stopped reporting layouts for it.")


def of_record(conn: Connection, record: LayoutRecord) -> Card:
    return of_host(conn, [record])[0]


def of_host(conn: Connection, records: Sequence[LayoutRecord]) -> list[Card]:
    """Return the cards of these records, which are of one host, in a few queries."""
    if not records:
        return []
    by_card = layouts.device_ids(conn, records[0].host_id)
    wanted = [device_id for record in records for device_id in by_card.get(record.address, ())]
    offers = deployables.of_devices(conn, wanted)
    availability = work.handle_availability(conn, offers)
    booked = bookings.by_device(conn, {offer.device_uuid for offer in offers})
    renumbered = _being_renumbered(conn, records)
    cards = []
    for record in records:
        own = [offer for offer in offers if offer.device_id in by_card.get(record.address, ())]
        states = {offer.deployable_id: availability[offer.deployable_id] for offer in own}
        reserved = _why_reserved(b for offer in own for b in booked.get(offer.device_uuid, ()))
        relied_on = None
        if record.card.compute_partitions and (other := layouts.held_by_number(conn, record)):
            relied_on = f"the holder of {other} selects it by a number, which the change may shift"
        cards.append(
            Card(
                record=record,
                offers=own,
                availability=states,
                reserved=reserved,
                relied_on=relied_on,
                is_being_renumbered=record.address in renumbered,
            )
        )
    return cards


def _being_renumbered(conn: Connection, records: Sequence[LayoutRecord]) -> set[str]:
    """Return the cards that are selected by number, while another card's mode is being changed."""
    if not any(record.card.compute_partitions for record in records):
        return set()
    host_id = records[0].host_id
    changing = [
        other
        for other in layouts.on_host(conn, host_id)
        if other.work_uuid and other.card.compute_partitions
    ]
    return {
        address
        for address, device in (inventory.load(conn, host_id) if changing else {}).items()
        if any(map(str.isdigit, device.facts.runtime_ids))
        if any(each.driver == device.facts.driver and each.address != address for each in changing)
    }


def _why_reserved(of_card: Iterable[Booking]) -> str | None:
    """Name the last reservation that was promised the card as it is now."""
    last = max(of_card, key=lambda booking: booking.ends_at, default=None)
    if last is None or last.ends_at <= utcnow():
        return None
    return f"reservation {last.reservation_uuid} has it until {last.ends_at:%Y-%m-%d %H:%M} UTC"
