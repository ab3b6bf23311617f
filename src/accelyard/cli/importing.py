"""Run an import from Cyborg."""

import gc
import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from accelyard.cli.local_database import operator
from accelyard.cli.output import say
from accelyard.conductor.cyborg import db_import
from accelyard.config.cyborg import cyborg_source
from accelyard.config.files import Config
from accelyard.config.mistakes import read_config
from accelyard.config.secret_files import make_private_folder
from accelyard.config.settings import database_url, state_folder
from accelyard.model.errors import BadConfiguration, Conflict
from accelyard.store import cyborg
from accelyard.store.admin.schema import open_database
from accelyard.store.database import parse_url, shown

_DATABASE_OPTION = "[database] connection"
# Progress is printed after this many rows, and at the end of each table.
_PROGRESS_EVERY = 25_000


@contextmanager
def _without_collector() -> Iterator[None]:
    """Turn the garbage collector off.

    Its search for cycles among the rows, which have none, would take a quarter of the time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_without_collector()
def run(
    config_files: list[Path], source: str | None, state_dir: Path | None, *, dry_run: bool
) -> None:
    config = read_config(config_files)
    source = source or cyborg_source(config).url
    folder = state_folder(config, state_dir)
    target = database_url(config, folder)
    if not source and target == database_url(Config(), folder) and not _exists(target):
        raise BadConfiguration(
            "Say where Cyborg's database is: give --from URL, or a --config-file that has "
            f"{_DATABASE_OPTION}."
        )
    option = "--from" if source else _DATABASE_OPTION
    source = _absolute(source or target, option)
    say(f"Reading {shown(parse_url(source))}")
    with cyborg.reading(source, option, math.inf) as conn:
        snapshot = cyborg.snapshot(conn)
    plan = db_import.make_plan(snapshot)
    replacing = False
    if _exists(target):  # This is checked before anything is written, the schema included.
        with cyborg.reading(target, _DATABASE_OPTION) as conn:
            replacing = db_import.check_target(conn)
    for note in plan.notes:
        print(note)
    if plan.blockers:
        raise Conflict(
            "Nothing was imported, since VMs would lose their cards. Delete or shelve those "
            "VMs, or repair these rows:\n" + "\n".join(map(str, plan.blockers))
        )
    if not dry_run:
        make_private_folder(folder)
        with closing(open_database(target, to_import=True)) as db, db.time_limit(math.inf):
            same = source == _absolute(target, _DATABASE_OPTION)
            db.write(db_import.save, operator(), plan, source, _progress, beside_ours=same)
    verb = "Would import" if dry_run else "Imported"
    instead = ", in place of the earlier import" if replacing else ""
    print(f"{verb} into {shown(parse_url(target))}{instead}: {plan.summary()}.")
    print(f"Notes on Cyborg's rows: {len(plan.notes)}.")
    if source != _absolute(target, _DATABASE_OPTION) and not source.startswith("sqlite"):
        print(
            "Cyborg's URL is not stored. For the server to check that Cyborg stays stopped, give "
            "it as [conductor] cyborg_connection."
        )


def changed_holds(config_files: list[Path], state_dir: Path | None) -> list[dict[str, Any]]:
    """List the holds that began or ended since the import.

    This must work during a rollback to Cyborg, when a server would refuse to start.
    """
    config = read_config(config_files)
    with cyborg.reading(
        database_url(config, state_folder(config, state_dir)), _DATABASE_OPTION
    ) as conn:
        return db_import.changed_holds(conn)


def _absolute(url: str, option: str) -> str:
    """Make an SQLite URL absolute, since the server will open it from another folder."""
    parsed = parse_url(url, option)
    if parsed.get_backend_name() == "sqlite":
        parsed = parsed.set(database=str(Path(str(parsed.database)).absolute()))
    return parsed.render_as_string(hide_password=False)


def _exists(url: str) -> bool:
    parsed = parse_url(url)
    return parsed.get_backend_name() != "sqlite" or os.path.lexists(str(parsed.database))


def _progress(table: str, done: int, total: int) -> None:
    if done == total or done % _PROGRESS_EVERY == 0:
        say(f"Writing {table}: {done} of {total}")
