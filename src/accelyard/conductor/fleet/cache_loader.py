"""Read the views of hosts from the database, for the fleet cache."""

from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy import Connection

from accelyard.conductor.fleet import agent_devices, cluster_devices, devices, nova_devices
from accelyard.model.caller import Caller
from accelyard.model.device_view import DeviceDetailView
from accelyard.model.fleet import HostEquivalenceClass, HostView, host_view
from accelyard.store import host_versions, hosts
from accelyard.store.host_versions import Key

# The cache is shared by all callers. Whoever shows a view leaves out what its reader may not see.
_EVERYTHING = Caller(user_id="", project_id="", roles=frozenset({"admin"}))


def read(
    conn: Connection, keys: list[Key], classes: Mapping[int, HostEquivalenceClass]
) -> dict[Key, HostView]:
    """Return a view of each of these hosts. A host that has gone is left out."""
    ids = [key for key in keys if isinstance(key, int)]
    by_host: dict[int | None, list[DeviceDetailView]] = defaultdict(list)
    for _, device in devices.with_ids(conn, _EVERYTHING, host_versions.device_ids(conn, ids)):
        by_host[device.place.id].append(device)

    views: dict[Key, HostView] = {}
    for record in hosts.with_ids(conn, ids):
        host = agent_devices.host_facts(record)
        cards = [device.for_cache(host.place) for device in by_host[record.id]]
        views[record.id] = host_view(host, cards, classes.get(record.id))
    if node_ids := [host_id for host_id in ids if host_id not in views]:
        pooled = cluster_devices.pooled_cards(conn, node_ids)
        for host_id, host in cluster_devices.nodes(conn, node_ids).items():
            cards = [device.for_cache(host.place) for device in by_host[host_id]]
            views[host_id] = host_view(host, cards + pooled.get(host_id, []))
    names = [key for key in keys if isinstance(key, str)]
    for host, host_devices in nova_devices.hosts_with_devices(conn, _EVERYTHING, names):
        cards = [device.for_cache(host.place) for device in host_devices]
        views[host.place.name] = host_view(host, cards)
    return views
