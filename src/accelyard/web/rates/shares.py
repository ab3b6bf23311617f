"""Let a caller have only some of a pool's threads. Their other calls wait in turn, with none."""

import asyncio
import threading
from collections import deque
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field

from accelyard.web import event_loop


@dataclass
class _Share:
    running: int = 0
    waiting: deque[Future[None]] = field(default_factory=deque)


class Shares:
    def __init__(self) -> None:
        # Only those who have a call running are here.
        self._shares: dict[Hashable, _Share] = {}
        self._lock = threading.Lock()

    async def take(self, key: Hashable, threads: int, max_waiting: int) -> bool:
        """Wait until fewer than `threads` of the key's calls run. Return False if too many wait."""
        with self._lock:
            share = self._shares.setdefault(key, _Share())
            if share.running < threads:
                share.running += 1
                return True
            if len(share.waiting) >= max_waiting:
                return False
            share.waiting.append(turn := Future[None]())
        try:
            await event_loop.enter()
            await asyncio.wrap_future(turn)
        except BaseException:
            if not turn.cancel():  # Its turn had just come.
                self.give_back(key)
            raise
        return True

    def give_back(self, key: Hashable) -> None:
        with self._lock:
            share = self._shares[key]
            while share.waiting:
                if (turn := share.waiting.popleft()).set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            share.running -= 1
            if not share.running:
                del self._shares[key]
