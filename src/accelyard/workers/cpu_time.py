"""Tell the CPU time that a thread spends on its own caller from what it spends for all callers."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Spent(threading.local):
    for_everybody_s = 0.0


_SPENT = _Spent()


def own_s() -> float:
    """Like `time.thread_time`, but it does not count what was done `for_everybody`."""
    return time.thread_time() - _SPENT.for_everybody_s


@contextmanager
def for_everybody() -> Iterator[None]:
    """Mark work that falls to whoever asks first, such as filling a cache."""
    began = own_s()
    try:
        yield
    finally:
        _SPENT.for_everybody_s += own_s() - began
