"""Load a host's devices for a diff, and apply the changes that come out of it."""

from collections import defaultdict
from typing import Any, assert_never

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.holds import HolderKind
from accelyard.model.hardware import Deployable, Handle
from accelyard.model.hardware.cyborg_names import CYBORG_DRIVER
from accelyard.model.inventory import changes as c
from accelyard.model.names import new_uuid, provider_uuid
from accelyard.model.protocol import Inventory
from accelyard.store.database import utcnow
from accelyard.store.deployables import HAS_OWN_WORK, WORK_NEEDS_HANDLE
from accelyard.store.rows import MANY
from accelyard.store.tables import attributes, deployables, devices, handles, holds, hosts

_ON_HOST = devices.c.host_id == bindparam("host")
_DEVICES = sa.select(devices).where(_ON_HOST)
_DEPLOYABLES = sa.select(deployables).join(devices).where(_ON_HOST)
_ATTRIBUTES = (
    sa.select(attributes)
    .select_from(attributes.join(deployables).join(devices))
    .where(_ON_HOST, ~attributes.c.by_operator)
)
_ON_HOST_DRIVER = sa.or_(*(holds.c.kind == kind for kind in HolderKind if kind.runs_on_host))
_CLAIMED = holds.c.id.is_not(None) & _ON_HOST_DRIVER & ~holds.c.waiting
_HANDLES = (
    sa.select(
        handles,
        (holds.c.id.is_not(None) | WORK_NEEDS_HANDLE).label("held"),
        (holds.c.id.is_not(None) | HAS_OWN_WORK).label("needed_itself"),
        _CLAIMED.label("claimed"),
    )
    .select_from(handles.join(deployables).join(devices).outerjoin(holds))
    .where(_ON_HOST)
)
# An import takes a driver's unusual attribute for an operator's, until the driver reports it.
_RECLAIM = (
    attributes.update()
    .where(attributes.c.deployable_id == bindparam("parent"), attributes.c.by_operator)
    .where(attributes.c.key == bindparam("name"), attributes.c.value == bindparam("text"))
    .where(sa.exists().where(deployables.c.id == bindparam("parent"), deployables.c.from_cyborg))
    .values(by_operator=False)
)
_BECOMES_UNHEALTHY = devices.update().where(
    devices.c.id == bindparam("device"), devices.c.healthy.is_not(False)
)
_OWNERS = (
    sa.select(deployables.c.provider_uuid, hosts.c.id, hosts.c.name, devices.c.address)
    .select_from(deployables.join(devices).join(hosts))
    .where(deployables.c.provider_uuid.in_(MANY))
)


def load(conn: Connection, host_id: int) -> dict[str, c.StoredDevice]:
    """Return a host's devices by address. This takes four queries, however many there are."""
    host = {"host": host_id}
    attributes_of: dict[int, dict[str, tuple[int, str]]] = defaultdict(dict)
    for row in conn.execute(_ATTRIBUTES, host):
        attributes_of[row.deployable_id][row.key] = (row.id, row.value)
    handles_of: dict[int, dict[str, c.StoredHandle]] = defaultdict(dict)
    for row in conn.execute(_HANDLES, host):
        handle = Handle(row.type, row.info)
        stored = c.StoredHandle(
            id=row.id,
            handle=handle,
            missing=row.missing,
            held=bool(row.held),
            claimed=bool(row.claimed),
            only_for_device_work=bool(row.held and not row.needed_itself),
        )
        handles_of[row.deployable_id][handle.key] = stored
    deployables_of: dict[int, dict[str, c.StoredDeployable]] = defaultdict(dict)
    for row in conn.execute(_DEPLOYABLES, host):
        deployables_of[row.device_id][row.name] = c.StoredDeployable(
            id=row.id,
            facts=c.DeployableFacts.of(row),
            missing=row.missing_since is not None,
            attributes=attributes_of[row.id],
            handles=handles_of[row.id],
            from_cyborg=row.from_cyborg,
        )
    return {
        row.address: c.StoredDevice(
            id=row.id,
            address=row.address,
            facts=_facts(row),
            disabled=row.disabled,
            presence=row.presence,
            reason=row.presence_reason,
            deployables=deployables_of[row.id],
        )
        for row in conn.execute(_DEVICES, host)
    }


