"""HTTP that stays on this machine: to the agent's socket, or to a server on loopback.

It needs no TLS, proxy or name service, and importing a library that has those would take longer
than the whole of `accelyard run`. HTTP/1.0 has no chunks, so an answer ends with its connection.
"""

from __future__ import annotations

import re
import socket

from accelyard.model.errors import Unavailable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from accelyard.client.login import Login


class LocalHttp:
    def __init__(self, url: str, address: str | tuple[str, int]) -> None:
        self.url = url
        self._address = address

    @classmethod
    def to(cls, login: Login) -> LocalHttp | None:
        """Return the way to the login's server, or None if that is not plainly on this machine."""
        if login.socket:
            return cls(login.url, login.socket)
        match = re.fullmatch(r"(http://127\.0\.0\.1:([0-9]{1,5}))/?", login.url)
        return cls(match[1], ("127.0.0.1", int(match[2]))) if match else None

    def exchange(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        data: bytes | None,
        timeout: tuple[float, float],
    ) -> tuple[int, bytes]:
        """Send a request, and return the answer's status and body. The path must be quoted."""
        if isinstance(self._address, str):
            family, host = socket.AF_UNIX, "localhost"
        else:
            family, host = socket.AF_INET, self.url.removeprefix("http://")
        fields = {"Host": host, "Content-Length": len(data or b""), **headers}
        lines = [f"{method} {path} HTTP/1.0", *(f"{k}: {v}" for k, v in fields.items()), "", ""]
        with socket.socket(family) as connection:
            connection.settimeout(timeout[0])
            connection.connect(self._address)
            connection.settimeout(timeout[1])
            connection.sendall("\r\n".join(lines).encode() + (data or b""))
            with connection.makefile("rb") as answer:
                if not (status := re.match(rb"HTTP/1\.[01] ([0-9]{3})", answer.readline())):
                    raise ConnectionResetError("the connection ended without an answer")
                length = -1
                while line := answer.readline().strip():
                    name, _, value = line.partition(b":")
                    length = int(value) if name.lower() == b"content-length" else length
                if len(content := answer.read(length)) < length or (
                    length < 0 and not content and status[1] != b"204"
                ):
                    raise ConnectionAbortedError("the answer was cut short")
        return int(status[1]), content

    def unreachable(self, error: BaseException) -> Unavailable:
        """Turn a failure to connect into an error that says what to try."""
        if isinstance(self._address, str):
            advice = "Is the agent running?"
        elif isinstance(error, ConnectionResetError):
            advice = "If the server uses TLS, as it does off loopback, begin the URL with https://."
        else:
            advice = "Is the server running?"
        return Unavailable(f"Cannot reach {self.url}: {error}. {advice}")
