"""Slow down the guessing of passwords. Each replica counts for itself, over all its workers."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from accelyard.model.errors import AccelyardError, Unauthenticated
from accelyard.workers.memory import Rows, SharedMemory

MAX_FAILURES = 10
FORGOTTEN_AFTER_S = 300
# A key has one of a group's places. If all are taken, it takes the one with the fewest failures.
_GROUPS, _PLACES = 4096, 8
# A place has three numbers.
_KEY, _FAILURES, _UNTIL, _WIDTH = range(4)


class TooManyFailures(AccelyardError):
    code = "too_many_failures"


class Attempts:
    def __init__(self, memory: SharedMemory) -> None:
        self._rows = Rows(memory, _GROUPS * _PLACES * _WIDTH)

    @contextmanager
    def counted(self, who: Hashable) -> Iterator[None]:
        """Count one attempt by `who`, or refuse it if they have failed too often.

        An attempt counts as a failure until it ends otherwise, so many at once gain nothing.
        """
        key = hash(who) % 2**53  # A float holds it exactly.
        self._require_fewer(key, MAX_FAILURES)
        self._count(key, 1)
        refused = False
        try:
            self._require_fewer(key, MAX_FAILURES + 1)  # Another may have begun meanwhile.
            yield
        except Unauthenticated:
            refused = True
            raise
        finally:
            if not refused:
                self._count(key, -1)

    def _require_fewer(self, key: int, limit: int) -> None:
        places = ((row, at) for row in self._rows.every for at in _places(key))
        if sum(_failures(row, at) for row, at in places if row[at + _KEY] == key) >= limit:
            raise TooManyFailures(
                f"That has failed {MAX_FAILURES} times. "
                f"Try again in {FORGOTTEN_AFTER_S // 60} minutes."
            )

    def _count(self, key: int, change: int) -> None:
        row = self._rows.own
        with self._rows.lock:
            at = min(_places(key), key=lambda at: (row[at + _KEY] != key, _failures(row, at)))
            earlier = _failures(row, at) if row[at + _KEY] == key else 0
            row[at + _FAILURES] = max(earlier + change, 0)
            row[at + _KEY], row[at + _UNTIL] = key, time.monotonic() + FORGOTTEN_AFTER_S


def _places(key: int) -> range:
    first = key % _GROUPS * _PLACES * _WIDTH
    return range(first, first + _PLACES * _WIDTH, _WIDTH)


def _failures(row: "memoryview[float]", at: int) -> float:
    return row[at + _FAILURES] if time.monotonic() < row[at + _UNTIL] else 0
