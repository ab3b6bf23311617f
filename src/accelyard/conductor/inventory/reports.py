"""Apply a host's inventory, in one transaction."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.allocation import drives, pending_binds, regions
from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.health import losses, recovery
from accelyard.conductor.health import observations as health
from accelyard.conductor.inventory import (
    cards,
    digests,
    duplicates,
    links,
    open_handles,
    shared_reports,
)
from accelyard.conductor.layouts import progress as layouts
from accelyard.model.cyborg.adoption import under_stored_names
from accelyard.model.errors import Unauthenticated
from accelyard.model.events import OF_PRESENCE, Action
from accelyard.model.health.faults import HealthPolicy
from accelyard.model.inventory.changes import (
    AddDevice,
    Change,
    SetPresence,
    StoredDevice,
    UpdateDevice,
)
from accelyard.model.inventory.diff import Diff, card_label, diff_host, may_change_with_holders
from accelyard.model.inventory.records import Host
from accelyard.model.inventory.shared_reports import without_shared
from accelyard.model.protocol import Inventory, Report
from accelyard.store import current_holds, events, hosts, inventory, observations
from accelyard.store.database import utcnow

MAX_PROBLEMS = 100


class Received(NamedTuple):
    host: Host
    # The checks that are still open.
    checks: list[str]
    # Whether any bind on the host was waiting, and so may have been settled.
    had_waiters: bool


def receive(
    conn: Connection, host_id: int, report: Report, rules: BindRules, policy: HealthPolicy
) -> Received:
    """Apply a report, and settle the binds that waited for it."""
    assert report.inventory
    hosts.lock(conn, host_id)
    began = utcnow()
    applied = _apply(conn, host_id, report.inventory, report.digest, report.checks)
    if changed := bool(applied.diff.changes):
        recovery.check_new_cards(conn, host_id, report.inventory.check_if_new, began)
    health.take_report(conn, policy, host_id, report, applied.before, changed=changed)
    use = applied.use
    may_settle = use.was_asked and use.has_waiters
    waiters = current_holds.waiting_on_host(conn, host_id) if may_settle else []
    for consumer_uuid in waiters:
        pending_binds.resolve(conn, consumer_uuid, rules)
    if still_open := observations.checks_on(conn, host_id) if waiters else use.unanswered:
        hosts.ask_for_inventory(conn, host_id)
    return Received(host=hosts.get(conn, host_id), checks=still_open, had_waiters=use.has_waiters)


def apply(conn: Connection, host_id: int, seen: Inventory, digest: str) -> Host:
    """Store the inventory of a host whose agent observes no health and answers no checks."""
    hosts.lock(conn, host_id)
    _apply(conn, host_id, seen, digest, None)
    return hosts.get(conn, host_id)


class _Applied(NamedTuple):
    # The devices as they were. It is empty if they did not have to be compared.
    before: Mapping[str, StoredDevice]
    diff: Diff
    use: open_handles.Use


def _apply(
    conn: Connection, host_id: int, seen: Inventory, digest: str, checks: Collection[str] | None
) -> _Applied:
    """Store a locked host's inventory and who has its handles open."""
    host = hosts.get(conn, host_id)
    if host.revoked_at:
        raise Unauthenticated("The agent's credential has been revoked.")
    hardware = digests.of_hardware(seen)
    stored: Mapping[str, StoredDevice] = {}
    diff = Diff(changes=[], deferred=[])
    # Each release of a card brings a report, and few of those have anything new but its users.
    if not (is_known := digests.has_hardware(host, hardware)):
        stored = inventory.load(conn, host_id)
        diff = _apply_hardware(conn, host, stored, seen)
        if _recheck_other_names(conn, host, seen) or not _is_settled(stored, seen, diff):
            hardware = digests.UNSETTLED
    failures = [f"{driver.name} failed: {driver.error}" for driver in seen.drivers if driver.error]
    failures += _host_driver_problems(seen)
    problems = [
        f"{driver.name} also claims {lost.address}: {lost.reason}"
        for driver in seen.drivers
        for lost in driver.conflicts
    ]
    use = open_handles.reconcile(conn, host_id, seen, checks)
    enforcement = seen.enforcement
    hosts.save_report(
        conn,
        host_id,
        fqdn=seen.fqdn,
        machine=seen.machine,
        sees_guests=seen.guests is not None,
        answers_checks=checks is not None,
        provider_name=seen.provider_name,
        drivers_named=seen.drivers_named,
        nova_version=seen.nova_version,
        agent_version=seen.agent_version,
        work_kinds=seen.work_kinds,
        open_to=enforcement.open_to if enforcement else None,
        enforcement_failed=bool(enforcement and enforcement.failure),
        enforcement_problems=enforcement.problems if enforcement else None,
        driver_failures=failures[:MAX_PROBLEMS] or None,
        report_problems=[*problems, *diff.deferred][: max(MAX_PROBLEMS - len(failures), 0)],
        # With no digest to match, the agent sends it all again until all of it can be applied.
        digest=None if diff.deferred else digests.as_stored(hardware, digest),
    )
    before = (host.fqdn, host.provider_name, host.drivers_named, host.nova_version)
    after = (seen.fqdn, seen.provider_name, seen.drivers_named, seen.nova_version)
    if diff.changes or use.changed or before != after:
        hosts.mark_changed(conn, host_id)
    if diff.changes or host.fqdn != seen.fqdn:
        duplicates.reconcile_host(conn, host_id)
    if is_known:
        layouts.advance_pending(conn, host_id)
    else:
        layouts.take_report(conn, host_id, seen)
    return _Applied(before=stored, diff=diff, use=use)


