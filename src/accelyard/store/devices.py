"""Devices, deployables and attributes, as the API lists them and operators change them."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.inventory.records import (
    Attribute,
    AttributeRecord,
    DeployableRecord,
    DeviceDetails,
    DeviceRecord,
    ListQuery,
)
from accelyard.model.names import new_uuid
from accelyard.store.checksums import Checksums
from accelyard.store.database import utcnow
from accelyard.store.hosts import HAS_AGENT
from accelyard.store.rows import MANY, apply_query, select_record
from accelyard.store.tables import attributes, deployables, devices, hosts
from accelyard.store.tables.columns import Id

# Cyborg files a device under its compute node's name, which is what Nova binds with.
_HOSTNAME = sa.func.coalesce(hosts.c.root_name, hosts.c.name)
_DEVICES = (
    select_record(
        DeviceRecord,
        devices,
        hostname=_HOSTNAME,
        host_quarantine=hosts.c.quarantine,
        host_drain=hosts.c.drain_reason,
    )
    .join_from(devices, hosts)
    .where(HAS_AGENT)
)
_DETAILS = select_record(DeviceDetails, devices, agent_version=hosts.c.agent_version).select_from(
    devices.join(hosts)
)
_DEPLOYABLES = select_record(DeployableRecord, deployables)
_ATTRIBUTES = select_record(AttributeRecord, attributes).order_by(attributes.c.id)

_BOUNDS = (sa.bindparam("first", type_=Id), sa.bindparam("last", type_=Id))
_PAIRS = sa.select(*attributes.c["deployable_id", "key", "value"]).order_by(attributes.c.id)
_PAIRS_OF = _PAIRS.where(attributes.c.deployable_id.in_(MANY))
_PAIRS_BETWEEN = _PAIRS.where(attributes.c.deployable_id.between(*_BOUNDS))
_CHUNK = 2000
DEVICES_CHECKSUMS = Checksums((_DEVICES, devices.c.id))
DEPLOYABLES_CHECKSUMS = Checksums(
    (_DEPLOYABLES, deployables.c.id),
    (_PAIRS.add_columns(attributes.c.id), attributes.c.deployable_id),
)
_DEVICES_BETWEEN = _DEVICES.where(devices.c.id.between(*_BOUNDS)).order_by(devices.c.id)
_DEPLOYABLES_BETWEEN = _DEPLOYABLES.where(deployables.c.id.between(*_BOUNDS)).order_by(
    deployables.c.id
)

_COMMON = ("id", "uuid", "created_at", "updated_at")
_DEVICE_COLUMNS = {
    **{name: devices.c[name] for name in (*_COMMON, "type", "vendor", "model")},
    "hostname": _HOSTNAME,
    "status": devices.c.disabled,
}
_DEPLOYABLE_COLUMNS = {
    **{name: deployables.c[name] for name in (*_COMMON, "name", "device_id", "driver_name")},
    "num_accelerators": deployables.c.total,
    "rp_uuid": deployables.c.provider_uuid,
}


def list_devices(conn: Connection, query: ListQuery) -> list[DeviceRecord]:
    rows = conn.execute(apply_query(_DEVICES, query, _DEVICE_COLUMNS))
    return [DeviceRecord(*row) for row in rows.all()]


def devices_in(conn: Connection, ids: range) -> list[DeviceRecord]:
    rows = conn.execute(_DEVICES_BETWEEN, {"first": ids[0], "last": ids[-1]})
    return [DeviceRecord(*row) for row in rows.all()]


def id_page(
    conn: Connection,
    after: int,
    limit: int,
    host: str | None = None,
    address: str | None = None,
    *,
    host_ids: Collection[int] | None = None,
) -> list[int]:
    """Return a page of device ids, of agents and clusters alike. Host and address ignore case."""
    statement = sa.select(devices.c.id).where(devices.c.id > after).order_by(devices.c.id)
    if host:
        statement = statement.join(hosts).where(sa.func.lower(hosts.c.name) == host.lower())
    if host_ids is not None:
        statement = statement.where(devices.c.host_id.in_(host_ids))
    if address:
        statement = statement.where(sa.func.lower(devices.c.address) == address.lower())
    return list(conn.scalars(statement.limit(limit)))


def id_of(conn: Connection, uuid: str) -> int | None:
    device_id: int | None = conn.scalar(sa.select(devices.c.id).where(devices.c.uuid == uuid))
    return device_id


def details_of(conn: Connection, device_ids: Collection[int]) -> dict[int, DeviceDetails]:
    rows = conn.execute(_DETAILS.where(devices.c.id.in_(device_ids)))
    return {row.id: DeviceDetails(*row) for row in rows}


def update_device(conn: Connection, device_id: int, **values: Any) -> None:
    statement = devices.update().where(devices.c.id == device_id)
    conn.execute(statement, {**values, "updated_at": utcnow()})


def list_deployables(conn: Connection, query: ListQuery) -> list[DeployableRecord]:
    rows = conn.execute(apply_query(_DEPLOYABLES, query, _DEPLOYABLE_COLUMNS))
    return [DeployableRecord(*row) for row in rows.all()]


def deployables_in(conn: Connection, ids: range) -> list[DeployableRecord]:
    rows = conn.execute(_DEPLOYABLES_BETWEEN, {"first": ids[0], "last": ids[-1]})
    return [DeployableRecord(*row) for row in rows.all()]


def host_of_deployable(conn: Connection, deployable_id: int) -> int | None:
    statement = sa.select(devices.c.host_id).join_from(devices, deployables)
    host_id: int | None = conn.scalar(statement.where(deployables.c.id == deployable_id))
    return host_id


def list_attributes(conn: Connection, **equal: object) -> list[AttributeRecord]:
    return [AttributeRecord(*row) for row in conn.execute(_ATTRIBUTES.filter_by(**equal))]


def attributes_of(conn: Connection, deployable_ids: Collection[int]) -> dict[int, list[Attribute]]:
    by_deployable: dict[int, list[Attribute]] = {row_id: [] for row_id in deployable_ids}
    ids = sorted(by_deployable)
    for start in range(0, len(ids), _CHUNK):
        chunk = ids[start : start + _CHUNK]
        # A list of the fleet has few gaps, and a range costs far less than a parameter for each id.
        if chunk[-1] - chunk[0] < 2 * len(chunk):
            rows = conn.execute(_PAIRS_BETWEEN, {"first": chunk[0], "last": chunk[-1]})
        else:
            rows = conn.execute(_PAIRS_OF, {"many": chunk})
        for deployable_id, key, value in rows.all():
            if deployable_id in by_deployable:
                by_deployable[deployable_id].append((key, value))
    return by_deployable


def add_attribute(conn: Connection, deployable_id: int, key: str, value: str) -> AttributeRecord:
    uuid = new_uuid()
    values = {"uuid": uuid, "deployable_id": deployable_id, "key": key, "value": value}
    conn.execute(attributes.insert(), {**values, "by_operator": True, "created_at": utcnow()})
    return list_attributes(conn, uuid=uuid)[0]


def delete_attribute(conn: Connection, attribute_id: int) -> None:
    conn.execute(attributes.delete().where(attributes.c.id == attribute_id))
