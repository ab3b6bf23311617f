"""List the holds that a caller may see: who has had which device, and when."""

from datetime import datetime
from functools import partial

from msgspec import Struct
from sqlalchemy import Connection

from accelyard.conductor.fleet import cards
from accelyard.model.caller import Caller
from accelyard.model.device_view import DeviceView
from accelyard.model.times import utc
from accelyard.store.usage import Row, hold_page

RECENT = 20


class Hold(Struct, frozen=True):
    kind: str
    uuid: str
    instance_uuid: str | None
    project: str | None
    device_uuid: str
    host: str
    local_id: str
    model: str
    fraction: float | None
    since: datetime | None
    until: datetime | None
    # Only Kubernetes tells us names.
    name: str | None
    # Whose claim it is.
    owner: str | None


def list_holds(
    conn: Connection, caller: Caller, before: int, limit: int, *, ended_too: bool
) -> list[tuple[int, Hold]]:
    """Return the holds that come before this id, newest first, each with its id."""
    rows = hold_page(conn, before, limit, ended_too=ended_too, project_id=caller.scope)
    return [(row.id, _hold(row)) for row in rows]


def holds_of_device(conn: Connection, caller: Caller, device: DeviceView) -> list[Hold]:
    """Return the latest holds of a device's card, here and in its earlier places."""
    if not (stays := cards.stays_of_device(conn, device.uuid)):
        return []
    rows = hold_page(conn, 0, RECENT, stays, ended_too=True, project_id=caller.scope)
    return [_hold(row) for row in rows]


def holds_of_holder(conn: Connection, caller: Caller, uuid: str) -> list[Hold]:
    """Return the latest holds of an instance, a claim or a pod."""
    latest = partial(hold_page, conn, 0, RECENT, ended_too=True, project_id=caller.scope)
    return [_hold(row) for row in latest(instance_uuid=uuid) or latest(holder_uuid=uuid)]


def project_of(row: Row) -> str | None:
    """Return the project of a hold's row. For a pod it is `cluster/namespace`."""
    project: str | None = row.project_id
    return f"{row.cluster}/{row.namespace}" if row.cluster else project


def _hold(row: Row) -> Hold:
    return Hold(
        kind=row.kind,
        uuid=row.holder_uuid,
        instance_uuid=None if row.kind == "loan" else row.instance_uuid,
        project=project_of(row),
        device_uuid=row.device_uuid,
        host=row.host_name,
        local_id=row.address,
        model=row.model,
        fraction=row.fraction,
        since=utc(row.started_at),
        until=utc(row.ended_at),
        name=(row.share.get("pod") or row.share.get("claim")) if row.share else None,
        owner=row.user_id if row.kind == "claim" else None,
    )
