"""Each host's topology, and what its cards know of it."""

from collections.abc import Mapping

import sqlalchemy as sa
from msgspec import convert, to_builtins
from sqlalchemy import Connection

from accelyard.model.links.sets import CardLinks
from accelyard.model.links.topology import Topology
from accelyard.store.deployables import LINKS
from accelyard.store.tables import devices, hosts

_OF_HOST = sa.select(hosts.c.topology).where(hosts.c.id == sa.bindparam("host"))
_LINKS = sa.select(*devices.c["id", "address"], LINKS.label("links")).where(
    devices.c.host_id == sa.bindparam("host")
)


def of_host(conn: Connection, host_id: int) -> Topology:
    stored = conn.scalar(_OF_HOST, {"host": host_id})
    return convert(stored or {}, Topology)


def save(conn: Connection, host_id: int, topology: Topology) -> None:
    conn.execute(hosts.update().where(hosts.c.id == host_id), {"topology": to_builtins(topology)})


def set_links(conn: Connection, host_id: int, wanted: Mapping[str, CardLinks]) -> bool:
    """Give a host's devices these links by address, and others none. Say whether any changed."""
    rows = conn.execute(_LINKS, {"host": host_id})
    changes = {row.id: new for row in rows if (new := wanted.get(row.address)) != row.links}
    for device_id, links in changes.items():
        values = {"links": to_builtins(links)}
        conn.execute(devices.update().where(devices.c.id == device_id), values)
    return bool(changes)
