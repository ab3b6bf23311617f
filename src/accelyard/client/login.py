"""Where a client finds the server, and how each proves who it is."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path


class Login:
    """A server's URL and a token for it. With `socket`, the host's agent stands in for both."""

    def __init__(
        self,
        url: str,
        token: Callable[[], str],
        *,
        verify: bool | str = True,
        authority_file: Path | None = None,
        socket: str | None = None,
    ) -> None:
        self.url = url
        self.token = token
        self.verify = verify
        self.authority_file = authority_file
        self.socket = socket
