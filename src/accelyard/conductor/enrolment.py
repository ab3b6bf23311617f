"""A host name enrols once. From then on only that credential may speak for the host."""

from sqlalchemy import Connection

from accelyard.conductor import liveness, reports
from accelyard.model.caller import Caller
from accelyard.model.credentials import hash_secret
from accelyard.model.errors import Conflict, CredentialRetired, NotFound, Unauthenticated, quoted
from accelyard.model.records import Host
from accelyard.store import history, hosts
from accelyard.store.database import Database, utcnow

_LOCAL = "local-"


def enrol(conn: Connection, caller: Caller | None, name: str, credential_hash: str) -> Host:
    """Repeating it with the same credential changes nothing."""
    host = hosts.by_name(conn, name)
    if host:
        hosts.lock(conn, host.id)
        host = hosts.get(conn, host.id)
        if host.credential_hash == credential_hash and not host.revoked_at:
            return host
        if host.enrolment != "open":
            raise Conflict(
                f"Host {host.name} is already {host.enrolment}. To let an agent take its place, "
                f"run on the server: accelyard enrolment reset {host.name}"
            )
    if (host and host.retired_hash == credential_hash) or hosts.by_credential(
        conn, credential_hash
    ):
        raise CredentialRetired("That credential has been used before: make a new one.")
    if host:
        hosts.update(conn, host.id, credential_hash=credential_hash)
    else:
        hosts.add(conn, name, credential_hash)
    history.record(conn, caller, "host.enrol", name)
    return _find(conn, name)


def identify_local(db: Database, name: str) -> Host:
    """A host that the server itself reads, which is enrolled if it has to be."""
    credential_hash = (_LOCAL + hash_secret(name.lower()))[:64]  # No secret hashes to this.
    host = db.read(hosts.by_credential, credential_hash)
    if host and not host.revoked_at:
        return host
    return db.write(enrol, None, name, credential_hash)


def identify(conn: Connection, secret: str) -> Host:
    host = hosts.by_credential(conn, hash_secret(secret))
    if host is None or host.revoked_at:
        raise Unauthenticated("The agent's credential is unknown or has been revoked.")
    return host


def revoke(conn: Connection, caller: Caller, name: str) -> None:
    """Shut the agent out and withdraw the host's free capacity. Holders keep their cards."""
    host = _find(conn, name)
    hosts.update(conn, host.id, revoked_at=utcnow())
    liveness.withdraw(conn, host, "its credential was revoked")
    reports.abandon(conn, host)
    history.record(conn, caller, "host.revoke", host.name)


def reset(conn: Connection, caller: Caller, name: str) -> None:
    """Let the name enrol again, with a new credential. Its devices and holders stay."""
    host = _find(conn, name)
    used = host.credential_hash
    retired = used if used and not used.startswith(_LOCAL) else host.retired_hash
    hosts.update(conn, host.id, credential_hash=None, retired_hash=retired, revoked_at=None)
    history.record(conn, caller, "host.reset", host.name)


def _find(conn: Connection, name: str) -> Host:
    if host := hosts.by_name(conn, name):
        return host
    raise NotFound(f"There is no host {quoted(name)}.")