def _apply_hardware(
    conn: Connection, host: Host, stored: Mapping[str, StoredDevice], seen: Inventory
) -> Diff:
    shared_reports.take(conn, host.id, seen)
    topology, put_off = links.remembered(conn, host.id, stored, seen)
    diff = apply_diff(conn, host, stored, links.with_traits(without_shared(seen), topology))
    diff.deferred += put_off
    links.tell_cards(conn, host.id, topology)
    losses.tell_of(conn, host, stored, layouts.unexpected(conn, host.id, stored, diff.changes))
    return diff


def _recheck_other_names(conn: Connection, host: Host, seen: Inventory) -> bool:
    """Return whether the machine has another name, which may take its cards back at any time.

    A name that has yet to learn of this one has its cards compared again too.
    """
    others = hosts.other_names(conn, host.id, seen.machine) if seen.machine else []
    for other in filter(digests.has_any_hardware, others):
        hosts.update(conn, other.id, digest=None)
    return bool(others)


def _is_settled(stored: Mapping[str, StoredDevice], seen: Inventory, diff: Diff) -> bool:
    """Return whether the same hardware, if it is reported again, is sure to change nothing.

    A card that its driver calls unhealthy is always looked at, since its fault may have been ended.
    """
    is_ill = any(device.facts.healthy is False for device in stored.values())
    return not (diff.changes or is_ill or may_change_with_holders(stored, seen))


def apply_cyborg_report(conn: Connection, name: str, seen: Inventory, digest: str) -> Host | None:
    """Apply the report of a Cyborg agent, which does not enrol. Return None if it is ignored."""
    host = hosts.by_cyborg_name(conn, name)
    if host is None:
        hosts.add(conn, name, stock_name=name)
        events.record(conn, None, Action.HOST_ENROL, name, "it has a Cyborg agent")
        return apply_cyborg_report(conn, name, seen, digest)
    hosts.lock(conn, host.id)
    if not hosts.get(conn, host.id).takes_cyborg_reports:
        return None
    hosts.update(conn, host.id, stock_name=name)
    host = apply(conn, host.id, seen, digest)
    inventory.mark_named_by_cyborg(conn, host.id)
    return host


def abandon(conn: Connection, host: Host) -> None:
    """Treat a host as if it had reported nothing, so its free cards are forgotten in time.

    The caller has locked the host.
    """
    shared_reports.take(conn, host.id, Inventory(()))
    apply_diff(conn, host, inventory.load(conn, host.id), Inventory(()))
    layouts.take_report(conn, host.id, Inventory(()))
    hosts.update(conn, host.id, digest=None, driver_failures=None, report_problems=[])


def _host_driver_problems(seen: Inventory) -> list[str]:
    problems = {
        f"{driver.name} failed: {device.host_driver_problem}": None
        for driver in seen.drivers
        for device in driver.devices
        if device.host_driver_problem
    }
    return list(problems)


def apply_diff(
    conn: Connection, host: Host, stored: Mapping[str, StoredDevice], seen: Inventory
) -> Diff:
    """Change these stored devices of a locked host to be as they were seen."""
    began = utcnow()
    seen = under_stored_names(stored, seen)
    owners = inventory.name_owners(conn, host.id, seen)
    diff = diff_host(stored, seen, owners, _under_other_names(conn, host, seen))
    drives.note_departures(conn, stored, diff.changes)
    for change in diff.changes:
        inventory.apply(conn, host.id, change)
        _record(conn, host, change, stored)
    if diff.changes:
        cards.note_changes(conn, host.id, stored, diff.changes, began)
        drives.screen_arrivals(conn, host.id, stored)
        regions.note_changes(conn, host, diff.changes)
    return diff


def _under_other_names(conn: Connection, host: Host, seen: Inventory) -> dict[str, str]:
    """Return, by address, why a card must stay with another name of the same machine.

    A renamed machine has all its cards twice. They stay with the old name until that is revoked and
    they are free.
    """
    by_address = {}
    for other in hosts.other_names(conn, host.id, seen.machine) if seen.machine else ():
        for address, device in inventory.load(conn, other.id).items():
            in_service = other.id < host.id and not other.revoked_at
            if device.facts.driver != "fake_driver" and (in_service or device.held()):
                by_address[address] = (
                    f"this machine is also enrolled as {other.name}. Free the card there, "
                    f"and run on the server: accelyard enrolment revoke {other.name}"
                )
    return by_address


def _record(
    conn: Connection, host: Host, change: Change, stored: Mapping[str, StoredDevice]
) -> None:
    """Record the event of a change, if it is one that operators follow."""
    match change:
        case UpdateDevice(row_id, facts, is_another_card):
            (old,) = (device for device in stored.values() if device.id == row_id)
            if is_another_card:
                detail = f"{old.address}: it takes the place of {card_label(old.facts)}"
                events.record(
                    conn, None, Action.DEVICE_ADD, host.name, detail, local_ids=[old.address]
                )
            was_unhealthy = old.facts.healthy is False and not is_another_card
            if was_unhealthy == (facts.healthy is False):
                return
            action = Action.DEVICE_UNHEALTHY if facts.healthy is False else Action.DEVICE_RECOVERED
            address, reason = old.address, facts.health_reason
        case AddDevice(device, _, _, reason):
            action, address = Action.DEVICE_ADD, device.address
        case SetPresence(_, address, presence, reason):
            action = OF_PRESENCE[presence]
        case _:
            return
    detail = ": ".join(filter(None, (address, reason)))
    events.record(conn, None, action, host.name, detail, local_ids=[address])
