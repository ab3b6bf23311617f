"""Holds: who has which handle now, and who had it before. No other module writes their table."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.holds import HandleRequest, Hold, Holder
from accelyard.model.inventory.handle_availability import HandleState
from accelyard.model.kubernetes.clusters import Share
from accelyard.store.batches.prepared import Prepared
from accelyard.store.database import Replay
from accelyard.store.tables import holds

_INSERT = holds.insert().inline()
_BEGIN = Prepared(_INSERT)
_BY_ID = holds.update().where(holds.c.id == bindparam("row"))
_AS_READ = _BY_ID.where(holds.c.generation == bindparam("read_at"))
_NEXT_GENERATION = holds.c.generation + 1
_END = Prepared(
    _AS_READ.values(
        generation=_NEXT_GENERATION,
        handle_id=None,
        verify_at=None,
        waiting=False,
        profile_group=sa.null(),
    )
)
_MARK_READY = Prepared(_AS_READ.values(generation=_NEXT_GENERATION, waiting=False))
_OUTDATE = Prepared(
    holds.update()
    .where(holds.c.handle_id == bindparam("handle"))
    .values(generation=_NEXT_GENERATION)
)
_OF_INSTANCE = holds.c.instance_uuid == bindparam("instance")


def begin(
    conn: Connection,
    holder: Holder,
    request: HandleRequest,
    handle: HandleState,
    now: datetime,
    *,
    waiting: bool,
    fraction: float,
) -> None:
    """Add a hold on one of our handles. The database refuses it if the handle has another."""
    offer = request.offer
    copied = ("host_name", "device_uuid", "address", "vendor", "resource_class")
    _BEGIN.defer(
        conn,
        {
            **{name: getattr(offer, name) for name in copied},
            "model": offer.model_name or offer.model,
            "fraction": fraction,
            "handle_id": handle.id,
            "handle_uuid": handle.uuid,
            "kind": holder.kind,
            "holder_uuid": request.holder_uuid,
            "instance_uuid": holder.uuid,
            "project_id": holder.project_id,
            "user_id": holder.user_id,
            "profile_name": request.profile_name,
            "profile_group": request.group,
            "waiting": waiting,
            "started_at": now,
            "verify_at": now if holder.verify_owner else None,
        },
    )


def mark_ready(conn: Connection, hold: Hold) -> None:
    """Note that the hold no longer waits. Replay if it has changed since it was read."""
    _write_or_replay(conn, _MARK_READY, row=hold.id, read_at=hold.generation)


def end(conn: Connection, hold: Hold, now: datetime) -> None:
    """End the hold. The transaction is replayed if it has changed since it was read."""
    _write_or_replay(conn, _END, row=hold.id, read_at=hold.generation, ended_at=now)


def outdate_release(conn: Connection, handle_id: int) -> None:
    """Make a release that is under way read the handle again, since it may not lock the host."""
    _write_or_replay(conn, _OUTDATE, handle=handle_id)


def forget(conn: Connection, consumer_uuid: str) -> None:
    """Delete the ended holds of a holder that was never told of them."""
    ended = holds.c.ended_at.is_not(None)
    conn.execute(holds.delete().where(holds.c.instance_uuid == consumer_uuid, ended))


def add_rows(conn: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    """Add holds that were not given out here: observed ones, or those of another database."""
    if rows:
        conn.execute(_INSERT, rows)


def begin_on_lent(
    conn: Connection, claim_uuid: str, handle_uuid: str, cluster: str, pod: Share, now: datetime
) -> None:
    """Add the hold of a pod on a handle that one of a loan's claims holds."""
    copied = ("project_id", "user_id", "host_name", "device_uuid", "address", "vendor", "model")
    lent = sa.select(*holds.c[(*copied, "resource_class", "handle_uuid", "fraction")])
    lent = lent.filter_by(instance_uuid=claim_uuid, handle_uuid=handle_uuid, ended_at=None)
    who = {"kind": pod.kind, "holder_uuid": pod.holder, "share": pod, "profile_name": ""}
    where = {"cluster": cluster, "namespace": pod.namespace, "started_at": now}
    add_rows(conn, [row._asdict() | who | where for row in conn.execute(lent).all()])


