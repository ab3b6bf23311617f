"""Store what one host says of the devices that it shares with others."""

import msgspec
from sqlalchemy import Connection

from accelyard.model.inventory import shared_reports
from accelyard.model.protocol import Inventory
from accelyard.store import shared_devices


def take(conn: Connection, host_id: int, seen: Inventory) -> None:
    """Replace a locked host's reports. Those of a driver that has failed stay, as out of reach."""
    earlier = {report.address: report for report in shared_devices.reports_of(conn, host_id)}
    for driver in seen.drivers:
        for device in (device for device in driver.devices if device.is_shared):
            values = {
                "driver": driver.name,
                "digest": shared_reports.digest(device),
                "problem": device.host_driver_problem,
                "reached_from": list(device.reached_from),
            }
            report = earlier.pop(device.address, None)
            if report and all(getattr(report, name) == value for name, value in values.items()):
                continue
            described = {
                "slots_digest": shared_reports.slots_digest(device),
                "unhealthy": device.healthy is False,
                "device": msgspec.to_builtins(shared_reports.description(device)),
            }
            if report:
                shared_devices.update_report(conn, report.id, **values, **described)
            else:
                address = device.address
                shared_devices.add_report(conn, host_id, address=address, **values, **described)
    failures = {driver.name: driver.error for driver in seen.drivers if driver.error}
    gone = []
    for report in earlier.values():
        if error := failures.get(report.driver):
            shared_devices.update_report(conn, report.id, problem=f"its driver failed: {error}")
        else:
            gone.append(report.id)
    shared_devices.delete_reports(conn, gone)
