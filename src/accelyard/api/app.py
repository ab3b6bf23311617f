"""The ASGI application: route, admit, read the body, and run the handler in a thread."""

import asyncio
import logging
import time
from collections.abc import Awaitable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from accelyard.api import errors, routes
from accelyard.api.call import Call, Site, json_response
from accelyard.api.route import AGENT, PUBLIC, Route
from accelyard.api.v2 import versions
from accelyard.auth.identity import Credentials
from accelyard.conductor import enrolment
from accelyard.model.errors import AccelyardError, Invalid, Unauthenticated
from accelyard.model.lanes import Overloaded
from accelyard.model.names import new_uuid
from accelyard.model.request_id import REQUEST_ID

LOG = logging.getLogger(__name__)
SMALL_BODY = 16 << 10
BODY_S = 120
_JSON_RANGES = ("application/json", "application/*", "*/*")


class Api:
    def __init__(self, site: Site) -> None:
        self._site = site

    def close(self) -> None:
        for lane in self._site.lanes:
            lane.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()
        call = Call(self._site, Request(scope, receive))
        path = routes.usual_path(scope["path"])
        headers = {"x-openstack-request-id": f"req-{new_uuid()}"}
        REQUEST_ID.set(headers["x-openstack-request-id"])
        refusal = ""
        try:
            response = await self._answer(call, path, headers)
        except Exception as error:
            response = self._refuse(error, path, headers)
            refusal = str(error) if isinstance(error, AccelyardError) else ""
        response.raw_headers += [(k.encode(), v.encode()) for k, v in headers.items()]
        await response(scope, receive, send)
        routine = not refusal and (scope["method"] == "GET" or hasattr(call, "agent"))
        LOG.log(
            logging.DEBUG if routine else logging.INFO,
            "%s %s %r %d %.0f ms %s",
            *(headers["x-openstack-request-id"], scope["method"], path[:200]),
            *(response.status_code, (time.monotonic() - started) * 1000, refusal),
        )

    async def _answer(self, call: Call, path: str, headers: dict[str, str]) -> Response:
        request = call.request
        route, call.path = routes.find(request.method, path)
        if path.startswith("/v2"):
            headers.update(versions.RANGE_HEADERS)
            call.version = versions.negotiate(request.headers.getlist("openstack-api-version"))
            headers["OpenStack-API-Version"] = "accelerator {}.{}".format(*call.version)
            accept = request.headers.get("accept", "").lower()
            if accept and not any(media in accept for media in _JSON_RANGES):
                raise errors.NotAcceptable("This API answers only in application/json.")
        lanes, gate = self._site.lanes, self._site.gate
        lane = lanes.read if request.method == "GET" else lanes.write
        lane = lanes.agent if route.access == AGENT else lane
        credentials = _credentials(request, route)
        has_body = request.method in ("POST", "PATCH", "PUT")
        size = int(request.headers.get("content-length", route.max_body)) if has_body else 0
        # Each change of thread costs as much as a query. Admission has one to itself only if it
        # may wait for Keystone, or to spare reading a large body from a stranger.
        admitted = route.access == PUBLIC
        if not admitted and (
            size > SMALL_BODY or (lane is not lanes.agent and gate.may_wait(credentials))
        ):
            await lanes.door.run(self._admit, call, route, credentials)
            admitted = True
        if has_body:
            call.body = await _read_body(request, route.max_body)

        def handle() -> Response | Awaitable[Response]:
            if not admitted:
                self._admit(call, route, credentials)
            return route.handler(call)

        answer = await lane.run(handle)
        return answer if isinstance(answer, Response) else await answer

    def _admit(self, call: Call, route: Route, credentials: Credentials) -> None:
        if route.access == AGENT:
            call.agent = call.db.read(enrolment.identify, credentials.token)
        else:
            call.caller = self._site.gate.admit(credentials, route.access)
            call.token = credentials.token

    def _refuse(self, error: Exception, path: str, headers: dict[str, str]) -> Response:
        if not isinstance(error, AccelyardError):
            request_id = headers["x-openstack-request-id"]
            LOG.error("%s failed unexpectedly.", request_id, exc_info=error)
            error = AccelyardError(f"Something went wrong; see {request_id} in the server's log.")
        if isinstance(error, Unauthenticated):
            headers["WWW-Authenticate"] = self._site.gate.challenge
        elif isinstance(error, errors.MethodNotAllowed):
            headers["Allow"] = error.allow
        elif isinstance(error, Overloaded):
            headers["Retry-After"] = "1"
        render = errors.v2_body if path == "/" or path.startswith("/v2") else errors.v1_body
        return json_response(render(error), errors.status_of(error))


def _credentials(request: Request, route: Route) -> Credentials:
    headers = request.headers
    if not (token := headers.get("x-auth-token")):
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        token = bearer if scheme.lower() == "bearer" else ""
    service_token = headers.get("x-service-token", "")
    return Credentials(token.strip(), service_token.strip(), route.method, request.scope["path"])


async def _read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    size = int(request.headers.get("content-length", 0))
    try:
        if size <= limit:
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
        raise errors.TooLarge(f"The body may be at most {limit >> 20} MiB.")
    return bytes(body)
