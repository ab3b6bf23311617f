"""Send a plain call on a connection that requests has set up, without its layers.

The layers of requests, urllib3 and http.client cost several times as much as the call itself.
"""

import gzip
import re
import ssl
import zlib
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

import httptools
import requests
import urllib3
from urllib3.connection import HTTPConnection

# For each service, as requests would keep.
MAX_IDLE = 10
_READ_SIZE = 64 << 10
_URL = re.compile(r"(https?://[^/?#]+)/?([^#]*)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class DirectSession(requests.Session):
    """A session that works out a service's TLS options and default headers once, not for each call.

    Only a call that is marked `direct` is sent that way. It has no cookies, and its body is text.
    Whatever a login plugin sends, or a proxy must carry, goes the usual way.
    """

    def __init__(self, like: requests.Session) -> None:
        super().__init__()
        self.adapters = like.adapters
        # A scheme and host -> its connections, or None if it is behind a proxy.
        self._origins: dict[str, _Origin | None] = {}

    def request(  # type: ignore[override]
        self, method: str, url: str, *, direct: bool = False, **given: Any
    ) -> requests.Response:
        parts = _URL.match(url) if direct else None
        if not (parts and (origin := self._origin(parts[1], given))):
            return super().request(method, url, **given)
        try:
            body = given.get("data", "").encode()
            answer = origin.call(method, parts[2], given["headers"], body, given["timeout"])
        except (ssl.SSLError, urllib3.exceptions.SSLError) as error:
            raise requests.exceptions.SSLError(error) from None
        except TimeoutError as error:
            raise requests.Timeout(error) from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise requests.ConnectionError(error) from None
        answer.url = url
        return answer

    def _origin(self, url: str, options: Mapping[str, Any]) -> "_Origin | None":
        if url not in self._origins:
            verify, cert = options.get("verify"), options.get("cert")
            found = self.merge_environment_settings(url, {}, False, verify, cert)
            example = self.prepare_request(requests.Request("GET", url))
            adapter = self.get_adapter(url)
            if requests.utils.select_proxy(url, found["proxies"]):
                self._origins[url] = None
            else:
                self._origins[url] = _Origin(adapter, example, found["verify"], found["cert"])
        return self._origins[url]


class _Origin:
    """The open connections to one service. Any thread may call it."""

    def __init__(
        self, adapter: Any, example: requests.PreparedRequest, verify: Any, cert: Any
    ) -> None:
        self._pool = adapter.get_connection_with_tls_context(example, verify, cert=cert)
        adapter.cert_verify(self._pool, str(example.url), verify, cert)
        host = urlsplit(str(example.url)).netloc.rpartition("@")[2]
        self._headers = {
            "host": host.removesuffix(f":{self._pool.ConnectionCls.default_port}"),
            **{name.lower(): str(value) for name, value in example.headers.items()},
            "accept-encoding": "gzip",
        }
        self._idle: deque[HTTPConnection] = deque()

    def call(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, timeout: float
    ) -> requests.Response:
        fields = self._headers | {name.lower(): value for name, value in headers.items()}
        if method != "GET":
            fields["content-length"] = str(len(body))
        start = f"{method} /{quote(target, safe='''%/?:@!$&'()*+,;=''')} HTTP/1.1"
        lines = [start, *map(": ".join, fields.items())]
        if _CONTROL.search("".join(lines)):
            raise requests.exceptions.InvalidHeader("A header has a control character in it.")
        connection = self._take(timeout)
        try:
            connection.sock.sendall("\r\n".join([*lines, "", ""]).encode() + body)
            reader = _Reader()
            while not reader.is_whole:
                reader.feed(connection.sock.recv(_READ_SIZE))
        except BaseException:
            connection.close()
            raise
        if reader.keeps_alive and len(self._idle) < MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.close()
        return reader.answer()

    def _take(self, timeout: float) -> HTTPConnection:
        with suppress(IndexError):  # To look first would race with other threads.
            while not (connection := self._idle.pop()).is_connected:
                connection.close()
            return connection
        new: HTTPConnection = self._pool._new_conn()  # It has the TLS and socket options.
        new.timeout = timeout
        new.connect()
        return new


class _Reader:
    """Turns a connection's bytes into one answer."""

    def __init__(self) -> None:
        self.is_whole = self.keeps_alive = False
        self._parser: Any = httptools.HttpResponseParser(self)
        self._status = 0
        self._headers: dict[str, str] = {}
        self._body: list[bytes] = []

    def feed(self, data: bytes) -> None:
        """Take the next bytes. None at all is the end of the connection."""
        if not data:
            if self._status < 200 or self._headers.keys() & {"content-length", "transfer-encoding"}:
                raise ConnectionError("The connection was closed before the answer's end.")
            self.is_whole = True
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            if not self.is_whole:
                raise ConnectionError("The answer is not valid HTTP.") from None
            self.keeps_alive = False  # Whatever follows must not pass for the next answer.

    def answer(self) -> requests.Response:
        body = b"".join(self._body)
        if body and self._headers.get("content-encoding", "").lower() == "gzip":
            try:
                body = gzip.decompress(body)
            except (OSError, EOFError, zlib.error):
                raise ConnectionError("The answer is not valid gzip.") from None
        answer = requests.Response()
        answer.status_code, answer._content, answer.encoding = self._status, body, "utf-8"
        answer.headers.update(self._headers)
        self._parser = None  # It refers back to this, which would keep the body in memory.
        return answer

    # httptools calls the rest.

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise ValueError("Only one answer is due.")
        self._headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        self.is_whole = self._status >= 200  # The real answer follows one that only informs.
        self.keeps_alive = self._parser.should_keep_alive()
