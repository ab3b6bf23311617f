"""Limit each Unix user's calls on the local socket, so that one cannot starve the rest."""

import threading
import time
from collections import Counter
from collections.abc import Hashable

from cachetools import TTLCache

MAX_CONNECTIONS = 64
MAX_IN_ALL = 768
# Once only this many connections are left, they are kept for users who have few.
KEPT_FOR_OTHERS, FEW = 256, 2
CALLS_A_SECOND, BURST = 20, 200


class UserLimits:
    def __init__(self) -> None:
        self._open: Counter[Hashable] = Counter()
        # How many calls each user had left, and when. One who is forgotten has them all again.
        self._left: TTLCache[Hashable, tuple[float, float]] = TTLCache(
            65536, BURST / CALLS_A_SECOND
        )
        self._lock = threading.Lock()

    def enter(self, user: Hashable) -> str | None:
        """Count a new connection, or return why it is refused."""
        with self._lock:
            now, room = time.monotonic(), MAX_IN_ALL - self._open.total()
            most = MAX_CONNECTIONS if room > KEPT_FOR_OTHERS else FEW
            if self._open[user] >= most or not room:
                return f"You have {self._open[user]} calls to the agent under way, which is all."
            left, at = self._left.get(user, (BURST, now))
            if (left := min(BURST, left + (now - at) * CALLS_A_SECOND)) < 1:
                return f"Each user may call the agent {CALLS_A_SECOND} times a second."
            self._left[user] = left - 1, now
            self._open[user] += 1
            return None

    def leave(self, user: Hashable) -> None:
        with self._lock:
            self._open -= Counter([user])
