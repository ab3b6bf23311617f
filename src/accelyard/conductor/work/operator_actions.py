"""Start the programming or cleaning that an operator asks for."""

from collections.abc import Mapping
from datetime import timedelta
from typing import assert_never

from sqlalchemy import Connection

from accelyard.conductor.allocation import regions
from accelyard.conductor.allocation.drives import accept_as_clean
from accelyard.conductor.allocation.release import schedule_cleaning
from accelyard.conductor.fleet import device_names
from accelyard.conductor.health import recovery
from accelyard.conductor.work import lifecycle
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Invalid
from accelyard.model.events import Action
from accelyard.model.inventory.handle_availability import HandleAvailability, work_of
from accelyard.model.inventory.records import DeployableStatus, Presence
from accelyard.model.work import Result, Source, Work, WorkKind, WorkState
from accelyard.store import deployables, drives, events, hosts, work
from accelyard.store.database import utcnow


def find_device(conn: Connection, name: str) -> list[DeployableStatus]:
    """Return the deployables of the agent's device that has this name, in any of its forms."""
    ids = device_names.device_ids(conn, name)
    for device_id in ids:
        if offers := deployables.of_devices(conn, [device_id]):
            return offers
    if ids:
        raise Conflict(f"Device {name} is a cluster's, and clusters are only read.")
    raise device_names.unknown(name)


def find_region(conn: Connection, device: str, deployable: str | None = None) -> int:
    """Return the id of the device's only programmable deployable, or of the one so named."""
    offers = [offer for offer in find_device(conn, device) if not offer.missing_since]
    regions = [offer for offer in offers if offer.programmable and deployable in (None, offer.name)]
    if len(regions) == 1:
        return regions[0].deployable_id
    if names := ", ".join(offer.name for offer in offers if offer.programmable):
        raise Invalid(f"Say which deployable to program: {names}.")
    cause = "its driver cannot program a bitstream" if offers else "it is missing"
    raise Conflict(f"Device {device} cannot be programmed: {cause}.")


def check_programmable(conn: Connection, deployable_id: int) -> tuple[DeployableStatus, int | None]:
    """Raise Conflict unless the region can be written now. A fenced or disabled one can.

    Return the deployable and the handle to work on. The handle is None if the region is its
    device's only one: writing it then concerns the whole device, so none of the device's handles
    may be held.
    """
    offer = deployables.get(conn, deployable_id)
    on_device = deployables.of_device(conn, offer.device_uuid)
    availability_by_id = work.handle_availability(conn, on_device)
    availability = availability_by_id[deployable_id]
    if not offer.programmable:
        raise Conflict(f"The driver of {offer.name} cannot program a bitstream.")
    absent = offer.presence != Presence.PRESENT or offer.missing_since or offer.silent_since
    why_absent = offer.unavailability.reason if absent and offer.unavailability else None
    if reason := offer.left_to_nova or offer.in_cluster or why_absent:
        raise Conflict(f"Deployable {offer.name} cannot be programmed now: {reason}.")
    if availability.held:
        raise Conflict(f"Deployable {offer.name} has a holder, who must release it first.")
    if any(attempt.kind.writes_image for attempt in availability.work):
        raise Conflict(f"Deployable {offer.name} is already being programmed.")
    if reason := hosts.get(conn, offer.host_id).why_cannot_do(WorkKind.PROGRAM):
        raise Conflict(f"Deployable {offer.name} cannot be programmed: {reason}.")
    if sum(other.programmable and not other.missing_since for other in on_device) > 1:
        return offer, next(handle.id for handle in availability.handles if not handle.missing)
    if any(other.held for other in availability_by_id.values()):
        raise Conflict(f"Device {offer.device} has a holder, who must release it first.")
    return offer, None


def program(
    conn: Connection, caller: Caller, deployable_id: int, source: Source, timeout: timedelta
) -> Work:
    # Marking the host as changed also locks it.
    hosts.mark_changed(conn, deployables.get(conn, deployable_id).host_id)
    offer, handle_id = check_programmable(conn, deployable_id)
    deadline = utcnow() + timeout
    uuid = work.add(conn, WorkKind.PROGRAM, offer, handle_id, source=source, deadline=deadline)
    events.record(conn, caller, Action.DEVICE_PROGRAM, offer.device_uuid, source.image.label)
    return lifecycle.get(conn, uuid)


def reset_or_check(conn: Connection, caller: Caller, device: str, kind: WorkKind) -> Work:
    return lifecycle.get(conn, recovery.start(conn, caller, device, kind))


