"""/ui/"""

import heapq
import math
import time
from collections import defaultdict
from datetime import UTC

from starlette.responses import Response

from accelyard.conductor.fleet import devices
from accelyard.conductor.reporting import trends
from accelyard.dashboard import charts, listing, rules
from accelyard.dashboard.pages import attention
from accelyard.dashboard.pages.sharing import queue
from accelyard.dashboard.request import PageRequest
from accelyard.model.device_view import DeviceView
from accelyard.model.fleet import HostView, Load, total

TOP = 6
MAX_MODELS = 100


def show(request: PageRequest) -> Response:
    # Whoever claims cards, and may not see the hardware, has more use for a page of their own.
    if request.may(rules.CLAIM) and request.may(rules.CLAIMS) and not request.may(rules.DEVICES):
        return queue.home(request)
    hosts = request.conductor.fleet_cache.hosts()
    loads: dict[tuple[str, str], list[Load]] = defaultdict(list)
    usual = listing.model_names(hosts)
    for host in hosts:
        for model, load in host.by_model.items():
            loads[usual[model], host.place.platform].append(load)
    models = [(*key, total(model_loads)) for key, model_loads in sorted(loads.items())]
    models.sort(key=lambda row: -row[2].cards)
    return request.show(
        "overview",
        load=total(load for _, _, load in models),
        host_count=len({(host.place.cluster, host.place.name) for host in hosts if host.cards}),
        models=models[:MAX_MODELS],
        models_left=len(models[MAX_MODELS:]),
        alerts=attention.alerts(request, hosts),
        projects=listing.projects(request, hosts)[:TOP] if request.may(rules.HOLDS) else [],
        note=request.db.read(devices.note, placement=request.conductor.has_placement),
        **(_hardware(request, hosts) if request.may(rules.DEVICES) else {}),
    )


def _hardware(request: PageRequest, hosts: list[HostView]) -> dict[str, object]:
    span = charts.span_of(request)
    rates = request.db.read(trends.of_fleet, span.start, span.step)
    idle = [card for host in hosts for card in host.idle]
    # Show the idle cards of which the largest share is held.
    shown = heapq.nlargest(TOP, idle, key=lambda card: card.share)
    busy = [host for host in hosts if host.load.held or host.load.busy]
    return {
        "span": span,
        "trend": charts.of_rates("Allocation and real use", span, rates),
        "busiest": heapq.nlargest(TOP, busy, key=lambda host: (host.load.busy, host.load.share)),
        "idle_count": len(idle),
        "idle": [(card, listing.visible_holders(request, card.holdings)) for card in shown],
        "peaks": {card.uuid: _peak(request, card) for card in shown},
    }


def _peak(request: PageRequest, card: DeviceView) -> float | None:
    """Return a card's peak utilisation over the last day, since its present holders have had it."""
    starts = (holding.since.replace(tzinfo=UTC).timestamp() for holding in card.holdings)
    since = math.ceil(max(time.time() - 86400, min(starts, default=0)))
    sampled = request.db.read(trends.peaks, [card], since).get(card.uuid)
    return None if sampled is None else max(sampled, card.utilization or 0)
