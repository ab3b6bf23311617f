"""Connections and transactions that behave alike on SQLite, PostgreSQL and MariaDB."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa
import tenacity
from sqlalchemy import Connection

from accelyard.model.errors import BadConfiguration, Unavailable
from accelyard.model.peer_calls import THREAD
from accelyard.store import engines, integrity
from accelyard.store.batches.connection import BatchingConnection, Step
from accelyard.store.connections import Connections
from accelyard.store.failures import Failure, Silent, TooSlow, classify
from accelyard.store.watchdog import Watchdog

LOG = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")

MAX_ATTEMPTS = 30
# Each attempt after a failover opens a new connection, so there are few.
MAX_FAILOVER_ATTEMPTS = 3
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.004, max=0.1)
# How long a failure counts against the database's health. Background work soon meets it again.
REMEMBERED_S = 30
_DRIVERS = {
    "sqlite": "sqlite+pysqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}


class Replay(Exception):
    """Another transaction changed what this one had read. Start it again."""


class Damaged(Unavailable):
    """A table is corrupt or gone, so trying again is no use."""

    code = "database_damaged"


def utcnow() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


class Database:
    """Runs functions that take a connection.

    A function may be replayed, so it must touch nothing but the database.
    """

    def __init__(self, url: str) -> None:
        parsed = parse_url(url)
        self.name = shown(parsed)
        try:
            self._engine = engines.pooled(parsed)
        except (sa.exc.ArgumentError, ValueError) as error:
            cause = str(error).partition("\n")[0] if parsed.query else "it is not a valid URL"
            raise BadConfiguration(f"[database] connection: {cause}") from None
        self._watchdog = Watchdog(self._engine)
        self._connections = Connections(self._engine)
        single = parsed.get_backend_name() == "sqlite"
        self._failing_until: dict[Failure, float] = {}
        # SQLite takes one writer at a time, and a lock hands over faster than its own polling.
        self._writer_lock: AbstractContextManager[Any] = (
            threading.Lock() if single else nullcontext()
        )

    def read(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work` with no transaction: each statement sees what was committed when it began."""

        def look(conn: BatchingConnection) -> T:
            result = work(conn, *args, **kwargs)
            conn.flush()
            return result

        return self._run_with_replays(lambda: self._connections.run(look))

    def write(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work` in one transaction, and replay it if it loses a race."""

        def transact(conn: BatchingConnection) -> T:
            conn.defer(Step(engines.begin(conn), []))
            try:
                if conn.dialect.name == "sqlite":
                    conn.flush()  # There BEGIN is the lock, which `work` may need before any SQL.
                result = work(conn, *args, **kwargs)
                _commit(conn)
            except BaseException:
                _roll_back(conn)
                raise
            return result

        def once() -> T:
            with self._writer_lock:
                return self._connections.run(transact)

        return self._run_with_replays(once)

    def share_writer_lock(self, lock: AbstractContextManager[Any]) -> None:
        """On SQLite, write under a lock that other processes take too. Call it before any thread.

        SQLite itself only polls, so a busy process could keep another out until its time is up.
        """
        if self._engine.name == "sqlite":
            self._writer_lock = lock

    def time_limit(self, seconds: float) -> AbstractContextManager[None]:
        """Let each call take this long for a while, as long as the database server answers."""
        return self._watchdog.time_limit(seconds)

    def ping(self) -> None:
        """Raise unless the database takes writes and, as far as is known, is undamaged."""
        self.read(integrity.probe)
        for failure, until in list(self._failing_until.items()):
            if time.monotonic() < until:
                raise _error_for_clients(failure)

    def check_integrity(self) -> None:
        """Raise Damaged if the database is damaged. This reads the whole of an SQLite file."""
        self.read(integrity.probe)
        if fault := self.read(integrity.corruption):
            raise self._record_failure(Failure.DAMAGED, fault, lasting=True)
        self._failing_until.pop(Failure.DAMAGED, None)

    def close(self) -> None:
        self._connections.give_back()
        self._engine.dispose()

    def _run_with_replays(self, once: Callable[[], T]) -> T:
        """Call `once`, replay it if that may help, and turn a database's error into ours."""
        THREAD.connections += 1
        try:
            try:
                return once()  # Nearly all succeed at once, so they are spared tenacity's cost.
            except (Replay, sa.exc.DBAPIError) as error:
                if not (rule := _ReplayRule()).allows(error):
                    raise
            retrying = tenacity.Retrying(
                retry=tenacity.retry_if_exception(rule.allows),
                stop=tenacity.stop_after_attempt(MAX_ATTEMPTS - 1),
                wait=_BACKOFF,
                reraise=True,
            )
            return retrying(once)
        except Replay as error:
            raise self._record_failure(Failure.CONFLICT, error, lasting=False) from error
        except sa.exc.TimeoutError:
            raise Unavailable("The database is too busy; try again.") from None
        except sa.exc.DBAPIError as error:
            failure = classify(error.orig or error)
            # Nothing repairs a file, while a server's operator can repair a table.
            lasting = failure is Failure.DAMAGED and self._engine.name == "sqlite"
            raise self._record_failure(failure, error.orig, lasting=lasting) from error.orig
        finally:
            THREAD.connections -= 1

    def _record_failure(self, failure: Failure, cause: object, *, lasting: bool) -> Unavailable:
        """Log the cause, which may name hosts and users, and return the error for clients."""
        LOG.error("Database %s: %s", self.name, cause)
        if failure in (Failure.DAMAGED, Failure.CANNOT_WRITE):
            self._failing_until[failure] = math.inf if lasting else time.monotonic() + REMEMBERED_S
        return _error_for_clients(failure)


def _error_for_clients(failure: Failure) -> Unavailable:
    match failure:
        case Failure.DAMAGED:
            return Damaged("The database is damaged, and the server's log says how.")
        case Failure.NOT_PRIMARY:
            return Unavailable("The database is read-only, or has left its cluster.")
        case Failure.CANNOT_WRITE:
            return Unavailable("The database cannot write to its disk; the server's log says why.")
        case Failure.CONFLICT | Failure.OTHER:
            return Unavailable("The database is not available; the server's log says why.")


class _ReplayRule:
    """Decides which failures of one transaction are worth another try."""

    def __init__(self) -> None:
        self._failovers = self._silences = 0

    def allows(self, error: BaseException) -> bool:
        if not isinstance(error, sa.exc.DBAPIError):
            return isinstance(error, Replay)
        if isinstance(error.orig, Silent | TooSlow):
            # The address may lead to another server by now, but the caller has waited long.
            self._silences += 1
            return self._silences == 1 and isinstance(error.orig, Silent)
        failure = classify(error.orig or error)
        if failure is Failure.NOT_PRIMARY:
            self._failovers += 1
            return self._failovers < MAX_FAILOVER_ATTEMPTS
        # Use cases look before they insert or delete, so a broken constraint is a lost race too.
        return (
            error.connection_invalidated
            or isinstance(error, sa.exc.IntegrityError)
            or failure is Failure.CONFLICT
        )


def _commit(conn: BatchingConnection) -> None:
    # COMMIT goes alone, so that a connection that is lost before it leaves no doubt.
    conn.flush()
    try:
        conn.defer(Step("COMMIT", []))
        conn.flush()
    except sa.exc.DBAPIError as error:
        refused = classify(error.orig or error) is Failure.NOT_PRIMARY
        if error.connection_invalidated and not refused:
            # It may have been applied, so it must not be replayed.
            raise Unavailable("The database went away while saving; read back to check.") from None
        raise


def _roll_back(conn: BatchingConnection) -> None:
    if conn.invalidated or not conn.has_sent:  # The transaction has ended, or has not begun.
        return
    conn.forget()
    try:
        engines.roll_back(conn)
    except sa.exc.SQLAlchemyError:
        with suppress(sa.exc.SQLAlchemyError):
            conn.invalidate()  # Never hand out a connection that may still be in a transaction.


def shown(url: sa.URL) -> str:
    """Return the URL as text without its password, which may also be in the query."""
    return url.set(query={}).render_as_string(hide_password=True)


def _driver(url: sa.URL) -> str:
    """Use mysqlclient only where it is asked for, since it reads some options differently."""
    usual = _DRIVERS[url.get_backend_name().lower()]
    asked = usual.startswith("mysql") and url.drivername.lower().endswith("+mysqldb")
    return "mysql+mysqldb" if asked and find_spec("MySQLdb") else usual


def parse_url(url: str, option: str = "[database] connection") -> sa.URL:
    try:
        parsed = sa.make_url(url)
        parsed = parsed.set(drivername=_driver(parsed))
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
