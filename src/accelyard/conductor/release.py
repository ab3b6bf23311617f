"""Take handles back. Nothing here waits for the host, which may be dead."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import Connection

from accelyard.model.arqs import ArqState
from accelyard.model.caller import Caller
from accelyard.model.cyborg import STOCK_DRIVER
from accelyard.model.profiles import needs_programming
from accelyard.model.records import Offer
from accelyard.model.work import STARTED
from accelyard.store import arqs, history, holds, hosts, offers, work
from accelyard.store.arqs import ArqRow
from accelyard.store.database import utcnow


def hosts_to_lock(rows: Iterable[ArqRow]) -> list[int]:
    """Most releases change nothing but the hold, and need not queue for the host."""
    return [row.host_id for row in rows if row.host_id and _has_aftermath(row)]


def release(conn: Connection, row: ArqRow, now: datetime) -> None:
    """After the ARQ has let go of its handle, with `hosts_to_lock` locked."""
    if row.handle_id is None:
        return
    holds.end(conn, row.handle_id, now)
    if not (_has_aftermath(row) and row.deployable_id):
        return
    offer = offers.get(conn, row.deployable_id)
    hosts.mark_changed(conn, offer.host_id)
    if row.guest:  # After an evacuation it may still run, so the next report is read in full.
        hosts.update(conn, offer.host_id, digest=None)
    if row.state == ArqState.BIND_STARTED:
        _abandon_programming(conn, row, offer)
    # A stock agent creates the mediated device before the bind ends.
    used = row.state == ArqState.BOUND or offer.driver == STOCK_DRIVER
    if offer.cleaning and (used or needs_programming(row.group)):
        (upkeep,) = work.upkeep(conn, [offer]).values()
        if not any(handle.dirty for handle in upkeep.handles if handle.id == row.handle_id):
            soil(conn, offer, row.handle_id)


def note_release(conn: Connection, caller: Caller, row: ArqRow) -> None:
    if row.handle_id:
        detail = f"of server {row.instance_uuid}"
        history.record(conn, caller, "arq.release", row.uuid, detail, row.project_id)


def remove(conn: Connection, rows: list[ArqRow], *, guest_has_ended: bool = False) -> None:
    """Delete requests, and take back their handles. Only Nova can vouch for a guest's end."""
    now = utcnow()
    hosts.lock(conn, *hosts_to_lock(rows))
    for row in rows:
        arqs.delete(conn, row)
        release(conn, row, now)
        if row.handle_id and row.guest and not guest_has_ended:  # Until the next report.
            work.update_handle(conn, row.handle_id, stranger=f"nobody holds it, but {row.guest}")


def soil(conn: Connection, offer: Offer, handle_id: int) -> str:
    """Keep the handle from every holder until it is cleaned. Returns the attempt's UUID."""
    work.update_handle(conn, handle_id, dirty=True, error=None)
    hosts.mark_changed(conn, offer.host_id)
    return work.add(conn, "clean", offer, handle_id)


def sharing_a_write(conn: Connection, deployable_id: int) -> list[str]:
    """The instances that wait for an image there, and have no work of their own for it."""
    owners = {one.instance_uuid for one in work.active_on(conn, [deployable_id])}
    return [
        uuid
        for uuid in arqs.waiting_instances(conn, deployable_id)
        if uuid not in owners
        and any(
            row.deployable_id == deployable_id and needs_programming(row.group)
            for row in arqs.rows_of_instance(conn, uuid)
        )
    ]


def _has_aftermath(row: ArqRow) -> bool:
    # Placement counted a missing handle only for its holder.
    waiting = row.state == ArqState.BIND_STARTED
    return bool(waiting or row.cleaning or row.guest or row.handle_missing)


def _abandon_programming(conn: Connection, row: ArqRow, offer: Offer) -> None:
    """A write that has begun is never cut short. The region stays claimed until it ends."""
    others = arqs.rows_of_instance(conn, row.instance_uuid or "")
    if any(other.deployable_id == offer.deployable_id for other in others):
        return
    for one in work.active_on(conn, [offer.deployable_id]):
        if one.instance_uuid == row.instance_uuid:
            heir = next(iter(sharing_a_write(conn, offer.deployable_id)), None)
            work.update(conn, one.id, instance_uuid=heir)
            if one.state not in STARTED and not heir:
                work.close(conn, one, "the bind that asked for it has ended")
