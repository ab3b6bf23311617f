"""/api/v1/users"""

from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v1.dry_run import Mode, writes
from accelyard.api.v1.lists import Page, Scope, paginate, window
from accelyard.conductor.people import users
from accelyard.conductor.people.users import Imported, UserView
from accelyard.model.allocation.claims import MAX_DURATION, Text
from accelyard.model.errors import Invalid
from accelyard.model.people.users import MAX_IMPORT, Entry, UserChange
from accelyard.model.times import duration


class UserFilter(Scope):
    project: str | None = None


class UserPage(Page):
    users: list[UserView]


class NewUser(Entry, frozen=True, kw_only=True):
    # The project is meant as it is written, though it looks like a mistake.
    new_project: bool = False


class UserImport(Struct, forbid_unknown_fields=True):
    users: Annotated[list[Entry], Meta(max_length=MAX_IMPORT)]


class ImportedUsers(Struct):
    users: list[Imported]


class Removal(Mode):
    # Release the claims that hold cards, too.
    release: bool = False


class NewToken(Struct, forbid_unknown_fields=True):
    # Such as "90d". Without it, the token lasts until it is revoked.
    expires_in: Text | None = None
    # Revoke the tokens that the user was given before.
    replace: bool = False


class IssuedToken(Struct):
    name: str
    email: str | None
    token: str


def index(request: ApiRequest) -> Response:
    """List users: an admin's all, a manager's those of their project."""
    (after, limit), wanted = window(request, UserFilter), request.params(UserFilter)
    rows = request.db.read(
        users.page,
        request.caller,
        after,
        limit + 1,
        project_id=wanted.project,
        removed_too=wanted.all,
    )
    listed, next_url = paginate(request, rows, limit)
    return json_response(UserPage(users=listed, next=next_url))


def show(request: ApiRequest) -> Response:
    """Show a user, even one who has been removed."""
    request.query()
    return json_response(request.db.read(users.show, request.caller, request.path["user"]))


def create(request: ApiRequest) -> Response:
    """Put someone on the list of users, or back on it."""
    new = request.json(NewUser)
    entry = Entry(**{name: getattr(new, name) for name in Entry.__struct_fields__})
    added = writes(request).users.add(request.caller, entry, new_project=new.new_project)
    return json_response(added, 201)


def change(request: ApiRequest) -> Response:
    """Change the details that are given. An empty name or address is taken away."""
    wanted = request.json(UserChange)
    return json_response(writes(request).users.change(request.caller, request.path["user"], wanted))


def remove(request: ApiRequest) -> Response:
    """End a user's access at once. Their history stays. It may be repeated."""
    how, conductor = request.params(Removal), request.conductor
    changes = conductor.dry_run.users if how.dry_run else conductor.users
    return json_response(changes.remove(request.caller, request.path["user"], release=how.release))


def import_list(request: ApiRequest) -> Response:
    """Add or update many users, all or none. A second import of the same list changes nothing."""
    entries = request.json(UserImport).users
    return json_response(ImportedUsers(writes(request).users.import_list(request.caller, entries)))


def create_token(request: ApiRequest) -> Response:
    """Make a token with which a user can log in. It cannot be shown again."""
    request.query()
    new = request.json(NewToken)
    lifetime = duration(new.expires_in, "expires_in") if new.expires_in else None
    if lifetime is not None and not timedelta(0) < lifetime <= MAX_DURATION:
        raise Invalid(f"A token may last from 1s to {MAX_DURATION.days}d.")
    user = request.db.read(users.find, request.caller, request.path["user"])
    logins = request.context.logins
    token = logins.new_token(request.caller, user.name, lifetime, replace=new.replace)
    return json_response(IssuedToken(name=user.name, email=user.email, token=token), 201)
