"""/api/v1/queue, and the long poll on a claim."""

import asyncio
from collections.abc import Awaitable

from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v1.lists import Page, paginate, window
from accelyard.conductor.claims import lifecycle
from accelyard.conductor.queue import listing
from accelyard.model.allocation.claims import ClaimState, ClaimView
from accelyard.model.allocation.queue_status import Wait


class QueuePage(Page):
    queue: list[ClaimView]
    # How many claims wait, of all projects.
    total: int


def index(request: ApiRequest) -> Response:
    """List the claims that wait, in order: an admin's all, anyone else's their project's."""
    skip, limit = window(request)
    line = request.db.read(listing.page, request.caller, skip, limit + 1)
    listed, next_url = paginate(request, list(enumerate(line.claims, skip + 1)), limit)
    return json_response(QueuePage(queue=listed, total=line.total, next=next_url))


def wait(request: ApiRequest) -> Response | Awaitable[Response]:
    """Show a claim once its `version` differs from the one given, or after `wait_s` seconds.

    A claim that was made with `attended` stays in the queue only while its user keeps calling this.
    """
    request.query()
    asked, queue = request.json(Wait), request.conductor.queue
    claim = request.db.read(lifecycle.find, request.caller, request.path["claim"])
    if request.caller.user_id == claim.user_id:
        request.conductor.hear_program(claim.uuid)
    (view,) = request.db.read(lifecycle.views, [claim])
    started = view.state == ClaimState.ACTIVE
    poll = None if started else queue.hear(request.caller, claim)
    if started:
        view = queue.hand_over(request.caller, view)
    if view.version != asked.version or not asked.wait_s:
        return json_response(view)

    def answer() -> Response:
        latest = request.db.read(lifecycle.show, request.caller, claim.uuid)
        return json_response(queue.hand_over(request.caller, latest))

    async def wait_for_change() -> Response:
        polls, pool = request.context.claim_polls, request.context.pools.write
        change = polls.wait(claim.id, view.version, asked.wait_s, urgent=not started)
        # The body has been read, so all that can still come is the end of the connection.
        cut = asyncio.ensure_future(request.http.receive())
        tasks = (asyncio.ensure_future(change), cut)
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        if cut not in done:
            return await request.visit.run(pool, answer)
        # On a host's word, the connection is its agent's, whose restart says nothing of the client.
        if poll and request.caller.host is None:
            await request.visit.run(pool, queue.hang_up, claim, poll)
        return json_response(view)

    return wait_for_change()
