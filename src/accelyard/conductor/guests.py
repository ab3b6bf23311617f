"""Compare what guests have open on a host with who holds its handles."""

from collections import Counter

from sqlalchemy import Connection

from accelyard.conductor.release import soil
from accelyard.model.pci import PciAddress
from accelyard.model.protocol import Inventory
from accelyard.store import observations, offers, work
from accelyard.store.observations import HandleUse

_TAKEN = "a mediated device that is not ours takes its place"


def reconcile(conn: Connection, host_id: int, seen: Inventory) -> bool:
    """True if what can be offered has changed. The host is locked."""
    if seen.guests is None:
        return False
    handles = observations.handles_on(conn, host_id)
    ours = {handle.uuid for handle in handles}
    foreign = Counter(place for uuid, place in seen.mediated.items() if uuid not in ours)
    changed = False
    for handle in reversed(handles):  # Binds take handles from the front.
        guest = seen.guests.get(_name(handle))
        stranger = None
        if guest and not handle.hold_kind:
            stranger = f"nobody holds it, but {guest}"
        elif handle.type == "MDEV" and not (handle.hold_kind or handle.dirty or handle.missing):
            place = f"{PciAddress.from_handle_info(handle.info)} {handle.info.get('asked_type')}"
            if handle.uuid in seen.mediated:  # Left over, or started again from its definition.
                offer = offers.get(conn, handle.deployable_id)
                if offer.cleaning:
                    soil(conn, offer, handle.id)
            elif foreign[place]:
                foreign[place] -= 1
                stranger = _TAKEN
        if (guest, stranger) != (handle.guest, handle.stranger):
            work.update_handle(conn, handle.id, guest=guest, stranger=stranger)
            changed |= stranger != handle.stranger
            if guest and handle.hold_kind:
                observations.outdate_release(conn, handle.id)
    return changed


def _name(handle: HandleUse) -> str:
    """What the agent calls it. A mediated device has its handle's UUID."""
    if handle.type == "PCI":
        return str(PciAddress.from_handle_info(handle.info))
    return handle.uuid
