"""Hand the calls of an embedded agent's local socket straight to the API. It has no credential."""

import asyncio
import concurrent.futures
from urllib.parse import unquote, urlsplit

from starlette.types import ASGIApp, Message

from accelyard.agent.sharing import hang_ups
from accelyard.agent.sharing.local_socket import Answer, Call
from accelyard.api.request import EMBEDDED_AGENT
from accelyard.model.errors import Unavailable
from accelyard.model.people.local_calls import HEADER, UnixUser
from accelyard.server.httpd.server import Server

# How often a call that waits looks whether its client is still there.
HANG_UP_S = 0.25


class InProcess:
    def __init__(self, app: ASGIApp, server: Server, url: str, host: str) -> None:
        """`url` is where the host's users find the server, for the links that they are given."""
        self._app = app
        self._server = server
        self._url = urlsplit(url)
        self._host = host

    def forward(self, call: Call, user: UnixUser) -> Answer:
        if not self._server.started or self._server.should_exit:
            raise Unavailable("The server is starting or stopping. Try again.")
        # Calls that wait are woken on the server's own event loop.
        loop = self._server.loop
        received: asyncio.Queue[Message] = asyncio.Queue()
        received.put_nowait({"type": "http.request", "body": call.body})
        answer = asyncio.run_coroutine_threadsafe(self._call(call, user, received), loop)
        while call.waiter and not concurrent.futures.wait([answer], HANG_UP_S).done:
            if hang_ups.has_gone(call.waiter):
                loop.call_soon_threadsafe(received.put_nowait, {"type": "http.disconnect"})
                break
        return answer.result()

    async def _call(self, call: Call, user: UnixUser, received: asyncio.Queue[Message]) -> Answer:
        path, _, query = call.target.partition("?")
        headers = {HEADER: user.as_header(), "content-length": str(len(call.body))}
        scope = {
            "type": "http",
            "method": call.method,
            "scheme": self._url.scheme,
            "path": unquote(path),
            "query_string": query.encode(),
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
            "client": ("127.0.0.1", 0),
            "server": (self._url.hostname, self._url.port),
            EMBEDDED_AGENT: self._host,
        }
        sent: list[Message] = []

        async def send(message: Message) -> None:
            sent.append(message)

        await self._app(scope, received.get, send)
        return Answer(sent[0]["status"], b"".join(message["body"] for message in sent[1:]))
