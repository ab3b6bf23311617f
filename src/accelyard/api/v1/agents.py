"""The routes that agents call. The agent's credential, not its report, names the host."""

import asyncio
import logging
from collections.abc import Awaitable, Iterator
from typing import TypeVar

from starlette.responses import Response, StreamingResponse

from accelyard.api.request import ApiRequest, json_response
from accelyard.conductor.use import access as card_access
from accelyard.conductor.work import lifecycle as work_lifecycle
from accelyard.model.errors import AccelyardError, Invalid
from accelyard.model.protocol import Enrolment, Report
from accelyard.model.upgrades import newer_agents
from accelyard.model.work import Poll, Progress, Result

LOG = logging.getLogger(__name__)
T = TypeVar("T")


def enrol(request: ApiRequest) -> Response:
    """Enrol a host."""
    body = request.json(Enrolment)
    request.conductor.hosts.enrol(request.caller, body)
    return Response(status_code=204)


def report(request: ApiRequest) -> Response:
    """Report a host's devices."""
    return json_response(request.conductor.receive(request.agent, _message(request, Report)))


def access(request: ApiRequest) -> Response:
    """Say who may open the host's cards."""
    request.query()
    return json_response(request.db.read(card_access.of_host, request.agent.id))


def poll(request: ApiRequest) -> Response | Awaitable[Response]:
    """Wait for device work."""
    body = request.json(Poll)
    known = frozenset(body.known)
    orders = request.db.read(work_lifecycle.new_orders, request.agent.id, known)

    async def wait_for_orders() -> Response:
        if not await request.context.long_polls.wait(request.agent.id, known, body.wait_s):
            return json_response([])
        args = (work_lifecycle.new_orders, request.agent.id, known)
        return json_response(await asyncio.to_thread(lambda: request.db.read(*args)))

    return wait_for_orders() if body.wait_s and not orders else json_response(orders)


def progress(request: ApiRequest) -> Response:
    """Report progress, or ask for permission to begin."""
    body = request.json(Progress)
    return json_response(
        request.conductor.note_progress(request.agent.id, request.path["uuid"], body)
    )


def result(request: ApiRequest) -> Response:
    """Deliver the result of device work."""
    request.conductor.finish_work(request.agent.id, request.path["uuid"], _message(request, Result))
    return Response(status_code=204)


def image(request: ApiRequest) -> Awaitable[Response]:
    """Fetch the work's image. The server gets it, so that an agent follows no URL."""
    source = request.db.read(work_lifecycle.source_of, request.agent.id, request.path["uuid"])

    def until_broken(chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except AccelyardError as error:  # The agent will find the size or the checksum wrong.
            LOG.warning("%s", error)

    def start() -> Response:
        content = until_broken(request.conductor.images.content(source))
        return StreamingResponse(content, media_type="application/octet-stream")

    return request.run_upstream(start)


def _message(request: ApiRequest, kind: type[T]) -> T:
    """Decode the body, which may be a newer agent's."""
    try:
        return request.json(kind)
    except Invalid:
        if (message := newer_agents.reread(request.body, kind)) is None:
            raise
        return message
