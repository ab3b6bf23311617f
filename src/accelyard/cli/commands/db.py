"""`accelyard db`. Give these the server's --config-file and --state-dir."""

import math
from pathlib import Path
from typing import Annotated

import typer

from accelyard.cli.local_database import operator
from accelyard.cli.options import ConfigFiles, StateDir
from accelyard.model.errors import BadConfiguration

app = typer.Typer(no_args_is_help=True, help="Upgrade, back up and restore the database.")

File = Annotated[Path, typer.Argument(metavar="FILE")]


@app.command()
def upgrade(config_files: ConfigFiles = None, state_dir: StateDir = None) -> None:
    """Create or upgrade the schema, as a server does when it starts. Servers may be running."""
    from accelyard.store.admin import revisions
    from accelyard.store.admin.schema import open_database

    _, url = _locate_database(config_files, state_dir, make_folder=True)
    with revisions.looking_at(url) as conn:
        before = conn and revisions.current(conn)
    open_database(url).close()
    name, now = revisions.name_of(url), revisions.newest()
    if before == now:
        print(f"{name} has schema {now} already.")
    elif before and before > now:
        print(f"{name} has schema {before}, from a newer release. This one can still use it.")
    elif before:
        print(f"Upgraded {name} from schema {before} to {now}.")
    else:
        print(f"Created schema {now} in {name}.")


@app.command()
def backup(file: File, config_files: ConfigFiles = None, state_dir: StateDir = None) -> None:
    """Copy an SQLite database to a new file, and check the copy. The server may be running."""
    from accelyard.store.admin.backups import back_up

    database = _sqlite_file(_locate_database(config_files, state_dir)[1])
    print(f"Copied {database}, with schema {back_up(database, file)}, to {file}.")


@app.command()
def restore(
    file: File,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it forgets holds, quarantines or revocations.")
    ] = False,
    unchanged: Annotated[
        bool,
        typer.Option("--unchanged", help="No server has run since the backup: withhold nothing."),
    ] = False,
    config_files: ConfigFiles = None,
    state_dir: StateDir = None,
) -> None:
    """Return an SQLite database to a backup, keeping what it held. The server may be running."""
    from accelyard.server.database import forget_mark
    from accelyard.store.admin import restoring

    folder, url = _locate_database(config_files, state_dir, make_folder=True)
    database = _sqlite_file(url)
    kept, notes = restoring.restore(file, database, operator(), force=force, unchanged=unchanged)
    forget_mark(folder)
    print(f"Restored {database} from {file}." + (f" What it held is in {kept}." if kept else ""))
    _print_notes(notes)


@app.command("mark-restored")
def mark_restored(config_files: ConfigFiles = None, state_dir: StateDir = None) -> None:
    """Make a database safe that its own tools have restored. Run it before any server starts."""
    from contextlib import closing

    from accelyard.store.admin import continuity, revisions
    from accelyard.store.admin.schema import open_database

    _, url = _locate_database(config_files, state_dir)
    with revisions.looking_at(url) as conn:
        if not (conn and revisions.current(conn)):
            raise BadConfiguration(f"{revisions.name_of(url)} has none of Accelyard's tables.")
    with closing(open_database(url)) as db, db.time_limit(math.inf):
        notes = db.write(continuity.mark_restored, operator())
    print(f"{db.name} will release, erase and program nothing that its backup had planned.")
    _print_notes(notes)


def _print_notes(notes: list[str]) -> None:
    for note in notes:
        print(note)
    if notes:
        print("Find out who has these now. For the next steps, run: accelyard doctor")


def _locate_database(
    config_files: list[Path] | None, state_dir: Path | None, *, make_folder: bool = False
) -> tuple[Path, str]:
    """Return the state folder and the database's URL."""
    from accelyard.config.mistakes import read_config
    from accelyard.config.secret_files import make_private_folder
    from accelyard.config.settings import database_url, state_folder
    from accelyard.store.admin.revisions import sqlite_file

    config = read_config(config_files or [])
    folder = state_folder(config, state_dir)
    file = sqlite_file(url := database_url(config, folder))
    if make_folder and file and file.parent == folder:
        make_private_folder(folder)
    return folder, url


def _sqlite_file(url: str) -> Path:
    from accelyard.store.admin import revisions

    if not (file := revisions.sqlite_file(url)):
        raise BadConfiguration(
            f"{revisions.name_of(url)} is not SQLite. Use its server's own tools: "
            "pg_dump, or mariadb-dump --single-transaction."
        )
    return file
