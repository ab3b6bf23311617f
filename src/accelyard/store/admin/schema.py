"""Open a database: refuse one that is unsafe to use, and bring the schema up to date."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.errors import BadConfiguration, Unavailable
from accelyard.store import cyborg, engines, imports, leases
from accelyard.store.admin import revisions
from accelyard.store.database import Database

VERSION_TABLE = revisions.VERSION_TABLE  # The migrations look for it here.
_LOCK = "accelyard.schema"
_WAIT_S = 600
# A running server renews its lease within this time.
_LEASE_S = 10


def open_database(url: str, *, to_import: bool = False) -> Database:
    db = Database(url)
    try:
        if file := revisions.sqlite_file(url):
            engines.make_private(file)
        with db.time_limit(math.inf):
            _prepare(db, url, to_import=to_import)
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
    if counts := ", ".join(f"{n} in {table}" for table, n in cyborg.row_counts(conn).items()):
        raise BadConfiguration(
            f"The database {name} holds Cyborg data that has not been imported (rows: {counts}). "
            "Starting would hand out cards that are in use, so nothing was changed. Stop "
            "cyborg-api and cyborg-conductor, and run: accelyard import-cyborg"
        )


def _prepare(db: Database, url: str, *, to_import: bool) -> None:
    """Check and upgrade the database, and try again for as long as SQLite finds it locked.

    SQLite gives up on a lock after seconds, and another program's upgrade may take minutes.
    """
    deadline = time.monotonic() + _WAIT_S
    while True:
        try:
            if not to_import:
                db.read(_refuse_cyborg_data, db.name)
            _upgrade(db, url)
            return
        except Unavailable as error:
            locked = getattr(error.__cause__, "sqlite_errorname", "").startswith("SQLITE_BUSY")
            if not locked or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _upgrade(db: Database, url: str) -> None:
    """Upgrade the schema. A server that needs no upgrade does not wait for another's."""
    if (db.read(revisions.usable) or "") < revisions.BASELINE:
        _require_stopped(db)
        if db.write(_upgrade_to_baseline):
            db.read(_wipe_freed_space)
    if (db.read(revisions.usable) or "") < revisions.newest():
        from accelyard.store.admin import online

        online.upgrade(db, url, online.migrations())


def _require_stopped(db: Database) -> None:
    """Raise if a server runs on a schema before the baseline. Only its leases show that it does."""

    def last_expiry(conn: Connection) -> datetime | None:
        is_old = "" < (revisions.current(conn) or "") < revisions.BASELINE
        return leases.last_expiry(conn) if is_old else None

    first, deadline = db.read(last_expiry), time.monotonic() + _LEASE_S
    while first and time.monotonic() < deadline and (last := db.read(last_expiry)):
        if last > first:
            raise BadConfiguration(
                f"A server of an older release is using {db.name}, and cannot run through the "
                f"upgrade to schema {revisions.BASELINE}. Nothing was changed. Stop every server."
            )
        time.sleep(0.2)


def _upgrade_to_baseline(conn: Connection) -> bool:
    """Return False if another program has done it meanwhile."""
    with _schema_lock(conn):
        if outdated := (revisions.current(conn) or "") < revisions.BASELINE:
            from alembic import command  # It is large, and most starts do not need it.
            from alembic.config import Config

            config = Config(attributes={"connection": conn})
            config.set_main_option("script_location", str(revisions.SCRIPTS).replace("%", "%%"))
            command.upgrade(config, revisions.BASELINE)
    return outdated


def _wipe_freed_space(conn: Connection) -> None:
    """Rewrite an imported SQLite database, so that deleted text is gone from its files.

    Schema 0006 kept an import's password.
    """
    if conn.dialect.name == "sqlite" and imports.get(conn):
        conn.exec_driver_sql("VACUUM")
        conn.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


@contextmanager
def _schema_lock(conn: Connection) -> Iterator[None]:
    """Keep replicas that start together from upgrading at the same time.

    On SQLite the transaction itself keeps the others out.
    """
    if conn.dialect.name == "postgresql":
        conn.exec_driver_sql(f"SET LOCAL lock_timeout = '{_WAIT_S}s'")
        conn.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(_LOCK))))
    if conn.dialect.name != "mysql":
        yield
        return
    if not conn.scalar(sa.select(sa.func.get_lock(_LOCK, _WAIT_S))):
        raise BadConfiguration("Another server has been upgrading the schema for ten minutes.")
    try:
        yield
    finally:
        if not conn.invalidated:  # Otherwise the lock has gone with the connection.
            conn.execute(sa.select(sa.func.release_lock(_LOCK)))
