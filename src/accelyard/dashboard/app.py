"""The ASGI application."""

from starlette.types import ASGIApp, Receive, Scope, Send

from accelyard.auth.sessions import Session
from accelyard.dashboard.site import Site


class Dashboard:
    def __init__(self, site: Site, others: ASGIApp) -> None:
        self._site = site
        self._others = others
        self.own_port: int | None = None

    def link(self, token: str, label: str) -> str:
        """A path that signs a browser in, once."""
        secret = self._site.sessions.begin(Session(token, label), is_link=True)
        return f"/ui/enter?code={secret}"

    def close(self) -> None:
        pass

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._others(scope, receive, send)
