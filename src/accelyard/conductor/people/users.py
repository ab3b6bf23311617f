"""Add, change, import and remove users."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Connection

from accelyard.conductor.allocation import projects
from accelyard.conductor.claims import lifecycle
from accelyard.model.allocation.claims import HOLDING
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Forbidden, Invalid, NotFound, quoted
from accelyard.model.events import Action
from accelyard.model.names import listed
from accelyard.model.people.users import Entry, Role, User, UserChange
from accelyard.model.times import utc
from accelyard.store import current_holds, events, hosts, leases, tokens, users
from accelyard.store import projects as stored_projects
from accelyard.store.database import utcnow
from accelyard.store.tokens import Token

_DETAILS = ("project_id", "role", "full_name", "email")


class UserView(Struct, frozen=True, kw_only=True):
    name: str
    full_name: str | None
    email: str | None
    project_id: str
    role: Role
    # The claims of theirs that have not ended.
    claims: int
    created_at: datetime | None
    removed_at: datetime | None


class Outcome(StrEnum):
    ADDED = "added"
    CHANGED = "changed"
    UNCHANGED = "unchanged"
    # An import does not bring back someone whom an admin has removed.
    STAYS_REMOVED = "stays_removed"


class Imported(Struct, frozen=True, kw_only=True):
    name: str
    outcome: Outcome
    project_id: str
    role: Role
    full_name: str | None
    email: str | None
    # The fields that have changed.
    changes: list[str]


def page(
    conn: Connection,
    caller: Caller,
    after: int = 0,
    limit: int | None = None,
    *,
    project_id: str | None = None,
    removed_too: bool = False,
) -> list[tuple[int, UserView]]:
    """List an admin's everyone, and anyone else's own project."""
    if project_id is not None and not caller.sees(project_id):
        return []
    rows = users.page(conn, project_id or caller.scope, after, limit, removed_too=removed_too)
    claims = users.open_claim_counts(conn)
    return [(user.id, _view(user, claims.get(user.name, 0))) for user in rows]


def show(conn: Connection, caller: Caller, name: str) -> UserView:
    user = find(conn, caller, name, removed_too=True)
    return _view(user, len(users.open_claims(conn, user.name)))


def find(conn: Connection, caller: Caller, name: str, *, removed_too: bool = False) -> User:
    if not ((user := users.get(conn, name)) and caller.sees(user.project_id)):
        raise NotFound(f"There is no user {quoted(name)}.")
    if user.removed_at and not removed_too:
        raise Conflict(f"{name} has been removed. To let them back in, add them again.")
    return user


def add(conn: Connection, caller: Caller, entry: Entry, *, new_project: bool = False) -> UserView:
    """Put someone on the list, or back on it. The tokens that they once had stay revoked."""
    lock(conn)
    if not entry.project_id:
        raise Invalid("A user needs a project.")
    if not new_project:
        projects.check(conn, caller, entry.project_id)
    if not (user := users.get(conn, entry.name)):
        _add(conn, caller, entry, tokens.active_named(conn, entry.name))
    elif user.removed_at:
        role = entry.role or Role.MEMBER
        _require_may_give(caller, entry.project_id, role)
        given = {name: value for name, value in asdict(entry).items() if value}
        users.update(conn, user, **given | {"role": role, "removed_at": None})
        events.record(conn, caller, Action.USER_ADD, user.name, role, entry.project_id)
    else:
        raise Conflict(
            f"{entry.name} is already a user. To change them: accelyard user set {entry.name}"
        )
    return show(conn, caller, entry.name)


def change(conn: Connection, caller: Caller, name: str, wanted: UserChange) -> UserView:
    """Change a user. Their next call has the new project and role; their claims keep the old."""
    lock(conn)
    user = find(conn, caller, name)
    if wanted.project_id and not wanted.new_project:
        projects.check(conn, caller, wanted.project_id)
    _change(conn, caller, user, wanted)
    return show(conn, caller, name)


def import_list(conn: Connection, caller: Caller, entries: Sequence[Entry]) -> list[Imported]:
    """Add those who are new and update the others, all or none.

    What an entry leaves out stays as it is. Nobody is removed, and nobody becomes or stops being an
    admin.
    """
    lock(conn)
    counts = Counter(entry.name for entry in entries)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise Invalid(f"{twice[0]} is on the list more than once.")
    if any(entry.role == Role.ADMIN for entry in entries):
        raise Invalid("An import makes no admin. Use: accelyard user set NAME --role admin")
    known, entries = users.by_name(conn, counts), _with_usual_projects(conn, entries)
    if lost := [
        entry.name for entry in entries if not entry.project_id and entry.name not in known
    ]:
        named = listed(lost)
        raise Invalid(f"The list gives no project for {named}. Name one for all, with --project.")
    outcomes: dict[str, tuple[Outcome, list[str]]] = {}
    privileged = [token for token in tokens.every(conn) if {"admin", "service"} & {*token.roles}]
    for entry in entries:
        if not (user := known.get(entry.name)):
            _add(conn, caller, entry, privileged)
            outcomes[entry.name] = Outcome.ADDED, []
        elif user.removed_at:
            outcomes[entry.name] = Outcome.STAYS_REMOVED, []
        else:
            changes = _change(conn, caller, user, entry, keep_role=user.role == Role.ADMIN)
            outcomes[entry.name] = Outcome.CHANGED if changes else Outcome.UNCHANGED, changes
    after = users.by_name(conn, counts)
    return [
        Imported(
            name=name,
            outcome=outcome,
            project_id=after[name].project_id,
            role=Role(after[name].role),
            full_name=after[name].full_name,
            email=after[name].email,
            changes=changes,
        )
        for name, (outcome, changes) in outcomes.items()
    ]


def remove(conn: Connection, caller: Caller, name: str, *, release: bool = False) -> UserView:
    """End a user's access, and take them out of the queue. A second removal changes nothing.

    The claims that hold cards go on, unless `release` is set. Someone who came in by a Unix group
    is put on the list as removed, which keeps them out.
    """
    if name == caller.user_id:
        raise Conflict("You cannot remove yourself. Ask another admin.")
    open_claims = users.open_claims(conn, name)
    held = (hold for uuid, _ in open_claims for hold in current_holds.of_consumer(conn, uuid))
    hosts.lock(conn, *(hold.host_id for hold in held))
    lock(conn)
    if not users.get(conn, name) and (project_id := users.last_project(conn, name)):
        users.add(conn, name=name, project_id=project_id, role=Role.MEMBER)
    user = find(conn, caller, name, removed_too=True)
    _require_may_give(caller, user.project_id, user.role)
    if not user.removed_at:
        users.update(conn, user, removed_at=utcnow())
        events.record(conn, caller, Action.USER_REMOVE, name, None, user.project_id)
    for token in tokens.active_named(conn, name):
        if token.project_id is not None and caller.sees(token.project_id):  # Not a join token.
            tokens.revoke(conn, token)
    for uuid, state in open_claims:
        if release or state not in HOLDING:
            lifecycle.release(conn, caller, uuid)
    return show(conn, caller, name)


def lock(conn: Connection) -> None:
    """Run alone among the transactions that change users or give them tokens."""
    leases.lock(conn, "users")


def _with_usual_projects(conn: Connection, entries: Sequence[Entry]) -> list[Entry]:
    """Take a new project that differs only in case from a known or an earlier one for that one."""
    known = stored_projects.every(conn)
    usual = {name.casefold(): name for name in sorted(known)}
    return [
        replace(entry, project_id=usual.setdefault(name.casefold(), name))
        if (name := entry.project_id) and name not in known
        else entry
        for entry in entries
    ]


def _add(conn: Connection, caller: Caller, entry: Entry, others: Iterable[Token]) -> None:
    role = entry.role or Role.MEMBER
    _require_may_give(caller, entry.project_id, role)
    # A user owns all the claims and tokens of their name, and their removal revokes those tokens.
    for token in (token for token in others if (token.name, token.state) == (entry.name, "active")):
        if "service" in token.roles or (Role.ADMIN in token.roles and role != Role.ADMIN):
            raise Conflict(f"{entry.name} is the name of an admin's or a service's token.")
    users.add(
        conn, **{name: value or None for name, value in asdict(entry).items()} | {"role": role}
    )
    events.record(conn, caller, Action.USER_ADD, entry.name, role, entry.project_id)


def _change(
    conn: Connection,
    caller: Caller,
    user: User,
    wanted: Entry | UserChange,
    *,
    keep_role: bool = False,
) -> list[str]:
    """Apply the details that are given, and return the names of those that were different."""
    given = {name: value for name in _DETAILS if (value := getattr(wanted, name)) is not None}
    if keep_role:
        given.pop("role", None)
    _require_may_give(caller, user.project_id, user.role)
    _require_may_give(caller, given.get("project_id", user.project_id), given.get("role"))
    new = {name: value or None for name, value in given.items()}
    if new := {name: value for name, value in new.items() if value != getattr(user, name)}:
        users.update(conn, user, **new)
        # Managers read events, so these do not repeat a person's name or address.
        detail = ", ".join(
            f"{name} {value}" if name in ("project_id", "role") else name
            for name, value in new.items()
        )
        project_id = new.get("project_id") or user.project_id
        events.record(conn, caller, Action.USER_CHANGE, user.name, detail, project_id)
    return list(new)


def _require_may_give(caller: Caller, project_id: str | None, role: str | None) -> None:
    """Keep a manager, whom a policy file lets change users, to their own project and rank."""
    if not caller.sees(project_id) or (role and role not in caller.roles and not caller.is_admin):
        raise Forbidden("Only an admin may do that for another project, or for a higher role.")


def _view(user: User, claims: int) -> UserView:
    return UserView(
        name=user.name,
        full_name=user.full_name,
        email=user.email,
        project_id=user.project_id,
        role=Role(user.role),
        claims=claims,
        created_at=utc(user.created_at),
        removed_at=utc(user.removed_at),
    )
