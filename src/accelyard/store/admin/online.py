"""Apply migrations while replicas serve.

A statement that waits for a table's lock holds up every call behind it. So each waits only a
moment, lets the calls through, and tries again.
"""

import logging
import math
import runpy
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa
import tenacity
from sqlalchemy import Connection

from accelyard.model.errors import BadConfiguration
from accelyard.store.admin import replicas, revisions
from accelyard.store.admin.steps import Contraction, Step
from accelyard.store.database import Database, parse_url
from accelyard.store.engines import connect_args
from accelyard.store.watchdog import Watchdog, watched

LOG = logging.getLogger(__name__)
WAIT_S = 600
_LOCK = "accelyard.migrations"
# Below PostgreSQL's `deadlock_timeout`, so that in a deadlock the upgrade gives way.
_POSTGRESQL_WAIT = "200ms"
# MySQL takes no less.
_MARIADB_WAIT_S = 1
# A lock that did not come in time, and a deadlock: on PostgreSQL, and on MariaDB.
_BUSY = {"55P03", "40P01", 1205, 1213}


class Migration(NamedTuple):
    revision: str
    steps: Sequence[Step]

    @classmethod
    def read(cls, path: Path) -> "Migration":
        names = runpy.run_path(str(path))
        return cls(revision=names["revision"], steps=names["STEPS"])


def migrations() -> list[Migration]:
    """Return this release's migrations after the baseline, the oldest first."""
    files = sorted(revisions.files().items())
    return [Migration.read(path) for revision, path in files if revision > revisions.BASELINE]


def oldest_after(migration: Migration, history: Sequence[Migration]) -> str:
    """Return the schema that a release must have to survive the migration."""
    wanted = [step.prepared_by for step in migration.steps if isinstance(step, Contraction)]
    earlier = [each for each in history if each.revision < migration.revision]
    prepared = (max(e.revision for e in earlier if step in e.steps) for step in wanted)
    return max(prepared, default=revisions.BASELINE)


def upgrade(db: Database, url: str, history: Sequence[Migration], wait_s: float = WAIT_S) -> None:
    """Apply the migrations that the database lacks. It must have the baseline at least."""
    if revisions.sqlite_file(url):
        db.write(_upgrade_sqlite, history)
        return
    parsed = parse_url(url)
    engine = sa.create_engine(
        parsed,
        isolation_level="AUTOCOMMIT",
        poolclass=sa.NullPool,
        connect_args=connect_args(parsed),
    )
    Watchdog(engine, math.inf)
    try:
        with _alone(engine, wait_s), watched(conn := engine.connect()), conn:
            _apply(db.read(_pending, history), history, db.write, partial(_take, conn, wait_s))
    except sa.exc.DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0]
        if _is_busy(error):
            cause = "a long transaction, such as a dump, kept a table locked"
        raise BadConfiguration(
            f"The upgrade of {db.name} stopped: {cause}. Running replicas are unharmed, and "
            "`accelyard db upgrade` goes on from there."
        ) from None
    finally:
        engine.dispose()


def _pending(conn: Connection, history: Sequence[Migration]) -> list[Migration]:
    """Return what is left to do. Raise before any of it is done if a replica is too old for it."""
    current = revisions.current(conn) or ""
    pending = [migration for migration in history if migration.revision > current]
    replicas.refuse_older(conn, max((oldest_after(m, history) for m in pending), default=""))
    return pending


def _apply(
    pending: Sequence[Migration],
    history: Sequence[Migration],
    write: Callable[[Callable[[Connection, str], None], str], None],
    take: Callable[[Step], None],
) -> None:
    for migration in pending:
        write(replicas.shut_out_older, oldest_after(migration, history))
        for step in migration.steps:
            take(step)
        write(revisions.stamp, migration.revision)


def _upgrade_sqlite(conn: Connection, history: Sequence[Migration]) -> None:
    """Do it all in one transaction, since SQLite has only one writer anyway."""

    def take(step: Step) -> None:
        for statement in step.statements(conn):
            conn.exec_driver_sql(statement)

    _apply(_pending(conn, history), history, lambda work, revision: work(conn, revision), take)


def _take(conn: Connection, wait_s: float, step: Step) -> None:
    def note_wait(state: tenacity.RetryCallState) -> None:
        if state.attempt_number % 10 == 0:
            LOG.warning("The upgrade is waiting for a long transaction to end.")

    for attempt in tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_busy),
        stop=tenacity.stop_after_delay(wait_s),
        wait=tenacity.wait_exponential(multiplier=0.25, max=4),
        before_sleep=note_wait,
        reraise=True,
    ):
        with attempt:
            for statement in step.statements(conn):
                _execute(conn, statement)


def _execute(conn: Connection, statement: str) -> None:
    if conn.dialect.name == "mysql":
        waits = (f"{kind}lock_wait_timeout = {_MARIADB_WAIT_S}" for kind in ("", "innodb_"))
        conn.exec_driver_sql(f"SET SESSION {', '.join(waits)}")
        conn.exec_driver_sql(statement)
    elif " INDEX CONCURRENTLY " in statement:  # It holds up no call, however long it waits.
        conn.exec_driver_sql(statement)
    else:
        # Behind a pooler, only a transaction keeps a setting and its statement together.
        conn.exec_driver_sql(f"BEGIN; SET LOCAL lock_timeout = '{_POSTGRESQL_WAIT}'")
        try:
            conn.exec_driver_sql(statement)
        finally:
            if not conn.invalidated:
                conn.exec_driver_sql("COMMIT")  # After a failure, this rolls back.


def _is_busy(error: BaseException) -> bool:
    cause = getattr(error, "orig", None)
    return bool(cause and _BUSY & {getattr(cause, "sqlstate", None), *cause.args[:1]})


@contextmanager
def _alone(engine: sa.Engine, wait_s: float) -> Iterator[None]:
    """Keep other upgrades out, for as long as a connection stays open.

    It asks again and again, because PostgreSQL builds no index while a statement waits.
    """
    deadline = time.monotonic() + wait_s
    with watched(conn := engine.connect()), conn:
        if conn.dialect.name == "postgresql":
            conn.exec_driver_sql(
                "BEGIN ISOLATION LEVEL READ COMMITTED; "
                "SET LOCAL idle_in_transaction_session_timeout = 0"
            )
            # With no parameter it leaves no portal open, whose snapshot an index would wait for.
            ask = f"SELECT pg_try_advisory_xact_lock(hashtext('{_LOCK}'))"
        else:
            ask = f"SELECT GET_LOCK('{_LOCK}', 0)"
        while not conn.exec_driver_sql(ask).scalar():
            if time.monotonic() > deadline:
                raise BadConfiguration("Another program is still upgrading the schema.")
            time.sleep(0.2)
        yield
