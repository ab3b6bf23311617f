"""Limit how many calls of one kind run at once, and how many wait for their turn."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from queue import SimpleQueue
from typing import TypeVar, TypeVarTuple

from accelyard.model.errors import Overloaded
from accelyard.web import event_loop

T = TypeVar("T")
Args = TypeVarTuple("Args")


class BoundedExecutor:
    """Runs `threads` calls at once, and refuses more once `max_pending` are running or waiting."""

    def __init__(self, name: str, *, threads: int, max_pending: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, name)
        self._max_pending = max_pending
        self._pending = 0
        self._counting = threading.Lock()
        self._is_closed = False
        # This is a semaphore. Python's own is not written in C, and costs several times as much.
        self._turns = SimpleQueue[None]()
        for _ in range(threads):
            self._turns.put(None)

    async def run(self, work: Callable[[*Args], T], *args: *Args) -> T:
        """Run `work` in this thread, or in one of the pool's if this is the event loop's."""

        def in_turn() -> T:
            self._turns.get()
            try:
                if self._is_closed:
                    raise Overloaded("The server is stopping; try again.")
                return work(*args)
            finally:
                self._turns.put(None)

        with self._counting:
            if self._pending >= self._max_pending:
                raise Overloaded("The server has too many requests waiting; try again.")
            self._pending += 1
        try:
            if not event_loop.is_here():
                return in_turn()
            loop, context = asyncio.get_running_loop(), copy_context()
            return await loop.run_in_executor(self._pool, lambda: context.run(in_turn))
        finally:
            with self._counting:
                self._pending -= 1

    def close(self) -> None:
        """Refuse the calls that are waiting, and wait for those that are running."""
        self._is_closed = True
        self._pool.shutdown(cancel_futures=True)
        for turn in [self._turns.get() for _ in range(self.threads)]:
            self._turns.put(turn)
