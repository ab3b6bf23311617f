"""`accelyard token`. It works directly on the database, so it needs no token."""

from datetime import timedelta
from typing import Annotated

import typer

from accelyard.cli.batch import Batch, DryRun
from accelyard.cli.local_database import as_row, open_existing, operator, writer
from accelyard.cli.options import ConfigFiles, Format, OutputFormat, StateDir
from accelyard.model.errors import Invalid

app = typer.Typer(no_args_is_help=True, help="Make, list and revoke local tokens.")


@app.command("create")
def create_token(
    name: Annotated[str, typer.Argument(help="Who it is for. History records this name.")],
    roles: Annotated[
        list[str] | None,
        typer.Option(
            "--role", help="admin, manager, member (the default), reader or service. May repeat."
        ),
    ] = None,
    project: Annotated[str | None, typer.Option(help="Default: a project named NAME.")] = None,
    new_project: Annotated[
        bool, typer.Option("--new-project", help="Take a --project that resembles a known one.")
    ] = False,
    expires_in: Annotated[
        str | None, typer.Option(help="Such as 90m, 12h or 30d. Default: never; 7d with --join.")
    ] = None,
    join: Annotated[bool, typer.Option("--join", help="One that can only enrol agents.")] = False,
    config_files: ConfigFiles = None,
    state_dir: StateDir = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    from accelyard.auth import local
    from accelyard.conductor.allocation import projects

    if join and (roles or project):
        raise Invalid("A join token has no --role and no --project.")
    with open_existing(config_files, state_dir, local_tokens=not join) as db:
        if project and not new_project:
            db.read(projects.check, operator(), project)
        secret = db.write(
            local.create,
            operator(),
            name,
            kind=local.JOIN if join else local.USER,
            project_id=None if join else project or name,
            roles=() if join else roles or ["member"],
            lifetime=None if expires_in is None else _lifetime(expires_in),
        )
    print(secret)


@app.command("list")
def list_tokens(
    config_files: ConfigFiles = None,
    state_dir: StateDir = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """List the tokens, without their secrets."""
    from accelyard.cli.output import show
    from accelyard.store import tokens

    columns = ("id", "name", "kind", "project_id", "roles", "state", "expires_at")
    with open_existing(config_files, state_dir) as db:
        show([as_row(token, columns) for token in db.read(tokens.every)], columns, output)


@app.command("revoke")
def revoke_token(
    tokens: Annotated[list[str], typer.Argument(metavar="ID_OR_NAME...")],
    dry_run: DryRun = False,
    config_files: ConfigFiles = None,
    state_dir: StateDir = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Revoke a token, at once and on every replica."""
    from accelyard.auth import local

    def show_single(token: dict[str, object]) -> None:
        print(f"Revoked token {token['id']} ({token['name']}).")

    with open_existing(config_files, state_dir) as db:
        write = writer(db, dry_run).write
        Batch(tokens, output, dry_run).run(
            lambda name: as_row(write(local.revoke, operator(), name), ("id", "name")),
            lambda token: f"revoked: token {token['id']} ({token['name']})",
            show_single if output == Format.TABLE else None,
        )


def _lifetime(text: str) -> timedelta:
    from accelyard.model.times import duration

    if not timedelta(0) < (lifetime := duration(text, "--expires-in")) < timedelta(days=100_000):
        raise Invalid("--expires-in must be from 1s to 99999d.")
    return lifetime
