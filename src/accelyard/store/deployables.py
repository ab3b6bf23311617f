"""Read deployables with all that decides whether they are on offer, and forget missing ones."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from msgspec import convert
from sqlalchemy import Connection

from accelyard.model.errors import NotFound
from accelyard.model.hardware import HandleKind
from accelyard.model.hardware.parts import Part
from accelyard.model.inventory.records import DeployableStatus, Presence
from accelyard.model.links.sets import CardLinks
from accelyard.model.work import ACTIVE, WorkKind
from accelyard.store.batches.prepared import Lookup
from accelyard.store.database import utcnow
from accelyard.store.rows import select_record
from accelyard.store.tables import (
    attributes,
    deployables,
    devices,
    handles,
    holds,
    hosts,
    layouts,
    reserved_cards,
    work,
)


class _StoredPart(sa.TypeDecorator[Part]):
    impl = sa.JSON
    cache_ok = True

    def process_result_value(self, value: object, dialect: sa.Dialect) -> Part | None:
        return None if value is None else convert(value, Part)


class _StoredLinks(sa.TypeDecorator[CardLinks]):
    impl = sa.JSON
    cache_ok = True

    def process_result_value(self, value: object, dialect: sa.Dialect) -> CardLinks | None:
        return None if value is None else convert(value, CardLinks)


PART = sa.type_coerce(deployables.c.part, _StoredPart())
LINKS = sa.type_coerce(devices.c.links, _StoredLinks())
# In alphabetical order, CUSTOM_ types come before MDEV, and that before PCI.
_HANDLE_TYPE = (
    sa.select(sa.func.coalesce(sa.func.min(handles.c.type), HandleKind.PCI.value))
    .where(handles.c.deployable_id == deployables.c.id)
    .scalar_subquery()
)
# A list of plain values would be expanded again at each execution, in every bind.
_IS_ACTIVE = work.c.state.in_([sa.literal_column(f"'{state}'") for state in ACTIVE])
# A condition on a row of `devices`. It costs one lookup in the index, however much work is active.
_HAS_WHOLE_DEVICE_WORK = (
    sa.exists()
    .where(work.c.handle_id.is_(None), work.c.device_uuid == devices.c.uuid, _IS_ACTIVE)
    .correlate(devices)
)
# The verdict of a device's driver, unless that only warns.
HEALTHY = sa.case((~devices.c.health_overruled, devices.c.healthy))
_STATUSES = (
    select_record(
        DeployableStatus,
        deployables,
        deployable_id=deployables.c.id,
        device_uuid=devices.c.uuid,
        **{name: devices.c[name] for name in ("driver", "model_name", "memory_mib", "numa_node")},
        **{name: devices.c[name] for name in ("fault", "health_reason", "quarantine")},
        healthy=HEALTHY,
        host_quarantine=hosts.c.quarantine,
        host_drain=hosts.c.drain_reason,
        host_name=hosts.c.name,
        **{name: devices.c[name] for name in ("host_id", "address", "vendor", "model")},
        **{name: devices.c[name] for name in ("disabled", "presence", "presence_reason")},
        in_cluster=devices.c.in_cluster,
        device_type=devices.c.type,
        **{name: devices.c[name] for name in ("withheld", "unusable", "host_driver_problem")},
        **{name: hosts.c[name] for name in ("provider_name", "root_name", "silent_since")},
        **{name: hosts.c[name] for name in ("nova_version", "root_attaches_mdev")},
        handle_type=_HANDLE_TYPE,
        part=PART,
        links=LINKS,
        has_whole_device_work=_HAS_WHOLE_DEVICE_WORK,
        reserved=sa.exists().where(reserved_cards.c.device_uuid == devices.c.uuid),
    )
    .select_from(deployables.join(devices).join(hosts))
    .order_by(deployables.c.id)
)
_BY_PROVIDER = Lookup(_STATUSES, deployables.c.provider_uuid)
_BY_ID = Lookup(_STATUSES, deployables.c.id)
_OF_DEVICES = Lookup(_STATUSES, devices.c.id)
_OF_DEVICE_UUIDS = Lookup(_STATUSES, devices.c.uuid)
_ON_HOSTS = Lookup(_STATUSES, devices.c.host_id)
_HANDLE_COUNTS = Lookup(
    sa.select(deployables.c.device_id, sa.func.count())
    .join_from(handles, deployables)
    .where(deployables.c.missing_since.is_(None))
    .group_by(deployables.c.device_id),
    deployables.c.device_id,
)
_HELD = sa.select(handles.c.deployable_id).join_from(handles, holds)
# A condition on a row of `handles`: it is dirty, or work on it has not ended.
HAS_OWN_WORK = sa.or_(
    handles.c.dirty,
    handles.c.id.in_(sa.select(work.c.handle_id).where(_IS_ACTIVE, work.c.handle_id.is_not(None))),
)
# The same, or work on its row of `devices`. A reshape is there to replace handles, and is left out.
WORK_NEEDS_HANDLE = HAS_OWN_WORK | _HAS_WHOLE_DEVICE_WORK.where(work.c.kind != WorkKind.RESHAPE)
# An order names a device. So a card with a wanted layout keeps one, even if it has none to offer.
_STANDS_FOR_CARD = (devices.c.presence != Presence.PRESENT) & sa.exists().where(
    layouts.c.device_uuid == devices.c.uuid, layouts.c.is_readable, layouts.c.wanted.is_not(None)
)


def read_ahead(conn: Connection, provider_uuids: Collection[str]) -> None:
    """Spare `by_provider` a round trip of its own."""
    _BY_PROVIDER.read_ahead(conn, provider_uuids)


def by_provider(conn: Connection, provider_uuids: Collection[str]) -> dict[str, DeployableStatus]:
    offers = (DeployableStatus(*row) for row in _BY_PROVIDER.rows(conn, provider_uuids))
    return {offer.provider_uuid: offer for offer in offers}


def by_id(conn: Connection, deployable_ids: Collection[int]) -> dict[int, DeployableStatus]:
    rows = _BY_ID.rows(conn, deployable_ids)
    return {offer.deployable_id: offer for offer in (DeployableStatus(*row) for row in rows)}


def get(conn: Connection, deployable_id: int) -> DeployableStatus:
    if offer := by_id(conn, [deployable_id]).get(deployable_id):
        return offer
    raise NotFound(f"There is no deployable with the id {deployable_id}.")


def of_device(conn: Connection, uuid: str) -> list[DeployableStatus]:
    return [DeployableStatus(*row) for row in _OF_DEVICE_UUIDS.rows(conn, [uuid])]


def on_host(conn: Connection, host_id: int) -> list[DeployableStatus]:
    return on_hosts(conn, [host_id])


def on_hosts(conn: Connection, host_ids: Collection[int]) -> list[DeployableStatus]:
    return [DeployableStatus(*row) for row in _ON_HOSTS.rows(conn, host_ids)]


def every(conn: Connection, host_id: int | None = None) -> list[DeployableStatus]:
    """Return the deployables of one host or, with None, of all hosts."""
    return (
        on_host(conn, host_id)
        if host_id
        else [DeployableStatus(*row) for row in conn.execute(_STATUSES)]
    )


def count_handles(conn: Connection, device_ids: Collection[int]) -> dict[int, int]:
    """Count each device's handles, leaving out those of missing deployables."""
    return {row[0]: row[1] for row in _HANDLE_COUNTS.rows(conn, device_ids)}


