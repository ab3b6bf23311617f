"""Learn from Placement whether a host's Nova attaches mediated devices."""

from sqlalchemy import Connection

from accelyard.model.allocation.claims import HOLDING
from accelyard.model.allocation.holds import HolderKind
from accelyard.model.hardware import HandleKind
from accelyard.model.inventory.nova_release import traits_show_mdev_support
from accelyard.model.inventory.records import DeployableStatus, Host
from accelyard.openstack.placement import Placement, Provider
from accelyard.store import claims, deployables, holders, hosts, shared_devices
from accelyard.store.database import Database


def follow_compute_node(
    db: Database, placement: Placement, host: Host, root: Provider, offers: list[DeployableStatus]
) -> list[DeployableStatus]:
    """Store what the compute node's traits say, and return the host's `offers` as they then are.

    A claim made while Nova was kept away has no allocation, and needs one once Nova is let in.
    """
    mediated = [offer.deployable_id for offer in offers if offer.handle_kind == HandleKind.MDEV]
    # The same version is the first to keep the cards of a VM that has a shared slot too.
    if not mediated and not db.read(shared_devices.reach):
        return offers
    shown = traits_show_mdev_support(placement.traits(root.uuid))
    if shown != host.root_attaches_mdev:
        db.write(_note, host.id, shown)
    for offer in db.read(deployables.by_id, mediated).values():
        if offer.kept_from_nova:
            continue
        holds = db.read(holders.on_deployables, [offer.deployable_id])
        claimed = {hold.uuid for hold in holds if hold.kind == HolderKind.CLAIM.value}
        if not (claimed and placement.providers(uuid=offer.provider_uuid)):
            continue
        if lacking := claimed - placement.allocations_on(offer.provider_uuid).keys():
            db.write(_ask_for_allocations, lacking)
    return db.read(deployables.on_host, host.id)


def _note(conn: Connection, host_id: int, shown: bool) -> None:
    hosts.lock(conn, host_id)
    hosts.update(conn, host_id, root_attaches_mdev=shown)


def _ask_for_allocations(conn: Connection, claim_uuids: set[str]) -> None:
    for uuid in sorted(claim_uuids):
        if (claim := claims.get(conn, uuid)) and claim.state in HOLDING and claim.allocated:
            claims.update(conn, claim, allocated=False)
