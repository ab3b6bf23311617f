"""Lend open connections, at less cost than the engine's pool alone."""

import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa

from accelyard.store.batches.connection import BatchingConnection
from accelyard.store.watchdog import watched

T = TypeVar("T")

# A connection goes back to the pool after this long, so that the pool can still retire it.
KEPT_S = 2
# Far fewer than the pool has, so that a thread that waits for the pool is soon served.
MAX_KEPT = 4


class Connections:
    """Keeps the last few connections open, as taking one from the pool costs as much as a query."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        # Each with the time at which it is due back, the last used on the right.
        self._kept: deque[tuple[BatchingConnection, float]] = deque()

    def run(self, work: Callable[[BatchingConnection], T]) -> T:
        """Call `work` with a connection that no other thread has. It must leave no transaction."""
        conn, due_back = self._take()
        try:
            with watched(conn):
                return work(conn)
        finally:
            conn.forget()
            if conn.invalidated:
                conn.close()
                self.give_back()  # The pool has dropped its own, and these lead the same way.
            elif len(self._kept) < MAX_KEPT:
                self._kept.append((conn, due_back))
            else:
                conn.close()

    def give_back(self) -> None:
        """Return every kept connection to the pool."""
        while kept := self._pop():
            kept[0].close()

    def _take(self) -> tuple[BatchingConnection, float]:
        now = time.monotonic()
        while kept := self._pop():
            if now < kept[1]:
                return kept
            kept[0].close()
        return BatchingConnection(self._engine), now + KEPT_S

    def _pop(self) -> tuple[BatchingConnection, float] | None:
        try:
            return self._kept.pop()
        except IndexError:  # To look first would race with other threads.
            return None
