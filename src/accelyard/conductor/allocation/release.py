"""Take handles back from any holder. Nothing here waits for the host, which may be dead."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection

from accelyard.conductor.allocation.drives import withhold
from accelyard.model.allocation.holds import Hold
from accelyard.model.hardware.cyborg_names import CYBORG_DRIVER
from accelyard.model.inventory.records import DRIVE_TYPES, DeployableStatus
from accelyard.model.names import new_uuid
from accelyard.model.work import STARTED, WorkKind
from accelyard.store import current_holds, deployables, drives, holders, holds, hosts, work


def release(conn: Connection, held: Sequence[Hold], now: datetime) -> None:
    """End the holds, and queue the cleaning or the check that each handle needs next.

    A hold that has changed since it was read makes the transaction start again.
    """
    hosts.lock(conn, *(hold.host_id for hold in held if _needs_host_lock(hold)))
    for hold in held:
        if _needs_host_lock(hold):
            _end_and_prepare_handle(conn, hold, now)
        else:
            holds.end(conn, hold, now)


def schedule_cleaning(conn: Connection, offer: DeployableStatus, handle_id: int) -> str:
    """Keep the handle from every holder until it is cleaned. Return the attempt's UUID."""
    work.update_handle(conn, handle_id, dirty=True, error=None, failed_at=None)
    hosts.mark_changed(conn, offer.host_id)
    return work.add(conn, WorkKind.CLEAN, offer, handle_id)


def sharing_a_write(conn: Connection, deployable_id: int) -> list[str]:
    """Return the holders that wait for an image which another holder's work is writing."""
    owners = {attempt.instance_uuid for attempt in work.active_on(conn, [deployable_id])}
    return [
        uuid
        for uuid in current_holds.waiting_consumers(conn, deployable_id)
        if uuid not in owners
        and any(
            hold.deployable_id == deployable_id and hold.needs_programming
            for hold in current_holds.of_consumer(conn, uuid)
        )
    ]


def _end_and_prepare_handle(conn: Connection, hold: Hold, now: datetime) -> None:
    """End a hold, and have its handle checked, cleaned or withheld. The host is locked."""
    from_cyborg = _may_keep_data(hold) and drives.is_imported_hold(conn, hold.handle_id)
    holds.end(conn, hold, now)
    offer = deployables.get(conn, hold.deployable_id)
    if hold.waiting or hold.handle_missing or offer.waits_after_release or offer.whole_set:
        hosts.mark_changed(conn, offer.host_id)
    # A claim's program may have started since the last report, and may outlive the claim.
    # A host that enforces claims may have opened the card to one that was still waiting.
    if hold.guest or (
        hold.kind.runs_on_host
        and (not hold.waiting or hosts.get(conn, offer.host_id).open_to is not None)
    ):
        request_open_check(conn, offer.host_id, hold.handle_id)
    if hold.waiting:
        _abandon_programming(conn, hold, offer)
    elif offer.bitstream_id and not offer.has_private_image and hold.needs_programming:
        deployables.mark_written_for(conn, offer.deployable_id, hold.project_id)  # Cyborg wrote it.
    # A Cyborg agent creates the mediated device before the bind ends.
    used = not hold.waiting or offer.driver == CYBORG_DRIVER
    if offer.withheld:
        return
    if from_cyborg and offer.is_drive:
        withhold(conn, offer, "its holder dates from Cyborg's time, and may count on its data")
    elif offer.is_drive and used and not offer.cleaning:
        withhold(conn, offer, "it has had a holder, and its driver does not erase it")
    elif offer.cleaning and (used or hold.needs_programming):
        (availability,) = work.handle_availability(conn, [offer]).values()
        if not any(handle.dirty for handle in availability.handles if handle.id == hold.handle_id):
            schedule_cleaning(conn, offer, hold.handle_id)


def _needs_host_lock(hold: Hold) -> bool:
    """Return whether a release changes more than the hold. Most do not, and take no lock."""
    may_be_open = hold.guest or hold.kind.runs_on_host
    written = hold.programmable and hold.needs_programming
    needs_work = hold.cleaning or _may_keep_data(hold) or may_be_open or written
    # Placement counted a missing handle only for its holder.
    return bool(hold.waiting or hold.handle_missing or needs_work)


def _may_keep_data(hold: Hold) -> bool:
    return hold.keeps_data or hold.device_type in DRIVE_TYPES


def request_open_check(conn: Connection, host_id: int, handle_id: int) -> None:
    """Keep the handle from its next holder until a fresh report shows who has it open."""
    if hosts.get(conn, host_id).sees_guests:
        work.update_handle(conn, handle_id, check_uuid=new_uuid())
        hosts.ask_for_inventory(conn, host_id)


def _abandon_programming(conn: Connection, hold: Hold, offer: DeployableStatus) -> None:
    """Cancel the write that the holder asked for, or pass it to another that waits for it.

    A write that has begun is never cut short. The region stays reserved until it ends.
    """
    remaining = current_holds.of_consumer(conn, hold.consumer_uuid or "")
    if any(other.deployable_id == offer.deployable_id for other in remaining):
        return
    for attempt in work.active_on(conn, [offer.deployable_id]):
        if attempt.instance_uuid == hold.consumer_uuid:
            successor = next(iter(sharing_a_write(conn, offer.deployable_id)), None)
            project_id = holders.last_project(conn, successor) if successor else attempt.project_id
            work.update(conn, attempt.id, instance_uuid=successor, project_id=project_id)
            if attempt.state not in STARTED and not successor:
                work.close(conn, attempt, "the bind that asked for it has ended")
