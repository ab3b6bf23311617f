"""Open a database: refuse one that is unsafe to use, and bring the schema up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from accelyard.model.errors import BadConfiguration, Unavailable
from accelyard.store import cyborg, imports
from accelyard.store.database import Database

VERSION_TABLE = "accelyard_version"
_LOCK = "accelyard.schema"


def open_database(url: str, *, to_import: bool = False) -> Database:
    db = Database(url)
    try:
        if not to_import:
            db.read(_refuse_cyborg_data, db.name)
        db.write(_upgrade)
    except (Unavailable, TypeError, OSError) as error:
        # The last two are how the drivers refuse an option in the URL, or a file that it names.
        db.close()
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise BadConfiguration(f"Cannot open the database {db.name}: {cause}") from None
    except BaseException:
        db.close()
        raise
    return db


def _refuse_cyborg_data(conn: Connection, name: str) -> None:
    if imports.get(conn):
        return
    if found := ", ".join(f"{n} in {table}" for table, n in cyborg.row_counts(conn).items()):
        raise BadConfiguration(
            f"The database {name} holds Cyborg data that has not been imported (rows: {found}). "
            "Starting would hand out cards that are in use, so nothing was changed. Stop "
            "cyborg-api and cyborg-conductor, and run: accelyard import-cyborg"
        )


def _upgrade(conn: Connection) -> None:
    config = Config(attributes={"connection": conn})
    folder = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with _alone(conn):
        context = MigrationContext.configure(conn, opts={"version_table": VERSION_TABLE})
        if (current := context.get_current_revision()) and current not in known:
            raise BadConfiguration(
                f"The database has schema {current}, from a newer Accelyard. Upgrade this one."
            )
        command.upgrade(config, "head")


@contextmanager
def _alone(conn: Connection) -> Iterator[None]:
    """Replicas may start together. On SQLite the transaction itself keeps others out."""
    if conn.dialect.name == "postgresql":
        conn.exec_driver_sql("SET LOCAL lock_timeout = '10min'")
        conn.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(_LOCK))))
    if conn.dialect.name != "mysql":
        yield
        return
    if not conn.scalar(sa.select(sa.func.get_lock(_LOCK, 600))):
        raise BadConfiguration("Another server has been upgrading the schema for ten minutes.")
    try:
        yield
    finally:
        conn.execute(sa.select(sa.func.release_lock(_LOCK)))
