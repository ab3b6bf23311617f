"""Wait for connections in many threads at once, so that a request needs no hand-over.

Every thread waits on the same epoll, and the kernel gives a connection that has something to read
to one of them. That thread runs the connection's coroutine. Most reach their end without ever
yielding. One that yields, because it must wait, goes on as a task of the event loop. A connection
between two requests has neither a thread nor a task.
"""

import asyncio
import errno
import logging
import os
import select
import socket
import ssl
import threading
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from contextvars import Context
from time import monotonic

import uvloop
from starlette.types import ASGIApp

from accelyard.server.httpd.connection import Connection
from accelyard.server.httpd.limits import Limits
from accelyard.server.httpd.stream import Stream

LOG = logging.getLogger(__name__)
# Threads are started as they are needed. The last one only passes requests to the event loop.
MAX_THREADS = 48
# How often the connections' deadlines are checked.
SWEEP_S = 1
# How long running requests have to end, once the server is told to stop.
GRACE_S = 5
# A socket is given to one thread, and then to no other until that one hands it back.
_ONCE = select.EPOLLIN | select.EPOLLONESHOT
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Server:
    def __init__(
        self,
        app: ASGIApp,
        tls: ssl.SSLContext | None,
        limits: Limits,
        end_waits: Callable[[], None],
    ) -> None:
        """`end_waits` is called on the event loop when the server stops, to end the long polls."""
        # Whether `loop` exists and runs.
        self.started = False
        self._app = app
        self._tls = tls
        self._limits = limits
        self._end_waits = end_waits
        self._should_exit = False
        self._woken = asyncio.Event()
        self._stopping = threading.Event()
        self._listeners: dict[int, socket.socket] = {}
        self._accepting = threading.Lock()
        self._connections: dict[int, Connection] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._threads: list[threading.Thread] = []
        self._idle_threads = 0
        self._counting = threading.Lock()

    @property
    def should_exit(self) -> bool:
        """Set this, from any thread or from a signal's handler, to make `run` return."""
        return self._should_exit

    @should_exit.setter
    def should_exit(self, value: bool) -> None:
        self._should_exit = value
        if self.started:
            with suppress(RuntimeError):  # The loop has just closed.
                self.loop.call_soon_threadsafe(self._woken.set)

    def run(self, sockets: Sequence[socket.socket]) -> None:
        """Serve on the listening sockets until told to stop, and close them."""
        self._epoll, ended = select.epoll(), os.eventfd(0)
        self._epoll.register(ended, select.EPOLLIN)
        for sock in sockets:
            sock.setblocking(False)
            self._listeners[sock.fileno()] = sock
            self._epoll.register(sock, _ONCE)
        try:
            uvloop.run(self._run_loop())
        finally:
            self.started = False
            self._limits.drop_all(but_running=False)
            os.eventfd_write(ended, 1)  # It is never read, so it wakes every thread.
            deadline = monotonic() + 1  # A thread that is stuck in a handler is left behind.
            for thread in self._threads:
                thread.join(max(deadline - monotonic(), 0))
            self._epoll.close()
            os.close(ended)

    async def _run_loop(self) -> None:
        self.loop, self.started = asyncio.get_running_loop(), True
        with self._counting:
            self._add_thread()
        while not self._should_exit:
            with suppress(TimeoutError):
                async with asyncio.timeout(SWEEP_S):
                    await self._woken.wait()
            self._limits.drop_overdue()
        self._stopping.set()
        with self._accepting:
            while self._listeners:
                _, listener = self._listeners.popitem()
                self._epoll.unregister(listener)
                listener.close()
        self._end_waits()
        deadline = monotonic() + GRACE_S
        while self._connections and monotonic() < deadline:
            self._limits.drop_all(but_running=True)
            await asyncio.sleep(0.01)

    def _add_thread(self) -> bool:
        if len(self._threads) >= MAX_THREADS:
            return False
        thread = threading.Thread(target=self._work, name="http", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # The system allows no more.
            return False
        self._threads.append(thread)
        self._idle_threads += 1
        return True

    def _work(self) -> None:
        while self.started:
            ((fd, _),) = self._epoll.poll(maxevents=1)
            if not (connection := self._connections.get(fd)):
                self._accept(fd)
                continue
            with self._counting:
                self._idle_threads -= 1
                may_block = self._idle_threads > 0 or self._add_thread()
            serving, context = self._serve(connection), Context()
            with suppress(StopIteration):
                if may_block:
                    context.run(serving.send, None)
                self._pass_to_loop(serving, context)
            with self._counting:
                self._idle_threads += 1

    def _pass_to_loop(self, serving: Coroutine[None, None, None], context: Context) -> None:
        def go_on() -> None:
            self._tasks.add(task := self.loop.create_task(serving, context=context))
            task.add_done_callback(self._tasks.discard)

        try:
            self.loop.call_soon_threadsafe(go_on)
        except RuntimeError:  # The server has stopped.
            context.run(serving.close)

    async def _serve(self, connection: Connection) -> None:
        stream, stays_open = connection.stream, False
        try:
            stays_open = await connection.serve()
        except OSError as error:
            LOG.debug("The connection from %s has failed: %s", stream.peer[0], error)
        except Exception:
            LOG.exception("The connection from %s has failed.", stream.peer[0])
        finally:
            stream.stop_watching()
            if stays_open and self.started:
                self._epoll.modify(stream.fd, _ONCE)
            else:
                del self._connections[stream.fd]
                stream.end_tls()
                self._limits.close(stream)

    def _accept(self, fd: int) -> None:
        with self._accepting:
            if not (listener := self._listeners.get(fd)):
                return
            try:
                self._open(*listener.accept())
            except OSError as error:  # Most mean that the client has already gone.
                if error.errno in _EXHAUSTED:
                    LOG.error("No connection can be accepted: %s", error.strerror)
                    self.loop.call_soon_threadsafe(self.loop.call_later, 1, self._listen_again, fd)
                    return
            self._epoll.modify(fd, _ONCE)

    def _listen_again(self, fd: int) -> None:
        if fd in self._listeners:
            self._epoll.modify(fd, _ONCE)

    def _open(self, sock: socket.socket, peer: tuple[str, int]) -> None:
        stream = Stream(sock, peer[:2], self._tls)
        connection = Connection(stream, self._app, self._limits, self._stopping)
        self._connections[stream.fd] = connection
        # One that is turned away is told at once, whether or not it has sent anything.
        self._epoll.register(stream.fd, _ONCE | (0 if connection.is_admitted else select.EPOLLOUT))
