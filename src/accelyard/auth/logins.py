"""Give people the means to sign in: a token of their own, or a link to the dashboard."""

from datetime import timedelta

from sqlalchemy import Connection

from accelyard.auth import local
from accelyard.auth.sessions import LIFETIME, LINK_LIFETIME, Session, Sessions
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Forbidden, NotFound, quoted
from accelyard.model.events import Action
from accelyard.store import events, leases, tokens, users
from accelyard.store.database import Database

# So many browsers can be signed in on one host's word for one user. Another ends the oldest.
MAX_FROM_HOST = 10


class Logins:
    def __init__(self, db: Database, *, keystone: bool) -> None:
        self._db = db
        self._keystone = keystone

    def new_token(self, by: Caller, name: str, lifetime: timedelta | None, *, replace: bool) -> str:
        """Make a token that has whatever project and role its user has at the time of each call."""
        self._require_local()
        return self._db.write(_new_token, by, name, lifetime, replace=replace)

    def revoke_own(self, caller: Caller, token: str) -> None:
        self._require_local()
        self._db.write(_revoke_own, caller, token)

    def new_link(self, caller: Caller, token: str) -> str:
        """Return the code that signs one browser in, with no more rights than the caller has."""
        if caller.host:
            self._require_local()
            token = self._db.write(_on_hosts_word, caller)
        place = f" on {caller.host}" if caller.host else ""
        label = " in ".join(filter(None, (caller.user_id, caller.project_id))) + place
        return Sessions(self._db).begin(Session(token, label), is_link=True)

    def _require_local(self) -> None:
        if self._keystone:
            raise Conflict("This server takes only Keystone's tokens. Sign in there.")


def _new_token(
    conn: Connection, by: Caller, name: str, lifetime: timedelta | None, *, replace: bool
) -> str:
    leases.lock(conn, "users")
    if not (user := users.get(conn, name)) or user.removed_at or not by.sees(user.project_id):
        raise NotFound(f"There is no user {quoted(name)}.")
    if not by.is_admin and user.role not in by.roles:
        raise Forbidden("Only an admin may make a token for someone with a higher role.")
    for token in tokens.active_named(conn, name) if replace else ():
        if token.kind == local.PERSONAL:
            tokens.revoke(conn, token)
            events.record(conn, by, Action.TOKEN_REVOKE, name)
    return local.create(
        conn,
        by,
        name,
        kind=local.PERSONAL,
        project_id=user.project_id,
        roles=[user.role],
        lifetime=lifetime,
    )


def _revoke_own(conn: Connection, caller: Caller, secret: str) -> None:
    if token := local.find(conn, secret):
        tokens.revoke(conn, token)
        events.record(conn, caller, Action.TOKEN_REVOKE, token.name)


def _on_hosts_word(conn: Connection, caller: Caller) -> str:
    """Make the token behind a session. Nobody is shown it, and it ends with that session."""
    assert caller.host
    leases.lock(conn, "users")
    if (user := users.get(conn, caller.user_id)) and user.removed_at:
        raise Forbidden(f"The user {user.name} has been removed. Ask an admin.")
    tokens.forget_from_host(conn, caller.user_id, caller.host, keep=MAX_FROM_HOST - 1)
    return local.create(
        conn,
        caller,
        caller.user_id,
        kind=local.PERSONAL,
        project_id=caller.project_id,
        roles=caller.roles,
        lifetime=LINK_LIFETIME + LIFETIME,
        host_name=caller.host,
    )
