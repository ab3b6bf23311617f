"""Take a device or a host out of service, and put it back. No holder is disturbed."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.allocation.drives import accept_as_clean
from accelyard.conductor.fleet.devices import Filter, ManagedDevice, find, find_managed, page
from accelyard.conductor.health import restore
from accelyard.conductor.inventory.devices import get_device
from accelyard.conductor.layouts import progress as layouts
from accelyard.model.caller import Caller
from accelyard.model.device_view import DeviceDetailView, DeviceView
from accelyard.model.errors import Conflict, Invalid, NotFound, quoted
from accelyard.model.events import Action
from accelyard.model.hardware import MAX_REASON
from accelyard.model.inventory.conditions import LIFTABLE, Condition, ConditionKind
from accelyard.model.inventory.device_state import Platform
from accelyard.model.inventory.records import DeployableStatus, Host, Presence
from accelyard.model.names import check_prose
from accelyard.model.protocol import MAX_DEVICES
from accelyard.store import deployables, devices, events, hosts
from accelyard.store.database import utcnow


class Outcome(NamedTuple):
    devices: list[DeviceDetailView]
    # False if all was as asked already. Then no event is recorded.
    changed: bool


def of_device(
    conn: Connection,
    caller: Caller,
    name: str,
    reason: str | None,
    *,
    forget_health: bool = False,
    conditions: Collection[str] | None = None,
) -> Outcome:
    """Quarantine a device or, with no reason, restore it.

    A restore lifts the `conditions`, each given by its id or its kind. Without them it lifts the
    quarantine, the fence or the faults, and accepts a replacement card.
    """
    if reason is None and (outcome := _restore_in_cluster(conn, caller, name, conditions)):
        return outcome
    device, offer = _locked(conn, caller, name)
    if reason is not None:
        changed = _take_out(conn, caller, offer, _checked(reason), Action.DEVICE_QUARANTINE)
    else:
        chosen = (
            _default_conditions(device, name)
            if conditions is None
            else _named_conditions(device, name, conditions)
        )
        if forget_health:
            chosen += _of_kinds(device, ConditionKind.UNHEALTHY)
        changed = _lift(conn, caller, offer, chosen, Action.DEVICE_RESTORE)
    return Outcome(devices=[find(conn, caller, offer.device_uuid)], changed=changed)


def set_disabled(conn: Connection, caller: Caller, uuid: str, *, disabled: bool) -> None:
    """Disable or enable a device, as Cyborg's API does.

    That API shows no fence, so enabling a card that is both disabled and fenced leaves the fence.
    """
    device, offer = _locked(conn, caller, get_device(conn, uuid).uuid)
    if disabled:
        _take_out(conn, caller, offer, offer.quarantine, Action.DEVICE_DISABLE)
        return
    kind = ConditionKind.QUARANTINED if offer.disabled else ConditionKind.FENCED
    chosen = _of_kinds(device, kind, ConditionKind.REPLACED)
    _lift(conn, caller, offer, chosen, Action.DEVICE_ENABLE)


def of_host(
    conn: Connection, caller: Caller, name: str, reason: str | None, *, shown: str | None = None
) -> Outcome:
    """Quarantine a host or, with no reason, restore it.

    The quarantine covers cards that are added later, and a restore leaves each card's own
    quarantine. `shown` is the reason that the caller saw: a quarantine for another reason is not
    lifted.
    """
    host, reason = locked_host(conn, name), _checked(reason)
    if shown is not None and host.quarantine not in (None, shown):
        raise Conflict(f"Host {host.name} is now quarantined for another reason: {host.quarantine}")
    if changed := reason != host.quarantine:
        hosts.update(conn, host.id, quarantine=reason, quarantined_at=utcnow() if reason else None)
        action = Action.HOST_QUARANTINE if reason else Action.HOST_RESTORE
        events.record(conn, caller, action, host.name, reason)
    return host_outcome(conn, caller, host, changed=changed)


def locked_host(conn: Connection, name: str) -> Host:
    """Lock a host in order to change what it offers, and return it as it is under that lock."""
    host_id = find_agent_host(conn, name).id
    hosts.mark_changed(conn, host_id)
    return hosts.get(conn, host_id)


def find_agent_host(conn: Connection, name: str) -> Host:
    if host := hosts.by_name(conn, name.strip()):
        return host
    raise NotFound(f"No host {quoted(name)} has an agent.")


def host_outcome(conn: Connection, caller: Caller, host: Host, *, changed: bool) -> Outcome:
    wanted = Filter(platform=Platform.AGENT, host=host.name)
    views = [view for _, view in page(conn, caller, wanted, 0, MAX_DEVICES)]
    return Outcome(devices=views, changed=changed)


def _restore_in_cluster(
    conn: Connection, caller: Caller, name: str, conditions: Collection[str] | None
) -> Outcome | None:
    """Lift the faults of a cluster's card, which are all that is ours about it."""
    device = find(conn, caller, name)
    if device.place.is_managed or not device.conditions or device.place.id is None:
        return None
    hosts.lock(conn, device.place.id)
    device = find(conn, caller, device.uuid)
    chosen = (
        _default_conditions(device, name)
        if conditions is None
        else _named_conditions(device, name, conditions)
    )
    if chosen:
        restore.lift(conn, device.uuid, [condition.kind for condition in chosen])
        details = "; ".join(f"{condition.kind}: {condition.reason}" for condition in chosen)
        events.record(conn, caller, Action.DEVICE_RESTORE, device.uuid, f"it was {details}")
    return Outcome(devices=[find(conn, caller, device.uuid)], changed=bool(chosen))


