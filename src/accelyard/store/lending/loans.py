"""Loans. Each takes its cards through claims of its own, which name it in `loan_uuid`."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.claims import Claim
from accelyard.model.allocation.needs import Need
from accelyard.model.loans.records import Loan
from accelyard.store.claims import SELECT as CLAIMS
from accelyard.store.rows import as_type, select_record
from accelyard.store.tables import claims, lent_cards, loans

_ALL = select_record(Loan, loans, need=as_type(loans.c.need, Need)).order_by(loans.c.id)
_IS_OPEN = loans.c.ended_at.is_(None)
_OPEN_CARD = sa.exists().where(
    lent_cards.c.loan_uuid == loans.c.uuid, lent_cards.c.ended_at.is_(None)
)


def add(conn: Connection, need: Need, **values: Any) -> None:
    conn.execute(loans.insert(), values | {"need": msgspec.to_builtins(need)})


def update(conn: Connection, uuid: str, **values: Any) -> None:
    conn.execute(loans.update().filter_by(uuid=uuid).values(values))


def lock(conn: Connection, uuid: str) -> None:
    """Keep others from changing the loan until this transaction ends. Lock hosts first."""
    update(conn, uuid, generation=loans.c.generation + 1)


def get(conn: Connection, uuid: str) -> Loan | None:
    return next(iter(_where(conn, loans.c.uuid == uuid)), None)


def with_uuids(conn: Connection, uuids: Collection[str]) -> dict[str, Loan]:
    return {loan.uuid: loan for loan in _where(conn, loans.c.uuid.in_(uuids))} if uuids else {}


def by_key(conn: Connection, key_hash: str) -> Loan | None:
    return next(iter(_where(conn, loans.c.key_hash == key_hash)), None)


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
    unevicted = loans.c.evict_at_end & ~lent_cards.c.evict
    owed = _OPEN_CARD.where(lent_cards.c.recalled_at.is_(None) | unevicted)
    return _where(conn, _IS_OPEN, loans.c.expires_at <= now, owed)


def abandoned(conn: Connection, before: datetime) -> list[Loan]:
    """Return the loans that are being made, and have begun no claim since then."""
    goes_on = sa.exists().where(claims.c.loan_uuid == loans.c.uuid, claims.c.created_at >= before)
    unstarted = _IS_OPEN & loans.c.started_at.is_(None)
    return _where(conn, unstarted, loans.c.created_at < before, ~goes_on)


def refused(conn: Connection, like: Loan) -> list[Loan]:
    """Return the loans that were refused to the same maker and cluster, the oldest first."""
    same = (loans.c.created_by == like.created_by, loans.c.cluster == like.cluster)
    return _where(conn, ~_IS_OPEN, loans.c.started_at.is_(None), *same)


def forget_refused(conn: Connection, uuids: Collection[str]) -> None:
    """Delete loans that never started. A claim stays while Placement may know of it."""
    for uuid in uuids:
        conn.execute(claims.delete().where(claims.c.loan_uuid == uuid, ~claims.c.allocated))
        conn.execute(loans.delete().filter_by(uuid=uuid))


def emptied(conn: Connection) -> list[Loan]:
    """Return the loans that have no card left, and have not been ended."""
    return _where(conn, _IS_OPEN, loans.c.started_at.is_not(None), ~_OPEN_CARD)


def claims_of(conn: Connection, uuid: str) -> list[Claim]:
    statement = CLAIMS.where(claims.c.loan_uuid == uuid).order_by(claims.c.id)
    return [Claim(*row) for row in conn.execute(statement)]


def left_allocated(conn: Connection) -> list[str]:
    """Return the loans' claims that have ended, and may still have allocations in Placement."""
    ended = (claims.c.loan_uuid > "") & claims.c.ended_at.is_not(None)
    return list(conn.scalars(sa.select(claims.c.uuid).where(ended, claims.c.allocated)))


def prune(conn: Connection, before: datetime) -> None:
    old = loans.c.ended_at < before
    of_old = lent_cards.c.loan_uuid.in_(sa.select(loans.c.uuid).where(old))
    conn.execute(lent_cards.delete().where(of_old))
    conn.execute(loans.delete().where(old))


def _equal(**values: str | None) -> list[sa.ColumnElement[bool]]:
    return [loans.c[name] == value for name, value in values.items() if value is not None]


def _where(conn: Connection, *rules: Any, limit: int | None = None) -> list[Loan]:
    return [Loan(*row) for row in conn.execute(_ALL.where(*rules).limit(limit))]
