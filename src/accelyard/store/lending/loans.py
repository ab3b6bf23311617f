"""Loans. Each takes its cards through claims of its own, which name it in `loan_uuid`."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.claims import Claim
from accelyard.model.allocation.needs import Need
from accelyard.model.loans.records import Loan
from accelyard.store.claims import NO_LOAN, UNALLOCATED
from accelyard.store.claims import SELECT as CLAIMS
from accelyard.store.rows import MANY, as_type, in_chunks, select_record
from accelyard.store.tables import claims, lent_cards, loans

_ALL = select_record(Loan, loans, need=as_type(loans.c.need, Need)).order_by(loans.c.id)
_IS_OPEN = loans.c.ended_at.is_(None)
_OPEN_CARD = sa.exists().where(
    lent_cards.c.loan_uuid == loans.c.uuid, lent_cards.c.ended_at.is_(None)
)
_BY_UUID = _ALL.where(loans.c.uuid == bindparam("uuid"))
_BY_UUIDS = _ALL.where(loans.c.uuid.in_(MANY))
_BY_KEY = _ALL.where(loans.c.key_hash == bindparam("key"))
_ANY_OPEN = sa.select(loans.c.id).where(_IS_OPEN).limit(1)
_END_IS_OWED = _OPEN_CARD.where(
    lent_cards.c.recalled_at.is_(None) | (loans.c.evict_at_end & ~lent_cards.c.evict)
)
_EXPIRED = _ALL.where(_IS_OPEN, loans.c.expires_at <= bindparam("now"), _END_IS_OWED)
_GOES_ON = sa.exists().where(
    claims.c.loan_uuid == loans.c.uuid, claims.c.created_at >= bindparam("before")
)
_ABANDONED = _ALL.where(
    _IS_OPEN, loans.c.started_at.is_(None), loans.c.created_at < bindparam("before"), ~_GOES_ON
)
_EMPTIED = _ALL.where(_IS_OPEN, loans.c.started_at.is_not(None), ~_OPEN_CARD)
_CLAIMS = CLAIMS.where(claims.c.loan_uuid == bindparam("loan")).order_by(claims.c.id)
_LEFT_ALLOCATED = sa.select(claims.c.uuid).where(
    claims.c.allocated == sa.true(), ~NO_LOAN, claims.c.ended_at.is_not(None)
)
_INSERT = loans.insert()
_UPDATE = loans.update().where(loans.c.uuid == bindparam("loan"))
_LOCK = _UPDATE.values(generation=loans.c.generation + 1)


def add(conn: Connection, need: Need, **values: Any) -> None:
    conn.execute(_INSERT, values | {"need": msgspec.to_builtins(need)})


def update(conn: Connection, uuid: str, **values: Any) -> None:
    conn.execute(_UPDATE, values | {"loan": uuid})


def lock(conn: Connection, uuid: str) -> None:
    """Keep others from changing the loan until this transaction ends. Lock hosts first."""
    conn.execute(_LOCK, {"loan": uuid})


def get(conn: Connection, uuid: str) -> Loan | None:
    row = conn.execute(_BY_UUID, {"uuid": uuid}).first()
    return Loan(*row) if row else None


def with_uuids(conn: Connection, uuids: Collection[str]) -> dict[str, Loan]:
    return {row.uuid: Loan(*row) for row in in_chunks(conn, _BY_UUIDS, uuids)}


def by_key(conn: Connection, key_hash: str) -> Loan | None:
    row = conn.execute(_BY_KEY, {"key": key_hash}).first()
    return Loan(*row) if row else None


def any_open(conn: Connection) -> bool:
    return conn.scalar(_ANY_OPEN) is not None


def starting_with(conn: Connection, start: str, project_id: str | None) -> list[Loan]:
    """Return up to two loans whose UUID starts so, which is enough to see an ambiguity."""
    begins = loans.c.uuid.startswith(start, autoescape=True)
    return _where(conn, begins, *_equal(project_id=project_id), limit=2)


def page(
    conn: Connection, /, after: int, limit: int | None, *, ended_too: bool, **equal: str | None
) -> list[Loan]:
    """Return the loans that have these values. None stands for any."""
    states = [] if ended_too else [_IS_OPEN]
    return _where(conn, loans.c.id > after, *states, *_equal(**equal), limit=limit)


def last_ended(conn: Connection, project_id: str | None, limit: int) -> list[Loan]:
    """Return the loans that had cards and have ended, the latest first."""
    ran = _ALL.where(~_IS_OPEN, loans.c.started_at.is_not(None), *_equal(project_id=project_id))
    latest = ran.order_by(None).order_by(loans.c.ended_at.desc()).limit(limit)
    return [Loan(*row) for row in conn.execute(latest)]


def expired(conn: Connection, now: datetime) -> list[Loan]:
    """Return the loans whose time is up, and whose end has yet to be acted on for some card."""
    return [Loan(*row) for row in conn.execute(_EXPIRED, {"now": now})]


def abandoned(conn: Connection, before: datetime) -> list[Loan]:
    """Return the loans that are being made, and have begun no claim since then."""
    return [Loan(*row) for row in conn.execute(_ABANDONED, {"before": before})]


def refused(conn: Connection, like: Loan) -> list[Loan]:
    """Return the loans that were refused to the same maker and cluster, the oldest first."""
    same = (loans.c.created_by == like.created_by, loans.c.cluster == like.cluster)
    return _where(conn, ~_IS_OPEN, loans.c.started_at.is_(None), *same)


def forget_refused(conn: Connection, uuids: Collection[str]) -> None:
    """Delete loans that never started. A claim stays while Placement may know of it."""
    for uuid in uuids:
        conn.execute(claims.delete().where(claims.c.loan_uuid == uuid, UNALLOCATED))
        conn.execute(loans.delete().filter_by(uuid=uuid))


def emptied(conn: Connection) -> list[Loan]:
    """Return the loans that have no card left, and have not been ended."""
    return [Loan(*row) for row in conn.execute(_EMPTIED)]


def claims_of(conn: Connection, uuid: str) -> list[Claim]:
    return [Claim(*row) for row in conn.execute(_CLAIMS, {"loan": uuid})]


def left_allocated(conn: Connection) -> list[str]:
    """Return the loans' claims that have ended, and may still have allocations in Placement."""
    return list(conn.scalars(_LEFT_ALLOCATED))


def prune(conn: Connection, before: datetime) -> None:
    old = loans.c.ended_at < before
    of_old = lent_cards.c.loan_uuid.in_(sa.select(loans.c.uuid).where(old))
    conn.execute(lent_cards.delete().where(of_old))
    conn.execute(loans.delete().where(old))


def _equal(**values: str | None) -> list[sa.ColumnElement[bool]]:
    return [loans.c[name] == value for name, value in values.items() if value is not None]


def _where(conn: Connection, *rules: Any, limit: int | None = None) -> list[Loan]:
    return [Loan(*row) for row in conn.execute(_ALL.where(*rules).limit(limit))]
