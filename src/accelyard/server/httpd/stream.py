"""A client's socket, with or without TLS. Whatever must wait for it does so on the event loop."""

import asyncio
import math
import select
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TypeVar

from accelyard.web import event_loop

T = TypeVar("T")
# Many clients send a head and its body in two packets. A thread waits this long for the second.
PATIENCE_MS = 3
# A client must take some of its answer within this time.
WRITE_S = 120
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Stream:
    def __init__(self, sock: socket.socket, peer: tuple[str, int], tls: ssl.SSLContext | None):
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.fd = sock.fileno()
        self.peer = peer
        self.local: tuple[str, int] = sock.getsockname()[:2]
        self.scheme = "https" if tls else "http"
        # When it is dropped, unless this is moved by then.
        self.deadline = math.inf
        self._tls = tls and tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        self._socket = self._tls or sock
        # Ends the event loop's watch on the socket, if there is one.
        self._unwatch: Callable[[int], object] | None = None

    @property
    def has_pending(self) -> bool:
        """Whether TLS has decrypted bytes that have not been read. The kernel cannot tell."""
        return bool(self._tls and self._tls.pending())

    async def shake_hands(self) -> None:
        if self._tls:
            # After a restart many clients give up while they wait, and a handshake is costly.
            (poll := select.poll()).register(self.fd, select.POLLRDHUP)
            if poll.poll(0):
                raise ConnectionAbortedError("The client left before the handshake.")
            await self._when_ready(self._tls.do_handshake)

    def read_at_once(self, size: int) -> bytes | None:
        """Read as `read` does, but return None rather than wait for more than a moment."""
        try:
            return self._socket.recv(size)
        except _NOT_READY:
            (poll := select.poll()).register(self.fd, select.POLLIN)
        if not event_loop.is_here() and poll.poll(PATIENCE_MS):
            with suppress(*_NOT_READY):
                return self._socket.recv(size)
        return None

    async def read(self, size: int) -> bytes:
        """Return up to `size` bytes, or none if the connection has ended."""
        await event_loop.take_turn()  # A client that never pauses must hold up nobody.
        try:
            return await self._when_ready(lambda: self._socket.recv(size))
        except OSError:
            return b""

    async def write(self, data: bytes) -> None:
        left, deadline = memoryview(data), self.deadline
        while left:
            try:
                left = left[self._socket.send(left) :]
            except _NOT_READY as error:
                self.deadline = monotonic() + WRITE_S
                await self._wait(to_write=not isinstance(error, ssl.SSLWantReadError))
                self.deadline = deadline

    def end_writing(self) -> None:
        """Tell the client that no more will come. TLS says that only when it closes."""
        if not self._tls:
            self._socket.shutdown(socket.SHUT_WR)

    def drop(self) -> None:
        """Cut the connection, from any thread. Whoever waits for it wakes, and closes it."""
        with suppress(OSError):  # An SSLSocket's own method would also switch TLS off.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def end_tls(self) -> None:
        """Send TLS's last message. The answer is not awaited, as an idle client never gives it."""
        if self._tls:
            with suppress(OSError, ValueError):
                self._tls.unwrap()

    def close(self) -> None:
        self._socket.close()

    def stop_watching(self) -> None:
        """Take the socket from the event loop, where a cancelled read may have left it."""
        if self._unwatch:
            self._unwatch(self.fd)
            self._unwatch = None

    async def _when_ready(self, call: Callable[[], T]) -> T:
        while True:
            try:
                return call()
            except _NOT_READY as error:
                await self._wait(to_write=isinstance(error, ssl.SSLWantWriteError))

    async def _wait(self, *, to_write: bool) -> None:
        await event_loop.enter()
        self.stop_watching()
        loop, ready = asyncio.get_running_loop(), asyncio.Event()

        def on_ready() -> None:
            self.stop_watching()  # If the wait was cancelled, the loop would call this for ever.
            ready.set()

        (loop.add_writer if to_write else loop.add_reader)(self.fd, on_ready)
        self._unwatch = loop.remove_writer if to_write else loop.remove_reader
        await ready.wait()