def end_on_lent(conn: Connection, device_uuid: str, handle_uuid: str, now: datetime) -> None:
    end_observed(conn, now, device_uuid=device_uuid, handle_uuid=handle_uuid)


def end_pod_holds(conn: Connection, hold_ids: Collection[int], now: datetime) -> None:
    _update_by_id(conn, {hold_id: {"node_id": None, "ended_at": now} for hold_id in hold_ids})


def set_shares(conn: Connection, shares: Mapping[int, Share]) -> None:
    """Store, by hold id, what a cluster now says of its pods' shares."""
    _update_by_id(conn, {hold_id: {"share": share} for hold_id, share in shares.items()})


def end_observed(conn: Connection, now: datetime, **equal: str) -> None:
    """End the current holds that have these values and no handle of ours."""
    running = holds.update().where(holds.c.ended_at.is_(None), holds.c.handle_id.is_(None))
    conn.execute(running.filter_by(**equal).values(ended_at=now))


def mark_nested(conn: Connection, outer_holders: Mapping[int, str]) -> None:
    """Note, by hold id, inside which of our holders a pod runs."""
    _update_by_id(conn, {hold_id: {"within_uuid": uuid} for hold_id, uuid in outer_holders.items()})


def mark_nested_on(conn: Connection, device_uuid: str, outer_holder_uuid: str) -> None:
    """Note inside which of our holders the pods on a cluster's device run."""
    running = (holds.c.device_uuid == device_uuid) & holds.c.node_id.is_not(None)
    conn.execute(holds.update().where(running), {"within_uuid": outer_holder_uuid})


def overwrite(conn: Connection, hold_id: int, **values: Any) -> None:
    """Set a restored hold's columns to what the replaced database knew."""
    _update_by_id(conn, {hold_id: values})


def backdate(conn: Connection, since: datetime, to: datetime) -> None:
    """Move the start of the demo's newest holds into the past."""
    conn.execute(holds.update().where(holds.c.started_at >= since).values(started_at=to))


def prune(conn: Connection, before: datetime, limit: int) -> bool:
    """Delete up to `limit` holds that ended before then. Return whether there may be more."""
    old = sa.select(holds.c.id).where(holds.c.ended_at < before, ~holds.c.imported)
    delete(conn, hold_ids := conn.scalars(old.limit(limit)).all())
    return len(hold_ids) == limit


def delete(conn: Connection, hold_ids: Collection[int]) -> None:
    conn.execute(holds.delete().where(holds.c.id.in_(hold_ids)))


def delete_all(conn: Connection) -> None:
    conn.execute(holds.delete())


def rename_host(conn: Connection, old: str, new: str) -> None:
    on_it = (holds.c.host_name == old) & holds.c.cluster.is_(None)
    conn.execute(holds.update().where(on_it).values(host_name=new))


def verify_later(conn: Connection, instance_uuid: str, when: datetime) -> None:
    statement = holds.update().where(_OF_INSTANCE, holds.c.verify_at.is_not(None))
    conn.execute(statement, {"instance": instance_uuid, "verify_at": when})


def set_project(conn: Connection, instance_uuid: str, project_id: str) -> None:
    """Set the project of all the instance's holds.

    Past holds are set too: an instance never changes project, so they had the same guess.
    """
    values = {"instance": instance_uuid, "project_id": project_id, "verify_at": None}
    conn.execute(holds.update().where(_OF_INSTANCE), values)


def _write_or_replay(conn: Connection, statement: Prepared, **values: object) -> None:
    statement.defer(conn, values, if_no_row=Replay)


def _update_by_id(conn: Connection, changes: Mapping[int, Mapping[str, Any]]) -> None:
    if changes:
        conn.execute(_BY_ID, [{"row": hold_id, **values} for hold_id, values in changes.items()])
