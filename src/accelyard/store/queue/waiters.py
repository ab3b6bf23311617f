"""What the queue knows of a claim. The row stays a little longer than the claim is queued."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy import Connection

from accelyard.model.allocation.claims import OPEN, Claim, ClaimState
from accelyard.model.allocation.profiles import BitstreamRequest
from accelyard.model.work import Source
from accelyard.store.claims import SELECT
from accelyard.store.rows import MANY, in_chunks, select_record
from accelyard.store.tables import claims, uptime, waiters


class WaiterRow(Struct, frozen=True):
    claim_id: int
    # The uptime at which its client last asked. None if it has no client.
    heard_uptime: float | None
    # How often its client has asked.
    polls: int
    # Its owner knows that it has started.
    told: bool
    # When a pass last began to place it.
    tried_at: datetime | None
    # If it started on cards that are kept for another waiter: which, and when that needs them.
    passed_id: int | None
    leave_by: datetime | None


class Queued(NamedTuple):
    """All that a pass needs of a claim that waits."""

    id: int
    state: str
    project_id: str
    user_id: str
    profile_name: str
    # As JSON, which is decoded once for all that ask alike.
    need: str | None
    asked_host: str | None
    asked_selector: str | None
    duration_s: int | None
    release_on_expiry: bool
    # Since when it has been the first of its user's waiters.
    first_since: datetime | None


_JOINED = waiters.join(claims, claims.c.id == waiters.c.claim_id)
_UPTIME = sa.select(uptime.c.seconds)
_ROW = select_record(WaiterRow, waiters).where(waiters.c.claim_id == sa.bindparam("claim"))
_ANY = sa.select(waiters.c.id).limit(1)
# One that is being placed still waits, until it holds cards.
_WAITS = sa.and_(
    claims.c.state.in_((ClaimState.QUEUED, ClaimState.PLACING)),
    claims.c.host_name.is_(None),
    ~waiters.c.told,
)
_ANY_WAITS = _ANY.select_from(_JOINED).where(_WAITS)
_UNTOLD = _ANY.select_from(_JOINED).where(claims.c.uuid == sa.bindparam("uuid"), ~waiters.c.told)
_QUEUED = (
    sa.select(*claims.c["id", "state", "project_id", "user_id", "profile_name"])
    .add_columns(sa.cast(claims.c.need, sa.Text))
    .add_columns(*claims.c["asked_host", "asked_selector", "duration_s", "release_on_expiry"])
    .add_columns(waiters.c.first_since)
    .select_from(_JOINED)
    .where(_WAITS)
    .order_by(claims.c.id)
)
_CLAIMS = SELECT.where(claims.c.id.in_(MANY))
_STATES = sa.select(*claims.c["id", "state", "expires_at"]).where(claims.c.id.in_(MANY))
_PASSED = claims.alias()
_STILL_PASSING = sa.exists().where(
    _PASSED.c.id == waiters.c.passed_id, _PASSED.c.state == ClaimState.QUEUED
)
_SPENT = ~claims.c.state.in_(OPEN) | (waiters.c.told & ~_STILL_PASSING)
_DUE = (
    sa.select(claims.c.id)
    .select_from(_JOINED)
    .where(
        _SPENT
        | (claims.c.state == ClaimState.PLACING)
        | (~waiters.c.told & (waiters.c.heard_uptime < sa.bindparam("heard_before")))
        | (
            ~waiters.c.told
            & waiters.c.heard_uptime.is_(None)
            & (claims.c.state == ClaimState.ACTIVE)
        )
    )
)
_COUNT = sa.select(sa.func.count()).select_from(claims).filter_by(state=ClaimState.QUEUED)
_COUNT_OF_USER = _COUNT.where(claims.c.user_id == sa.bindparam("user"))
_OF_CLAIM = waiters.c.claim_id == sa.bindparam("claim")
_SOURCES = sa.select(waiters.c.sources).where(_OF_CLAIM)
_INSERT = waiters.insert()
_UPDATE_IF_SAME = waiters.update().where(
    _OF_CLAIM,
    waiters.c.polls == sa.bindparam("had_polls"),
    waiters.c.told == sa.bindparam("was_told"),
)
_NOTE_FIRST = waiters.update().where(waiters.c.claim_id.in_(MANY))
_DELETE = waiters.delete().where(_OF_CLAIM)
_Sources = list[tuple[BitstreamRequest, Source]]


def add(
    conn: Connection, claim: Claim, sources: Mapping[BitstreamRequest, Source], *, attended: bool
) -> None:
    values = {
        "claim_id": claim.id,
        "heard_uptime": uptime_now(conn) if attended else None,
        "sources": msgspec.to_builtins(list(sources.items())) or None,
    }
    conn.execute(_INSERT, values)


def add_passing(conn: Connection, claim: Claim, passed_id: int, leave_by: datetime) -> None:
    values = {"claim_id": claim.id, "told": True, "passed_id": passed_id, "leave_by": leave_by}
    conn.execute(_INSERT, values)


def get(conn: Connection, claim_id: int) -> WaiterRow | None:
    row = conn.execute(_ROW, {"claim": claim_id}).first()
    return WaiterRow(*row) if row else None


def is_untold(conn: Connection, claim_uuid: str) -> bool:
    return conn.scalar(_UNTOLD, {"uuid": claim_uuid}) is not None


def sources(conn: Connection, claim_id: int) -> dict[BitstreamRequest, Source]:
    """Return the images of its profile, as they were found with its owner's token."""
    stored = conn.scalar(_SOURCES, {"claim": claim_id})
    return dict(msgspec.convert(stored or [], _Sources))


