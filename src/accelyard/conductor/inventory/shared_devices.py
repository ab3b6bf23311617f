"""Keep one record of each device that hosts share, under a host that stands for all of them.

A report stores only what its own host says, so it locks no other host. A job draws the conclusions.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.inventory import reports
from accelyard.model.hardware import Device
from accelyard.model.hardware.shared import ENDPOINT
from accelyard.model.inventory import shared_reports
from accelyard.model.inventory.changes import StoredDevice
from accelyard.model.inventory.records import Host
from accelyard.model.inventory.shared_reports import MAX_SHARED_DEVICES, Agreement, SharedReport
from accelyard.model.names import SHARED_HOST
from accelyard.model.protocol import MAX_ERROR, DriverResult, Inventory
from accelyard.store import hosts, inventory, shared_devices
from accelyard.store.database import Database


class SharedDevices:
    def __init__(self, db: Database, on_change: Callable[[], None]) -> None:
        self._db = db
        self._on_change = on_change
        self._applied: object = None

    def step(self, force: bool) -> None:
        """Bring the devices up to date, if anything that they follow from has changed."""
        evidence = self._db.read(_evidence)
        if evidence is not None and (force or evidence != self._applied):
            complete = self._db.write(_apply)
            self._applied = evidence if complete else None
            self._on_change()


def _evidence(conn: Connection) -> object:
    """Return all that `_apply` depends on, or None in a fleet that has never shared a device."""
    said, reach = shared_devices.reports(conn), shared_devices.reach(conn)
    return (said, shared_devices.closed_hosts(conn), reach) if said or reach else None


def _apply(conn: Connection) -> bool:
    """Apply the hosts' reports. Return False if a part must wait for a holder to leave."""
    if not hosts.by_name(conn, SHARED_HOST):
        hosts.add(conn, SHARED_HOST, work_kinds=[])
    host = hosts.by_name(conn, SHARED_HOST)
    assert host
    hosts.lock(conn, host.id)
    by_address: dict[str, list[SharedReport]] = defaultdict(list)
    for report in shared_devices.reports(conn):
        by_address[report.address].append(report)
    stored, closed = inventory.load(conn, host.id), shared_devices.closed_hosts(conn)
    addresses = list(dict.fromkeys([*stored, *by_address]))
    problems = [
        f"{address} is not offered: a fleet may have {MAX_SHARED_DEVICES} shared devices"
        for address in addresses[MAX_SHARED_DEVICES:]
    ]
    reach: dict[str, list[str]] = {}
    held = _held_endpoints(stored)
    endpoints = dict(held)
    deferred, changed, waits = [], False, False
    for address in addresses[:MAX_SHARED_DEVICES]:
        seen = Inventory(())
        if said := by_address.get(address):
            agreement = shared_reports.agree(said, closed)
            result = _result(conn, said[0].driver, agreement, endpoints)
            seen = Inventory((result,))
            waits |= any(_same_endpoint(device, dict(held)) for device in result.devices)
            reach[address] = agreement.hosts
            problems += [f"{address}: {agreement.problem}"] if agreement.problem else []
        # One at a time, so that a device which nobody reaches makes no other stale.
        known = {address: stored[address]} if address in stored else {}
        diff = reports.apply_diff(conn, host, known, seen)
        deferred += diff.deferred
        changed |= bool(diff.changes)
    if _note_reach(conn, host, reach) or changed:
        hosts.mark_changed(conn, host.id)
    hosts.update(conn, host.id, report_problems=[*problems, *deferred][: reports.MAX_PROBLEMS])
    return not (deferred or waits)


def _held_endpoints(stored: Mapping[str, StoredDevice]) -> dict[str, str]:
    """Return the device whose holders are at each endpoint, whether or not it is still reported."""
    return {
        slot.handle.info[ENDPOINT].lower(): address
        for address, device in reversed(list(stored.items()))
        for deployable in device.deployables.values()
        for slot in deployable.handles.values()
        if slot.held
    }


def _result(
    conn: Connection, driver: str, agreement: Agreement, endpoints: dict[str, str]
) -> DriverResult:
    """Return what a driver would report if it could see the device from every host.

    `endpoints` has the device that each endpoint belongs to, and gets this device's.
    """
    leading = agreement.leading
    if not (leading and (device := shared_devices.described_by(conn, leading.id))):
        return DriverResult(driver, error=(agreement.problem or "it is not reported")[:MAX_ERROR])
    if twin := _same_endpoint(device, endpoints):
        device = replace(device, unusable=f"it has the endpoint of {twin}, so it is that device")
    elif not agreement.hosts:
        device = replace(device, unusable="every host that reaches it is draining or quarantined")
    return DriverResult(leading.driver, (device,))


def _same_endpoint(device: Device, endpoints: dict[str, str]) -> str | None:
    """Return an older or a held device that has one of this device's endpoints."""
    handles = (handle for deployable in device.deployables for handle in deployable.handles)
    owners = {
        endpoints.setdefault(handle.info[ENDPOINT].lower(), device.address) for handle in handles
    }
    return min(owners - {device.address}, default=None)


def _note_reach(conn: Connection, host: Host, reach: Mapping[str, list[str]]) -> bool:
    """Store which hosts reach each device, and return whether that has changed."""
    before, changed = shared_devices.reach(conn), False
    for address, device in inventory.load(conn, host.id).items():
        if before[device.id] != (names := reach.get(address, [])):
            shared_devices.set_reach(conn, device.id, names)
            changed = True
    return changed
