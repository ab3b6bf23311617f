"""Forget hardware that has long been missing, and clusters that are no longer configured."""

from collections.abc import Collection
from datetime import datetime, timedelta

from sqlalchemy import Connection

from accelyard.model.events import Action
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.kubernetes.clusters import NodeState
from accelyard.model.names import new_uuid
from accelyard.openstack.placement import Placement
from accelyard.store import cards, clusters, deployables, events, hosts, leases, nodes
from accelyard.store.database import Database, utcnow

NODES_PER_STEP = 100


def retire_missing(db: Database, placement: Placement | None, retention: float) -> None:
    """Forget the deployables that have long been missing: first the provider, then the rows."""
    cutoff = utcnow() - timedelta(seconds=retention)
    for offer in db.read(deployables.forgettable, cutoff):
        if placement is None or placement.delete_provider(offer.provider_uuid):
            db.write(_forget, offer, cutoff)


def _forget(conn: Connection, offer: DeployableStatus, cutoff: datetime) -> None:
    # If the card has just come back, this gets its provider made again.
    hosts.mark_changed(conn, offer.host_id)
    if deployables.forgettable(conn, cutoff, only=offer.deployable_id):
        deployables.forget(conn, offer)
        cards.follow(conn, [offer.host_id])
        # The next report then drops what is kept of the card's links and layout.
        hosts.update(conn, offer.host_id, digest=None)
        events.record(conn, None, Action.DEPLOYABLE_FORGET, offer.name)


def forget_clusters(db: Database, configured: Collection[str], retention: float) -> None:
    """Forget the clusters that are no longer configured.

    Replicas are reconfigured one by one, so this waits until none has followed the cluster for
    long.
    """
    cutoff = utcnow() - timedelta(seconds=retention)
    for cluster in db.read(clusters.abandoned, cutoff):
        while cluster.name not in configured and db.write(_forget_nodes, cluster.name, cutoff):
            pass


def _forget_nodes(conn: Connection, name: str, cutoff: datetime) -> bool:
    """Forget some of a cluster's nodes, or the cluster once it has none.

    The holds of their pods end. Return whether there is more to do.
    """
    lease, owner = clusters.lease_name(name), new_uuid()
    if not leases.take(conn, lease, owner, 1):
        return False
    # The transaction itself keeps other replicas from the lease until it ends.
    leases.give_up(conn, lease, owner)
    for cluster in clusters.abandoned(conn, cutoff):
        if cluster.name != name:
            continue
        if names := clusters.node_names(conn, cluster.id)[:NODES_PER_STEP]:
            nodes.save(conn, cluster.id, name, [NodeState(name=node) for node in names], cutoff)
            return True
        clusters.delete(conn, cluster.id)
        events.record(conn, None, Action.CLUSTER_FORGET, name, "it is no longer configured")
    return False
