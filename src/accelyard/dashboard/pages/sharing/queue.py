"""The queue, and a member's home page."""

from collections import Counter
from datetime import UTC, datetime

from starlette.responses import Response

from accelyard.conductor.claims import quotas
from accelyard.conductor.queue import listing as queue_listing
from accelyard.dashboard import listing, rules
from accelyard.dashboard.request import PageRequest
from accelyard.model.tally import free_by_host

MAX_OWN = 50
MAX_MODELS = 20


def index(request: PageRequest) -> Response:
    number, size = max(request.number("page", 1), 1), listing.PAGE
    line = request.db.read(queue_listing.page, request.caller, (number - 1) * size, size)
    if number > (last := max(-(-line.visible // size), 1)):  # The queue has become shorter.
        number = last
        line = request.db.read(queue_listing.page, request.caller, (number - 1) * size, size)
    page = listing.Page(rows=line.claims, total=line.visible, number=number, last=last, order="")
    return request.show("queue", page=page, of_others=line.total - line.visible)


def home(request: PageRequest) -> Response:
    own = request.db.read(queue_listing.own, request.caller, MAX_OWN)
    return request.show(
        "home",
        own=own,
        allowance=request.db.read(quotas.allowance, request.caller),
        free=_free_by_model(request) if request.may(rules.CAPACITY) else None,
    )


def _free_by_model(request: PageRequest) -> list[tuple[str, int, int, int]]:
    """Return each model with its free cards, the most that one host has free, and all its cards."""
    free, together, total = Counter[str](), Counter[str](), Counter[str]()
    fleet = request.conductor.fleet_cache.hosts(watching=False)
    for row in free_by_host(fleet, request.caller.project_id, datetime.now(UTC)):
        free[row.model] += row.free
        together[row.model] = max(together[row.model], row.free)
        total[row.model] += row.free + row.reserved + row.held + row.out_of_service
    models = sorted(total, key=lambda model: (-total[model], model))[:MAX_MODELS]
    return [(model, free[model], together[model], total[model]) for model in models]
