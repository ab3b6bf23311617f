"""List the release that each replica and each agent runs."""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection

from accelyard.model.times import utc
from accelyard.store import hosts
from accelyard.store.admin import replicas, revisions


class ProgramVersion(Struct, frozen=True, kw_only=True):
    """One process of a server, or one host's agent."""

    program: Literal["server", "agent"]
    # A server's host name and process id, or an agent's host.
    name: str
    # Null for a Cyborg agent, and for one that has not reported yet.
    version: str | None
    # The newest schema that a server's release has.
    schema: str | None = None
    # False for an agent that has gone silent. A server that has stopped is not listed.
    running: bool = True
    last_seen_at: datetime | None


class Schemas(Struct, frozen=True, kw_only=True):
    current: str
    # A release must have this schema, at least, to use the database.
    oldest_usable: str


def schemas(conn: Connection) -> Schemas:
    current = revisions.current(conn) or ""
    return Schemas(current=current, oldest_usable=replicas.oldest_revision(conn))


def servers(conn: Connection) -> list[ProgramVersion]:
    return [
        ProgramVersion(
            program="server",
            name=replica.name,
            version=replica.version,
            schema=replica.revision,
            last_seen_at=utc(replica.seen_at),
        )
        for replica in replicas.running(conn)
    ]


def agents(conn: Connection) -> list[ProgramVersion]:
    """Return the agents that may report, in the order in which they enrolled."""
    return [
        ProgramVersion(
            program="agent",
            name=host.name,
            version=host.agent_version,
            running=not host.silent_since,
            last_seen_at=utc(host.last_seen_at),
        )
        for host in hosts.page(conn)
        if not (host.revoked_at or host.is_shared)
    ]
