"""Compare a host's report with what is stored, at every level, and say what must change."""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from accelyard.model.hardware import Deployable, Device, Handle
from accelyard.model.hardware.cyborg_names import CYBORG_DRIVER, UNKNOWN_PRODUCT, plain_id
from accelyard.model.inventory.changes import (
    AddAttribute,
    AddDeployable,
    AddDevice,
    AddHandle,
    Change,
    DeployableFacts,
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
from accelyard.model.inventory.records import Presence
from accelyard.model.protocol import Inventory

# These may be unreadable while a guest has the card, and are worth most just then.
_REMEMBERED = (
    "serial",
    "board_serial",
    "card_uuid",
    "firmware_version",
    "part_number",
    "model_name",
    "memory_mib",
)
# What tells a card from another of its kind: each is the name of a field, with its value.
Marks = set[tuple[str, str]]


class Diff(Struct):
    changes: list[Change]
    # The reasons why parts of the report could not be applied yet. While there are any, the report
    # must be compared again.
    deferred: list[str]


def diff_host(
    stored: Mapping[str, StoredDevice],
    inventory: Inventory,
    name_owners: Mapping[str, str],
    elsewhere: Mapping[str, str] | None = None,
) -> Diff:
    """Work out the changes that bring a host's stored devices up to date with its report.

    `name_owners` maps each reported deployable name that another device has to that device.
    `elsewhere` says, by address, why a card is another host's to offer.

    No change ever removes a device, a deployable or a held handle: those are marked missing.
    """
    result = Diff(changes=[], deferred=[])
    seen = {
        device.address: (driver.name, device)
        for driver in inventory.drivers
        for device in driver.devices
    }
    marks = {address: _marks(device) for address, (_, device) in seen.items()}
    # A port that a guest has cannot be read. Its sibling must not be taken for that port, moved.
    unread = [old for old in stored.values() if _is_there_but_unreadable(old, inventory)]
    siblings = {at[:-1] for at in seen}
    marks |= {old.address: _marks(old.facts) for old in unread if old.address[:-1] in siblings}
    guarded = [(old, held) for old in stored.values() if (held := old.held()) or old.disabled]
    for address, (driver, device) in seen.items():
        old = stored.get(address)
        taken = _name_taken(device, name_owners) or (elsewhere or {}).get(address)
        presence, reason = _presence(old, device, taken, guarded, marks)
        if reason:
            result.deferred.append(f"{address} is not offered: {reason}")
        if old is None:
            if not taken:
                result.changes.append(
                    AddDevice(
                        device=device,
                        facts=_facts(driver, device),
                        presence=presence,
                        reason=reason,
                    )
                )
            continue
        result.changes += _set_presence(old, presence, reason)
        if presence == Presence.PRESENT:
            result.changes += _diff_device(old, driver, device)
    for address, old in stored.items():
        if address not in seen:
            presence, reason = _absence(old, inventory, marks)
            result.changes += _set_presence(old, presence, reason)
            if presence == Presence.REPLACED:
                result.deferred.append(f"{address} is not offered: {reason}")
            if presence in (Presence.MISSING, Presence.REPLACED):
                present = (
                    deployable for deployable in old.deployables.values() if not deployable.missing
                )
                result.changes += (MissDeployable(deployable.id) for deployable in present)
            elif _is_used_by_holder(old, inventory):
                missed = (
                    deployable for deployable in old.deployables.values() if deployable.missing
                )
                result.changes += (
                    UpdateDeployable(
                        deployable_id=deployable.id, facts=deployable.facts, forget_bitstream=False
                    )
                    for deployable in missed
                )
    return result


def may_change_with_holders(stored: Mapping[str, StoredDevice], inventory: Inventory) -> bool:
    """Return whether the report may have to be compared again once a holder has come or gone.

    What is held outlasts its absence from a report, and storage stays marked while it is held. A
    card that cannot be read may still be given out, and its virtual functions then conflict.
    """
    reported = {device.address for driver in inventory.drivers for device in driver.devices}
    if any(at not in reported and old.presence == Presence.PRESENT for at, old in stored.items()):
        return True
    return any(
        address not in reported or handle.missing or part.missing or part.facts.keeps_data
        for address, device in stored.items()
        for part in device.deployables.values()
        for handle in part.handles.values()
        if handle.held
    )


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
    marks: Mapping[str, Marks],
) -> tuple[Presence, str | None]:
    """Return a reported device's presence, and the reason if it is not present.

    It is present unless believing the report could harm a holder.
    """
    if old and (old.held() or old.disabled) and _is_another_card(old.facts, device):
        return Presence.REPLACED, _replaced_reason(old, card_label(device))
    if old and _is_reshaped(old, device):
        return Presence.CONFLICT, "it is held, and its class or its handles have changed"
    keys = set(device.handle_keys())
    for other, held in guarded:
        if other.address == device.address:
            continue
        # A card's functions share a serial, so it has moved only if the other is not still there.
        shared = _marks(device) & _marks(other.facts)
        moved = shared and not shared & marks.get(other.address, set())
        # This happens after a reboot that leaves a card's virtual functions off, or turns them on.
        related = (
            other.address == device.parent_address or other.facts.parent_address == device.address
        )
        repartitioned = related and other.address not in marks
        if moved or repartitioned or any(key in keys for _, _, key in held):
            state = "held" if held else "disabled"
            return Presence.CONFLICT, f"it is the card that is {state} as {other.address}"
    return (Presence.CONFLICT, name_taken) if name_taken else (Presence.PRESENT, None)


