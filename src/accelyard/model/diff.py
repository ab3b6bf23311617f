"""Compare a host's report with what is stored, at every level, and say what must change."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from accelyard.model.changes import (
    AddAttribute,
    AddDeployable,
    AddDevice,
    AddHandle,
    Change,
    DeviceFacts,
    DropAttribute,
    DropHandle,
    MissDeployable,
    SetPresence,
    StoredDeployable,
    StoredDevice,
    UpdateAttribute,
    UpdateDeployable,
    UpdateDevice,
    UpdateHandle,
)
from accelyard.model.hardware import Deployable, Device, Handle
from accelyard.model.protocol import Inventory
from accelyard.model.records import Presence


class Diff(Struct):
    changes: list[Change]
    # What could not be applied yet. While there are any, the report must be compared again.
    obstacles: list[str]


def diff_host(
    stored: Mapping[str, StoredDevice], inventory: Inventory, name_owners: Mapping[str, str]
) -> Diff:
    """`name_owners` gives, for reported deployable names that another device has, that device.

    No change ever removes a device, a deployable or a held handle: those are marked missing.
    """
    result = Diff([], [])
    seen = {
        device.address: (driver.name, device)
        for driver in inventory.drivers
        for device in driver.devices
    }
    serials = {address: device.serial for address, (_, device) in seen.items()}
    guarded = [(old, held) for old in stored.values() if (held := old.held()) or old.disabled]
    for address, (driver, device) in seen.items():
        old = stored.get(address)
        taken = _name_taken(device, name_owners)
        presence, reason = _presence(old, device, taken, guarded, serials)
        if reason:
            result.obstacles.append(f"{address} is not offered: {reason}")
        if old is None:
            if not taken:
                result.changes.append(AddDevice(device, _facts(driver, device), presence, reason))
            continue
        result.changes += _set_presence(old, presence, reason)
        if presence == Presence.PRESENT:
            result.changes += _diff_device(old, driver, device)
    for address, old in stored.items():
        if address not in seen:
            presence, reason = _absence(old, inventory, serials)
            result.changes += _set_presence(old, presence, reason)
            if presence == Presence.REPLACED:
                result.obstacles.append(f"{address} is not offered: {reason}")
            if presence != Presence.STALE:
                present = (one for one in old.deployables.values() if not one.missing)
                result.changes += (MissDeployable(one.id) for one in present)
    return result


def _name_taken(device: Device, name_owners: Mapping[str, str]) -> str | None:
    for deployable in device.deployables:
        if owner := name_owners.get(deployable.name):
            return f"the deployable name {deployable.name} already belongs to {owner}"
    return None


def _presence(
    old: StoredDevice | None,
    device: Device,
    name_taken: str | None,
    guarded: list[tuple[StoredDevice, set[tuple[str, str, str]]]],
    serials: Mapping[str, str | None],
) -> tuple[Presence, str | None]:
    """A reported device is present, unless believing the report could harm a holder."""
    if old and (old.held() or old.disabled) and _is_another_card(old.facts, device):
        return Presence.REPLACED, _usurped(old, _label(device))
    if old and _is_reshaped(old, device):
        return Presence.CONFLICT, "it is held, and its class or its handles have changed"
    keys = set(device.handle_keys())
    for other, held in guarded:
        if other.address == device.address:
            continue
        moved = device.serial == other.facts.serial != serials.get(other.address)
        if (device.serial and moved) or any(key in keys for _, _, key in held):
            state = "held" if held else "disabled"
            return Presence.CONFLICT, f"it is the card that is {state} as {other.address}"
    return (Presence.CONFLICT, name_taken) if name_taken else (Presence.PRESENT, None)


def _is_another_card(old: DeviceFacts, new: Device) -> bool:
    """What is unknown on either side is no evidence."""
    if old.product_id is None:
        return False
    other_serial = bool(old.serial and new.serial and old.serial != new.serial)
    return other_serial or (old.vendor, old.product_id) != (new.vendor, new.product_id)


def _is_reshaped(old: StoredDevice, new: Device) -> bool:
    """A held handle has gone and others have come: they may be the same silicon, cut anew."""
    before = {
        (name, deployable.resource_class, key)
        for name, deployable in old.deployables.items()
        for key in deployable.handles
    }
    now = {
        (deployable.name, deployable.resource_class, handle.key)
        for deployable in new.deployables
        for handle in deployable.handles
    }
    # A deployable that went missing earlier and comes back is a new cut too.
    dormant = {name for name, deployable in old.deployables.items() if deployable.missing}
    return bool(old.held() - now) and any(item not in before or item[0] in dormant for item in now)


def _label(card: DeviceFacts | Device) -> str:
    return f"{card.vendor}:{card.product_id}" + (f", serial {card.serial}" if card.serial else "")


def _facts(driver: str, device: Device, known_serial: str | None = None) -> DeviceFacts:
    return DeviceFacts(
        driver,
        device.type,
        device.vendor,
        device.product_id,
        device.serial or known_serial,
        device.model,
        device.std_board_info,
        device.vendor_board_info,
    )


def _set_presence(old: StoredDevice, presence: Presence, reason: str | None) -> Iterator[Change]:
    if (old.presence, old.reason) != (presence, reason):
        yield SetPresence(old.id, old.address, presence, reason)


def _absence(
    old: StoredDevice, inventory: Inventory, serials: Mapping[str, str | None]
) -> tuple[Presence, str | None]:
    """Why a stored device is not in the report."""
    if old.held() and (usurper := _unreported_usurper(old, inventory, serials)):
        return Presence.REPLACED, _usurped(old, usurper)
    for driver in inventory.drivers:
        if driver.error and driver.name == old.facts.driver:
            if old.presence in (Presence.MISSING, Presence.REPLACED):
                return Presence(old.presence), old.reason
            return Presence.STALE, f"{driver.name} failed: {driver.error}"
    if old.held() and old.presence == Presence.REPLACED and inventory.occupants is None:
        return Presence.REPLACED, old.reason
    reasons = (
        f"{driver.name} passed it over: {skipped.reason}"
        for driver in inventory.drivers
        for skipped in driver.skipped
        if skipped.address == old.address
    )
    return Presence.MISSING, next(reasons, "its host no longer reports it")


def _unreported_usurper(
    old: StoredDevice, inventory: Inventory, serials: Mapping[str, str | None]
) -> str | None:
    """The ids of what is at the address, if no driver offers it and it is not the stored card."""
    occupant = (inventory.occupants or {}).get(old.address)
    if old.facts.product_id is None:  # An admin can accept only a newcomer that a driver reports.
        return occupant if old.presence == Presence.REPLACED else None
    # The functions of one card share a serial, so only the same function shows a move.
    elsewhere = [serial for at, serial in serials.items() if serial and at[-1] == old.address[-1]]
    ids = f"{old.facts.vendor}:{old.facts.product_id}".lower().replace("0x", "")
    return occupant if occupant != ids or old.facts.serial in elsewhere else None


def _usurped(old: StoredDevice, newcomer: str) -> str:
    card = f"the {'held' if old.held() else 'disabled'} card ({_label(old.facts)})"
    return f"{card} is gone, and another device ({newcomer}) is at its address"


def _diff_device(old: StoredDevice, driver: str, device: Device) -> Iterator[Change]:
    # A serial may be unreadable while a guest has the card, and is worth most just then.
    same_card = old.facts.product_id is not None and not _is_another_card(old.facts, device)
    known_serial = old.facts.serial if same_card else None
    if old.facts != (facts := _facts(driver, device, known_serial)):
        yield UpdateDevice(old.id, facts)
    reported = {deployable.name: deployable for deployable in device.deployables}
    for name, deployable in reported.items():
        if stored := old.deployables.get(name):
            yield from _diff_deployable(stored, deployable)
        else:
            yield AddDeployable(old.id, deployable)
    for name, stored in old.deployables.items():
        if name not in reported and not stored.missing:
            yield MissDeployable(stored.id)


def _diff_deployable(old: StoredDeployable, new: Deployable) -> Iterator[Change]:
    attributes = list(_diff_attributes(old, new.attributes))
    before = (old.driver_name, old.resource_class, old.total)
    after = (new.driver_name, new.resource_class, len(new.handles))
    if attributes or old.missing or before != after:
        yield UpdateDeployable(old.id, new)
    yield from attributes
    yield from _diff_handles(old, {handle.key: handle for handle in new.handles})


def _diff_attributes(old: StoredDeployable, reported: Mapping[str, str]) -> Iterator[Change]:
    for key, (row_id, value) in old.attributes.items():
        if key not in reported:
            yield DropAttribute(row_id)
        elif reported[key] != value:
            yield UpdateAttribute(row_id, reported[key])
    for key, value in reported.items():
        if key not in old.attributes:
            yield AddAttribute(old.id, key, value)


def _diff_handles(old: StoredDeployable, reported: Mapping[str, Handle]) -> Iterator[Change]:
    for key, stored in old.handles.items():
        if handle := reported.get(key):
            if stored.missing or stored.handle != handle:
                yield UpdateHandle(stored.id, handle, missing=False)
        elif not stored.held:
            yield DropHandle(stored.id)
        elif not stored.missing:
            yield UpdateHandle(stored.id, stored.handle, missing=True)
    for key, handle in reported.items():
        if key not in old.handles:
            yield AddHandle(old.id, handle)
