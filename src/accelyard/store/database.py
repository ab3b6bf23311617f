"""Connections and transactions that behave alike on SQLite, PostgreSQL and MariaDB."""

import logging
import random
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.errors import BadConfiguration, Unavailable

LOG = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")

MAX_ATTEMPTS = 30
TIMEOUT_S = 5
# The database ends a transaction that stands still this long, or a frozen replica would keep a
# host locked.
IDLE_TRANSACTION_S = 30
_DRIVERS = {
    "sqlite": "sqlite+pysqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
# Serialisation failures and deadlocks. Galera reports a conflict as 1213, at COMMIT.
_POSTGRESQL_CONFLICTS = ("40001", "40P01")
_MARIADB_CONFLICTS = (1020, 1213)


class Replay(Exception):
    """Another transaction changed what this one had read. Start it again."""


def utcnow() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


class Database:
    """Runs plain functions of a connection. They may be replayed, so they touch nothing else."""

    def __init__(self, url: str) -> None:
        parsed = parse_url(url)
        self.name = shown(parsed)
        try:
            self._engine = _engine(parsed)
        except (sa.exc.ArgumentError, ValueError) as error:
            cause = str(error).partition("\n")[0] if parsed.query else "it is not a valid URL"
            raise BadConfiguration(f"[database] connection: {cause}") from None
        single = parsed.get_backend_name() == "sqlite"
        self._begin = "BEGIN IMMEDIATE" if single else "BEGIN"
        # SQLite takes one writer at a time, and a lock hands over faster than its own polling.
        self._turn: AbstractContextManager[Any] = threading.Lock() if single else nullcontext()

    def read(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """No transaction: each statement sees what was committed when it began."""

        def once() -> T:
            with self._engine.connect() as conn:
                return work(conn, *args, **kwargs)

        return self._persist(once)

    def write(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """One transaction, all or nothing, replayed if it loses a race."""

        def once() -> T:
            with self._turn, self._engine.connect() as conn:
                conn.exec_driver_sql(self._begin)
                try:
                    result = work(conn, *args, **kwargs)
                    _commit(conn)
                except BaseException:
                    _roll_back(conn)
                    raise
                return result

        return self._persist(once)

    def ping(self) -> None:
        self.read(lambda conn: conn.exec_driver_sql("SELECT 1").all())

    def close(self) -> None:
        self._engine.dispose()

    def _persist(self, once: Callable[[], T]) -> T:
        cause: BaseException | None = None
        for attempt in range(MAX_ATTEMPTS):
            try:
                return once()
            except Replay as error:
                cause = error
            except sa.exc.TimeoutError:
                raise Unavailable("The database is too busy; try again.") from None
            except sa.exc.DBAPIError as error:
                cause = error.orig
                if not _is_worth_replaying(error):
                    break
            time.sleep(random.uniform(0, min(0.002 * 2**attempt, 0.1)))
        # The cause may name hosts and users, so clients do not get it.
        LOG.error("Database %s: %s", self.name, cause)
        raise Unavailable("The database is not available; the server's log says why.") from cause


def _commit(conn: Connection) -> None:
    try:
        conn.exec_driver_sql("COMMIT")
    except sa.exc.DBAPIError as error:
        if error.connection_invalidated:  # It may have been applied, so it must not be replayed.
            raise Unavailable("The database went away while saving; read back to check.") from None
        raise


def _roll_back(conn: Connection) -> None:
    try:
        conn.exec_driver_sql("ROLLBACK")
    except sa.exc.SQLAlchemyError:
        with suppress(sa.exc.SQLAlchemyError):
            conn.invalidate()  # Never hand out a connection that may still be in a transaction.


def _is_worth_replaying(error: sa.exc.DBAPIError) -> bool:
    # Use cases look before they insert or delete, so a broken constraint is a lost race too.
    return (
        error.connection_invalidated
        or isinstance(error, sa.exc.IntegrityError)
        or getattr(error.orig, "sqlstate", None) in _POSTGRESQL_CONFLICTS
        or any(code in _MARIADB_CONFLICTS for code in getattr(error.orig, "args", ())[:1])
    )


def shown(url: sa.URL) -> str:
    """Without its password, which may also be in the query."""
    return url.set(query={}).render_as_string(hide_password=True)


def parse_url(url: str, option: str = "[database] connection") -> sa.URL:
    try:
        parsed = sa.make_url(url)
        parsed = parsed.set(drivername=_DRIVERS[parsed.get_backend_name().lower()])
    except (sa.exc.ArgumentError, KeyError, ValueError):
        raise BadConfiguration(
            f"{option} must be a sqlite://, postgresql:// or mysql:// URL."
        ) from None
    after_password = f"{parsed.host}{parsed.database}{list(parsed.query)}"
    if parsed.password and "@" in after_password:  # It would be shown, as part of the host.
        raise BadConfiguration(f"{option}: write an '@' in the password as %40.")
    if parsed.get_backend_name() == "sqlite" and parsed.database in (None, "", ":memory:"):
        raise BadConfiguration(f"{option} must name a file: sqlite:////path/to/file.")
    if parsed.get_backend_name() == "mysql":
        # Cyborg's URLs ask for three-byte `utf8`, and DevStack's for a plugin of its own.
        parsed = parsed.difference_update_query(["plugin"])
        parsed = parsed.update_query_dict({"charset": "utf8mb4"})
    return parsed


def _engine(url: sa.URL) -> sa.Engine:
    dialect = url.get_backend_name()
    timeout = "timeout" if dialect == "sqlite" else "connect_timeout"
    engine = sa.create_engine(
        url,
        # We say BEGIN ourselves: SQLite needs its own kind, and reads need none.
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
        connect_args={} if timeout in url.query else {timeout: TIMEOUT_S},
        pool_size=8,
        max_overflow=16,
        pool_use_lifo=True,
        pool_timeout=TIMEOUT_S,
        pool_recycle=1800,
        hide_parameters=True,
        json_serializer=lambda value: msgspec.json.encode(value).decode(),
        json_deserializer=msgspec.json.decode,
    )
    prepare = {
        "sqlite": _prepare_sqlite,
        "postgresql": _prepare_postgresql,
        "mysql": _prepare_mariadb,
    }
    sa.event.listen(engine, "connect", prepare[dialect])
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _prepare_postgresql(connection: Any, _record: object) -> None:
    connection.execute(f"SET lock_timeout = '{TIMEOUT_S}s'")
    connection.execute(f"SET idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_S}s'")


def _prepare_mariadb(connection: Any, _record: object) -> None:
    with connection.cursor() as cursor:
        # After waiting for a host's row, a transaction must see what the winner committed.
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        cursor.execute(f"SET SESSION innodb_lock_wait_timeout = {TIMEOUT_S}")
        cursor.execute(
            "SHOW VARIABLES WHERE Variable_name IN ('wsrep_on', 'idle_transaction_timeout')"
        )
        variables = dict(cursor.fetchall())
        if "idle_transaction_timeout" in variables:  # MySQL has none.
            cursor.execute(f"SET SESSION idle_transaction_timeout = {IDLE_TRANSACTION_S}")
        if variables.get("wsrep_on") == "ON":
            cursor.execute("SET SESSION wsrep_sync_wait = 1")
