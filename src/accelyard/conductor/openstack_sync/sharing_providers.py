"""Put each shared device, and the compute nodes that reach it, in an aggregate of their own."""

import uuid
from collections import defaultdict

from sqlalchemy import Connection

from accelyard.model.inventory.records import Host
from accelyard.model.names import listed, may_be_one_host
from accelyard.openstack.placement import Placement, Provider
from accelyard.store import deployables, hosts, shared_devices
from accelyard.store.database import Database


def aggregate_of(provider_uuid: str) -> str:
    return str(uuid.uuid5(uuid.UUID(provider_uuid), "aggregate"))


def sync_aggregates(db: Database, placement: Placement, host: Host) -> list[str]:
    """Make each aggregate's members right. Return a sentence for hosts that Placement lacks.

    A compute node is Nova's, so only our own aggregate is ever added to it or taken from it.
    """
    reach, root_uuids = db.read(_reach, host.id)
    providers, roots = placement.providers(), defaultdict(list)
    for provider in providers:
        if provider.parent_uuid is None:
            roots[provider.name.lower().partition(".")[0]].append(provider)
    existing = {provider.uuid for provider in providers}
    absent = set()
    for provider_uuid, names in reach.items():
        found = {name: root_uuids.get(name) or _root_named(name, roots) for name in names}
        absent |= {name for name, root_uuid in found.items() if root_uuid not in existing}
        wanted = existing.intersection([provider_uuid, *found.values()])
        aggregate = aggregate_of(provider_uuid)
        members = {provider.uuid for provider in placement.providers(member_of=aggregate)}
        for member in sorted(members ^ wanted, key=wanted.__contains__):
            placement.set_member(member, aggregate, is_member=member in wanted)
    if not host.root_name:
        db.write(_note_published, host)
    waiting = f"Waiting for Nova to create the compute node of {listed(sorted(absent))}."
    return [waiting] if absent else []


def _note_published(conn: Connection, host: Host) -> None:
    """Claims take only cards whose host has a name in Placement, and this one's is its own."""
    hosts.update(conn, host.id, root_name=host.name)


def _reach(conn: Connection, host_id: int) -> tuple[dict[str, list[str]], dict[str, str | None]]:
    """Return the hosts that reach each provider, and the compute nodes that are known for hosts."""
    reach, offers = shared_devices.reach(conn), deployables.on_host(conn, host_id)
    return (
        {offer.provider_uuid: reach[offer.device_id] for offer in offers},
        {host.name: host.root_uuid for host in hosts.page(conn)},
    )


def _root_named(name: str, roots: dict[str, list[Provider]]) -> str | None:
    """Find the compute node of a host that has no cards or no agent. It is never guessed."""
    alike = roots.get(name.lower().partition(".")[0], [])
    exact = [root for root in alike if root.name.lower() == name.lower()]
    candidates = exact or [root for root in alike if may_be_one_host(root.name, name)]
    return candidates[0].uuid if len(candidates) == 1 else None
