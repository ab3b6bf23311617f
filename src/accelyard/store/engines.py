"""Connection pools, and each database's session settings."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from accelyard.store.batches.connection import TAKES_SEVERAL
from accelyard.store.failures import drop_pool_after_failover

TIMEOUT_S = 5
MAX_CONNECTIONS = 24
# The database ends a transaction that stands still this long, or a frozen replica would keep a
# host locked.
IDLE_TRANSACTION_S = 30
SORT_BUFFER_BYTES = 32 * 2**20
# The protocol's CLIENT_MULTI_STATEMENTS, which batches need.
_SEVERAL_STATEMENTS = 1 << 16

_BEGIN = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED",
    "mysql": "BEGIN",
}
# They go by position, so that statements can be joined, and no driver has to rewrite them.
_PLACEHOLDERS = {"sqlite": "qmark", "postgresql": "numeric_dollar", "mysql": "format"}
# How many statements a connection keeps parsed. A busy server uses far more than the usual 100.
_KEPT_STATEMENTS = 500
_POSTGRESQL_LIMITS = (
    f"lock_timeout = '{TIMEOUT_S}s'",
    f"idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_S}s'",
)


def begin(conn: sa.Connection) -> str:
    """Return the SQL that begins a transaction on this connection."""
    return str(conn.info.get("begin", _BEGIN[conn.dialect.name]))


def roll_back(conn: sa.Connection) -> None:
    """End the transaction on this connection, and undo it."""
    if conn.dialect.name == "postgresql":
        # psycopg drops every prepared statement when it sees a ROLLBACK, as after any refused call.
        driver: Any = conn.connection.dbapi_connection
        with suppress(conn.dialect.loaded_dbapi.Error):
            if driver.pgconn.exec_(b"ROLLBACK").command_status == b"ROLLBACK":
                return
    conn.exec_driver_sql("ROLLBACK")


def pooled(url: sa.URL) -> sa.Engine:
    """Make the engine of a `Database`. It does not connect yet."""
    dialect = url.get_backend_name()
    if dialect == "mysql":
        flags = int(str(url.query.get("client_flag", 0))) | _SEVERAL_STATEMENTS
        url = url.update_query_dict({"client_flag": str(flags)})
    # A new connection to PostgreSQL is a new process, which must plan every statement again.
    kept = 16 if dialect == "postgresql" else 8
    engine = sa.create_engine(
        url,
        paramstyle=_PLACEHOLDERS[dialect],
        # We say BEGIN ourselves: SQLite needs its own kind, and reads need none.
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
        connect_args=connect_args(url) | _statement_options(dialect),
        pool_size=kept,
        max_overflow=MAX_CONNECTIONS - kept,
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
    sa.event.listen(engine, "handle_error", drop_pool_after_failover)
    return engine


def connect_args(url: sa.URL) -> dict[str, object]:
    """Return our defaults for the driver's options that the URL leaves out."""
    dialect = url.get_backend_name()
    defaults: dict[str, object] = {
        "timeout" if dialect == "sqlite" else "connect_timeout": TIMEOUT_S
    }
    if dialect == "postgresql":
        defaults["prepare_threshold"] = None
        if "," in ",".join(url.normalized_query.get("host", [url.host or ""])):
            defaults["target_session_attrs"] = "read-write"
    return {name: value for name, value in defaults.items() if name not in url.query}


def _statement_options(dialect: str) -> dict[str, object]:
    if dialect == "postgresql":
        from psycopg import RawCursor

        return {"cursor_factory": RawCursor}
    return {"cached_statements": _KEPT_STATEMENTS} if dialect == "sqlite" else {}


def make_private(file: Path) -> None:
    """Give an SQLite database mode 0600, and create the file if it is not there."""
    file = Path(os.path.realpath(file))
    # An existing file is not opened, because closing it would drop this process's locks on it.
    with suppress(FileExistsError):
        file.touch(0o600, exist_ok=False)
    for path in (Path(f"{file}{suffix}") for suffix in ("", "-wal", "-shm")):
        with suppress(FileNotFoundError, PermissionError):  # Another user's stays as it is.
            if path.is_file() and (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _prepare_postgresql(connection: Any, record: sa.pool.ConnectionPoolEntry) -> None:
    # A pooler announces a process id of its own making. Its sessions are not ours to change.
    (process_id,) = connection.execute("SELECT pg_backend_pid()").fetchone()
    if process_id == connection.info.backend_pid:
        connection.prepare_threshold, connection.prepared_max = 2, _KEPT_STATEMENTS
        connection.execute("; ".join(f"SET {limit}" for limit in _POSTGRESQL_LIMITS))
    else:  # A setting that outlived the transaction would reach other clients.
        limits = (f"SET LOCAL {limit}" for limit in _POSTGRESQL_LIMITS)
        record.info["begin"] = "; ".join([_BEGIN["postgresql"], *limits])


def _prepare_mariadb(connection: Any, record: sa.pool.ConnectionPoolEntry) -> None:
    with connection.cursor() as cursor:
        # After waiting for a host's row, a transaction must see what the winner committed.
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        cursor.execute(f"SET SESSION innodb_lock_wait_timeout = {TIMEOUT_S}")
        cursor.execute(
            "SHOW VARIABLES WHERE Variable_name IN ('wsrep_on', 'idle_transaction_timeout')"
        )
        variables = dict(cursor.fetchall())
        if "idle_transaction_timeout" in variables:
            cursor.execute(f"SET SESSION idle_transaction_timeout = {IDLE_TRANSACTION_S}")
        else:
            # It is MySQL, which cannot sort a row whose documents outgrow this buffer, of 256 KiB
            # by default. It takes only as much of it as it needs.
            cursor.execute(f"SET SESSION sort_buffer_size = {SORT_BUFFER_BYTES}")
        if variables.get("wsrep_on") == "ON":
            cursor.execute("SET SESSION wsrep_sync_wait = 1")
        else:
            # Galera may undo a transaction between two statements. Nothing promises that the rest
            # of a batch would then be dropped, and not run outside the transaction.
            record.info[TAKES_SEVERAL] = True
