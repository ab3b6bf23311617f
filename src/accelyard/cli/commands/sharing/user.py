"""`accelyard user`"""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from accelyard.cli.batch import Batch, DryRun
from accelyard.cli.options import Format, OutputFormat, ServerState, connect, segment
from accelyard.cli.output import detail, say, show
from accelyard.model.errors import Invalid, NotFound, quoted

app = typer.Typer(no_args_is_help=True, help="Keep the list of users, without Keystone.")

_USER = ("name", "full_name", "email", "project_id", "role", "claims")
_IMPORTED = ("name", "outcome", "project_id", "role", "full_name", "email", "changes")

Name = Annotated[str, typer.Argument(help="The name of their Unix account.")]
RoleName = Annotated[
    str | None, typer.Option("--role", help="admin, manager, member (the default) or reader.")
]
FullName = Annotated[str | None, typer.Option(help="As the list of users shows it.")]
Email = Annotated[str | None, typer.Option(help="Where notices about their claims go.")]
NewProject = Annotated[
    bool, typer.Option("--new-project", help="Take a --project that resembles a known one.")
]


@app.command()
def add(
    name: Name,
    project: Annotated[str, typer.Option(help="Whose quota their claims count against.")],
    role: RoleName = None,
    full_name: FullName = None,
    email: Email = None,
    new_project: NewProject = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Add a user, or bring back one who was removed.

    Example: accelyard user add student01 --project vision
    """
    body = _details(project, role, full_name, email) | {"name": name, "new_project": new_project}
    detail(connect(state_dir).call("POST", "/users", body), _USER, output)


@app.command("set")
def set_details(
    names: Annotated[list[str], typer.Argument(metavar="NAME...")],
    project: Annotated[str | None, typer.Option(help="Their claims stay in the old one.")] = None,
    role: RoleName = None,
    full_name: FullName = None,
    email: Email = None,
    new_project: NewProject = False,
    dry_run: DryRun = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Change users' project, role, full name or address.

    Example: accelyard user set student01 --role manager
    """
    if not (details := _details(project, role, full_name, email)):
        raise typer.BadParameter("Give --project, --role, --full-name or --email.")
    client, batch = connect(state_dir), Batch(names, output, dry_run)
    body = details | {"new_project": new_project}
    batch.run(
        lambda name: client.call("PATCH", batch.path(f"/users/{segment(name)}"), body),
        lambda user: f"{user['role']} of {user['project_id']}",
        lambda user: detail(user, _USER, output),
    )


@app.command("import")
def import_list(
    file: Annotated[Path, typer.Argument(help="CSV or .xlsx; or - for standard input.")],
    project: Annotated[
        str | None, typer.Option(help="Put everyone in this one, whatever the file says.")
    ] = None,
    dry_run: DryRun = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Add and update users from a class list. It needs a column of accounts or of mail addresses.

    Nobody is removed, and a second import changes nothing.

    Example: accelyard user import class.csv --project vision --dry-run
    """
    import msgspec

    from accelyard.model.people import class_list, sheets

    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as source:
            data = source.read(sheets.MAX_BYTES + 1)
    except OSError as error:
        raise Invalid(f"Cannot read {file}: {error.strerror}.") from None
    found = class_list.read(data, project)
    path = "/user_import?dry_run=true" if dry_run else "/user_import"
    body = {"users": msgspec.to_builtins(found.entries)}
    imported = connect(state_dir).call("POST", path, body)["users"]
    show(imported, _IMPORTED, output)
    counts = Counter(user["outcome"].replace("_", " ") for user in imported)
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    for line in (*found.notes, f"Users: {summary}."):
        say(line)
    if dry_run:
        say("This was a dry run: nothing was changed.")


@app.command("list")
def list_users(
    project: Annotated[str | None, typer.Option(help="Only those of this one.")] = None,
    removed_too: Annotated[bool, typer.Option("--all", help="Those who were removed too.")] = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """List the users. A manager sees those of their project.

    Example: accelyard user list --project vision
    """
    users = connect(state_dir).every("users", project=project, all=removed_too)
    users.sort(key=lambda user: (user["project_id"], user["name"]))
    columns = (*_USER, "removed_at") if removed_too else _USER
    show(users, columns, output, empty="There is no user yet. Add some: accelyard user import FILE")


@app.command("show")
def show_user(
    name: Name, state_dir: ServerState = None, output: OutputFormat = Format.TABLE
) -> None:
    """Show one user.

    Example: accelyard user show student01
    """
    user = connect(state_dir).get(f"/users/{segment(name)}")
    detail(user, (*_USER, "created_at", "removed_at"), output)


@app.command()
def remove(
    names: Annotated[list[str], typer.Argument(metavar="NAME...")],
    release: Annotated[
        bool, typer.Option("--release", help="Also release the claims that hold cards.")
    ] = False,
    dry_run: DryRun = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """End users' access at once, and take them out of the queue. Their history stays.

    Example: accelyard user remove student01 --release
    """
    client, query = connect(state_dir), f"release={release}&dry_run={dry_run}".lower()

    def summary(user: dict[str, Any]) -> str:
        left = f", but {user['claims']} claim(s) still hold cards; --release ends them"
        return "removed" + (left if user["claims"] else "")

    def show_single(user: dict[str, Any]) -> None:
        print(f"{user['name']} is {summary(user)}.")

    Batch(names, output, dry_run).run(
        lambda name: client.call("DELETE", f"/users/{segment(name)}?{query}"),
        summary,
        show_single if output == Format.TABLE else None,
    )


@app.command()
def token(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME...")] = None,
    project: Annotated[str | None, typer.Option(help="Make one for each of its users.")] = None,
    expires_in: Annotated[str | None, typer.Option(help="Such as 120d. Default: never.")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Revoke the ones that they were given before.")
    ] = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Print tokens with which users can `login` away from the hosts. They are not shown again.

    Example: accelyard user token --project vision --format csv
    """
    if bool(names) == bool(project):
        raise typer.BadParameter("Give either names or --project.")
    client, body = connect(state_dir), {"expires_in": expires_in, "replace": replace}
    # Every name is looked up first, so that no token is made and then not shown.
    wanted = [client.get(f"/users/{segment(name)}") for name in dict.fromkeys(names or ())]
    if removed := [user["name"] for user in wanted if user["removed_at"]]:
        raise NotFound(f"{removed[0]} has been removed.")
    if not (wanted := wanted or client.every("users", project=project)):
        raise NotFound(f"The project {quoted(project)} has no user.")
    issued = (client.call("POST", f"/users/{segment(u['name'])}/tokens", body) for u in wanted)
    if output == Format.TABLE and len(names or ()) == 1:
        print(next(issued)["token"])
    else:
        show(issued, ("name", "email", "token"), output)


def _details(
    project: str | None, role: str | None, full_name: str | None, email: str | None
) -> dict[str, object]:
    from accelyard.model.people.users import role_named

    given = {
        "project_id": project,
        "role": role and role_named(role),
        "full_name": full_name,
        "email": email,
    }
    return {name: value.strip() for name, value in given.items() if value is not None}
