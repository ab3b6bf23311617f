"""Take a host's topology from its report."""

from collections.abc import Mapping

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.allocation import whole_sets
from accelyard.model.hardware import MAX_ATTRIBUTES, Deployable, Device, HandleKind
from accelyard.model.inventory.changes import StoredDevice
from accelyard.model.links import sets
from accelyard.model.links.topology import Topology, remember
from accelyard.model.protocol import Inventory
from accelyard.store import hosts, topology

_PUT_OFF = "[agent] linked_sets_for_vms changes once the VM that has a whole set has gone"


def remembered(
    conn: Connection, host_id: int, stored: Mapping[str, StoredDevice], seen: Inventory
) -> tuple[Topology, list[str]]:
    """Store and return a locked host's topology, and say what of the report had to be put off."""
    old, deferred = topology.of_host(conn, host_id), []
    new = remember(old, seen.topology, stored) if seen.topology else old
    if new.sets_for_vms != old.sets_for_vms:
        split = [
            each.addresses
            for each in sets.linked_sets(old)
            if old.sets_for_vms.keeps_whole(each.kind)
            and not new.sets_for_vms.keeps_whole(each.kind)
        ]
        if not whole_sets.prepare_to_split(conn, host_id, split):
            new, deferred = replace(new, sets_for_vms=old.sets_for_vms), [_PUT_OFF]
    if new != old:
        topology.save(conn, host_id, new)
    return new, deferred


def with_traits(seen: Inventory, known: Topology) -> Inventory:
    """Give each whole card the trait of its linked set."""
    linked = sets.linked_sets(known)
    traits = {address: sets.trait(each.number) for each in linked for address in each.addresses}

    def marked(device: Device) -> Device:
        if not (trait := traits.get(device.address)):
            return device
        return replace(device, deployables=tuple(_with(trait, d) for d in device.deployables))

    drivers = (replace(each, devices=tuple(map(marked, each.devices))) for each in seen.drivers)
    return replace(seen, drivers=tuple(drivers)) if traits else seen


def tell_cards(conn: Connection, host_id: int, known: Topology) -> None:
    """Store each card's links. The host's devices are as reported by now."""
    if known.cards and topology.set_links(conn, host_id, sets.card_links(known)):
        hosts.mark_changed(conn, host_id)


def _with(trait: str, deployable: Deployable) -> Deployable:
    is_card = deployable.handles[0].kind == HandleKind.PCI
    key_is_free = f"trait{len(deployable.traits)}" not in deployable.extra_attributes
    if is_card and key_is_free and len(deployable.attributes) < MAX_ATTRIBUTES:
        return replace(deployable, traits=(*deployable.traits, trait))
    return deployable
