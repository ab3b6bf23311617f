"""Compare what programs and guests have open on a host with who holds its handles."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple, assert_never

from sqlalchemy import Connection

from accelyard.conductor.allocation.release import schedule_cleaning
from accelyard.conductor.inventory import card_users
from accelyard.model.hardware import Handle, HandleKind
from accelyard.model.hardware.parts import PARTITION_HANDLE
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.lending.protocol import Step
from accelyard.model.protocol import Inventory
from accelyard.store import deployables, holds, observations, work
from accelyard.store.database import utcnow
from accelyard.store.observations import HandleUse

_FOREIGN_MDEV = "a mediated device that Accelyard does not manage takes its place"


class Use(NamedTuple):
    # Whether what can be offered has changed.
    changed: bool
    # Whether the host had any check to answer, and those that it still has.
    was_asked: bool
    unanswered: list[str]
    # Whether a holder waits for one of its handles.
    has_waiters: bool


def reconcile(
    conn: Connection, host_id: int, seen: Inventory, checks: Collection[str] | None
) -> Use:
    """Store who has each handle open.

    `checks` are the checks that the report answers, and None answers all. The host is locked.
    """
    handles = observations.handles_on(conn, host_id)
    answered = {
        handle.id
        for handle in handles
        if handle.check_uuid and (checks is None or handle.check_uuid in checks)
    }
    for handle_id in answered:
        work.update_handle(conn, handle_id, check_uuid=None)
    present = {_name(handle): handle for handle in handles if not handle.deployable_missing}
    card_users.store(conn, host_id, seen, present)
    asked = {handle.id: handle.check_uuid for handle in handles if handle.check_uuid}
    return Use(
        changed=_store_users(conn, seen, handles, answered),
        was_asked=bool(asked),
        unanswered=[uuid for handle_id, uuid in asked.items() if handle_id not in answered],
        has_waiters=any(handle.waiting for handle in handles),
    )


def _store_users(
    conn: Connection, seen: Inventory, handles: list[HandleUse], answered: Collection[int]
) -> bool:
    """Return whether what can be offered has changed."""
    if seen.guests is None:  # Then no driver could read the host, and all its devices are stale.
        return False
    handle_uuids = {handle.uuid for handle in handles}
    foreign = Counter(place for uuid, place in seen.mediated.items() if uuid not in handle_uuids)
    held_whole = {
        handle.deployable_id
        for handle in handles
        if handle.whole and handle.held and not handle.waiting
    }
    cut = {
        handle.address
        for handle in handles
        if handle.type == PARTITION_HANDLE and not handle.deployable_missing
    }
    changed = False
    for handle in reversed(handles):  # Binds take handles from the front.
        if handle.check_uuid and handle.id not in answered:
            continue  # The report may be older than the release.
        name = _name(handle)
        guest, guest_uuid = seen.guests.get(name), seen.guest_uuids.get(name)
        if handle.deployable_missing and not handle.held and name in cut:
            guest = guest_uuid = None  # The users of its partitions have the card open.
        unmanaged_user = None
        if guest and _has_no_user(handle) and handle.deployable_id not in held_whole:
            unmanaged_user = f"nobody holds it, but {guest}"
        elif _has_no_user(handle) and (cluster := _lent_to(seen, handle)):
            unmanaged_user = (
                f"no loan holds it, but its agent has yet to get it back from {cluster}"
            )
        elif handle.type == HandleKind.MDEV and not (handle.held or handle.dirty or handle.missing):
            place = f"{PciAddress.from_handle_info(handle.info)} {handle.info.get('asked_type')}"
            # It was left over, or was started again from its definition.
            if handle.uuid in seen.mediated:
                offer = deployables.get(conn, handle.deployable_id)
                if offer.cleaning and not offer.withheld:
                    schedule_cleaning(conn, offer, handle.id)
            elif foreign[place]:
                foreign[place] -= 1
                unmanaged_user = _FOREIGN_MDEV
        stored = (handle.guest, handle.guest_uuid, handle.unmanaged_user)
        if (guest, guest_uuid, unmanaged_user) != stored:
            use = {"guest": guest, "guest_uuid": guest_uuid, "stranger": unmanaged_user}
            since = (
                {"stranger_since": utcnow()} if unmanaged_user and not handle.unmanaged_user else {}
            )
            work.update_handle(conn, handle.id, **use, **since)
            changed |= unmanaged_user != handle.unmanaged_user
            if guest and handle.held:
                holds.outdate_release(conn, handle.id)
    return changed


def _lent_to(seen: Inventory, handle: HandleUse) -> str | None:
    """Return the cluster that may still use the handle, as after a restore of the database."""
    if not (seen.lending and seen.lending.cards):
        return None
    out = {card.handle_key for card in seen.lending.cards if card.step is not Step.RETURNED}
    is_out = out and Handle(type=handle.type, info=handle.info).key in out
    return seen.lending.cluster if is_out else None


def _has_no_user(handle: HandleUse) -> bool:
    """Return whether no holder can have the handle open.

    A holder that waits for a check has not been told of the handle yet.
    """
    return not handle.held or bool(handle.waiting and (handle.check_uuid or handle.unmanaged_user))


def _name(handle: HandleUse) -> str:
    """Return the name under which the agent would report the handle as open."""
    match kind := HandleKind.of(handle.type):
        case HandleKind.PCI:
            return str(PciAddress.from_handle_info(handle.info))
        case HandleKind.CUSTOM if handle.type == PARTITION_HANDLE:
            return handle.info["id"]
        # A mediated device has its handle's UUID. The agent never sees the others open.
        case HandleKind.MDEV | HandleKind.TEST_PCI | HandleKind.CUSTOM | HandleKind.SHARED:
            return handle.uuid
        case _:
            assert_never(kind)
