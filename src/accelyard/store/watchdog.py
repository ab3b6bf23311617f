"""Give up on a database server that has gone silent.

A server that is frozen or has lost its power sends no reset, so a driver would wait for ever. A
plain time limit cannot tell that from a long migration. So while a connection waits, new ones ask
whether the same server still answers. If it does not, its sockets are shut, and the driver fails.
"""

import errno
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from typing import Any

import sqlalchemy as sa

from accelyard.store.failures import Silent, TooSlow

# One use of a connection may take this long, even on a server that answers.
LIMIT_S = 60
# Time is counted in ticks, so that a pause of this process is not held against the database.
_TICKS_TO_CONNECT = 5
_ASK_AFTER_TICKS = 2
_SILENT_AFTER_TICKS = 10
# These tell a server from the others that the same address may lead to.
_IDENTITY = {
    "postgresql": "SELECT pg_postmaster_start_time()",
    "mysql": "SELECT @@hostname, @@port",
}
# psycopg gives no code for a failure to connect. mysqlclient gives the system's, in its text.
_TIMED_OUT = re.compile(rf"timed out|timeout expired|(error: |\(){errno.ETIMEDOUT}\b")
_TURNED_AWAY = re.compile(
    "too many|max_user_connections|connection slots|access denied|authentication failed",
    re.IGNORECASE,
)
_UNWATCHED = nullcontext()


def watched(conn: sa.Connection) -> AbstractContextManager[None]:
    """Return the context in which to use a connection, so that no wait on it is endless."""
    watch: AbstractContextManager[None] = conn.info.get(_Watch, _UNWATCHED)
    return watch


class _Watch:
    """One open connection. It is in use from its start, and then while it is entered."""

    def __init__(self, watchdog: "Watchdog", descriptor: int) -> None:
        self._watchdog = watchdog
        self._descriptor, self._inode = descriptor, os.fstat(descriptor).st_ino
        self.server: object = self  # Until the server has said who it is.
        self.used_since: int | None = watchdog.ticks
        self.cut_for: Exception | None = None

    def __enter__(self) -> None:
        self.used_since = self._watchdog.ticks

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.used_since = None
        if self.cut_for and isinstance(error, sa.exc.DBAPIError):
            error.orig = self.cut_for  # The driver says that the server hung up.

    def is_open(self) -> bool:
        with suppress(OSError):
            return os.fstat(self._descriptor).st_ino == self._inode
        return False

    def cut(self, reason: Exception) -> None:
        self.cut_for = reason
        with suppress(OSError):
            copy = os.dup(self._descriptor)
            # The driver may just have closed it, and its number may now be another file's.
            if os.fstat(copy).st_ino != self._inode:
                os.close(copy)
                return
            with socket.socket(fileno=copy) as sock:
                sock.shutdown(socket.SHUT_RDWR)


