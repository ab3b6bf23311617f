"""Local tokens: Keystone's roles for a server that runs alone."""

from collections.abc import Iterable
from datetime import timedelta

from sqlalchemy import Connection

from accelyard.auth import vouching
from accelyard.auth.identity import Credentials
from accelyard.model import names
from accelyard.model.caller import Caller
from accelyard.model.credentials import hash_secret, new_secret, secret_in, with_fingerprint
from accelyard.model.errors import (
    Conflict,
    Invalid,
    NotFound,
    Unauthenticated,
    quoted,
)
from accelyard.model.events import Action
from accelyard.store import authority, events, hosts, tokens, users
from accelyard.store.database import Database, utcnow
from accelyard.store.tokens import Token

# As in Keystone, each of these implies those after it.
RANKS = ("admin", "manager", "member", "reader")
ROLES = (*RANKS, "service")
USER = "user"
# A personal token has the project and the role that the list of users gives at each call.
PERSONAL = "personal"
# A join token can enrol an agent, and do nothing else.
JOIN = "join"
JOIN_LIFETIME = timedelta(days=7)


class LocalIdentity:
    """Looks every token up each time, so that a revocation holds at once, on all replicas."""

    challenge = 'Bearer realm="accelyard"'

    def __init__(self, db: Database) -> None:
        self._db = db

    def may_wait(self, credentials: Credentials) -> bool:
        return False

    def identify(self, credentials: Credentials) -> Caller:
        secrets = filter(None, (credentials.token, credentials.service_token))
        hashes = [hash_secret(secret_in(secret)) for secret in secrets]
        by_hash = self._db.read(tokens.by_hash, *hashes)
        user = _require_usable(by_hash.get(hashes[0]), "token")
        if user.kind == PERSONAL:
            return self._db.read(_person, user)
        service_roles: frozenset[str] = frozenset()
        if credentials.service_token:
            service = _require_usable(by_hash.get(hashes[1]), "service token")
            service_roles = frozenset(service.roles)
        return Caller(
            user_id=user.name,
            project_id=user.project_id or "",
            roles=frozenset(user.roles),
            via_service="service" in service_roles,
            service_roles=service_roles,
        )


def find(conn: Connection, token: str) -> Token | None:
    return next(iter(tokens.by_hash(conn, hash_secret(secret_in(token))).values()), None)


def joiner(conn: Connection, secret: str) -> Caller | None:
    """Return the caller that a join token stands for, or None if this is no join token."""
    if not (token := find(conn, secret)) or token.kind != JOIN:
        return None
    if token.state != "active":
        raise Unauthenticated(
            f"The join token is {token.state}. For a new one, run on the server: "
            "accelyard token create NAME --join"
        )
    return Caller(user_id=token.name, project_id="", roles=frozenset())


def create(
    conn: Connection,
    by: Caller | None,
    name: str,
    *,
    kind: str = USER,
    project_id: str | None = None,
    roles: Iterable[str] = (),
    lifetime: timedelta | None = None,
    host_name: str | None = None,
) -> str:
    """Create a token and return it. Only its hash is stored. A join token always expires."""
    names.check_text(name, "A token's name")
    if project_id is not None:
        names.check_text(project_id, "A project")
    secret = new_secret()
    lifetime = lifetime or (JOIN_LIFETIME if kind == JOIN else None)
    all_roles = _with_implied(roles)
    tokens.add(
        conn,
        secret_hash=hash_secret(secret),
        kind=kind,
        name=name,
        project_id=project_id,
        roles=all_roles,
        expires_at=utcnow() + lifetime if lifetime else None,
        host_name=host_name,
    )
    events.record(conn, by, Action.TOKEN_CREATE, name, ", ".join(all_roles) or kind)
    signer = authority.in_use(conn)
    return with_fingerprint(secret, signer.certificate if signer else None)


def revoke(conn: Connection, by: Caller, id_or_name: str) -> Token:
    active = [token for token in tokens.every(conn) if token.state == "active"]
    matching = [token for token in active if id_or_name in (str(token.id), token.name)]
    if len(matching) > 1:
        matching = [token for token in matching if str(token.id) == id_or_name] or matching
    if not matching:
        raise NotFound(f"No active token has the id or name {quoted(id_or_name)}.")
    if len(matching) > 1:
        ids = ", ".join(str(token.id) for token in matching)
        raise Conflict(f"Several tokens have that name. Give one of their ids: {ids}.")
    tokens.revoke(conn, matching[0])
    events.record(conn, by, Action.TOKEN_REVOKE, matching[0].name)
    return matching[0]


def _person(conn: Connection, token: Token) -> Caller:
    if token.host_name:
        host = hosts.by_name(conn, token.host_name)
        if not host or host.revoked_at or not host.credential_hash:
            raise Unauthenticated("The host that vouched for this session is no longer enrolled.")
    if not (user := users.get(conn, token.name)):  # A Unix group has let them in.
        project_id, roles = token.project_id or "", frozenset(token.roles)
        return Caller(user_id=token.name, project_id=project_id, roles=roles, host=token.host_name)
    if user.removed_at:
        raise Unauthenticated("The token's user has been removed.")
    return vouching.of_user(user, token.host_name)


def _with_implied(roles: Iterable[str]) -> list[str]:
    all_roles: set[str] = set()
    for role in (role.strip().lower() for role in roles):
        if role not in ROLES:
            raise Invalid(f"{quoted(role)} is not a role. The roles are {', '.join(ROLES)}.")
        all_roles.update(RANKS[RANKS.index(role) :] if role in RANKS else [role])
    return [role for role in ROLES if role in all_roles]


def _require_usable(token: Token | None, what: str) -> Token:
    if token is None or token.kind not in (USER, PERSONAL):
        raise Unauthenticated(f"The {what} is not valid.")
    if token.state != "active":
        raise Unauthenticated(f"The {what} is {token.state}.")
    return token
