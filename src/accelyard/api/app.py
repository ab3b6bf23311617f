"""The API's ASGI application: admit the caller, read the body, and run the handler."""

import asyncio
from collections.abc import Awaitable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from accelyard.api import errors, rates, routes
from accelyard.api.request import EMBEDDED_AGENT, ApiContext, ApiRequest, InPool, json_response
from accelyard.api.route import AGENT, PUBLIC, Route
from accelyard.api.v2 import versions
from accelyard.auth.identity import Credentials
from accelyard.conductor.inventory import enrolment
from accelyard.model.errors import (
    AccelyardError,
    Forbidden,
    Invalid,
    Overloaded,
    Unauthenticated,
    quoted,
)
from accelyard.model.people import local_calls
from accelyard.web import event_loop
from accelyard.web.dispatch import Dispatcher
from accelyard.web.errors import MethodNotAllowed, NotAcceptable, TooLarge, status_of
from accelyard.web.rates import Visit

SMALL_BODY = 16 << 10
BODY_S = 120
# In a scope, this key says that one call of `receive` gives the whole body, without waiting.
BODY_HAS_ARRIVED = "accelyard.body_has_arrived"
_JSON_RANGES = ("application/json", "application/*", "*/*")


class Api(Dispatcher[ApiRequest, Route]):
    """Serves Cyborg's API, our own, the health check and the metrics."""

    def __init__(self, context: ApiContext) -> None:
        super().__init__((route.method, route.path, route) for route in routes.ROUTES)
        self._context = context

    def close(self) -> None:
        for pool in self._context.pools:
            pool.close()

    def new_request(self, request: Request) -> ApiRequest:
        return ApiRequest(self._context, request)

    def new_visit(self, request: ApiRequest, route: Route | None) -> Visit:
        request.credentials = _credentials(request)
        return rates.new_visit(request, route)

    async def answer(self, request: ApiRequest, route: Route) -> Response:
        if route.path.startswith("/v2"):
            _negotiate(request)
        method, pools, gate = request.method, self._context.pools, self._context.gate
        pool = pools.read if method == "GET" else pools.write
        pool = pools.agent if route.access == AGENT else pool
        credentials, visit = request.credentials, request.visit
        has_body = method in ("POST", "PATCH", "PUT")
        size = int(request.headers.get("content-length", route.max_body)) if has_body else 0
        # On the event loop, each step is a change of thread. So admission is a step of its own only
        # if it may wait for Keystone, or to avoid reading a large body from an unknown caller.
        admitted = route.access == PUBLIC
        from_agent = route.access == AGENT or local_calls.HEADER in request.headers
        asks_keystone = not admitted and not from_agent and gate.may_wait(credentials)
        if asks_keystone or (not admitted and size > SMALL_BODY):
            await visit.run(
                pools.auth if asks_keystone else pool, self._admit, request, route, credentials
            )
            admitted = True
        if has_body:
            request.body = await _read_body(request.http, route.max_body)

        def handle() -> Response | Awaitable[Response]:
            if not admitted:
                self._admit(request, route, credentials)
            return route.handler(request)

        answer = await visit.run(pool, handle)
        if isinstance(answer, InPool):
            answer = await answer
        if type(answer) is not Response:  # It is still to be awaited, or is to be streamed.
            await event_loop.enter()
        return answer if isinstance(answer, Response) else await answer

    async def answer_without_route(self, request: ApiRequest, allowed: list[str]) -> Response:
        if allowed:
            raise MethodNotAllowed(request.http.method, allowed)
        raise errors.NoSuchRoute(f"There is nothing at {quoted(request.usual_path)}.")

    def refuse(self, request: ApiRequest, error: AccelyardError) -> Response:
        request.error = error
        if isinstance(error, Unauthenticated):
            request.response_headers["WWW-Authenticate"] = self._context.gate.challenge
        elif isinstance(error, MethodNotAllowed):
            request.response_headers["Allow"] = error.allow
        elif isinstance(error, Overloaded):
            request.response_headers["Retry-After"] = "1"
        is_cyborgs = request.usual_path == "/" or request.usual_path.startswith("/v2")
        render = errors.v2_body if is_cyborgs else errors.v1_body
        return json_response(render(error), status_of(error))

    def _admit(self, request: ApiRequest, route: Route, credentials: Credentials) -> None:
        if local_calls.HEADER in request.headers:
            self._admit_unix_user(request, route, credentials)
        elif route.access == AGENT:
            request.agent = request.db.read(enrolment.identify, credentials.token)
            request.visit.note_agent(request.agent.name)
        else:
            request.caller = self._context.gate.admit(credentials, route.access)
            request.token = credentials.token
            request.visit.note_caller(request.caller)

    def _admit_unix_user(self, request: ApiRequest, route: Route, credentials: Credentials) -> None:
        """Admit a call that an agent has passed on from its local socket."""
        if own_host := request.http.scope.get(EMBEDDED_AGENT):
            host = enrolment.identify_local(request.db, own_host)
        else:
            host = request.db.read(enrolment.identify, credentials.token)
        if (route.method, route.path) not in local_calls.LOCAL_CALLS:
            raise Forbidden("An agent cannot vouch for this call.")
        account = local_calls.unix_user_in(request.headers[local_calls.HEADER])
        request.caller = self._context.gate.admit_unix_user(host.name, account, route.access)
        request.token = ""
        request.visit.note_caller(request.caller)


def _negotiate(request: ApiRequest) -> None:
    """Choose the microversion of a call to Cyborg's API, and check that the client takes JSON."""
    headers = request.headers
    request.response_headers.update(versions.RANGE_HEADERS)
    name = "openstack-api-version"
    asked = request.http.headers.getlist(name) if name in headers else []
    request.version = versions.negotiate(asked)
    request.response_headers["OpenStack-API-Version"] = "accelerator {}.{}".format(*request.version)
    accept = headers.get("accept", "").lower()
    if accept and not any(media in accept for media in _JSON_RANGES):
        raise NotAcceptable("This API answers only in application/json.")


def _credentials(request: ApiRequest) -> Credentials:
    headers = request.headers
    if not (token := headers.get("x-auth-token")):
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        token = bearer if scheme.lower() == "bearer" else ""
    service_token = headers.get("x-service-token", "")
    path = request.http.scope["path"]
    return Credentials(token.strip(), service_token.strip(), request.method, path)


async def _read_body(request: Request, limit: int) -> bytes:
    """Read the whole body, within `limit` bytes and BODY_S seconds.

    Starlette's `max_body_size` would replace our answer with its own in plain text, whose cause
    no client of this API can read. It has no time limit either.
    """
    body = bytearray()
    try:
        if request.scope.get(BODY_HAS_ARRIVED):
            size = len(body := (await request.receive())["body"])
        elif (size := int(request.headers.get("content-length", 0))) <= limit:
            await event_loop.enter()
            async with asyncio.timeout(BODY_S):
                async for chunk in request.stream():
                    body += chunk
                    if (size := len(body)) > limit:
                        break
    except TimeoutError:
        raise Invalid(f"The body did not arrive within {BODY_S} seconds.") from None
    except ClientDisconnect:
        raise Invalid("The client went away before the body had arrived.") from None
    if size > limit:
        raise TooLarge(f"The body may be at most {limit >> 20} MiB.")
    return bytes(body)
