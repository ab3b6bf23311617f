"""Apply a host's inventory, in one transaction."""

from sqlalchemy import Connection

from accelyard.model.changes import AddDevice, Change, SetPresence
from accelyard.model.diff import diff_host
from accelyard.model.protocol import Inventory
from accelyard.model.records import Host
from accelyard.store import history, hosts, inventory

MAX_PROBLEMS = 100


def apply(conn: Connection, host_id: int, seen: Inventory, digest: str) -> Host:
    hosts.lock(conn, host_id)
    host = hosts.get(conn, host_id)
    stored = inventory.load(conn, host_id)
    diff = diff_host(stored, seen, inventory.name_owners(conn, host_id, seen))
    for change in diff.changes:
        inventory.apply(conn, host_id, change)
        _record(conn, host, change)

    failures = [f"{one.name} failed: {one.error}" for one in seen.drivers if one.error]
    hosts.update(
        conn,
        host_id,
        fqdn=seen.fqdn,
        provider_name=seen.provider_name,
        drivers_named=seen.drivers_named,
        report_problems=[*failures, *diff.obstacles][:MAX_PROBLEMS],
        # With no digest to match, the agent sends it all again, until the obstacle has gone.
        digest=None if diff.obstacles else digest,
    )
    if seen.provider_name != host.provider_name:
        hosts.update(conn, host_id, root_uuid=None, root_name=None)
    before = (host.fqdn, host.provider_name, host.drivers_named)
    if diff.changes or before != (seen.fqdn, seen.provider_name, seen.drivers_named):
        hosts.mark_changed(conn, host_id)
    hosts.mark_seen(conn, [host_id])
    return hosts.get(conn, host_id)


def _record(conn: Connection, host: Host, change: Change) -> None:
    match change:
        case AddDevice(device, _, _, reason):
            action, address = "device.add", device.address
        case SetPresence(_, address, presence, reason):
            action = f"device.{presence}"
        case _:
            return
    history.record(conn, None, action, host.name, ": ".join(filter(None, (address, reason))))
