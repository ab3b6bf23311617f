"""The ASGI application: route, admit, read the body, and run the handler in a thread."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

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
from accelyard.model.names import new_uuid
from accelyard.model.request_id import REQUEST_ID

LOG = logging.getLogger(__name__)
_JSON_RANGES = ("application/json", "application/*", "*/*")


class Api:
    def __init__(self, site: Site) -> None:
        self._site = site
        # Apart, so that neither a slow Keystone nor a queue of writers holds up the readers.
        self._door = ThreadPoolExecutor(16, "admit")
        self._readers = ThreadPoolExecutor(6, "read")
        self._writers = ThreadPoolExecutor(6, "write")

    def close(self) -> None:
        for pool in (self._door, self._readers, self._writers, self._site.waiters):
            pool.shutdown(cancel_futures=True)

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
        loop = asyncio.get_running_loop()
        if route.access != PUBLIC:
            await loop.run_in_executor(self._door, copy_context().run, self._admit, call, route)
        if request.method in ("POST", "PATCH", "PUT"):
            call.body = await _read_body(request, route.max_body)
        pool = self._readers if request.method == "GET" else self._writers
        answer = await loop.run_in_executor(pool, copy_context().run, route.handler, call)
        return answer if isinstance(answer, Response) else await answer

    def _admit(self, call: Call, route: Route) -> None:
        headers = call.request.headers
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        token = headers.get("x-auth-token") or (bearer if scheme.lower() == "bearer" else "")
        if route.access == AGENT:
            call.agent = call.db.read(enrolment.identify, token.strip())
            return
        service_token = headers.get("x-service-token", "").strip()
        path = call.request.scope["path"]
        credentials = Credentials(token.strip(), service_token, route.method, path)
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
        render = errors.v2_body if path == "/" or path.startswith("/v2") else errors.v1_body
        return json_response(render(error), errors.status_of(error))


async def _read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    size = int(request.headers.get("content-length", 0))
    try:
        if size <= limit:
            async for chunk in request.stream():
                body += chunk
                if (size := len(body)) > limit:
                    break
    except ClientDisconnect:
        raise Invalid("The client went away before the body had arrived.") from None
    if size > limit:
        raise errors.TooLarge(f"The body may be at most {limit >> 20} MiB.")
    return bytes(body)
