"""Threads for one kind of request, with a queue that has an end."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar, TypeVarTuple

from accelyard.model.errors import Unavailable

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Overloaded(Unavailable):
    """Nothing was done, so the call may be repeated."""

    code = "overloaded"


class Lane:
    def __init__(self, name: str, threads: int, room: int) -> None:
        self._pool = ThreadPoolExecutor(threads, name)
        self._room = room

    async def run(self, work: Callable[[*Args], T], *args: *Args) -> T:
        if not self._room:
            raise Overloaded("The server has too many requests waiting; try again.")
        self._room -= 1
        try:
            loop, context = asyncio.get_running_loop(), copy_context()
            return await loop.run_in_executor(self._pool, lambda: context.run(work, *args))
        finally:
            self._room += 1

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
