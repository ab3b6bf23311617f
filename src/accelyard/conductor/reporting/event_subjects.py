"""Find what a person means by the subject of events."""

import re
from contextlib import suppress

from sqlalchemy import Connection

from accelyard.conductor.fleet import cards, devices
from accelyard.model.caller import Caller
from accelyard.model.device_view import DeviceView
from accelyard.model.errors import Invalid, NotFound
from accelyard.model.events import Subject
from accelyard.model.hardware import device_address
from accelyard.model.inventory.card_history import CardSubject
from accelyard.model.names import as_uuid
from accelyard.store import card_history, hosts, profiles
from accelyard.store.devices import id_of

# A holder as tables show it: "3f2a9c1e", "claim 3f2a9c1e" or "VM 3f2a9c1e".
# JSON says "server" for a VM.
_SHORT_ID = re.compile(r"(?:(?:claim|loan|vm|server) )?([0-9a-f]{6}[0-9a-f-]{0,30})")


def find(conn: Connection, caller: Caller, text: str) -> Subject | CardSubject:
    """Return the subject that names a host, a device, a card, a holder or a profile.

    Letter case does not matter, and the thing may no longer exist.
    """
    short_id = _SHORT_ID.fullmatch(text.lower())
    uuid = as_uuid(short_id[1]) if short_id else None
    if id_of(conn, uuid) if uuid else ":" in text:
        with suppress(NotFound, Invalid):
            return of_device(conn, devices.find(conn, caller, uuid or text), with_holders=True)
    if (card := _card_named(conn, text)) and (stays := card_history.stays_of(conn, card)):
        return CardSubject(stays, with_holders=True)
    name, _, address = text.partition(":")
    with suppress(Invalid):  # It may be a card that has been forgotten.
        address = device_address.normalize(address)
        filed_under, _ = _host_names(conn, name)
        return Subject(names=(filed_under,), on_host=(filed_under, address))
    filed_under, host = _host_names(conn, text)
    profile = profiles.by_name(conn, text)
    return Subject(
        names=(text, text.lower(), filed_under, profile.name if profile else text),
        uuid_start=uuid or (short_id[1] if short_id else None),
        host=host,
    )


def of_device(conn: Connection, device: DeviceView, *, with_holders: bool) -> Subject | CardSubject:
    """Return the subject that finds the events of a device's card, and its holders' if asked."""
    if stays := cards.stays_of_device(conn, device.uuid):
        return CardSubject(stays, with_holders)
    host = device.place.full_name
    return Subject(
        names=(device.uuid, host),
        held_device=device.uuid if with_holders else None,
        on_host=(host, device.local_id),
    )


def _card_named(conn: Connection, text: str) -> int | None:
    """Return the id of the card that has this serial or UUID, unless a host has that name."""
    card = None if hosts.by_name(conn, text) else cards.named(conn, text)
    return card.id if card else None


def _host_names(conn: Connection, text: str) -> tuple[str, str | None]:
    """Return the subject of a host's own events, and its name if it has an agent."""
    cluster, _, name = text.rpartition("/")
    with suppress(NotFound, Invalid):
        place = devices.find_host(conn, name, None, cluster or None).place
        return place.full_name, place.name if place.is_managed else None
    return text, None
