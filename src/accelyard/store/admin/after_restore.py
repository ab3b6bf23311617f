"""Make a database that has gone back in time safe to serve.

A backup's plans are out of date: a claim may have been extended, and a drive that was to be
erased may have a new holder. What the replaced database confirms goes on. The rest is stopped, and
the devices concerned wait for an operator.
"""

from collections import defaultdict
from typing import Any, assert_never

import sqlalchemy as sa
from msgspec import Struct, field
from sqlalchemy import Connection

from accelyard.model.allocation.arqs import ArqState
from accelyard.model.allocation.claims import HOLDING, OPEN, ClaimState
from accelyard.model.allocation.holds import HolderKind
from accelyard.model.caller import Caller
from accelyard.model.events import Action
from accelyard.model.health.default_rules import DEFAULT_RULES
from accelyard.model.health.faults import Effect, reason_of
from accelyard.model.health.recovery import Cause
from accelyard.model.health.rules import MISSED_CHECK_RULE, Rules
from accelyard.model.inventory.records import DRIVE_TYPES
from accelyard.model.layouts.records import MAX_FAILURES
from accelyard.model.notices import MessageState
from accelyard.model.work import ACTIVE, WorkKind, WorkState
from accelyard.store import deployables, drives, events, faults, holds, hosts, layouts, recoveries
from accelyard.store import tables as t
from accelyard.store.admin import carry_over
from accelyard.store.admin.carry_over import Values, rows, selected
from accelyard.store.database import utcnow
from accelyard.store.lending import restore as lending_restore
from accelyard.store.queue import restore as queue_restore

_USED = "the database was restored, and the device has had another holder or work since the backup"
_UNKNOWN = "the database was restored, and nothing tells who has had the device since the backup"
_STOPPED = "the database was restored from a backup that was made before it ended"
_HANDLE_STATE = (
    "dirty",
    "error",
    "failed_at",
    "check_uuid",
    "guest",
    "guest_uuid",
    "stranger",
    "stranger_since",
)
_REGION_STATE = ("function_id", "bitstream_id", "written_for", "written_for_several")
_ON_HANDLES = sa.select(t.holds).where(t.holds.c.handle_id.is_not(None))


class _Device(Struct):
    row: Values
    name: str
    deployables: dict[str, Values] = field(default_factory=dict)
    handles: dict[str, Values] = field(default_factory=dict)
    # The UUIDs of each holder and its handle.
    holds: set[tuple[str, str]] = field(default_factory=set)
    # The work that has not ended, by UUID.
    work: dict[str, Values] = field(default_factory=dict)

    @property
    def needs_cleaning(self) -> bool:
        """Whether a holder leaves anything on it."""
        cleaned = (
            deployable["cleaning"] or deployable["keeps_data"]
            for deployable in self.deployables.values()
        )
        return any(cleaned) or self.row["type"] in DRIVE_TYPES

    @property
    def is_unclean(self) -> bool:
        return any(handle["dirty"] for handle in self.handles.values())


def make_safe(conn: Connection, former: Connection | None, by: Caller | None) -> list[str]:
    """Stop all that `former`, the replaced database, does not confirm. Return a note on each."""
    if former:
        carry_over.authority(conn, former)
        advance_uptime(conn, uptime(former))
        since = carry_over.last_moment(conn)
        if carry_over.last_moment(former) < since:  # It is the older of the two.
            former = None
        else:
            carry_over.past(conn, former, since)
            carry_over.health(conn, former)
    _check_layouts(conn, former)
    notes = [
        *_check_devices(conn, former, by),
        *_check_waiting_binds(conn, former),
        *_check_expiries(conn, former),
        *queue_restore.make_safe(conn, former),
    ]
    lending_restore.make_safe(conn, former)
    _drop_unless_owed(conn, former, t.outbox)
    _drop_unless_owed(conn, former, t.notices)
    _drop_unless_owed(conn, former, t.messages, t.messages.c.state == MessageState.SENDING)
    # A card that was missing then may be back, and must not be forgotten before its host reports.
    missing = t.deployables.c.missing_since.is_not(None)
    conn.execute(t.deployables.update().where(missing).values(missing_since=utcnow()))
    # Its cards may have been used since the backup.
    conn.execute(t.reservations.update().values(unused_since=None, unused_uptime=None))
    return notes


