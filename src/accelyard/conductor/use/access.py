"""Tell a host that enforces claims who may open its cards."""

from sqlalchemy import Connection

from accelyard.model.enforcement import Access, Grant
from accelyard.store.use import access
from accelyard.store.use.access import ClaimedHandle, OpenWork


def of_host(conn: Connection, host_id: int) -> Access:
    """Return who may open the host's cards.

    A claim that waits for cleaning or programming gets nothing yet, since its cards may still have
    the last holder's data.
    """
    claimed = access.claimed_handles(conn, host_id)
    # The work is read last, so that what began with one of these holds is seen.
    work = access.open_work(conn, host_id)
    unready = {
        held.claim_uuid
        for held in claimed
        if held.waiting and (held.dirty or any(_concerns(attempt, held) for attempt in work))
    }
    grants = (
        Grant(
            claim_uuid=held.claim_uuid,
            user=held.user_id,
            handle_key=held.key,
            handle_uuid=held.uuid,
        )
        for held in claimed
        if held.claim_uuid not in unready
    )
    return Access(grants=tuple(grants), in_cluster=access.in_cluster(conn, host_id))


def _concerns(work: OpenWork, held: ClaimedHandle) -> bool:
    if work.handle_id is None:
        return work.device_uuid == held.device_uuid
    is_one_piece = held.whole or held.programmable
    return work.handle_id == held.id or (is_one_piece and work.deployable_id == held.deployable_id)