def _is_another_card(old: DeviceFacts, new: Device) -> bool:
    """Return whether their ids show them to be different cards. What is unknown is no evidence."""
    if old.product_id is None or new.product_id == UNKNOWN_PRODUCT:
        return False
    before = dict(_marks(old))
    other_mark = any(before.get(name, value) != value for name, value in _marks(new))
    # A board's serial is no mark, since its GPUs share it. But another serial is another board.
    other_mark |= len({old.board_serial, new.board_serial} - {None}) > 1
    ids = [(plain_id(card.vendor), plain_id(card.product_id or "")) for card in (old, new)]
    return other_mark or ids[0] != ids[1]


def _marks(card: DeviceFacts | Device) -> Marks:
    return {(name, value) for name in ("serial", "card_uuid") if (value := getattr(card, name))}


def _is_reshaped(old: StoredDevice, new: Device) -> bool:
    """Return whether a held handle has gone and others have come.

    The new handles may be the same silicon, divided in another way.
    """
    before = {
        (name, deployable.facts.resource_class, key)
        for name, deployable in old.deployables.items()
        for key in deployable.handles
    }
    now = {
        (deployable.name, deployable.resource_class, handle.key)
        for deployable in new.deployables
        for handle in deployable.handles
    }
    # A deployable that went missing earlier and comes back is a new division too.
    dormant = {name for name, deployable in old.deployables.items() if deployable.missing}
    lost = (old.deployables[name].handles[key] for name, _, key in old.held() - now)
    return any(not handle.only_for_device_work for handle in lost) and any(
        item not in before or item[0] in dormant for item in now
    )


def card_label(card: DeviceFacts | Device) -> str:
    serial = card.board_serial or card.serial
    mark = f", serial {serial}" if serial else card.card_uuid and f", {card.card_uuid}"
    return f"{card.vendor}:{card.product_id or 'unknown'}{mark or ''}"


def _facts(driver: str, device: Device) -> DeviceFacts:
    facts = DeviceFacts(
        driver, *(getattr(device, name) for name in DeviceFacts.__struct_fields__[1:])
    )
    return replace(facts, product_id=None) if facts.product_id == UNKNOWN_PRODUCT else facts


def _may_have_driver(old: StoredDevice, driver: str) -> bool:
    """Return whether the stored device may be that driver's.

    A device of Cyborg's may be any driver's, until one has reported it.
    """
    return old.facts.driver in (driver, CYBORG_DRIVER)


def _set_presence(old: StoredDevice, presence: Presence, reason: str | None) -> Iterator[Change]:
    if (old.presence, old.reason) != (presence, reason):
        yield SetPresence(device_id=old.id, address=old.address, presence=presence, reason=reason)


def _absence(
    old: StoredDevice, inventory: Inventory, marks: Mapping[str, Marks]
) -> tuple[Presence, str | None]:
    """Return the presence of a stored device that is not in the report, and the reason."""
    if old.held() and (replacement := _unreported_replacement(old, inventory, marks)):
        return Presence.REPLACED, _replaced_reason(old, replacement)
    if _is_used_by_holder(old, inventory):
        return Presence.PRESENT, None
    for driver in inventory.drivers:
        if (
            driver.error
            and _may_have_driver(old, driver.name)
            and not _is_there_but_unreadable(old, inventory)
        ):
            if old.presence in (Presence.MISSING, Presence.REPLACED):
                return Presence(old.presence), old.reason
            return Presence.STALE, f"{driver.name} failed: {driver.error}"
    if old.held() and old.presence == Presence.REPLACED and inventory.occupants is None:
        return Presence.REPLACED, old.reason
    if _is_there_but_unreadable(old, inventory) and not _unreported_replacement(
        old, inventory, marks
    ):
        known = old.presence not in (Presence.STALE, Presence.PRESENT)
        return (Presence(old.presence), old.reason) if known else (Presence.PRESENT, None)
    reasons = (
        f"{driver.name} passed it over: {skipped.reason}"
        for driver in inventory.drivers
        for skipped in driver.skipped
        if skipped.address == old.address
    )
    return Presence.MISSING, next(reasons, "its host no longer reports it")


