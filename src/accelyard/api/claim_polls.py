"""Keep clients' long polls waiting, without a thread each, until their claim changes."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from accelyard.model.errors import AccelyardError

# Another replica may change a claim, so the database is read this often, once for all the polls.
SCAN_S = 0.1
# The same, while every poll is for a claim that has its cards.
SLOW_SCAN_S = 1
# With very many polls, the scans rest so many times as long as they take.
REST = 4


class _Poll(NamedTuple):
    claim_id: int
    version: str
    urgent: bool


class ClaimPolls:
    def __init__(self, versions: Callable[[Collection[int]], dict[int, str]]) -> None:
        self._versions = versions
        self._closed = False
        self._polls: dict[asyncio.Event, _Poll] = {}
        self._scanner: asyncio.Task[None] | None = None
        self._poked = asyncio.Event()

    async def wait(self, claim_id: int, version: str, seconds: float, *, urgent: bool) -> None:
        """Wait up to `seconds` for the claim to have another version."""
        if self._closed:
            return
        self._polls[changed := asyncio.Event()] = _Poll(claim_id, version, urgent)
        if self._scanner is None or self._scanner.done():
            self._scanner = asyncio.create_task(self._scan())
        self._poked.set()  # It may have changed since it was read.
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await changed.wait()
        finally:
            del self._polls[changed]

    def poke(self) -> None:
        """Look at once, because this replica has changed some claim. Any thread may call it."""
        if self._polls and self._scanner:
            with suppress(RuntimeError):  # The server has stopped.
                self._scanner.get_loop().call_soon_threadsafe(self._poked.set)

    def close(self) -> None:
        """End every wait. Call this from the event loop, when the server stops."""
        self._closed = True
        for changed in self._polls:
            changed.set()

    async def _scan(self) -> None:
        while self._polls:
            urgent = any(poll.urgent for poll in self._polls.values())
            with suppress(TimeoutError):
                async with asyncio.timeout(SCAN_S if urgent else SLOW_SCAN_S):
                    await self._poked.wait()
            self._poked.clear()
            polls = dict(self._polls)
            try:
                versions, cost = await asyncio.to_thread(self._read, polls.values())
            except AccelyardError:  # The database is unavailable, which it has logged already.
                await asyncio.sleep(1)
                continue
            for changed, poll in polls.items():
                if versions.get(poll.claim_id) != poll.version:
                    changed.set()
            await asyncio.sleep(REST * cost)

    def _read(self, polls: Collection[_Poll]) -> tuple[dict[int, str], float]:
        began = time.thread_time()
        return self._versions({poll.claim_id for poll in polls}), time.thread_time() - began
