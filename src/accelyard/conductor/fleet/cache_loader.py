"""Read hosts from the database for the fleet cache."""

from collections import defaultdict
from collections.abc import Callable

from sqlalchemy import Connection

from accelyard.conductor.fleet import (
    agent_devices,
    capacity,
    cluster_devices,
    devices,
    nova_devices,
)
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.caller import Caller
from accelyard.model.device_view import DeviceDetailView
from accelyard.model.fleet import HostEquivalenceClass, HostView, host_view
from accelyard.store import deployables, host_versions, hosts
from accelyard.store.host_versions import Key

# The cache is shared by all callers. Whoever shows a view leaves out what its reader may not see.
_EVERYTHING = Caller(user_id="", project_id="", roles=frozenset({"admin"}))


def read(
    conn: Connection,
    keys: list[Key],
    placement: bool,
    classify: Callable[[list[DeployableCapacity]], HostEquivalenceClass],
) -> dict[Key, HostView]:
    """Return a view of each of these hosts. A host that has gone is left out."""
    ids = [key for key in keys if isinstance(key, int)]
    by_host: dict[int | None, list[DeviceDetailView]] = defaultdict(list)
    managed_ids = []
    for device_id, device in devices.with_ids(
        conn, _EVERYTHING, host_versions.device_ids(conn, ids)
    ):
        by_host[device.place.id].append(device)
        if device.place.is_managed:
            managed_ids.append(device_id)
    pooled = cluster_devices.pooled_cards(conn, ids)
    capacities = capacity.by_host(conn, deployables.of_devices(conn, managed_ids), placement)

    views: dict[Key, HostView] = {}
    for record in hosts.with_ids(conn, ids):
        host = agent_devices.host_facts(record)
        cards = [device.for_cache(host.place) for device in by_host[record.id]]
        if on_host := capacities.get(record.name):
            alike = classify(on_host)
            views[record.id] = host_view(host, cards, alike, alike.ids_of(on_host))
        else:
            views[record.id] = host_view(host, cards)
    for host_id, host in cluster_devices.nodes(conn, ids).items():
        cards = [device.for_cache(host.place) for device in by_host[host_id]]
        views[host_id] = host_view(host, cards + pooled.get(host_id, []))
    names = [key for key in keys if isinstance(key, str)]
    for host, host_devices in nova_devices.hosts_with_devices(conn, _EVERYTHING, names):
        cards = [device.for_cache(host.place) for device in host_devices]
        views[host.place.name] = host_view(host, cards)
    return views
