"""HTTP that stays on this machine: to the agent's socket, or to a server on loopback.

It needs no TLS, proxy or name service, and importing a library that has those would take longer
than the whole of `accelyard run`. HTTP/1.0 has no chunks, so an answer is simple to read.
"""

from __future__ import annotations

import socket
from contextlib import suppress

from accelyard.model.errors import Unavailable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from accelyard.client.login import Login

_CHUNK = 1 << 16


class LocalHttp:
    def __init__(self, url: str, address: str | tuple[str, int]) -> None:
        self.url = url
        self._address = address

    @classmethod
    def to(cls, login: Login) -> LocalHttp | None:
        """Return the way to the login's server, or None if that is not plainly on this machine."""
        if login.socket:
            return cls(login.url, login.socket)
        start, _, port = (url := login.url.removesuffix("/")).rpartition(":")
        is_local = start == "http://127.0.0.1" and port.isdecimal() and int(port) < 2**16
        return cls(url, ("127.0.0.1", int(port))) if is_local else None

    def exchange(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        data: bytes | None,
        timeout: tuple[float, float],
    ) -> tuple[int, bytes, str]:
        """Send a request to a quoted path, and return the answer's status, body and Retry-After."""
        if isinstance(self._address, str):
            family, host = socket.AF_UNIX, "localhost"
        else:
            family, host = socket.AF_INET, self.url.removeprefix("http://")
        fields = {"Host": host, "Content-Length": len(data or b""), **headers}
        lines = [f"{method} {path} HTTP/1.0", *(f"{k}: {v}" for k, v in fields.items()), "", ""]
        connection = socket.socket(family)
        try:
            connection.settimeout(timeout[0])
            connection.connect(self._address)
            connection.settimeout(timeout[1])
            # A refusal may come, and the connection end, before the request has been read.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.sendall("\r\n".join(lines).encode() + (data or b""))
            return _read(connection)
        finally:
            connection.close()

    def unreachable(self, error: BaseException) -> Unavailable:
        """Turn a failure to connect into an error that says what to try."""
        if isinstance(self._address, str):
            advice = "Is the agent running?"
        elif isinstance(error, ConnectionResetError):
            advice = "If the server uses TLS, as it does off loopback, begin the URL with https://."
        else:
            advice = "Is the server running?"
        return Unavailable(f"Cannot reach {self.url}: {error}. {advice}")


def _read(connection: socket.socket) -> tuple[int, bytes, str]:
    received = bytearray()
    while b"\r\n\r\n" not in received and (more := connection.recv(_CHUNK)):
        received += more
    head, ended, content = received.partition(b"\r\n\r\n")
    if not (ended and head.startswith(b"HTTP/1.")):
        raise ConnectionResetError("the connection ended without an answer")
    stated = _header(head, b"content-length")
    length = int(stated) if stated else None
    while (length is None or len(content) < length) and (more := connection.recv(_CHUNK)):
        content += more
    if len(content) < (length or 0):
        raise ConnectionAbortedError("the answer was cut short")
    return int(head[9:12]), bytes(content), _header(head, b"retry-after")


def _header(head: bytearray, name: bytes) -> str:
    return head.lower().partition(b"\r\n%s:" % name)[2].partition(b"\r")[0].decode("latin-1")