def _check_layouts(conn: Connection, former: Connection | None) -> None:
    """Keep the backup from putting a card back in a layout that has been changed since."""
    for record in layouts.page(conn, 0, None):
        host = hosts.by_name(former, record.host_name) if former else None
        latest = layouts.at(former, host.id, record.address) if former and host else None
        if latest:
            kept = ("wanted", "applied", "when_idle", "on_demand", "fence", "card", "is_readable")
            values = {name: getattr(latest, name) for name in kept}
        else:  # It is kept again once the card is seen to have it.
            values = {"wanted": record.applied, "failure": _STOPPED, "failed_at": utcnow()}
            values |= {"failures": MAX_FAILURES, "is_readable": False}
        if record.wanted or record.fence or (latest and (latest.wanted or latest.fence)):
            layouts.update(conn, record.id, is_pending=True, **values)


def _drop_unless_owed(
    conn: Connection, former: Connection | None, table: sa.Table, *unsent: sa.ColumnElement[bool]
) -> None:
    """Delete what waits to be sent, unless it still waited in the replaced database."""
    owed = (
        {(row["id"], row["created_at"]) for row in rows(former, table, *unsent)} if former else ()
    )
    for row in rows(conn, table, *unsent):
        if (row["id"], row["created_at"]) not in owed:
            conn.execute(table.delete().filter_by(id=row["id"]))


def start_afresh(conn: Connection, by: Caller | None, source: str) -> None:
    """Have every cluster listed, and every host reported and published, again.

    Sign everyone out.
    """
    conn.execute(t.leases.delete())
    conn.execute(t.sessions.delete())
    conn.execute(t.hosts.update().where(hosts.HAS_AGENT).values(digest=None, health_digest=None))
    hosts.mark_changed(conn, *hosts.ids(conn))
    events.record(conn, by, Action.DATABASE_RESTORE, source[:255])


def uptime(conn: Connection) -> float:
    """Return the seconds for which the database has been served. Only a restore lowers them."""
    return float(conn.execute(sa.select(t.uptime.c.seconds)).scalar_one())


def advance_uptime(conn: Connection, to: float) -> None:
    """Move the uptime forward, without making any host's silence longer."""
    if (seconds := to - uptime(conn)) > 0:
        conn.execute(t.uptime.update().values(seconds=to))
        conn.execute(t.hosts.update().values(last_seen_uptime=t.hosts.c.last_seen_uptime + seconds))


def _check_devices(conn: Connection, former: Connection | None, by: Caller | None) -> list[str]:
    restored, current = _devices(conn), _devices(former) if former else {}
    withheld: dict[int, tuple[_Device, str]] = {}
    for uuid, device in restored.items():
        _end_stale_work(conn, former, device, now := current.get(uuid))
        if (
            reason := _copy_known_state(conn, device, now)
            if now
            else _assume_the_worst(conn, device)
        ):
            withheld[device.row["id"]] = (device, reason)
    for uuid, device in current.items():
        written = any(
            region["written_for"] is not None or region["written_for_several"]
            for region in device.deployables.values()
        )
        used = device.holds or device.work or device.is_unclean or device.row["withheld"] or written
        if former and used and uuid not in restored:
            device_id = carry_over.device(conn, former, device.row["id"])
            _update(conn, t.devices, device_id, serial=device.row["serial"])
            withheld[device_id] = (device, device.row["withheld"] or _USED)
    due = sa.select(t.work.c.handle_id).where(
        t.work.c.state.in_(ACTIVE), t.work.c.kind == WorkKind.CLEAN
    )
    stopped = t.handles.c.dirty & t.handles.c.error.is_(None) & t.handles.c.id.not_in(due)
    conn.execute(t.handles.update().where(stopped).values(error=_STOPPED, failed_at=utcnow()))
    for device_id, (device, reason) in withheld.items():
        drives.withhold(conn, device_id, reason)
        events.record(conn, by, Action.DEVICE_WITHHELD, device.row["uuid"], reason)
    return [f"Device {device.name} is withheld: {reason}." for device, reason in withheld.values()]