def update(conn: Connection, row: WaiterRow, **values: Any) -> bool:
    """Update the row, unless its client has asked or its owner been told since it was read."""
    same = {"claim": row.claim_id, "had_polls": row.polls, "was_told": row.told}
    return bool(conn.execute(_UPDATE_IF_SAME, same | values).rowcount)


def note_first(conn: Connection, claim_ids: Collection[int], now: datetime) -> None:
    conn.execute(_NOTE_FIRST, {"many": list(claim_ids), "first_since": now})


def delete(conn: Connection, claim_id: int) -> None:
    conn.execute(_DELETE, {"claim": claim_id})


def uptime_now(conn: Connection) -> float:
    return float(conn.execute(_UPTIME).scalar_one())


def any_wait(conn: Connection) -> bool:
    return conn.scalar(_ANY_WAITS) is not None


def count(conn: Connection, user_id: str | None = None) -> int:
    """Count the claims that are queued: all, or this user's."""
    if user_id is None:
        return conn.execute(_COUNT).scalar_one()
    return conn.execute(_COUNT_OF_USER, {"user": user_id}).scalar_one()


def queued(conn: Connection) -> list[Queued]:
    """Return the claims that wait, in the order in which they came."""
    return list(map(Queued._make, conn.execute(_QUEUED).all()))


def as_queued(claim: Claim) -> Queued:
    """Describe a claim that does not wait as a pass would see it if it did."""
    known = {name: getattr(claim, name, None) for name in Queued._fields}
    known["need"] = claim.need and msgspec.json.encode(claim.need).decode()
    return Queued._make(known.values())


def queued_ids(
    conn: Connection, project_id: str | None = None, host: str | None = None
) -> list[int]:
    """Return the ids of the queued claims: all, or those of a project or tied to a host."""
    statement = sa.select(claims.c.id).filter_by(state=ClaimState.QUEUED)
    if project_id is not None:
        statement = statement.filter_by(project_id=project_id)
    if host is not None:
        statement = statement.where(sa.func.lower(claims.c.asked_host) == host.lower())
    return list(conn.scalars(statement))


def open_of_user(
    conn: Connection, project_id: str, user_id: str, host: str | None
) -> dict[int, str]:
    """Return the states of a user's open claims, or those on one host, by id, the newest first."""
    statement = sa.select(claims.c.id, claims.c.state).where(claims.c.state.in_(OPEN))
    statement = statement.filter_by(project_id=project_id, user_id=user_id)
    if host is not None:
        where = sa.func.coalesce(claims.c.host_name, claims.c.asked_host)
        statement = statement.where(sa.func.lower(where) == host.lower())
    return {row.id: row.state for row in conn.execute(statement.order_by(claims.c.id.desc()))}


def oldest(conn: Connection) -> datetime | None:
    """Return when the claim that has waited longest was made."""
    statement = sa.select(sa.func.min(claims.c.created_at))
    created_at: datetime | None = conn.scalar(statement.filter_by(state=ClaimState.QUEUED))
    return created_at


def claims_by_id(conn: Connection, ids: Collection[int]) -> dict[int, Claim]:
    return {row.id: Claim(*row) for row in in_chunks(conn, _CLAIMS, ids)}


def states(conn: Connection, ids: Collection[int]) -> list[tuple[int, str, datetime | None]]:
    """Return the id, the state and the expiry of each of these claims."""
    return in_chunks(conn, _STATES, ids)


def due(conn: Connection, silent_for: float) -> list[int] | None:
    """Return the ids of the claims whose rows may need attention, or None if there are no rows."""
    if conn.scalar(_ANY) is None:
        return None
    return list(conn.scalars(_DUE, {"heard_before": uptime_now(conn) - silent_for}))