def name_owners(conn: Connection, host_id: int, inventory: Inventory) -> dict[str, str]:
    """Return the reported deployable names that another device has, each with that device."""
    wanted = {
        provider_uuid(deployable.name): (deployable.name, device.address)
        for driver in inventory.drivers
        for device in driver.devices
        for deployable in device.deployables
    }
    return {
        wanted[uuid][0]: f"{address} on {host}"
        for uuid, owner_id, host, address in conn.execute(_OWNERS, {"many": list(wanted)})
        if (owner_id, address) != (host_id, wanted[uuid][1])
    }


def apply(conn: Connection, host_id: int, change: c.Change) -> None:
    now = utcnow()
    match change:
        case c.AddDevice(device, facts, presence, reason):
            state = {"presence": presence, "presence_reason": reason, "created_at": now}
            state |= {"presence_since": now, "unhealthy_since": now}
            place = {"host_id": host_id, "address": device.address}
            device_id = _insert(conn, devices, **place, **asdict(facts), **state)
            for deployable in device.deployables:
                _add_deployable(conn, device_id, deployable)
        case c.UpdateDevice(row_id, facts):
            if facts.healthy is False:
                conn.execute(_BECOMES_UNHEALTHY, {"device": row_id, "unhealthy_since": now})
            _update(conn, devices, row_id, **asdict(facts), updated_at=now)
        case c.SetPresence(row_id, _, presence, reason):
            state = {"presence": presence, "presence_reason": reason, "presence_since": now}
            _update(conn, devices, row_id, **state, updated_at=now)
        case c.AddDeployable(device_id, deployable):
            _add_deployable(conn, device_id, deployable)
        case c.UpdateDeployable(row_id, reported, forget_bitstream, _):
            values = {**asdict(reported), "missing_since": None, "updated_at": now}
            if forget_bitstream:
                values["bitstream_id"] = None
            _update(conn, deployables, row_id, **values)
        case c.MissDeployable(row_id):
            _update(conn, deployables, row_id, missing_since=now)
        case c.AddAttribute(parent, key, value):
            if not conn.execute(_RECLAIM, {"parent": parent, "name": key, "text": value}).rowcount:
                row = {"deployable_id": parent, "key": key, "value": value, "created_at": now}
                _insert(conn, attributes, **row)
        case c.UpdateAttribute(row_id, value):
            _update(conn, attributes, row_id, value=value, updated_at=now)
        case c.DropAttribute(row_id):
            conn.execute(attributes.delete().where(attributes.c.id == row_id))
        case c.AddHandle(parent, handle):
            _insert(conn, handles, deployable_id=parent, **asdict(handle))
        case c.UpdateHandle(row_id, handle, missing):
            _update(conn, handles, row_id, info=handle.info, missing=missing)
        case c.DropHandle(row_id):
            conn.execute(handles.delete().where(handles.c.id == row_id))
        case _:
            assert_never(change)


def mark_named_by_cyborg(conn: Connection, host_id: int) -> None:
    of_cyborg = sa.select(devices.c.id).where(_ON_HOST, devices.c.driver == CYBORG_DRIVER)
    statement = deployables.update().where(deployables.c.device_id.in_(of_cyborg))
    conn.execute(statement.values(from_cyborg=True), {"host": host_id})


def _add_deployable(conn: Connection, device_id: int, deployable: Deployable) -> None:
    now = utcnow()
    identity = {"name": deployable.name, "provider_uuid": provider_uuid(deployable.name)}
    facts = asdict(c.DeployableFacts.of(deployable))
    values = {**identity, **facts, "device_id": device_id, "created_at": now}
    parent = {"deployable_id": _insert(conn, deployables, **values)}
    conn.execute(
        attributes.insert(),
        [
            {**parent, "uuid": new_uuid(), "key": key, "value": value, "created_at": now}
            for key, value in deployable.attributes.items()
        ],
    )
    conn.execute(
        handles.insert(),
        [{**parent, "uuid": new_uuid(), **asdict(handle)} for handle in deployable.handles],
    )


def _facts(row: sa.Row[*tuple[Any, ...]]) -> c.DeviceFacts:
    values = {name: getattr(row, name) for name in c.DeviceFacts.__struct_fields__}
    known = {name: values[name] or () for name in ("partitions", "warnings", "runtime_ids")}
    return msgspec.convert(values | known, c.DeviceFacts)


def _insert(conn: Connection, table: sa.Table, /, **values: Any) -> int:
    key = conn.execute(table.insert(), {"uuid": new_uuid(), **values}).inserted_primary_key
    assert key is not None
    return int(key[0])


def _update(conn: Connection, table: sa.Table, row_id: int, /, **values: Any) -> None:
    conn.execute(table.update().where(table.c.id == row_id), values)
