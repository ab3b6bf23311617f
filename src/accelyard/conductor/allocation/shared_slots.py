"""Check that a holder can use the slots of shared devices that it asks for."""

from collections.abc import Collection

from sqlalchemy import Connection

from accelyard.conductor.allocation.handle_selection import BindFailed
from accelyard.model.inventory.nova_release import FIRST_WITH_MDEV, why_no_mdev
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.inventory.shared_reports import reaches
from accelyard.store import hosts, shared_devices


def require_reach(conn: Connection, host_name: str, offers: Collection[DeployableStatus]) -> None:
    """Refuse a shared device that the holder's host does not reach."""
    if not (shared := [offer for offer in offers if offer.is_shared]):
        return
    # Nova names a host as its compute node is named.
    host, reach = hosts.by_cyborg_name(conn, host_name), shared_devices.reach(conn)
    for offer in shared:
        if not reaches(reach[offer.device_id], host.name if host else host_name):
            raise BindFailed(f"Host {host_name} may not use the shared device {offer.address} now.")


def require_nova_keeps_cards(
    conn: Connection, host_name: str, offers: Collection[DeployableStatus]
) -> None:
    """Refuse a VM that has cards beside its slots, if Nova would boot it without them."""
    if len({offer.is_shared for offer in offers}) < 2:
        return
    host = hosts.by_cyborg_name(conn, host_name)
    if not host or why_no_mdev(host.nova_version, host.root_attaches_mdev):
        raise BindFailed(
            f"A VM on {host_name} cannot have both a card and a slot of a shared device: before "
            f"version {FIRST_WITH_MDEV}, Nova would boot it without the card. Upgrade Nova, or "
            "set [agent] nova_version if the host has that version already."
        )