def _end_stale_work(
    conn: Connection, former: Connection | None, device: _Device, now: _Device | None
) -> None:
    for uuid, work in device.work.items():
        latest = {"state": WorkState.FAILED, "reason": _STOPPED, "finished_at": utcnow()}
        for row in rows(former, t.work, t.work.c.uuid == uuid) if former and now else ():
            latest = {name: row[name] for name in (*latest, "deadline", "percent", "log")}
        _update(conn, t.work, work["id"], note=None, **latest)
        attempt = recoveries.of_work(conn, uuid)
        if attempt and attempt.cause is Cause.NEW_CARD and not now:
            _keep_out_unchecked(conn, device)


def _keep_out_unchecked(conn: Connection, device: _Device) -> None:
    """Keep a new card out until it is checked, since nobody knows what came of its first check."""
    rule, now = Rules(DEFAULT_RULES).covering(MISSED_CHECK_RULE), utcnow()
    for site in faults.sites_of_devices(conn, [device.row["id"]]):
        faults.add(
            conn,
            site.card_id,
            rule=rule.name,
            reason=reason_of(rule, rule.name, _STOPPED),
            effect=Effect.WITHDRAWN,
            recovery=rule.recovery,
            is_state=False,
            occurrences=1,
            first_at=now,
            last_at=now,
            host_id=site.host_id,
            host_name=site.host_name,
            address=site.address,
            device_uuid=site.device_uuid,
        )
        faults.refresh(conn, [site.card_id])


def _copy_known_state(conn: Connection, device: _Device, now: _Device) -> str | None:
    """Copy what the replaced database knows of the device. Return any reason to withhold it."""
    for uuid, handle in device.handles.items():
        if latest := now.handles.get(uuid):
            _copy(conn, t.handles, handle, latest, _HANDLE_STATE)
    new_work = [work for uuid, work in now.work.items() if uuid not in device.work]
    for uuid, region in device.deployables.items():
        if latest := now.deployables.get(uuid):
            fence = ("fence", "fenced_at") if latest["fence"] else ()
            _copy(conn, t.deployables, region, latest, (*_REGION_STATE, *fence))
    _fence_regions(conn, device, new_work)
    # A drive that took its slot is known by its serial number, and must not pass for a new one.
    _copy(conn, t.devices, device.row, now.row, ("serial",))
    has_unknown_dirty_handle = any(
        handle["dirty"] for key, handle in now.handles.items() if key not in device.handles
    )
    if now.holds - device.holds or new_work or has_unknown_dirty_handle:
        return _USED
    if device.holds - now.holds and device.needs_cleaning:
        return _UNKNOWN
    reason: str | None = None if device.row["withheld"] else now.row["withheld"]
    return reason


def _assume_the_worst(conn: Connection, device: _Device) -> str | None:
    """Treat the device as if anybody may have had it since. Return any reason to withhold it."""
    for region in device.deployables.values():
        if region["programmable"]:
            deployables.mark_written_for_several(conn, region["id"])
    _fence_regions(conn, device, list(device.work.values()))
    doubtful = device.needs_cleaning or device.is_unclean
    return _UNKNOWN if doubtful and not device.row["withheld"] else None


def _fence_regions(conn: Connection, device: _Device, lost_work: list[Values]) -> None:
    for work in lost_work:
        region = device.deployables.get(work["deployable_uuid"])
        if region and WorkKind(work["kind"]).writes_image:
            deployables.fence(conn, region["id"], f"nobody knows what its region holds: {_STOPPED}")


def _check_waiting_binds(conn: Connection, former: Connection | None) -> list[str]:
    """Fail the binds that may never have got a ready card. Their devices are out of service."""
    notes = {}
    for hold in selected(conn, _ON_HANDLES.where(t.holds.c.waiting)):
        same = _ON_HANDLES.filter_by(
            holder_uuid=hold["holder_uuid"], handle_uuid=hold["handle_uuid"]
        )
        latest = selected(former, same) if former else []
        if not latest:
            holds.delete(conn, [hold["id"]])
            holder = _fail_holder(conn, hold)
            notes[holder] = f"The bind of {holder} was waiting for device work, and has failed."
        elif not latest[0]["waiting"]:
            holds.overwrite(conn, hold["id"], waiting=False)
            _mark_holder_ready(conn, hold)
    return list(notes.values())


