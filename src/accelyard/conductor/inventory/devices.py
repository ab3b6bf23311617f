"""Read devices and deployables, and read and change their attributes."""

from collections.abc import Hashable

from sqlalchemy import Connection

from accelyard.model import hardware, names
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Invalid, NotFound, quoted
from accelyard.model.events import Action
from accelyard.model.inventory.records import (
    Attribute,
    AttributeRecord,
    DeployableRecord,
    DeviceRecord,
    ListQuery,
)
from accelyard.store import devices, events, hosts

DeployableView = tuple[DeployableRecord, list[Attribute]]


def list_devices(conn: Connection, query: ListQuery) -> list[DeviceRecord]:
    return devices.list_devices(conn, query)


def devices_in(conn: Connection, ids: range) -> dict[int, DeviceRecord]:
    return {device.id: device for device in devices.devices_in(conn, ids)}


def devices_checksums(conn: Connection, ids: range | None) -> dict[range, Hashable]:
    """Return, for each part of these ids or of all, a value that changes with `devices_in`."""
    return devices.DEVICES_CHECKSUMS.read(conn, ids)


def get_device(conn: Connection, uuid: str) -> DeviceRecord:
    for device in devices.list_devices(conn, _with_uuid(uuid)):
        return device
    raise NotFound(f"There is no device {quoted(uuid)}.")


def list_deployables(conn: Connection, query: ListQuery) -> list[DeployableView]:
    return _with_attributes(conn, devices.list_deployables(conn, query))


def deployables_in(conn: Connection, ids: range) -> dict[int, DeployableView]:
    views = _with_attributes(conn, devices.deployables_in(conn, ids))
    return {view[0].id: view for view in views}


def deployables_checksums(conn: Connection, ids: range | None) -> dict[range, Hashable]:
    """Return, for each part of these ids or of all, a value that changes with `deployables_in`."""
    return devices.DEPLOYABLES_CHECKSUMS.read(conn, ids)


def _with_attributes(conn: Connection, records: list[DeployableRecord]) -> list[DeployableView]:
    attributes = devices.attributes_of(conn, [deployable.id for deployable in records])
    return [(deployable, attributes[deployable.id]) for deployable in records]


def get_deployable(conn: Connection, uuid: str) -> DeployableView:
    for view in list_deployables(conn, _with_uuid(uuid)):
        return view
    raise NotFound(f"There is no deployable {quoted(uuid)}.")


def list_attributes(
    conn: Connection, deployable_id: int | None, key: str | None
) -> list[AttributeRecord]:
    equal = {"deployable_id": deployable_id, "key": key}
    return devices.list_attributes(conn, **{k: v for k, v in equal.items() if v is not None})


def get_attribute(conn: Connection, uuid: str) -> AttributeRecord:
    for attribute in devices.list_attributes(conn, uuid=uuid):
        return attribute
    raise NotFound(f"There is no attribute {uuid}.")


def add_attribute(
    conn: Connection, caller: Caller, deployable_id: int, key: str, value: str
) -> AttributeRecord:
    """Give a deployable an attribute that survives reports.

    If its key starts with `trait`, it reaches Placement too.
    """
    hardware.check_attribute(key, value)
    if key == hardware.CLASS_KEY:
        raise Invalid(f"The attribute {key} is the resource class, which only a driver sets.")
    hosts.mark_changed(conn, _host_of(conn, deployable_id))
    existing = devices.list_attributes(conn, deployable_id=deployable_id)
    if any(attribute.key == key for attribute in existing):
        raise Conflict(f"Deployable {deployable_id} already has an attribute {quoted(key)}.")
    if sum(attribute.by_operator for attribute in existing) >= hardware.MAX_ATTRIBUTES:
        raise Conflict(f"A deployable may be given at most {hardware.MAX_ATTRIBUTES} attributes.")
    attribute = devices.add_attribute(conn, deployable_id, key, value)
    events.record(conn, caller, Action.ATTRIBUTE_CREATE, attribute.uuid, _describe(attribute))
    return attribute


def delete_attribute(conn: Connection, caller: Caller, uuid: str) -> None:
    """Delete an attribute. One that a driver reports comes back with the next report."""
    attribute = get_attribute(conn, uuid)
    host_id = _host_of(conn, attribute.deployable_id)
    hosts.mark_changed(conn, host_id)
    hosts.update(conn, host_id, digest=None)
    devices.delete_attribute(conn, attribute.id)
    events.record(conn, caller, Action.ATTRIBUTE_DELETE, uuid, _describe(attribute))


def _with_uuid(uuid: str) -> ListQuery:
    return ListQuery(equal=(("uuid", names.as_uuid(uuid) or ""),))


def _host_of(conn: Connection, deployable_id: int) -> int:
    host_id = devices.host_of_deployable(conn, deployable_id)
    if host_id is None:
        raise NotFound(f"There is no deployable with the id {deployable_id}.")
    return host_id


def _describe(attribute: AttributeRecord) -> str:
    return f"{attribute.key}={attribute.value} on deployable {attribute.deployable_id}"
