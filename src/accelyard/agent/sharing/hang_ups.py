"""Break off a call to the server when the local client that waits for its answer has gone.

The server takes a waiter out of the queue when its connection closes. Were the agent to stay on the
line, the server would hand cards to a client that is no longer there.
"""

import os
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.connectionpool import HTTPConnectionPool, HTTPSConnectionPool

_WAITER: ContextVar[socket.socket | None] = ContextVar("waiter", default=None)


@contextmanager
def watching(waiter: socket.socket | None) -> Iterator[None]:
    """Have this thread's calls through `POOLS` raise an OSError once `waiter` is closed."""
    token = _WAITER.set(waiter)
    try:
        yield
    finally:
        _WAITER.reset(token)


def has_gone(waiter: socket.socket) -> bool:
    poll = select.poll()
    poll.register(waiter, select.POLLHUP)
    return bool(poll.poll(0))


class _Connection(HTTPConnection):
    def getresponse(self) -> Any:
        if not ((waiter := _WAITER.get()) and self.sock):
            return super().getresponse()
        # TLS makes a socket readable before any answer does, so a thread waits beside the read.
        ended = os.eventfd(0)
        watcher = threading.Thread(target=_watch, args=(waiter, ended, self.sock), daemon=True)
        watcher.start()
        try:
            return super().getresponse()
        finally:
            os.eventfd_write(ended, 1)
            watcher.join()
            os.close(ended)


def _watch(waiter: socket.socket, ended: int, upstream: socket.socket) -> None:
    poll = select.poll()
    poll.register(waiter, select.POLLHUP)
    poll.register(ended, select.POLLIN)
    if ended not in dict(poll.poll()):
        with suppress(OSError):
            # A TLS socket's own method would take away its state under the thread that reads.
            socket.socket.shutdown(upstream, socket.SHUT_RDWR)


class _TlsConnection(_Connection, HTTPSConnection):
    pass


class _Pool(HTTPConnectionPool):
    ConnectionCls = _Connection


class _TlsPool(HTTPSConnectionPool):
    ConnectionCls = _TlsConnection


POOLS = {"http": _Pool, "https": _TlsPool}
