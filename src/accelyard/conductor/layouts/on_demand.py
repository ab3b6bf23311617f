"""Let the queue choose a card's layout, or stop that."""

from sqlalchemy import Connection

from accelyard.conductor.layouts import cards, requests
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict
from accelyard.model.events import Action
from accelyard.store import events, hosts, layouts


def mark(conn: Connection, caller: Caller, name: str, *, on_demand: bool) -> bool:
    """Say whether the card is cut on demand, and return whether that is news. It stays as it is."""
    card = cards.locked(conn, cards.record_named(conn, name))
    record = card.record
    if record.on_demand == on_demand:
        return False
    if on_demand:
        if not record.card.mig_profiles:
            raise Conflict(f"Device {record.name} cannot be cut on demand: it has no MIG profiles.")
        if not record.card.is_whole_or_mig:
            raise Conflict(
                f"Device {record.name} cannot be cut on demand while it is {record.card.current}. "
                f"First run: accelyard device reshape {record.name} --whole"
            )
        requests.require_able(conn, card)
    layouts.update(conn, record.id, on_demand=on_demand)
    hosts.mark_changed(conn, record.host_id)
    subject = card.main_offer.device_uuid if card.main_offer else record.name
    events.record(conn, caller, Action.DEVICE_ON_DEMAND, subject, "on" if on_demand else "off")
    return True
