"""One request and its answer, as an ASGI application sees them."""

import asyncio
import math
import re
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from time import monotonic
from urllib.parse import unquote

from starlette.types import Message, Scope

from accelyard.api.app import BODY_HAS_ARRIVED, BODY_S
from accelyard.server.httpd.parser import Parser
from accelyard.server.httpd.stream import Stream
from accelyard.web import event_loop

# A body must grow by this much in each period. The API's own limit comes first, with a message.
MIN_BODY_PROGRESS = 64 << 10
BODY_PERIOD_S = BODY_S + 10
# From this version on, an application learns from `send` that the client has gone.
_ASGI = {"version": "3.0", "spec_version": "2.4"}
_STATUS_LINES = {code.value: f"HTTP/1.1 {code.value} {code.phrase}".encode() for code in HTTPStatus}
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class Exchange:
    """Serves the first of the parser's requests."""

    def __init__(self, stream: Stream, parser: Parser, stopping: threading.Event) -> None:
        self.request = parser.requests[0]
        self.has_begun_answer = False
        self.has_answered = False
        # Nothing more can be sent.
        self.is_cut = False
        self._stream = stream
        self._parser = parser
        self._stopping = stopping
        self._has_given_body = False
        self._body_due = 0
        self._head = b""
        self._is_chunked = False
        self._has_no_body = False
        # What is still to be sent of an answer that has stated its length.
        self._bytes_due: int | None = None

    def scope(self) -> Scope:
        request = self.request
        return {
            "type": "http",
            "asgi": _ASGI,
            "http_version": request.version,
            "method": request.method,
            "scheme": self._stream.scheme,
            "path": unquote(request.path.decode()),
            "raw_path": request.path,
            "query_string": request.query,
            "headers": request.headers,
            "client": self._stream.peer,
            "server": self._stream.local,
            BODY_HAS_ARRIVED: request.is_whole,
        }

    async def receive(self) -> Message:
        """Give the next part of the body. After the last, wait for the client to leave."""
        request, parser = self.request, self._parser
        if self._has_given_body:
            while not (parser.has_ended or len(parser.requests) > 1):
                parser.feed(await self._stream.read(parser.room))
            if len(parser.requests) > 1:  # It has sent another request, which is left to wait.
                await event_loop.enter()
                await asyncio.Event().wait()
            return {"type": "http.disconnect"}
        while not (request.body or request.is_whole):
            if parser.has_ended:
                self.is_cut = True
                return {"type": "http.disconnect"}
            await self._read_body()
        if request.is_whole:
            self._stream.deadline = math.inf
        body, self._has_given_body = bytes(request.body), request.is_whole
        request.body.clear()
        self._body_due -= len(body)
        return {"type": "http.request", "body": body, "more_body": not request.is_whole}

    async def send(self, message: Message) -> None:
        """Send part of the answer. The head is kept back, to share a packet with the body."""
        if message["type"] == "http.response.start":
            self._head = self._make_head(message["status"], list(message.get("headers", ())))
            return
        has_more = message.get("more_body", False)
        data, self._head = self._head + self._framed(message.get("body", b""), has_more), b""
        if not self.is_cut:
            self.has_begun_answer = True
            try:
                await self._stream.write(data)
                self.has_answered = not has_more
            except OSError:
                self.is_cut = True
        if self.is_cut and has_more:
            raise ConnectionError("The client has gone.")

    async def _read_body(self) -> None:
        if self.request.expects_continue:
            self.request.expects_continue = False
            with suppress(OSError):  # The read will find that too.
                await self._stream.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._body_due <= 0:
            self._body_due, self._stream.deadline = MIN_BODY_PROGRESS, monotonic() + BODY_PERIOD_S
        self._parser.feed(await self._stream.read(self._parser.room))

    def _make_head(self, status: int, headers: list[tuple[bytes, bytes]]) -> bytes:
        request, parser = self.request, self._parser
        length = next((value for name, value in headers if name.lower() == b"content-length"), None)
        self._has_no_body = request.method == "HEAD" or status in (204, 304)
        self._bytes_due = None if length is None else int(length)
        self._is_chunked = not (length or self._has_no_body) and request.version == "1.1"
        if self._is_chunked:
            headers.append((b"transfer-encoding", b"chunked"))
        is_last = parser.has_ended and not parser.refusal and len(parser.requests) == 1
        # Whether a body that was never asked for will follow, nobody can tell.
        is_in_doubt = request.expects_continue and not request.is_whole
        if is_last or is_in_doubt or self._stopping.is_set():
            request.keep_alive = False
        return head(status, headers, keep_alive=request.keep_alive)

    def _framed(self, body: bytes, has_more: bool) -> bytes:
        if self._has_no_body:
            return b""
        if self._is_chunked:
            chunk = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            return chunk if has_more else chunk + b"0\r\n\r\n"
        if self._bytes_due is not None:
            self._bytes_due -= len(body)
            if self._bytes_due < 0 or (self._bytes_due and not has_more):
                raise ValueError("An answer is not of the length that it states.")
        return body


def head(status: int, headers: Iterable[tuple[bytes, bytes]], *, keep_alive: bool) -> bytes:
    lines = [_STATUS_LINES[status], _date(int(time.time())), *map(b": ".join, headers)]
    if _CONTROL.search(b"".join(lines)):
        raise ValueError("A header of an answer has a control character in it.")
    return b"\r\n".join(lines) + (b"\r\n\r\n" if keep_alive else b"\r\nconnection: close\r\n\r\n")


@lru_cache(1)
def _date(second: int) -> bytes:
    return f"date: {formatdate(second, usegmt=True)}".encode()