def retry_cleaning(conn: Connection, caller: Caller, device: str, *, force: bool) -> list[Work]:
    """Clean the handles whose cleaning failed, or a drive that is withheld.

    With `force`, also clean the free handles that count as clean.
    """
    offers = _locked(conn, device)
    withheld = offers[0].withheld
    for offer in offers:
        if (force or withheld) and (managed_elsewhere := offer.left_to_nova or offer.in_cluster):
            raise Conflict(f"Device {device} may be in use: {managed_elsewhere}.")
    availability = work.handle_availability(conn, offers)
    if withheld:
        offers = [offer for offer in offers if not offer.missing_since] or offers
        _hand_over_to_cleaning(conn, device, offers, availability)
    # A card that has been cut or joined still has the deployables of its former shape.
    has_parts = any(offer.part for offer in offers)
    started = [
        schedule_cleaning(conn, offer, handle.id)
        for offer in offers
        for handle in availability[offer.deployable_id].handles
        if not handle.held
        and (handle.error or not (has_parts and offer.missing_since))
        and (handle.error or (_wants_cleaning(offer, force) and not handle.dirty))
    ]
    if started and (reason := hosts.get(conn, offers[0].host_id).why_cannot_do(WorkKind.CLEAN)):
        raise Conflict(f"Device {device} cannot be cleaned: {reason}.")
    if started or withheld:
        events.record(conn, caller, Action.DEVICE_CLEAN, offers[0].device_uuid)
        return [lifecycle.get(conn, uuid) for uuid in started]
    if any(offer.fence for offer in offers):
        raise Conflict(
            f"Device {device} is fenced: program an image, or repair it and run: "
            f"accelyard device restore {device}"
        )
    if any(attempt.kind == WorkKind.CLEAN for attempt in work_of(availability.values())):
        raise Conflict(f"Device {device} is already being cleaned.")
    if not any(offer.cleaning for offer in offers):
        raise Invalid(f"Device {device} needs no cleaning: none is built in or configured for it.")
    if force:
        raise Conflict(f"Device {device} has a holder, who must release it first.")
    raise Conflict(f"Cleaning is retried only after it has failed, and that of {device} has not.")


def _wants_cleaning(offer: DeployableStatus, force: bool) -> bool:
    return bool(offer.cleaning and (force or offer.fence or offer.withheld))


def _hand_over_to_cleaning(
    conn: Connection,
    device: str,
    offers: list[DeployableStatus],
    availability: Mapping[int, HandleAvailability],
) -> None:
    """Stop withholding a drive that is about to be cleaned. Its dirty handles keep holders off."""
    if any(state.held for state in availability.values()):
        raise Conflict(f"Device {device} has a holder, who must release it first.")
    if not all(offer.cleaning for offer in offers):
        raise Conflict(
            f"The driver of {device} cannot clean it. Clean it yourself if it needs that, "
            f"and then run: accelyard device clean {device} --assume-clean"
        )
    drives.withhold(conn, offers[0].device_id, None)


def assume_clean(conn: Connection, caller: Caller, device: str) -> None:
    """Count a device as clean on an operator's word.

    This is for a card that was cleaned by other means, or has gone for good.
    """
    offers = _locked(conn, device)
    states = work.handle_availability(conn, offers).values()
    pending = work_of(states)
    if any(attempt.state == WorkState.RUNNING for attempt in pending):
        raise Conflict(f"The agent is working on {device} now: wait for the result.")
    given_up = [attempt for attempt in pending if _ends_if_assumed_clean(attempt)]
    dirty = [handle for state in states for handle in state.handles if handle.dirty]
    if not (dirty or given_up or offers[0].withheld):
        raise Conflict(f"Device {device} is not waiting to be cleaned.")
    if offers[0].withheld or any(offer.is_drive for offer in offers):
        accept_as_clean(conn, offers[0])
    for attempt in given_up:
        work.close(conn, attempt, "an operator declared the device clean")
        if attempt.kind.writes_image:
            lost = Result(failure="its programming never reported back", region="unknown")
            regions.note_result(conn, attempt, lost)
    for handle in dirty:
        work.update_handle(conn, handle.id, dirty=False, error=None)
    hosts.update(conn, offers[0].host_id, digest=None)
    events.record(conn, caller, Action.DEVICE_ASSUME_CLEAN, offers[0].device_uuid)


def _ends_if_assumed_clean(attempt: Work) -> bool:
    match attempt.kind:
        case WorkKind.CLEAN:
            return True
        case WorkKind.PROGRAM | WorkKind.RESET | WorkKind.DIAGNOSE | WorkKind.RESHAPE:
            return attempt.state == WorkState.UNKNOWN
        case _:
            assert_never(attempt.kind)


def _locked(conn: Connection, device: str) -> list[DeployableStatus]:
    """Lock the device's host, and return its deployables as they are under that lock."""
    offer = find_device(conn, device)[0]
    hosts.mark_changed(conn, offer.host_id)
    return find_device(conn, offer.device_uuid)
