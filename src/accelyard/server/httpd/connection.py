"""Answer the requests of one connection, in order."""

import logging
import threading
from time import monotonic

import msgspec
from starlette.types import ASGIApp

from accelyard.server.httpd.exchange import Exchange, head
from accelyard.server.httpd.limits import Limits
from accelyard.server.httpd.parser import MAX_HEAD, Parser, Refusal
from accelyard.server.httpd.stream import Stream

LOG = logging.getLogger(__name__)
# A request that has not arrived after so many reads is left to the event loop.
READS_AT_ONCE = 4
# A client that is still sending would lose its answer to a reset, so it gets this long to end.
LINGER_S = 5
FULL = Refusal(503, "unavailable", "The server has all the connections that it takes.")
FAILED = Refusal(500, "error", "Something went wrong; see the server's log.")


class Connection:
    def __init__(
        self, stream: Stream, app: ASGIApp, limits: Limits, stopping: threading.Event
    ) -> None:
        self.stream = stream
        self.is_admitted = limits.admit(stream)
        self._app = app
        self._limits = limits
        self._stopping = stopping
        self._parser = Parser()
        self._is_new = True

    async def serve(self) -> bool:
        """Answer all that the client has begun to send. Return whether it may send more."""
        if self._is_new:
            self._is_new = False
            await self.stream.shake_hands()
            if not self.is_admitted:
                await self._close(FULL)
                return False
            if self.stream.scheme == "https":  # The first request is still on its way.
                return True
        self._read_at_once()
        while await self._answer_next():
            if not (self._parser.has_more or self.stream.has_pending):
                return True
        return False

    def _read_at_once(self) -> None:
        parser = self._parser
        for _ in range(READS_AT_ONCE):
            if (data := self.stream.read_at_once(parser.room)) is None:
                return
            parser.feed(data)
            first = parser.requests[0] if parser.requests else None
            if parser.has_ended or (first and (first.is_whole or first.expects_continue)):
                return

    async def _answer_next(self) -> bool:
        """Wait for a request and answer it. Return whether the connection stays open."""
        parser, stream = self._parser, self.stream
        while not (parser.requests or parser.has_ended):
            await self._read_stalled()
        if not parser.requests:
            if parser.refusal:
                await self._close(parser.refusal)
            return False
        if not self._limits.begin_request(stream):
            return False
        exchange = Exchange(stream, parser, self._stopping)
        request = exchange.request
        try:
            await self._app(exchange.scope(), exchange.receive, exchange.send)
        except Exception:
            if not exchange.is_cut:
                LOG.exception("An answer could not be sent.")
        if not exchange.has_answered:
            if not exchange.has_begun_answer:
                await self._close(parser.refusal if exchange.is_cut else FAILED)
            return False
        if not request.keep_alive:
            if parser.has_ended or not request.is_whole or len(parser.requests) > 1:
                await self._close(None)
            return False
        while not (request.is_whole or parser.has_ended):  # The answer came before the body.
            request.body.clear()
            await self._read_stalled()
        if not request.is_whole:
            return False
        parser.requests.popleft()
        self._limits.keep_alive(stream)
        return True

    async def _read_stalled(self) -> None:
        self._limits.stall(self.stream)
        self._parser.feed(await self.stream.read(self._parser.room))

    async def _close(self, refusal: Refusal | None) -> None:
        """Send the refusal, and discard what the client still sends."""
        if refusal:
            error = {"code": refusal.code, "message": refusal.message}
            body = msgspec.json.encode({"error": error})
            headers = {b"content-type": b"application/json", b"content-length": b"%d" % len(body)}
            await self.stream.write(head(refusal.status, headers.items(), keep_alive=False) + body)
        self.stream.end_writing()
        self._limits.stall(self.stream)
        self.stream.deadline = monotonic() + LINGER_S
        while await self.stream.read(MAX_HEAD):
            pass
