"""What each host reports of the devices that hosts share, and which hosts reach each."""

from collections.abc import Collection
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.hardware import Device
from accelyard.model.inventory.shared_reports import SharedReport
from accelyard.model.names import SHARED_HOST
from accelyard.store.rows import select_record
from accelyard.store.tables import devices, hosts, shared_reports

_REPORTS = (
    select_record(
        SharedReport,
        shared_reports,
        host_name=hosts.c.name,
        host_silent=hosts.c.silent_since.is_not(None),
    )
    .join_from(shared_reports, hosts)
    .order_by(shared_reports.c.id)
)
_OF_HOST = _REPORTS.where(shared_reports.c.host_id == bindparam("host"))
_REACH = (
    sa.select(devices.c.id, devices.c.reached_from)
    .join_from(devices, hosts)
    .where(hosts.c.name_key == SHARED_HOST)
)
_IS_CLOSED = sa.or_(
    *(hosts.c[name].is_not(None) for name in ("quarantine", "drain_reason", "revoked_at"))
)


def reports(conn: Connection) -> list[SharedReport]:
    return [SharedReport(*row) for row in conn.execute(_REPORTS)]


def reports_of(conn: Connection, host_id: int) -> list[SharedReport]:
    return [SharedReport(*row) for row in conn.execute(_OF_HOST, {"host": host_id})]


def described_by(conn: Connection, report_id: int) -> Device | None:
    """Return the device as that report describes it, if the report is still there."""
    stored = conn.scalar(sa.select(shared_reports.c.device).where(shared_reports.c.id == report_id))
    return msgspec.convert(stored, Device) if stored else None


def add_report(conn: Connection, host_id: int, **values: Any) -> None:
    conn.execute(shared_reports.insert(), {"host_id": host_id, **values})


def update_report(conn: Connection, report_id: int, **values: Any) -> None:
    conn.execute(shared_reports.update().where(shared_reports.c.id == report_id), values)


def delete_reports(conn: Connection, report_ids: Collection[int]) -> None:
    if report_ids:
        conn.execute(shared_reports.delete().where(shared_reports.c.id.in_(report_ids)))


def closed_hosts(conn: Connection) -> list[str]:
    """Return the names of the hosts that take no new holders."""
    return list(conn.scalars(sa.select(hosts.c.name).where(_IS_CLOSED).order_by(hosts.c.id)))


def reach(conn: Connection) -> dict[int, list[str]]:
    """Return, by the id of each shared device, the hosts on which its slots may be held."""
    return {device_id: names or [] for device_id, names in conn.execute(_REACH)}


def set_reach(conn: Connection, device_id: int, host_names: list[str]) -> None:
    conn.execute(devices.update().where(devices.c.id == device_id), {"reached_from": host_names})
