"""Serve a route table, and give each request an id and a log line."""

import logging
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from accelyard.model.errors import AccelyardError, TooManyCalls
from accelyard.web.rates import Visit
from accelyard.web.request import WebRequest
from accelyard.web.request_id import REQUEST_ID

LOG = logging.getLogger(__name__)
RequestT = TypeVar("RequestT", bound=WebRequest)
RouteT = TypeVar("RouteT")


class Dispatcher(ABC, Generic[RequestT, RouteT]):
    """An ASGI application. A subclass says how a route is answered and how an error is shown."""

    def __init__(self, table: Iterable[tuple[str, str, RouteT]]) -> None:
        """Take rows of method, path and route. A fixed path wins over one with variables."""
        by_path: dict[str, dict[str, RouteT]] = defaultdict(dict)
        for method, path, route in table:
            by_path[path][method] = route
        # Starlette's own router would try every path in turn, add HEAD to every GET, and name the
        # methods of only one of a path's routes in the `Allow` of a 405.
        self._fixed = {path: methods for path, methods in by_path.items() if "{" not in path}
        self._patterns = [
            (compile_path(path)[0], methods) for path, methods in by_path.items() if "{" in path
        ]

    @abstractmethod
    def new_request(self, request: Request) -> RequestT:
        """Wrap Starlette's request in the object that handlers are given."""

    @abstractmethod
    def new_visit(self, request: RequestT, route: RouteT | None, /) -> Visit:
        """Say what the limits on each caller need to know of a request."""

    @abstractmethod
    async def answer(self, request: RequestT, route: RouteT, /) -> Response:
        """Admit the caller, read the body and run the route's handler."""

    @abstractmethod
    async def answer_without_route(self, request: RequestT, allowed: list[str], /) -> Response:
        """Answer a request that no route takes. `allowed` has the methods that its path takes."""

    @abstractmethod
    def refuse(self, request: RequestT, error: AccelyardError, /) -> Response:
        """Render an error, and keep it in `request.error` if the log should show it."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()
        request = self.new_request(Request(scope, receive))
        REQUEST_ID.set(request.id)
        by_method, request.path = self._find(request.routing_path)
        route = by_method.get(scope["method"])
        request.visit = self.new_visit(request, route)
        try:
            request.visit.check()
            if route:
                response = await self.answer(request, route)
            else:
                response = await self.answer_without_route(request, sorted(by_method))
        except Exception as error:
            response = self._render_error(request, error)
        await request.visit.end()
        _add_missing_headers(response, request.response_headers)
        await response(scope, receive, send)
        LOG.log(
            logging.DEBUG if request.is_routine and not request.error else logging.INFO,
            "%s %s %r %d %.0f ms %s",
            request.id,
            scope["method"],
            (request.routing_path or scope["path"])[:200],
            response.status_code,
            (time.monotonic() - started) * 1000,
            request.error or "",
        )

    def _find(self, path: str) -> tuple[Mapping[str, RouteT], dict[str, str]]:
        """Return a path's routes by method, and the values of its variables."""
        if by_method := self._fixed.get(path):
            return by_method, {}
        for pattern, by_method in self._patterns:
            if match := pattern.fullmatch(path):
                return by_method, match.groupdict()
        return {}, {}

    def _render_error(self, request: RequestT, error: Exception) -> Response:
        """Render any exception. What an unexpected one says goes to the log, not to the client."""
        if not isinstance(error, AccelyardError):
            LOG.error("%s failed unexpectedly.", request.id, exc_info=error)
            error = AccelyardError(f"Something went wrong; see {request.id} in the server's log.")
        if isinstance(error, TooManyCalls):
            request.response_headers["Retry-After"] = str(error.retry_after_s)
        return self.refuse(request, error)


def _add_missing_headers(response: Response, headers: Mapping[str, str]) -> None:
    present = dict(response.raw_headers)
    encoded = zip(map(str.encode, headers), map(str.encode, headers.values()), strict=True)
    response.raw_headers += [header for header in encoded if header[0].lower() not in present]
