"""What the commands share that work directly on the server's database."""

import os
import pwd
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from accelyard.model.errors import BadConfiguration

if TYPE_CHECKING:
    from accelyard.model.caller import Caller
    from accelyard.store.database import Database
    from accelyard.store.dry_run import DryRun


@contextmanager
def open_existing(
    config_files: list[Path] | None, state_dir: Path | None, *, local_tokens: bool = False
) -> Iterator["Database"]:
    """Open the server's database, but never create one.

    With `local_tokens`, refuse a server that takes only Keystone's tokens.
    """
    from accelyard.config.mistakes import read_config
    from accelyard.config.settings import database_url, has_login, state_folder
    from accelyard.store.admin import revisions
    from accelyard.store.admin.schema import open_database

    config = read_config(config_files or [])
    if local_tokens and has_login(config, "keystone_authtoken"):
        raise BadConfiguration(
            "This server takes Keystone's tokens, so a local one would not work."
        )
    url = database_url(config, state_folder(config, state_dir))
    with revisions.looking_at(url) as conn:
        has_schema = conn is not None and revisions.current(conn) is not None
    if not has_schema:
        raise BadConfiguration(
            f"There is no database of Accelyard's at {revisions.name_of(url)}. Run this as the "
            "server's user, with its --state-dir and --config-file. If no server has run yet, "
            "start it first, or run: accelyard db upgrade"
        )
    with closing(open_database(url)) as db:
        yield db


def writer(db: "Database", dry_run: bool) -> "Database | DryRun":
    """Return what a command must make its change through."""
    from accelyard.store.dry_run import DryRun

    return DryRun(db) if dry_run else db


def operator() -> "Caller":
    """Return the Unix user who runs the command, as an admin."""
    from accelyard.model.caller import Caller

    name = str(os.getuid())
    with suppress(KeyError):  # A container's user may have no name.
        name = pwd.getpwuid(os.getuid()).pw_name
    return Caller(user_id=f"unix:{name}", project_id="", roles=frozenset({"admin"}))


def as_row(record: object, columns: tuple[str, ...]) -> dict[str, object]:
    """Return these attributes of a record, with times written as the API writes them."""
    values = {column: getattr(record, column) for column in columns}
    return {
        column: f"{value:%Y-%m-%dT%H:%M:%SZ}" if isinstance(value, datetime) else value
        for column, value in values.items()
    }
