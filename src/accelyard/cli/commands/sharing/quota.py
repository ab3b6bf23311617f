"""`accelyard quota`"""

from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from accelyard.cli.options import Format, OutputFormat, ServerState, connect
from accelyard.cli.output import say, show
from accelyard.model.errors import Invalid

app = typer.Typer(no_args_is_help=True, help="Limit what projects and users may claim.")

Project = Annotated[str | None, typer.Argument(metavar="[PROJECT]", show_default=False)]
Default = Annotated[
    bool, typer.Option("--default", help="The default quota, which each project has for itself.")
]
User = Annotated[str | None, typer.Option("--user", metavar="NAME", help="For this user only.")]
Models = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="MODEL", help="For this model only, such as h100."),
]
_COLUMNS = ("project_id", "user_id", "model", "used", "cards", "cards_per_user", "longest")


@app.command("set")
def set_quota(
    project: Project = None,
    default: Default = False,
    cards: Annotated[
        str | None, typer.Option(metavar="N", help="The most that claims may hold at once.")
    ] = None,
    cards_per_user: Annotated[
        str | None, typer.Option(metavar="N", help="The most for each user.")
    ] = None,
    longest: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Such as 3d. Claims are released when they expire."),
    ] = None,
    models: Models = None,
    user: User = None,
    new_project: Annotated[
        bool, typer.Option("--new-project", help="The project is new, not a misspelt one.")
    ] = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Set limits, which also lets the project's members claim.

    A limit that you leave out stays as it is. `unlimited` lifts one, and `default` leaves it to the
    default quota.

    Example: accelyard quota set vision --cards 8 --cards-per-user 2 --longest 3d
    """
    body = _choice(project, default, user, models)
    body |= {"cards": cards, "cards_per_user": cards_per_user, "longest": longest}
    quota = connect(state_dir).call("POST", "/quotas", body | {"new_project": new_project})
    for warning in quota["warnings"]:
        say(f"warning: {warning}")
    show([quota], _COLUMNS, output, view=_row, whole=quota)


@app.command("list")
def list_quotas(state_dir: ServerState = None, output: OutputFormat = Format.TABLE) -> None:
    """List the quotas, as they were set.

    Example: accelyard quota list
    """
    empty = "There is no quota. To let members claim, run: accelyard quota set --default --cards 4"
    show(connect(state_dir).items("quotas"), _COLUMNS, output, view=_row, empty=empty)


@app.command("show")
def show_quota(
    project: Project = None,
    user: Annotated[
        str | None, typer.Option("--user", metavar="NAME", help="Default: you.")
    ] = None,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Show the limits that are in force, by default for you, and how much of each is used.

    Example: accelyard quota show
    """
    allowance = connect(state_dir).get("/allowance", project_id=project, user_id=user)
    name = allowance["project_id"]
    rows = [limit | {"project_id": name} for limit in allowance["limits"]]
    empty = f"{name} has no limit on cards." if allowance["covered"] else f"No quota covers {name}."
    show(rows, _COLUMNS[:5], output, empty=empty, whole=allowance)
    if allowance["longest"] and output == Format.TABLE:
        print(f"A claim may last {allowance['longest']}.")


@app.command()
def delete(
    project: Project = None,
    default: Default = False,
    models: Models = None,
    user: User = None,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Delete a project's quotas, or only those for one user or one model.

    Example: accelyard quota delete vision --model h100
    """
    query = urlencode(_choice(project, default, user, models))
    deleted = connect(state_dir).call("DELETE", f"/quotas?{query}")["quotas"]
    if output == Format.TABLE:
        print("Deleted:")
    show(deleted, _COLUMNS, output, view=_row)


def _choice(
    project: str | None, default: bool, user: str | None, models: list[str] | None
) -> dict[str, Any]:
    if default == (project is not None):
        raise Invalid("Give either a project or --default.")
    # The server refuses several models, of which Typer would silently keep the last.
    model = ",".join(models) if models else None
    fields = {"project_id": project, "default": default, "user_id": user, "model": model}
    return {name: value for name, value in fields.items() if value is not None}


def _row(quota: dict[str, Any]) -> dict[str, Any]:
    return quota | {"project_id": quota["project_id"] or "(default)"}