class Watchdog:
    """Opens an engine's connections, and watches them in a thread while any is open.

    A server counts as silent after twice the driver's `connect_timeout`. SQLite is not watched.
    """

    def __init__(self, engine: sa.Engine, limit_s: float = LIMIT_S) -> None:
        self.ticks = 0
        self._limit_s = limit_s
        self._dialect = engine.dialect
        self._options: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._watches: set[_Watch] = set()
        # The tick at which each server last answered a new connection.
        self._heard: dict[object, int] = {}
        self._watcher = self._asker = threading.Thread()
        self._timed_out = False
        self._opened = 0
        self._trying = threading.Lock()
        if engine.name in _IDENTITY:
            sa.event.listen(engine, "do_connect", self._on_connect)

    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        """Use another limit than LIMIT_S for a while, in all threads."""
        usual, self._limit_s = self._limit_s, seconds
        try:
            yield
        finally:
            self._limit_s = usual

    @property
    def _timeout_s(self) -> int:
        return max(int(float(self._options["connect_timeout"])), 1)

    def _on_connect(self, _dialect: object, record: Any, _args: object, options: Any) -> Any:
        self._options = self._options or dict(options)
        connection, record.info[_Watch] = self._connect()
        return connection

    def _connect(self) -> tuple[Any, _Watch]:
        """Open a connection. After a time-out only one thread tries, so calls do not pile up."""
        alone, opened_before = self._timed_out, self._opened
        if alone and not self._trying.acquire(blocking=False):
            raise self._no_answer()
        try:
            opened = self._open()
            self._timed_out, self._opened = False, self._opened + 1
            return opened
        except self._dialect.loaded_dbapi.Error as error:
            timed_out = bool(_TIMED_OUT.search(str(error)))
            # If another has succeeded meanwhile, the address now leads to a server that answers.
            self._timed_out = timed_out and self._opened == opened_before
            if timed_out:
                raise self._no_answer(f"\n{error}") from None
            raise
        finally:
            if alone:
                self._trying.release()

    def _no_answer(self, details: str = "") -> Exception:
        error: Exception = self._dialect.loaded_dbapi.OperationalError(
            f"connecting timed out: it did not answer within {self._timeout_s} s{details}"
        )
        return error

    def _open(self) -> tuple[Any, _Watch]:
        connection, descriptor = self._shake_hands()
        watch = _Watch(self, descriptor)
        with self._lock:
            self._watches.add(watch)
            if not self._watcher.is_alive():
                self._watcher = threading.Thread(target=self._watch, name="watchdog", daemon=True)
                self._watcher.start()
        try:
            cursor = connection.cursor()
            cursor.execute(_IDENTITY[self._dialect.name])
            server = tuple(cursor.fetchone())
            connection.rollback()
        except self._dialect.loaded_dbapi.Error:
            with suppress(self._dialect.loaded_dbapi.Error):
                connection.close()
            if watch.cut_for:
                raise self._no_answer() from None
            raise
        watch.server, self._heard[server] = server, self.ticks
        return connection, watch

    def _shake_hands(self) -> tuple[Any, int]:
        """Return a new connection of the driver's, and its socket's descriptor."""
        options = self._options
        if self._dialect.driver == "pymysql":
            from accelyard.store import pymysql_connection  # Other databases need no PyMySQL.

            return pymysql_connection.connect(options, self._timeout_s)
        connection: Any = self._dialect.connect(**options)
        if self._dialect.name == "postgresql":
            self._options = _trying_first(options, connection.info.host, connection.info.port)
        return connection, connection.fileno()

    def _watch(self) -> None:
        tick_s = self._timeout_s / _TICKS_TO_CONNECT
        while True:
            time.sleep(tick_s)
            self.ticks += 1
            with self._lock:
                self._watches = {watch for watch in self._watches if watch.is_open()}
                if not (watches := list(self._watches)):
                    self._watcher = threading.Thread()
                    return
            for watch in watches:
                if (since := watch.used_since) is not None and not watch.cut_for:
                    self._judge(watch, since, watches, tick_s)

    def _judge(self, watch: _Watch, since: int, watches: list[_Watch], tick_s: float) -> None:
        quiet = self.ticks - max(since, self._heard.get(watch.server, 0))
        if quiet >= _SILENT_AFTER_TICKS:
            for other in watches:  # The idle ones too, or each would cost a call the same wait.
                if other.server == watch.server:
                    other.cut(Silent(f"it has not answered for {2 * self._timeout_s} s"))
        elif (self.ticks - since) * tick_s > self._limit_s:
            watch.cut(TooSlow(f"it has not finished a call in {self._limit_s:g} s"))
        elif quiet >= _ASK_AFTER_TICKS and not self._asker.is_alive():
            self._asker = threading.Thread(target=self._ask, name="watchdog's call", daemon=True)
            self._asker.start()

    def _ask(self) -> None:
        """Open a connection, which notes the server that answers it."""
        try:
            with closing(self._connect()[0]):
                pass
        except self._dialect.loaded_dbapi.Error as error:
            if _TURNED_AWAY.search(str(error)):  # Only a server that is alive says so.
                self._heard = dict.fromkeys(list(self._heard), self.ticks)


def _trying_first(libpq: dict[str, Any], host: str, port: int) -> dict[str, Any]:
    """Return libpq's parameters, with this one first if they list several hosts.

    Otherwise each new connection would wait for a silent host that is listed before it.
    """
    hosts, ports = str(libpq.get("host", "")).split(","), str(libpq.get("port", "")).split(",")
    if len(hosts) == 1 or "hostaddr" in libpq:
        return libpq
    if len(ports) == 1:
        return libpq | {"host": ",".join(sorted(hosts, key=lambda name: name != host))}
    reached = ((host, str(port)), (host, ""))
    ordered = sorted(zip(hosts, ports, strict=True), key=lambda pair: pair not in reached)
    return libpq | {
        "host": ",".join(name for name, _ in ordered),
        "port": ",".join(number for _, number in ordered),
    }
