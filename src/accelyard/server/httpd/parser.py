"""Turn a connection's bytes into requests, with httptools, and limit what they may take."""

import logging
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import httptools

LOG = logging.getLogger(__name__)
MAX_HEAD = 64 << 10
# Requests that are sent before the last one is answered. Each takes memory while it waits.
MAX_PIPELINED = 16


class Refusal(NamedTuple):
    """An answer that the server gives by itself, before it closes the connection."""

    status: int
    code: str
    message: str


MALFORMED = Refusal(400, "invalid", "The request is not valid HTTP.")
HEAD_TOO_LARGE = Refusal(
    431, "too_large", f"The URL and the headers may be at most {MAX_HEAD >> 10} KiB."
)


@dataclass(slots=True)
class Incoming:
    """A request whose head has arrived."""

    method: str
    path: bytes
    query: bytes
    version: str
    headers: list[tuple[bytes, bytes]]
    keep_alive: bool
    # The client sends the body only once it is asked to.
    expects_continue: bool
    # What has arrived of the body, and has not been taken yet.
    body: bytearray = field(default_factory=bytearray)
    is_whole: bool = False


class _TooMany(Exception):
    """Raised through httptools, to stop it."""


class Parser:
    def __init__(self) -> None:
        # Those that are still to be answered, the oldest first.
        self.requests: deque[Incoming] = deque()
        # Whether nothing more may be fed, and what the client is then told after its answers.
        self.has_ended = False
        self.refusal: Refusal | None = None
        # The bytes that httptools may still take of a head, or of a body's trailer.
        self.room = MAX_HEAD
        self._parser = httptools.HttpRequestParser(self)
        self._in_head = False
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._expects_continue = False

    @property
    def has_more(self) -> bool:
        """Whether anything has arrived that is still to be answered."""
        return bool(self.requests) or self._in_head or self.room < MAX_HEAD or self.has_ended

    def feed(self, data: bytes) -> None:
        """Take at most `room` bytes. None at all is the end of the connection."""
        self.room -= len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._stay_with_http(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            self.has_ended = True
            if not isinstance(error.__context__, _TooMany):
                LOG.warning("A request was not valid HTTP.")
                self.refusal = MALFORMED
        else:
            self.has_ended = not (data and self.room)
            self.refusal = None if self.room else HEAD_TOO_LARGE

    def _stay_with_http(self, rest: bytes) -> None:
        """Read a request again without its offer of HTTP/2, which makes httptools skip its body."""
        request = self.requests[-1]
        lines = [b":".join(header) for header in request.headers if header[0] != b"upgrade"]
        if len(lines) == len(request.headers):  # It is a CONNECT.
            self.has_ended = True
            return
        self.requests.pop()
        self._parser = httptools.HttpRequestParser(self)
        start = b"%b %b HTTP/%b" % (request.method.encode(), self._url, request.version.encode())
        self.feed(b"\r\n".join([start, *lines, b"", rest]))

    # httptools calls the rest.

    def on_message_begin(self) -> None:
        if len(self.requests) > MAX_PIPELINED:
            raise _TooMany
        self._in_head, self._url, self._headers, self._expects_continue = True, b"", [], False

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:  # A trailer must not pass for a header.
            name, value = name.lower(), value.rstrip(b" \t")
            self._headers.append((name, value))
            if name == b"expect":
                self._expects_continue = value.lower() == b"100-continue"

    def on_headers_complete(self) -> None:
        url, version = httptools.parse_url(self._url), self._parser.get_http_version()
        if not url.path.isascii():
            raise ValueError(url.path)
        self._in_head, self.room = False, MAX_HEAD
        self.requests.append(
            Incoming(
                method=self._parser.get_method().decode(),
                path=url.path,
                query=url.query or b"",
                version=version,
                headers=self._headers,
                keep_alive=version == "1.1" and self._parser.should_keep_alive(),
                expects_continue=self._expects_continue,
            )
        )

    def on_body(self, body: bytes) -> None:
        self.room = MAX_HEAD
        self.requests[-1].body += body

    def on_message_complete(self) -> None:
        self.room = MAX_HEAD
        self.requests[-1].is_whole = True
