"""Each card's layout: what its driver says, and what is wanted. Lock the host to change a row."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.holds import HolderKind
from accelyard.model.hardware.layouts import CardLayouts
from accelyard.model.inventory.records import GONE
from accelyard.model.layouts.records import LayoutRecord
from accelyard.store.rows import select_record
from accelyard.store.tables import deployables, devices, holds, hosts, layouts

_MAIN = devices.alias()
_MODEL = sa.func.coalesce(_MAIN.c.model_name, _MAIN.c.model)
_ALL = (
    select_record(
        LayoutRecord,
        layouts,
        host_name=hosts.c.name,
        host_booted_at=hosts.c.booted_at,
        model=_MODEL,
    )
    .select_from(layouts.join(hosts).outerjoin(_MAIN, _MAIN.c.uuid == layouts.c.device_uuid))
    .order_by(layouts.c.id)
)
_ON_HOST = _ALL.where(layouts.c.host_id == sa.bindparam("host"))
_BY_ID = _ALL.where(layouts.c.id == sa.bindparam("record"))
_AT = _ON_HOST.where(layouts.c.address == sa.bindparam("address"))
_CARD = sa.func.coalesce(devices.c.parent_address, devices.c.address)
_OF_DEVICE = _ALL.join(
    devices, (devices.c.host_id == layouts.c.host_id) & (layouts.c.address == _CARD)
).where(devices.c.id == sa.bindparam("device"))
_PENDING = _ALL.where(layouts.c.is_pending)
_PENDING_ON_HOST = sa.select(layouts.c.id).where(
    layouts.c.is_pending, layouts.c.host_id == sa.bindparam("host")
)
_ON_DEMAND = _ALL.where(layouts.c.on_demand)
_UPDATE = layouts.update().where(layouts.c.id == sa.bindparam("record"))
_PLACES = sa.select(*devices.c["id", "address", "parent_address"]).where(
    devices.c.host_id == sa.bindparam("host")
)
_LONG_AGO = datetime(2000, 1, 1)


def get(conn: Connection, record_id: int) -> LayoutRecord | None:
    return next(iter(_records(conn, _BY_ID, record=record_id)), None)


def at(conn: Connection, host_id: int, address: str) -> LayoutRecord | None:
    return next(iter(_records(conn, _AT, host=host_id, address=address)), None)


def of_device(conn: Connection, device_id: int) -> LayoutRecord | None:
    """Return the record of the card that a device is, or is a virtual function of."""
    return next(iter(_records(conn, _OF_DEVICE, device=device_id)), None)


def on_host(conn: Connection, host_id: int) -> list[LayoutRecord]:
    return _records(conn, _ON_HOST, host=host_id)


def page(
    conn: Connection,
    after: int,
    limit: int | None,
    host_ids: Collection[int] | None = None,
    model: str | None = None,
) -> list[LayoutRecord]:
    statement = _ALL.where(layouts.c.id > after).limit(limit)
    if model:
        statement = statement.where(_MODEL.icontains(model.strip(), autoescape=True))
    if host_ids is not None:
        statement = statement.where(layouts.c.host_id.in_(list(host_ids)))
    return _records(conn, statement)


def pending(conn: Connection) -> list[LayoutRecord]:
    return _records(conn, _PENDING)


def any_pending_on(conn: Connection, host_id: int) -> bool:
    return conn.scalar(_PENDING_ON_HOST, {"host": host_id}) is not None


def managed(conn: Connection) -> list[LayoutRecord]:
    return _records(conn, _ALL.where(layouts.c.wanted.is_not(None) | layouts.c.fence.is_not(None)))


def on_demand(conn: Connection) -> list[LayoutRecord]:
    return _records(conn, _ON_DEMAND)


def device_ids(conn: Connection, host_id: int) -> dict[str, list[int]]:
    """Return a host's devices by the address of their card."""
    by_card: dict[str, list[int]] = {}
    for row in conn.execute(_PLACES, {"host": host_id}):
        by_card.setdefault(row.parent_address or row.address, []).append(row.id)
    return by_card


def gpus_of_vendor(conn: Connection, host_id: int, vendor: str) -> list[tuple[str, str]]:
    """Return each card's address and product id, in the order of the addresses.

    A card that is missing still counts, so that its loss does not renumber the others.
    """
    statement = sa.select(*devices.c["address", "parent_address", "product_id"]).where(
        devices.c.host_id == host_id, devices.c.vendor == vendor, devices.c.type == "GPU"
    )
    rows = conn.execute(statement.order_by(devices.c.id))
    return sorted({row.parent_address or row.address: row.product_id or "" for row in rows}.items())


def held_by_number(conn: Connection, record: LayoutRecord) -> str | None:
    """Return the address of another card of the driver's whose claim selects it by its position.

    ROCm numbers a host's GPUs in one row, and cannot tell partitions apart if they share a UUID.
    """
    statement = (
        sa.select(devices.c.address, devices.c.runtime_ids)
        .join_from(holds, devices, devices.c.uuid == holds.c.device_uuid)
        .where(holds.c.handle_id.is_not(None), holds.c.kind == HolderKind.CLAIM)
        .where(devices.c.host_id == record.host_id, devices.c.driver == record.driver)
        .where(devices.c.address != record.address)
        .order_by(devices.c.address)
    )
    rows = conn.execute(statement)
    return next((row.address for row in rows if any(map(str.isdigit, row.runtime_ids or ()))), None)


def add(conn: Connection, host_id: int, driver: str, card: CardLayouts) -> None:
    place = {"host_id": host_id, "address": card.address, "driver": driver}
    conn.execute(
        layouts.insert(), {**place, "card": msgspec.to_builtins(card), "is_readable": True}
    )


def update(conn: Connection, record_id: int, **values: Any) -> None:
    plain = {
        name: msgspec.to_builtins(value) if isinstance(value, msgspec.Struct) else value
        for name, value in values.items()
    }
    conn.execute(_UPDATE, {"record": record_id, **plain})


def delete(conn: Connection, record_id: int) -> None:
    conn.execute(layouts.delete().where(layouts.c.id == record_id))


def hasten_purge(conn: Connection, of_devices: Collection[int]) -> None:
    """Let those of these devices that have gone be forgotten now, since they will not be back."""
    gone = sa.select(devices.c.id).where(devices.c.id.in_(of_devices), devices.c.presence.in_(GONE))
    missing = deployables.c.device_id.in_(gone) & deployables.c.missing_since.is_not(None)
    conn.execute(deployables.update().where(missing).values(missing_since=_LONG_AGO))


def _records(
    conn: Connection, statement: sa.Select[*tuple[Any, ...]], **values: object
) -> list[LayoutRecord]:
    rows = conn.execute(statement, values)
    return [msgspec.convert(row, LayoutRecord, from_attributes=True) for row in rows]
