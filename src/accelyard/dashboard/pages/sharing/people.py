"""/ui/people and its forms, and /ui/free"""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from operator import attrgetter

import msgspec
from starlette.datastructures import UploadFile
from starlette.responses import Response

from accelyard.conductor.people import users
from accelyard.conductor.people.users import Outcome, UserView
from accelyard.dashboard import listing
from accelyard.dashboard.listing import Orders
from accelyard.dashboard.request import PageRequest
from accelyard.model.errors import AccelyardError, Invalid
from accelyard.model.people import class_list, sheets
from accelyard.model.people.users import Entry, Role, UserChange, role_named
from accelyard.model.tally import free_by_host

_ROLES = {role.value: role.capitalize() for role in Role}
_ORDERS: Orders[UserView] = {
    name: attrgetter(name) for name in ("name", "email", "project_id", "role", "claims")
}


def index(request: PageRequest) -> Response:
    everyone = _everyone(request)
    removed = request.choice("state", ("removed",))
    listed = [
        user
        for user in everyone
        if bool(user.removed_at) == bool(removed)
        and request.param("project") in ("", user.project_id)
        and request.param("role") in ("", user.role)
        and all(word in _text(user) for word in listing.words(request))
    ]
    return request.show(
        "people",
        page=listing.page_of(request, listed, _ORDERS, first="name"),
        projects={name: name for name in _projects(everyone)},
        roles=_ROLES,
    )


def add(request: PageRequest) -> Response:
    def apply() -> str:
        entry = Entry(
            name=request.entered("name"),
            project_id=request.entered("project_id"),
            role=role_named(request.entered("role") or Role.MEMBER),
            full_name=request.entered("full_name") or None,
            email=request.entered("email") or None,
        )
        is_new = bool(request.entered("new_project"))
        request.conductor.users.add(request.caller, entry, new_project=is_new)
        return request.url("people", q=entry.name, done="user_added")

    return _form(request, apply, None)


def change(request: PageRequest) -> Response:
    user = _named(request)

    def apply() -> str:
        wanted = UserChange(
            project_id=request.entered("project_id"),
            role=role_named(request.entered("role") or user.role),
            full_name=request.entered("full_name"),
            email=request.entered("email"),
            new_project=bool(request.entered("new_project")),
        )
        request.conductor.users.change(request.caller, user.name, wanted)
        return request.url("people", q=user.name, done="user_changed")

    return _form(request, apply, user)


def remove(request: PageRequest) -> Response:
    user = _named(request)

    def apply() -> str:
        release = bool(request.entered("release"))
        request.conductor.users.remove(request.caller, user.name, release=release)
        return request.url("people", done="user_removed")

    return request.act(apply, "remove_user", user=user)


def new_token(request: PageRequest) -> Response:
    """Show a new token in the answer to the form, so that it is in no URL and no history."""
    user, token = _named(request), None
    if request.is_post and not request.error:
        try:
            replace = bool(request.entered("replace"))
            token = request.context.logins.new_token(
                request.caller, user.name, None, replace=replace
            )
        except AccelyardError as error:
            request.error = error
    return request.show("user_token", user=user, token=token)


def import_list(request: PageRequest) -> Response:
    """Import a class list, or show what that would do."""
    imported, notes, dry_run = [], [], bool(request.entered("dry_run"))
    if request.is_post and not request.error:
        try:
            if not (isinstance(file := request.form.get("file"), UploadFile) and file.filename):
                raise Invalid("Choose a file.")
            data = file.file.read(sheets.MAX_BYTES + 1)
            found = class_list.read(data, request.entered("project_id") or None)
            changes = request.conductor.dry_run.users if dry_run else request.conductor.users
            imported, notes = changes.import_list(request.caller, found.entries), found.notes
        except AccelyardError as error:
            request.error = error
    return request.show(
        "import_users",
        imported=sorted(imported, key=lambda user: user.outcome is Outcome.UNCHANGED),
        counts=Counter(user.outcome.replace("_", " ") for user in imported),
        notes=notes,
        dry_run=dry_run,
    )


def free(request: PageRequest) -> Response:
    fleet = request.conductor.fleet_cache.hosts(watching=False)
    rows = free_by_host(fleet, request.caller.project_id, datetime.now(UTC))
    for word in listing.words(request):
        rows = [row for row in rows if word in f"{row.host} {row.model}".lower()]
    orders = {name: attrgetter(name) for name in ("host", "model", "free", "held")}
    return request.show("free", page=listing.page_of(request, rows, orders, first="-free"))


def _form(request: PageRequest, apply: Callable[[], str], user: UserView | None) -> Response:
    shown = (
        request.form if request.is_post else msgspec.to_builtins(user) or request.http.query_params
    )
    projects = _projects(_everyone(request))
    return request.act(apply, "user", user=user, shown=shown, projects=projects, roles=_ROLES)


def _named(request: PageRequest) -> UserView:
    return request.db.read(users.show, request.caller, request.path["user"])


def _everyone(request: PageRequest) -> list[UserView]:
    return [user for _, user in request.db.read(users.page, request.caller, removed_too=True)]


def _projects(everyone: list[UserView]) -> list[str]:
    return sorted({user.project_id for user in everyone})


def _text(user: UserView) -> str:
    return f"{user.name} {user.full_name or ''} {user.email or ''} {user.project_id}".lower()
