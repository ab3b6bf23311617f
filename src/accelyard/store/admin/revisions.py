"""Find out which schema a database has, without changing it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.errors import BadConfiguration
from accelyard.store.admin import replicas
from accelyard.store.database import parse_url, shown
from accelyard.store.engines import TIMEOUT_S, connect_args
from accelyard.store.watchdog import Watchdog, watched

VERSION_TABLE = "accelyard_version"
_VERSION = sa.table(VERSION_TABLE, sa.column("version_num", sa.String))
SCRIPTS = Path(__file__).parent.with_name("migrations")
# The last migration that needs every server stopped. Its release is the first to be upgraded live.
BASELINE = "0028"


@cache
def files() -> dict[str, Path]:
    """Return this release's migrations, by revision.

    They are read from the files' names, so that a server with nothing to upgrade does not spend
    memory on Alembic.
    """
    return {path.name[1:5]: path for path in SCRIPTS.glob("versions/v*.py")}


@cache
def known() -> list[str]:
    """Return the revisions that this release has, the newest first."""
    return sorted(files(), reverse=True)


def newest() -> str:
    return known()[0]


def current(conn: Connection) -> str | None:
    if not sa.inspect(conn).has_table(VERSION_TABLE):
        return None
    revision: str | None = conn.scalar(sa.select(_VERSION.c.version_num))
    return revision


def stamp(conn: Connection, revision: str) -> None:
    conn.execute(_VERSION.update().values(version_num=revision))


def usable(conn: Connection) -> str | None:
    """Return the database's revision. Raise Outdated if it is contracted past this release."""
    if (revision := current(conn)) and revision not in known():
        if not (revision.isdecimal() and revision > newest()):
            raise BadConfiguration(f"The database has schema {revision}, which no release has had.")
        replicas.require_usable(conn, newest())
    return revision


def name_of(url: str) -> str:
    return shown(parse_url(url))


def sqlite_file(url: str) -> Path | None:
    parsed = parse_url(url)
    return Path(parsed.database or "").absolute() if parsed.get_backend_name() == "sqlite" else None


def connect_to_file(path: Path) -> sqlite3.Connection:
    """Open an SQLite file.

    Unlike `Database`, this neither makes it nor changes its journal mode.
    """
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", TIMEOUT_S, uri=True)


@contextmanager
def looking_at(url: str) -> Iterator[Connection | None]:
    """Connect without changing the database. Yield None for an SQLite file that is not there."""
    parsed, file = parse_url(url), sqlite_file(url)
    if file and not os.path.lexists(file):
        yield None
        return
    if file:
        engine = sa.create_engine("sqlite://", creator=lambda: connect_to_file(file))
    else:
        engine = sa.create_engine(parsed, connect_args=connect_args(parsed))
    Watchdog(engine)
    try:
        with watched(conn := engine.connect()), conn:
            yield conn
    except (sa.exc.DBAPIError, TypeError, OSError) as error:
        # The last two are how the drivers refuse an option in the URL, or a file that it names.
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        raise BadConfiguration(f"Cannot open the database {shown(parsed)}: {cause}") from None
    finally:
        engine.dispose()