def _locked(conn: Connection, caller: Caller, name: str) -> ManagedDevice:
    """Lock the device's host, and return the device as it is under that lock."""
    offer = find_managed(conn, caller, name).offer
    hosts.mark_changed(conn, offer.host_id)
    return find_managed(conn, caller, offer.device_uuid)


def _take_out(
    conn: Connection, caller: Caller, offer: DeployableStatus, reason: str | None, action: Action
) -> bool:
    if offer.disabled and offer.quarantine == reason:
        return False
    values = {"disabled": True, "quarantine": reason, "quarantined_at": utcnow()}
    devices.update_device(conn, offer.device_id, **values)
    if offer.presence != Presence.PRESENT:  # The card may be on offer at another address.
        hosts.update(conn, offer.host_id, digest=None)
    events.record(conn, caller, action, offer.device_uuid, reason)
    return True


def _of_kinds(device: DeviceView, *kinds: ConditionKind) -> list[Condition]:
    return [condition for condition in device.conditions if condition.kind in kinds]


def _default_conditions(device: DeviceView, name: str) -> list[Condition]:
    """Return the conditions that a restore lifts when none are named."""
    chosen = _of_kinds(device, ConditionKind.QUARANTINED, ConditionKind.FENCED)
    # The faults of a replaced card leave with it. Accepting the newcomer does not vouch for it.
    if not (replaced := _of_kinds(device, ConditionKind.REPLACED)):
        chosen += _of_kinds(device, ConditionKind.FAULT)
    if len(chosen) > 1:
        troubles = " and ".join(f"{condition.kind} ({condition.reason})" for condition in chosen)
        raise Conflict(f"Device {name} is {troubles}. Say which condition to lift.")
    return chosen + replaced


def _named_conditions(device: DeviceView, name: str, wanted: Collection[str]) -> list[Condition]:
    """Return the conditions with these ids or kinds. One that has ended already is skipped."""
    chosen = []
    for text in wanted:
        kind, _, version = text.strip().lower().partition("-")
        if kind not in LIFTABLE:
            raise Invalid(f"A restore can lift {', '.join(LIFTABLE)}, but not {quoted(text)}.")
        for condition in _of_kinds(device, ConditionKind(kind)):
            if version and condition.id != f"{kind}-{version}":
                raise Conflict(
                    f"Nothing was lifted: device {name} has changed since you looked. "
                    f"It is now {condition.kind}: {condition.reason}"
                )
            chosen.append(condition)
    return chosen


def _lift(
    conn: Connection,
    caller: Caller,
    offer: DeployableStatus,
    chosen: list[Condition],
    action: Action,
) -> bool:
    device_id, lifted = offer.device_id, {condition.kind: condition for condition in chosen}
    restore.lift(conn, offer.device_uuid, lifted)
    if ConditionKind.QUARANTINED in lifted:
        devices.update_device(conn, device_id, disabled=False, quarantine=None, quarantined_at=None)
    if ConditionKind.REPLACED in lifted:  # With no ids to compare, the next report is believed.
        devices.update_device(conn, device_id, product_id=None)
    if ConditionKind.WITHHELD in lifted:
        accept_as_clean(conn, offer)
    for region in deployables.of_device(conn, offer.device_uuid):
        if ConditionKind.FENCED in lifted:
            deployables.update(conn, region.deployable_id, fence=None, fenced_at=None)
        if ConditionKind.PRIVATE_IMAGE in lifted:
            deployables.mark_written_for(conn, region.deployable_id, None)
    if ConditionKind.FENCED in lifted:
        layouts.lift_fence(conn, device_id)
    if lifted.keys() - {ConditionKind.UNHEALTHY}:
        details = (
            f"{kind}: {condition.reason}"
            for kind, condition in lifted.items()
            if kind != ConditionKind.UNHEALTHY
        )
        events.record(conn, caller, action, offer.device_uuid, f"it was {'; '.join(details)}")
    if ConditionKind.UNHEALTHY in lifted:  # If its health can be read, the next report decides.
        devices.update_device(conn, device_id, healthy=None, health_reason=None)
        hosts.update(conn, offer.host_id, digest=None)
        events.record(conn, caller, Action.DEVICE_FORGET_HEALTH, offer.device_uuid)
    return bool(lifted)


def _checked(reason: str | None) -> str | None:
    if reason is not None:
        check_prose(reason, "The reason", MAX_REASON)
    return reason and reason.strip()