def count_handles_ahead(conn: Connection, device_ids: Collection[int]) -> None:
    """Spare `count_handles` a round trip of its own."""
    _HANDLE_COUNTS.read_ahead(conn, device_ids)


def of_devices(conn: Connection, device_ids: Collection[int]) -> list[DeployableStatus]:
    return [DeployableStatus(*row) for row in _OF_DEVICES.rows(conn, device_ids)]


def update(conn: Connection, deployable_id: int, **values: Any) -> None:
    conn.execute(deployables.update().where(deployables.c.id == deployable_id), values)


def fence(conn: Connection, deployable_id: int, reason: str) -> None:
    """Keep a region from every holder, because its contents are unknown."""
    update(conn, deployable_id, bitstream_id=None, fence=reason, fenced_at=utcnow())


def mark_written_for(conn: Connection, deployable_id: int, project_id: str | None) -> None:
    """Reserve a region's image for one project. With None, every project may use it."""
    update(conn, deployable_id, written_for=project_id, written_for_several=False)


def mark_written_for_several(conn: Connection, deployable_id: int) -> None:
    """Keep a region's image from every project, since it may hold the images of several."""
    update(conn, deployable_id, written_for=None, written_for_several=True)


def last_project(conn: Connection, offer: DeployableStatus, held_after: datetime) -> str | None:
    """Return the project of the device's latest holder, if it has had one since that time.

    A holder that still waits for the device has not used it, and does not count.
    """
    recent = holds.c.ended_at.is_(None) | (holds.c.ended_at > held_after)
    statement = sa.select(holds.c.project_id).where(holds.c.device_uuid == offer.device_uuid)
    statement = statement.where(recent, ~holds.c.waiting)
    latest = statement.order_by(holds.c.started_at.desc()).limit(1)
    project: str | None = conn.scalar(latest)
    return project


def take_back_from_nova(conn: Connection) -> None:
    """Clear the mark on every deployable that was left to Nova."""
    left = deployables.c.left_to_nova.is_not(None)
    conn.execute(
        deployables.update().where(left).values(left_to_nova=None, has_nova_provider=False)
    )


def forgettable(
    conn: Connection, missing_before: datetime, only: int | None = None
) -> list[DeployableStatus]:
    """List the deployables that have been missing since before that time, and may be deleted.

    Such a deployable has no holder, is clean, and carries no decision of an operator. A partition
    of a card that is still there is not expected back, however lately it went. With `only`, no
    other deployable is considered.
    """
    undone = deployables.c.part.is_not(None) & (devices.c.presence == Presence.PRESENT)
    annotated = (attributes.c.deployable_id == deployables.c.id) & attributes.c.by_operator
    statement = _STATUSES.where(
        deployables.c.missing_since.is_not(None),
        (deployables.c.missing_since <= missing_before) | undone,
        ~devices.c.disabled,
        devices.c.withheld.is_(None),
        ~_HELD.where(handles.c.deployable_id == deployables.c.id).exists(),
        ~sa.exists().where(annotated),
        ~sa.exists().where(handles.c.deployable_id == deployables.c.id, WORK_NEEDS_HANDLE),
        ~_HAS_WHOLE_DEVICE_WORK,
        ~_STANDS_FOR_CARD,
        deployables.c.fence.is_(None),
    )
    if only is not None:
        statement = statement.where(deployables.c.id == only)
    return [DeployableStatus(*row) for row in conn.execute(statement)]


def forget(conn: Connection, offer: DeployableStatus) -> None:
    """Delete a deployable, and its device if that has no other."""
    for table in (attributes, handles):
        conn.execute(table.delete().where(table.c.deployable_id == offer.deployable_id))
    conn.execute(deployables.delete().where(deployables.c.id == offer.deployable_id))
    others = sa.exists().where(deployables.c.device_id == offer.device_id)
    conn.execute(devices.delete().where(devices.c.id == offer.device_id, ~others))
