"""Numbers that all of a server's workers see. They must be made before the workers are forked.

The numbers need no shared lock, so a worker that is killed or stopped leaves them usable.
"""

import fcntl
import mmap
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path


def shared_numbers(size: int) -> "memoryview[float]":
    """Return so many zeros. A page of them takes memory only once it is used."""
    return memoryview(mmap.mmap(-1, 8 * size)).cast("d")


class SharedMemory:
    def __init__(self, workers: int = 1) -> None:
        self.workers = workers
        # Which of them this process is. Each sets it for itself.
        self.worker = 0


class Rows:
    """A row of numbers for each worker. Only it writes there, and its replacement after it."""

    def __init__(self, memory: SharedMemory, size: int) -> None:
        self._memory = memory
        self.every = [shared_numbers(size) for _ in range(memory.workers)]
        # It orders this worker's own threads.
        self.lock = threading.Lock()

    @property
    def own(self) -> "memoryview[float]":
        return self.every[self._memory.worker]

    def add(self, amounts: Mapping[int, float]) -> None:
        """Add to the numbers at these positions."""
        own = self.own
        with self.lock:
            for position, amount in amounts.items():
                own[position] += amount

    def totals(self) -> list[float]:
        return [sum(column) for column in zip(*self.every, strict=True)]


class SharedLock:
    """One thread of one worker holds it at a time. The kernel frees it if that worker dies."""

    def __init__(self) -> None:
        self._threads = threading.Lock()
        # Not every Python has `os.memfd_create`: conda's does not.
        self._file, path = tempfile.mkstemp()
        Path(path).unlink()

    def __enter__(self) -> None:
        self._threads.acquire()
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX)
        except BaseException:
            self._threads.release()
            raise

    def __exit__(self, *_: object) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN)
        self._threads.release()
