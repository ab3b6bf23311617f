"""Take a device or a host out of service, and put it back. No holder is disturbed."""

from sqlalchemy import Connection

from accelyard.conductor import catalogue, devices
from accelyard.conductor.catalogue import Filter, Summary
from accelyard.conductor.fleet import DeviceSummary
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, NotFound, quoted
from accelyard.model.hardware import MAX_REASON
from accelyard.model.names import check_text
from accelyard.model.protocol import MAX_DEVICES
from accelyard.store import history, hosts

_THEIRS = {"kubernetes": "its cluster's: cordon the node", "nova": "Nova's own: disable it there"}


def of_device(
    conn: Connection, caller: Caller, name: str, reason: str | None, *, forget_health: bool = False
) -> list[Summary]:
    """With no reason it is restored. This is Cyborg's disable and enable."""
    found = catalogue.find(conn, caller, name)
    if not isinstance(found, DeviceSummary):
        raise Conflict(
            f"Device {name} is only read here. It is {_THEIRS[catalogue.brief(found).platform]}."
        )
    uuid = found.offer.device_uuid
    devices.set_disabled(conn, caller, uuid, disabled=reason is not None, reason=_checked(reason))
    if forget_health:
        devices.forget_health(conn, caller, uuid)
    return [catalogue.find(conn, caller, uuid)]


def of_host(conn: Connection, caller: Caller, name: str, reason: str | None) -> list[Summary]:
    """It covers cards that are added later. Restoring leaves each card's own quarantine."""
    host = hosts.by_name(conn, name.strip())
    if host is None:
        raise NotFound(f"No host {quoted(name)} has an agent.")
    hosts.mark_changed(conn, host.id)
    hosts.update(conn, host.id, quarantine=_checked(reason))
    history.record(conn, caller, "host.quarantine" if reason else "host.restore", host.name, reason)
    wanted = Filter(platform="agent", host=host.name)
    return [one for _, one in catalogue.page(conn, caller, wanted, 0, MAX_DEVICES)]


def _checked(reason: str | None) -> str | None:
    if reason is not None:
        check_text(reason, "The reason", MAX_REASON)
    return reason and reason.strip()
