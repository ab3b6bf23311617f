"""Work out what a host's resource providers should look like."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.allocation import whole_sets
from accelyard.conductor.fleet.agent_devices import traits_of
from accelyard.model.inventory.records import DeployableStatus, Host
from accelyard.openstack.placement import Provider
from accelyard.store import deployables, devices, hosts, work
from accelyard.store.database import Database

# Placement offers such a provider with every compute node that is in an aggregate with it.
SHARING_TRAIT = "MISC_SHARES_VIA_AGGREGATE"


class ProviderPlan(NamedTuple):
    uuid: str
    name: str
    resource_class: str
    total: int
    reserved: int
    traits: frozenset[str]
    # Traits that we wrote and no longer want. One that someone else put on the provider stays.
    former_traits: frozenset[str]
    # False for hardware that is absent or Nova's: an existing provider is only reserved.
    create: bool


def plan_host(
    db: Database,
    host: Host,
    offers: list[DeployableStatus],
    root: Provider | None,
    tree: list[Provider],
) -> list[ProviderPlan]:
    """Return what each of the host's providers should be. Shared devices have no `root`.

    The `offers` must have been read after the `tree`. A trait is recorded as ours before it is
    written, so no crash can leave one unaccounted for.
    """
    plan, notes = db.read(_plan, host, offers, root, tree)
    return db.write(_note_and_plan, host.id, root, tree) if notes else plan


def _plan(
    conn: Connection,
    host: Host,
    offers: list[DeployableStatus],
    root: Provider | None,
    tree: list[Provider],
) -> tuple[list[ProviderPlan], dict[int, dict[str, object]]]:
    """Return what each provider should be, and what must first be noted on its deployable."""
    ids = [offer.deployable_id for offer in offers]
    attributes = devices.attributes_of(conn, ids)
    availability = work.handle_availability(conn, offers)
    # Our providers may include those of this machine under an earlier host name.
    known = {offer.provider_uuid for offer in offers}
    if others := [each.uuid for each in tree if each.parent_uuid and each.uuid not in known]:
        known.update(deployables.by_provider(conn, others))
    foreign = [provider for provider in tree if provider.uuid not in known]
    plan = []
    notes: dict[int, dict[str, object]] = {}
    for offer in offers:
        traits = frozenset(traits_of(attributes[offer.deployable_id]))
        if offer.is_shared:
            traits |= {SHARING_TRAIT}
        nova_provider = root and _find_nova_provider(offer, root.name, foreign)
        left_to_nova = _why_left_to_nova(host, nova_provider)
        has_nova_provider = nova_provider is not None
        noted = (offer.left_to_nova, offer.has_nova_provider) == (left_to_nova, has_nova_provider)
        if not noted or not traits.issubset(offer.published_traits):
            published = sorted(traits.union(offer.published_traits))
            notes[offer.deployable_id] = {
                "left_to_nova": left_to_nova,
                "has_nova_provider": has_nova_provider,
                "published_traits": published,
            }
        state = availability[offer.deployable_id]
        # A held handle that has vanished still has its allocation.
        lingering = (
            0 if offer.whole else sum(handle.held and handle.missing for handle in state.handles)
        )
        total = offer.total + lingering
        withdrawn = bool(offer.unavailability or offer.kept_from_nova)
        if offer.whole_set_class:
            withdrawn = whole_sets.is_withdrawn(conn, offer, offers, availability)
        wanted = ProviderPlan(
            uuid=offer.provider_uuid,
            name=offer.name,
            resource_class=offer.whole_set_class or offer.resource_class,
            total=total,
            reserved=total if withdrawn else state.reserved(offer),
            traits=traits,
            former_traits=frozenset(offer.published_traits) - traits,
            create=not (offer.missing_since or offer.left_to_nova),
        )
        plan.append(wanted)
    return plan, notes


def _note_and_plan(
    conn: Connection, host_id: int, root: Provider | None, tree: list[Provider]
) -> list[ProviderPlan]:
    hosts.lock(conn, host_id)
    host = hosts.get(conn, host_id)
    _, notes = _plan(conn, host, deployables.on_host(conn, host_id), root, tree)
    for deployable_id, note in notes.items():
        deployables.update(conn, deployable_id, **note)
    return _plan(conn, host, deployables.on_host(conn, host_id), root, tree)[0]


def _why_left_to_nova(host: Host, nova_provider: Provider | None) -> str | None:
    if nova_provider:
        return f"Placement already has it as {nova_provider.name}, which Accelyard does not own"
    if not host.drivers_named:
        return "Nova may be using it; to offer it, name its driver in [agent] enabled_drivers"
    return None


def _find_nova_provider(
    offer: DeployableStatus, root_name: str, foreign: Iterable[Provider]
) -> Provider | None:
    """Find the provider that Nova has made for the same card, if any.

    Nova names one `<node>_<ADDRESS>` for PCI, and `<node>_pci_<address>` for vGPU.
    """
    libvirt_name = "pci_" + offer.address.replace(":", "_").replace(".", "_")
    taken = {f"{root_name}_{offer.address}", f"{root_name}_{libvirt_name}", offer.name}
    taken = {name.lower() for name in taken}
    return next((provider for provider in foreign if provider.name.lower() in taken), None)
