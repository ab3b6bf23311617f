"""Local tokens, known by their hashes."""

from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from accelyard.store.batches.prepared import Lookup
from accelyard.store.database import utcnow
from accelyard.store.rows import select_record
from accelyard.store.tables import tokens


class Token(Struct, frozen=True):
    id: int
    secret_hash: str
    kind: str
    name: str
    project_id: str | None
    roles: list[str]
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    # Set if it was made on a host's word, and is good for that host's cards only.
    host_name: str | None

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= utcnow() else "active"


_ALL = select_record(Token, tokens).order_by(tokens.c.id)
_BY_HASH = Lookup(_ALL, tokens.c.secret_hash)


def every(conn: Connection) -> list[Token]:
    return [Token(*row) for row in conn.execute(_ALL)]


def active_named(conn: Connection, name: str) -> list[Token]:
    named = (Token(*row) for row in conn.execute(_ALL.where(tokens.c.name == name)))
    return [token for token in named if token.state == "active"]


def by_hash(conn: Connection, *hashes: str) -> dict[str, Token]:
    matching = (Token(*row) for row in _BY_HASH.rows(conn, hashes))
    return {token.secret_hash: token for token in matching}


def add(conn: Connection, **values: Any) -> None:
    conn.execute(tokens.insert(), {**values, "created_at": utcnow()})


def revoke(conn: Connection, token: Token) -> None:
    conn.execute(tokens.update().where(tokens.c.id == token.id).values(revoked_at=utcnow()))


def forget_from_host(conn: Connection, name: str, host_name: str, *, keep: int) -> None:
    """Delete all but the newest of the tokens that were made for a user on a host's word."""
    theirs = _ALL.where(tokens.c.name == name, tokens.c.host_name == host_name)
    older = [row.id for row in conn.execute(theirs)][:-keep]
    conn.execute(tokens.delete().where(tokens.c.id.in_(older)))


def forget_all_from_host(conn: Connection, host_name: str) -> None:
    conn.execute(tokens.delete().where(tokens.c.host_name == host_name))