def _fail_holder(conn: Connection, hold: Values) -> str:
    """Mark the request or the claim of a hold as failed. Return the holder's name for messages."""
    match kind := HolderKind(hold["kind"]):
        case HolderKind.ARQ:
            request = t.arqs.update().filter_by(uuid=hold["holder_uuid"])
            failed = request.values(state=ArqState.BIND_FAILED, failure=_STOPPED, handle_id=None)
            conn.execute(failed.values(updated_at=utcnow()))
            return f"VM {hold['instance_uuid']}"
        case HolderKind.CLAIM | HolderKind.LOAN:
            claim = t.claims.update().filter_by(uuid=hold["instance_uuid"])
            failed = claim.values(state=ClaimState.FAILED, reason=_STOPPED, profile_id=None)
            conn.execute(failed.where(t.claims.c.state.in_(OPEN)).values(ended_at=utcnow()))
            return f"{kind} {hold['holder_uuid']}"
        case _:
            assert_never(kind)


def _mark_holder_ready(conn: Connection, hold: Values) -> None:
    match kind := HolderKind(hold["kind"]):
        case HolderKind.ARQ:
            request = t.arqs.update().filter_by(uuid=hold["holder_uuid"])
            conn.execute(request.values(state=ArqState.BOUND, updated_at=utcnow()))
        case HolderKind.CLAIM | HolderKind.LOAN:
            claim = t.claims.update().filter_by(uuid=hold["instance_uuid"])
            conn.execute(claim.filter_by(state=ClaimState.WAITING).values(state=ClaimState.ACTIVE))
        case _:
            assert_never(kind)


def _check_expiries(conn: Connection, former: Connection | None) -> list[str]:
    holding, notes = t.claims.c.state.in_(HOLDING), []
    current = {claim["uuid"]: claim for claim in rows(former, t.claims, holding)} if former else {}
    for claim in rows(conn, t.claims, holding, t.claims.c.expires_at.is_not(None)):
        latest = current.get(claim["uuid"])
        if latest and (latest["expires_at"] is None or latest["expires_at"] > claim["expires_at"]):
            _update(conn, t.claims, claim["id"], expires_at=latest["expires_at"])
        if claim["release_on_expiry"] and not (latest and latest["release_on_expiry"]):
            _update(conn, t.claims, claim["id"], release_on_expiry=False)
            notes.append(
                f"Claim {claim['uuid']} may have been extended, so it is not released on expiry."
            )
    return notes


def _devices(conn: Connection) -> dict[str, _Device]:
    """Load the devices of agents' hosts, by UUID."""
    names = {host["id"]: host["name"] for host in rows(conn, t.hosts, hosts.HAS_AGENT)}
    by_id = {
        row["id"]: _Device(row, f"{names[row['host_id']]}:{row['address']}")
        for row in rows(conn, t.devices)
        if row["host_id"] in names
    }
    held = selected(conn, _ON_HANDLES)
    holders = {hold["handle_id"]: hold["holder_uuid"] for hold in held}
    handles, deployable_uuids = defaultdict(list), {}
    for row in rows(conn, t.handles):
        handles[row["deployable_id"]].append(row)
    for row in rows(conn, t.deployables):
        device = by_id[row["device_id"]]
        device.deployables[row["uuid"]] = row
        deployable_uuids[row["id"]] = row["uuid"]
        for handle in handles[row["id"]]:
            device.handles[handle["uuid"]] = handle
            if handle["id"] in holders:
                device.holds.add((holders[handle["id"]], handle["uuid"]))
    by_uuid = {device.row["uuid"]: device for device in by_id.values()}
    for row in rows(conn, t.work, t.work.c.state.in_(ACTIVE)):
        if row["device_uuid"] in by_uuid:
            deployable = {"deployable_uuid": deployable_uuids.get(row["deployable_id"])}
            by_uuid[row["device_uuid"]].work[row["uuid"]] = row | deployable
    return by_uuid


def _copy(
    conn: Connection, table: sa.Table, row: Values, latest: Values, names: tuple[str, ...]
) -> None:
    if changes := {name: latest[name] for name in names if latest[name] != row[name]}:
        _update(conn, table, row["id"], **changes)


def _update(conn: Connection, table: sa.Table, row_id: int, /, **values: Any) -> None:
    conn.execute(table.update().where(table.c.id == row_id), values)
