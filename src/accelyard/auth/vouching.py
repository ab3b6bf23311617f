"""Turn an agent's word for a Unix user into a caller.

Root on a host can name any user. So such a caller is never an admin, passes only a few policy
rules, and has nothing to do with any other host's claims.
"""

from sqlalchemy import Connection

from accelyard.model.caller import Caller
from accelyard.model.errors import Forbidden, quoted
from accelyard.model.people.local_calls import UnixUser
from accelyard.model.people.users import Role, User
from accelyard.store import projects, tokens, users


def caller_for(conn: Connection, host: str, account: UnixUser) -> Caller:
    """Find the account's project: in the list of users, or else among its Unix groups."""
    if user := users.get(conn, account.name):
        if user.removed_at:
            raise Forbidden(f"The user {user.name} has been removed. Ask an admin.")
        return of_user(user, host)
    if any(Role.ADMIN in token.roles for token in tokens.active_named(conn, account.name)):
        raise Forbidden(
            f"{quoted(account.name)} is the name of an admin's token, and no host vouches for an "
            "admin. Use the token."
        )
    shared = projects.open_to_groups(conn, account.groups)
    if not (project_id := next((group for group in account.groups if group in shared), None)):
        raise Forbidden(
            f"The Unix user {quoted(account.name)} is in no project: it is not on the list of "
            "users, and none of its groups is named as a project is. Ask an admin to run: "
            f"accelyard user add {account.name} --project PROJECT"
        )
    return Caller(user_id=account.name, project_id=project_id, roles=Role.MEMBER.implied, host=host)


def of_user(user: User, host: str | None) -> Caller:
    """Return a listed user as a caller. On a host's word, an admin is only a member."""
    role = Role.MEMBER if host and user.role == Role.ADMIN else Role(user.role)
    return Caller(user_id=user.name, project_id=user.project_id, roles=role.implied, host=host)
