"""Claims. Their cards are rows of `holds`, under the claim's UUID."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.claims import HOLDING, OPEN, Claim, ClaimState
from accelyard.model.allocation.needs import Need
from accelyard.store.database import Replay
from accelyard.store.rows import as_type, select_record
from accelyard.store.tables import claims


def _in_state(*states: ClaimState) -> sa.ColumnElement[bool]:
    """The states are written out, since only then does a plan that is kept know them to be rare."""
    return claims.c.state.in_([sa.literal_column(f"'{state}'") for state in states])


# Each of its rows makes a `Claim`.
SELECT = select_record(Claim, claims, need=as_type(claims.c.need, Need))
# A loan's claims are not listed, and neither expire nor fail by themselves. With IS NULL, SQLite
# would take the index of loans for the best one, and read every claim.
NO_LOAN = sa.func.coalesce(claims.c.loan_uuid, "") == ""
# True of nearly all. IS NOT keeps SQLite from reading them through the column's index.
UNALLOCATED = claims.c.allocated.is_not(sa.true())
_IS_OPEN, _IS_HOLDING = _in_state(*OPEN), _in_state(*HOLDING)
_IS_PLACING = _in_state(ClaimState.PLACING)
_ALL = SELECT.order_by(claims.c.id)
_BY_UUID = SELECT.where(claims.c.uuid == bindparam("uuid"))
_BY_KEY = SELECT.where(claims.c.key_hash == bindparam("key"))
_EXPIRED = _ALL.where(_IS_HOLDING, claims.c.expires_at <= bindparam("now"), NO_LOAN)
_ABANDONED = _ALL.where(_IS_PLACING, claims.c.created_at < bindparam("before"), NO_LOAN)
_OUT_OF_STEP = SELECT.where(
    (_IS_HOLDING & UNALLOCATED)
    | ((claims.c.allocated == sa.true()) & ~_in_state(ClaimState.PLACING, *HOLDING))
)
_INSERT = claims.insert()
_UPDATE = claims.update().where(claims.c.id == bindparam("row"))
_IN_SAME_STATE = _UPDATE.where(claims.c.state == bindparam("read_state"))
_AS_READ = _IN_SAME_STATE.where(claims.c.expires_at == bindparam("read_expiry"))
_AS_READ_ENDLESS = _IN_SAME_STATE.where(claims.c.expires_at.is_(None))
_FIELDS = frozenset(Claim.__struct_fields__)


def add(conn: Connection, need: Need | None = None, **values: Any) -> Claim:
    values = {"release_on_expiry": False, "allocated": False} | values
    key = conn.execute(_INSERT, values | {"need": msgspec.to_builtins(need)}).inserted_primary_key
    assert key is not None
    known = values | {"id": key[0], "need": need}
    fields: dict[str, Any] = {name: known.get(name) for name in _FIELDS}
    return Claim(**fields)


def get(conn: Connection, uuid: str) -> Claim | None:
    row = conn.execute(_BY_UUID, {"uuid": uuid}).first()
    return Claim(*row) if row else None


def by_key(conn: Connection, key_hash: str) -> Claim | None:
    row = conn.execute(_BY_KEY, {"key": key_hash}).first()
    return Claim(*row) if row else None


def starting_with(conn: Connection, start: str, project_id: str | None) -> list[Claim]:
    """Return up to two claims whose UUID starts so, which is enough to see an ambiguity."""
    begins = claims.c.uuid.startswith(start, autoescape=True)
    return _where(conn, begins, *_of(project_id), limit=2)


def page(
    conn: Connection,
    project_id: str | None,
    after: int,
    limit: int,
    *,
    ended_too: bool,
    host_names: Collection[str] | None = None,
) -> list[Claim]:
    states = [NO_LOAN] if ended_too else [NO_LOAN, _IS_OPEN]
    # One that has no cards yet is of the host that it has asked for.
    host = sa.func.coalesce(claims.c.host_name, claims.c.asked_host)
    places = [] if host_names is None else [host.in_(host_names)]
    return _where(conn, claims.c.id > after, *states, *places, *_of(project_id), limit=limit)


def expired(conn: Connection, now: datetime) -> list[Claim]:
    return [Claim(*row) for row in conn.execute(_EXPIRED, {"now": now})]


def abandoned(conn: Connection, before: datetime) -> list[Claim]:
    """Return the claims that were made before that time, and still have no host."""
    return [Claim(*row) for row in conn.execute(_ABANDONED, {"before": before})]


def out_of_step(conn: Connection) -> list[Claim]:
    """Return the claims whose allocation in Placement must be made or deleted, the oldest first.

    A queued one may have an allocation that a failed start has left.
    """
    # ORDER BY would tempt the database to walk through all claims by their ids.
    return sorted((Claim(*row) for row in conn.execute(_OUT_OF_STEP)), key=lambda claim: claim.id)


def update(conn: Connection, claim: Claim, **values: Any) -> Claim:
    """Update the claim, and return it with these values.

    Raise Replay if its state or its expiry has changed since it was read.
    """
    as_read: dict[str, Any] = {"row": claim.id, "read_state": claim.state}
    if claim.expires_at:
        as_read["read_expiry"] = claim.expires_at
    statement = _AS_READ if claim.expires_at else _AS_READ_ENDLESS
    if not conn.execute(statement, as_read | values).rowcount:
        raise Replay
    return msgspec.structs.replace(claim, **{name: values[name] for name in _FIELDS & {*values}})


def end(
    conn: Connection, claim: Claim, state: ClaimState, reason: str | None, now: datetime
) -> Claim:
    """Mark a claim as released or failed, after which its profile may be deleted."""
    unlinked = {"profile_id": None, "watcher_id": None, "tell_watcher_at": None}
    return update(conn, claim, state=state, reason=reason, ended_at=now, **unlinked)


def note_allocated(conn: Connection, claim: Claim, *, allocated: bool) -> None:
    conn.execute(_UPDATE, {"row": claim.id, "allocated": allocated})


def note_freed(conn: Connection, claim: Claim) -> None:
    """Note that the claim has no allocation, unless it has left the queue since it was read."""
    conn.execute(_IN_SAME_STATE, {"row": claim.id, "read_state": claim.state, "allocated": False})


def prune(conn: Connection, before: datetime) -> None:
    conn.execute(claims.delete().where(claims.c.ended_at < before, UNALLOCATED))


def _of(project_id: str | None) -> list[sa.ColumnElement[bool]]:
    return [] if project_id is None else [claims.c.project_id == project_id]


def _where(conn: Connection, *rules: Any, limit: int | None = None) -> list[Claim]:
    return [Claim(*row) for row in conn.execute(_ALL.where(*rules).limit(limit))]