def _is_used_by_holder(old: StoredDevice, inventory: Inventory) -> bool:
    """Return whether the driver skipped a drive only because its holder is using it.

    A claim's holder works on the host, so its mounts are no reason to think that the drive is gone.
    """
    handles = [
        handle for deployable in old.deployables.values() for handle in deployable.handles.values()
    ]
    if old.presence == Presence.CONFLICT or not handles or not all(h.claimed for h in handles):
        return False
    serials = [
        skipped.serial
        for driver in inventory.drivers
        for skipped in driver.skipped
        if skipped.in_use and skipped.address == old.address and driver.name == old.facts.driver
    ]
    if old.facts.serial and any(serials):
        return old.facts.serial in serials
    return bool(serials) and old.presence != Presence.REPLACED


def _is_there_but_unreadable(old: StoredDevice, inventory: Inventory) -> bool:
    return old.presence != Presence.REPLACED and any(
        skipped.unreadable and skipped.address == old.address and _may_have_driver(old, driver.name)
        for driver in inventory.drivers
        for skipped in driver.skipped
    )


def _unreported_replacement(
    old: StoredDevice, inventory: Inventory, marks: Mapping[str, Marks]
) -> str | None:
    """Return the PCI ids of another card that is at the address, and that no driver offers."""
    occupant = (inventory.occupants or {}).get(old.address)
    if old.facts.product_id is None:  # An admin can accept only a newcomer that a driver reports.
        return occupant if old.presence == Presence.REPLACED else None
    # The functions of one card share a serial, so only the same function shows a move.
    others = (
        at_marks
        for at, at_marks in marks.items()
        if at != old.address and at[-1] == old.address[-1]
    )
    elsewhere = {mark for other_marks in others for mark in other_marks}
    ids = f"{old.facts.vendor}:{old.facts.product_id}".lower().replace("0x", "")
    return occupant if occupant != ids or _marks(old.facts) & elsewhere else None


def _replaced_reason(old: StoredDevice, newcomer: str) -> str:
    card = f"the {'held' if old.held() else 'disabled'} card ({card_label(old.facts)})"
    return f"{card} is gone, and another device ({newcomer}) is at its address"


def _diff_device(old: StoredDevice, driver: str, device: Device) -> Iterator[Change]:
    facts = _facts(driver, device)
    if old.facts.product_id is not None and not _is_another_card(old.facts, device):
        if old.facts.healthy is False and facts.healthy is None:  # Unknown is no recovery.
            facts = replace(facts, healthy=False, health_reason=old.facts.health_reason)
        if old.facts.model_name and facts.model_name == facts.model:
            # The host has no name for it now, as while its tool fails.
            facts = replace(facts, model_name=None)
        facts = replace(
            facts,
            **{
                name: getattr(old.facts, name)
                for name in _REMEMBERED
                if getattr(facts, name) is None
            },
        )
    if old.facts != facts:
        accepted = old.facts.product_id is None and old.presence == Presence.REPLACED
        yield UpdateDevice(old.id, facts, accepted or _is_another_card(old.facts, device))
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
    facts = replace(DeployableFacts.of(new), function_id=new.function_id or old.facts.function_id)
    if old.facts.keeps_data and any(handle.held for handle in old.handles.values()):
        facts = replace(facts, keeps_data=True)  # Its disks may be hidden while a guest has them.
    if attributes or old.missing or old.facts != facts:
        # Cyborg noted the image that it wrote, and never the function.
        unread = old.from_cyborg and old.facts.function_id is None
        rewritten = old.facts.function_id != facts.function_id and not unread
        yield UpdateDeployable(
            deployable_id=old.id,
            facts=facts,
            forget_bitstream=rewritten,
            function_replaced=rewritten and bool(old.facts.function_id),
        )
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
            yield AddAttribute(deployable_id=old.id, key=key, value=value)


def _diff_handles(old: StoredDeployable, reported: Mapping[str, Handle]) -> Iterator[Change]:
    for key, stored in old.handles.items():
        if handle := reported.get(key):
            if stored.missing or stored.handle != handle:
                yield UpdateHandle(handle_id=stored.id, handle=handle, missing=False)
        elif not stored.held:
            yield DropHandle(stored.id)
        elif not stored.missing:
            yield UpdateHandle(handle_id=stored.id, handle=stored.handle, missing=True)
    for key, handle in reported.items():
        if key not in old.handles:
            yield AddHandle(old.id, handle)
