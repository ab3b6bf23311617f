"""Call /api/v1, for the commands and the library alike, and turn refusals into errors."""

from __future__ import annotations

import json
import os
import time

from accelyard.client.local_http import LocalHttp
from accelyard.model.errors import (
    AccelyardError,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Unauthenticated,
    Unavailable,
    seconds_to_wait,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from accelyard.client.channel import Channel
    from accelyard.client.login import Login

CONNECT_S = 10
PAGE = 1000
_KINDS = {
    400: Invalid,
    401: Unauthenticated,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    429: Unavailable,
}
_NEXT_STEP = {
    401: " Check ACCELYARD_TOKEN, or your sign-in.",
    403: " Use a token with more rights.",
}


class Transport:
    def __init__(self, login: Login, timeout: float = 120) -> None:
        # The note that came with the last list, if it had one.
        self.note: str | None = None
        self._timeout = timeout
        self._login = login
        self._channel = LocalHttp.to(login) or _channel_to(login)

    def get(self, path: str, **query: object) -> Any:
        from urllib.parse import urlencode

        given = {name: value for name, value in query.items() if value not in (None, False)}
        return self.call("GET", f"{path}?{urlencode(given, errors='replace')}")

    def every(self, name: str, **query: object) -> list[Any]:
        return list(self.items(name, **query))

    def items(self, name: str, **query: object) -> Iterator[Any]:
        """Yield the items of a list, page by page.

        Only the marker is taken from the `next` URL, so that the token is sent to no other place.
        """
        from urllib.parse import parse_qsl, urlsplit

        while page := self.get(f"/{name}", limit=PAGE, **query):
            self.note = page.get("note")
            yield from page[name]
            if not page["next"]:
                return
            query["marker"] = dict(parse_qsl(urlsplit(page["next"]).query))["marker"]

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        data: bytes | None = None,
        *,
        timeout: float | None = None,
    ) -> Any:
        headers = {"X-Auth-Token": token} if (token := self._login.token()) else {}
        if body is not None:
            data, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        status, content = self._exchange(method, path, headers, data, timeout or self._timeout)
        kind = Unavailable if status >= 500 else _KINDS.get(status, AccelyardError)
        try:
            if status < 300:
                return json.loads(content) if content else None
            advice = _NEXT_STEP.get(status, "") if token else ""
            message = json.loads(content)["error"]["message"] + advice
        except (ValueError, LookupError, TypeError):
            raise kind(
                f"{self._channel.url} does not answer as Accelyard does ({status})."
            ) from None
        raise kind(message)

    def _exchange(
        self, method: str, path: str, headers: dict[str, str], data: bytes | None, wait: float
    ) -> tuple[int, bytes]:
        """Send a request. While it is refused with 429, repeat it for up to `wait` seconds."""
        deadline = time.monotonic() + wait
        while True:
            try:
                status, content, retry_after = self._channel.exchange(
                    method, f"/api/v1{path}", headers, data, (min(CONNECT_S, wait), wait)
                )
            except (OSError, ValueError) as error:
                raise self._channel.unreachable(error) from None
            if status != 429:
                return status, content
            # Up to a quarter more, so that those refused together do not come back together.
            pause = seconds_to_wait(retry_after) * (1 + os.urandom(1)[0] / 1024)
            if time.monotonic() + pause > deadline:
                return status, content
            time.sleep(pause)


def _channel_to(login: Login) -> Channel:
    # These imports take several times as long as all the rest of `accelyard run`.
    from accelyard.client.channel import Channel
    from accelyard.model.credentials import fingerprint_in

    return Channel(login.url, login.verify, fingerprint_in(login.token()), login.authority_file)
