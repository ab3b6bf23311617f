"""The dashboard's ASGI application: admit the user, check a form, and render in a thread."""

from python_multipart.exceptions import FormParserError
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from accelyard.auth.sessions import Session
from accelyard.dashboard.context import DashboardContext
from accelyard.dashboard.pages import sign_in
from accelyard.dashboard.request import PREFIX, STALE_FORM, PageRequest
from accelyard.dashboard.routes import PUBLIC, ROUTES, Pool, Route
from accelyard.model.errors import (
    AccelyardError,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Unauthenticated,
)
from accelyard.web import event_loop
from accelyard.web.dispatch import Dispatcher
from accelyard.web.rates import Kind, Visit
from accelyard.web.thread_pools import BoundedExecutor

MAX_FORM = 64 << 10
THREADS = 12
_OWN = " 'self'; ".join(("style-src", "script-src", "img-src", "connect-src", "form-action", ""))
_HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; {_OWN}base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Dashboard(Dispatcher[PageRequest, Route]):
    """Serves /ui/, and hands every other path to `others`."""

    def __init__(self, context: DashboardContext, others: ASGIApp) -> None:
        super().__init__(
            (method, PREFIX + route.path, route) for route in ROUTES for method in route.methods
        )
        self._context = context
        self._others = others
        # The pools are apart from the API's, so that no number of open pages holds up a bind.
        self._pools = {
            pool: BoundedExecutor(pool.name.lower(), threads=THREADS, max_pending=128)
            for pool in Pool
        }
        # The dashboard's second port, if it has one. Nothing else is served there.
        self.own_port: int | None = None

    def link(self, token: str, label: str) -> str:
        """Return a path that signs a browser in, once."""
        secret = self._context.sessions.begin(Session(token, label), is_link=True)
        return f"{PREFIX}enter?code={secret}"

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path.startswith(PREFIX):
            await event_loop.enter()  # Starlette's forms and files need it.
            answer: ASGIApp = super().__call__
        elif path == PREFIX.rstrip("/"):
            answer = RedirectResponse(PREFIX.lstrip("/"))
        elif scope["server"][1] == self.own_port:
            answer = RedirectResponse(PREFIX)
        else:
            answer = self._others
        await answer(scope, receive, send)

    def new_request(self, request: Request) -> PageRequest:
        page_request = PageRequest(self._context, request)
        page_request.response_headers.update(_HEADERS)
        return page_request

    def new_visit(self, request: PageRequest, route: Route | None) -> Visit:
        kind = Kind.PUBLIC if route and route.access == PUBLIC else Kind.ORDINARY
        address = request.http.scope["client"][0]
        return Visit(self._context.rates, kind, request.cookie, "", lambda: address)

    async def answer(self, request: PageRequest, route: Route) -> Response:
        try:
            return await self._run_handler(request, route)
        finally:
            await request.http.close()  # This deletes an uploaded file.

    async def answer_without_route(self, request: PageRequest, allowed: list[str]) -> Response:
        await request.visit.run(self._pools[Pool.PAGES], _admit, request, None)
        raise NotFound("There is no such page.")

    def refuse(self, request: PageRequest, error: AccelyardError) -> Response:
        if isinstance(error, Unauthenticated):
            return sign_in.redirect_to_form(request)
        return request.refuse(error)

    async def _run_handler(self, request: PageRequest, route: Route) -> Response:
        if route.access != PUBLIC:
            await request.visit.run(self._pools[Pool.PAGES], _admit, request, route.access)
        if request.is_post:
            await self._read_form(request, route)
        request.check()
        if request.is_post and route.access != PUBLIC and not request.has_form_key:
            if not (request.is_same_origin and "GET" in route.methods):
                raise Forbidden(STALE_FORM)
            # The form is shown again with what was typed, since another user may now be signed in.
            request.error = Conflict(
                "Nothing was done: this form is from before you last signed in. Send it again."
            )
        return await request.visit.run(self._pools[route.pool], route.handler, request)

    async def _read_form(self, request: PageRequest, route: Route) -> None:
        limit = MAX_FORM + (self._context.conductor.images.max_size if route.takes_image else 0)
        if int(request.http.headers.get("content-length", limit + 1)) > limit:
            raise Invalid(f"A form must state its size, which may be at most {limit >> 10} KiB.")
        try:
            request.form = await request.http.form(max_files=1, max_fields=100)
        except (MultiPartException, FormParserError, ClientDisconnect):
            raise Invalid("The form did not arrive whole.") from None


def _admit(request: PageRequest, rule: str | None) -> None:
    request.admit(rule)
    request.visit.note_caller(request.caller)
