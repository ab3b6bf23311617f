"""What followed clusters show of the DRA driver's devices."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.kubernetes.clusters import NodeState, SeenSlice
from accelyard.store.rows import as_type
from accelyard.store.tables import lent_slices

_OF_CLUSTER = sa.select(lent_slices.c.node, as_type(lent_slices.c.seen, SeenSlice)).where(
    lent_slices.c.cluster_id == bindparam("cluster")
)


def of_cluster(conn: Connection, cluster_id: int) -> dict[str, SeenSlice]:
    """Return, by node, the slices and claims of those that have any."""
    return dict(conn.execute(_OF_CLUSTER, {"cluster": cluster_id}).all())


def save(conn: Connection, cluster_id: int, states: Sequence[NodeState]) -> None:
    of_these = _OF_CLUSTER.where(lent_slices.c.node.in_([state.name for state in states]))
    stored = dict(conn.execute(of_these, {"cluster": cluster_id}).all())
    for state in states:
        if state.name and state.lent != stored.get(state.name):
            key = {"cluster_id": cluster_id, "node": state.name}
            conn.execute(lent_slices.delete().filter_by(**key))
            if state.lent:
                conn.execute(lent_slices.insert(), {**key, "seen": state.lent})


def forget(conn: Connection, cluster_id: int) -> None:
    conn.execute(lent_slices.delete().filter_by(cluster_id=cluster_id))
