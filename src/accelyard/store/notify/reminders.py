"""Which claims' holders have still to be reminded of their expiry."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.claims import HOLDING, Claim
from accelyard.store.claims import NO_LOAN, SELECT
from accelyard.store.tables import claims

_OWED = claims.c.state.in_(HOLDING) & sa.or_(
    claims.c.reminded_of.is_(None), claims.c.reminded_of != claims.c.expires_at
)
_EXPIRING = SELECT.where(
    _OWED,
    NO_LOAN,
    claims.c.expires_at > bindparam("now"),
    claims.c.expires_at <= bindparam("until"),
)


def owed(conn: Connection, now: datetime, until: datetime) -> list[Claim]:
    """Return the claims that expire in that period, and whose holders have not been told so."""
    return [Claim(*row) for row in conn.execute(_EXPIRING, {"now": now, "until": until})]


def mark(conn: Connection, claim: Claim) -> bool:
    """Note the reminder. Return False if the claim has since been extended, ended or reminded."""
    as_read = (claims.c.id == claim.id) & (claims.c.expires_at == claim.expires_at)
    statement = claims.update().where(as_read, _OWED).values(reminded_of=claim.expires_at)
    return bool(conn.execute(statement).rowcount)
