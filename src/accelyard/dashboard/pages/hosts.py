"""/ui/hosts"""

from collections import defaultdict

from starlette.responses import Response

from accelyard.conductor.fleet import devices, topology
from accelyard.conductor.inventory import drains
from accelyard.conductor.reporting import trends
from accelyard.conductor.reporting.events import events_of_host
from accelyard.dashboard import charts, listing, rules
from accelyard.dashboard.listing import Orders
from accelyard.dashboard.rendering import PLATFORMS, where
from accelyard.dashboard.request import PageRequest
from accelyard.model.device_view import DeviceView, HostTrouble
from accelyard.model.errors import NotFound, quoted
from accelyard.model.fleet import HostView
from accelyard.model.links.picture import picture_of
from accelyard.model.samples import host_step

MAX_CARDS = 256
STATUSES: dict[str, str] = {
    "attention": "Needs attention",
    "free": "Has a free card",
    "unused": "Nothing held",
    **{trouble: trouble.capitalize() for trouble in HostTrouble},
    HostTrouble.PROBLEM: "Has a problem",
}
ORDERS: Orders[HostView] = {
    "name": None,
    "platform": lambda host: where(host.place),
    "status": lambda host: (bool(host.trouble), len(host.ailing)),
    "cards": lambda host: host.load.cards,
    "free": lambda host: host.load.free,
    "allocated": lambda host: host.load.allocation,
    "utilisation": lambda host: host.load.utilization,
    "workloads": lambda host: len(host.workloads),
}
MAP_ORDERS = {
    "name": "Name",
    "-status": "Needs attention",
    "-free": "Most free",
    "-allocated": "Most allocated",
    "-utilisation": "Busiest",
}


def wanted(request: PageRequest, fleet: list[HostView]) -> list[HostView]:
    hosts, by_card = (
        listing.labelled(request, listing.on_platform(request, fleet)),
        request.may(rules.DEVICES),
    )
    for word in listing.words(request):
        hosts = [
            host
            for host in hosts
            if word in " ".join((host.place.name, *host.by_model)).lower()
            or (by_card and listing.names_a_card(word, host))
        ]
    if own := request.choice("trouble", STATUSES):
        hosts = [host for host in hosts if host.own_trouble == own]
    if model := request.param("model"):
        alike = listing.spellings(hosts, model)
        hosts = [host for host in hosts if not alike.isdisjoint(host.by_model)]
    match request.choice("status", STATUSES):
        case "attention":
            return [host for host in hosts if (host.trouble or host.ailing) and not host.is_retired]
        case "free":
            return [host for host in hosts if host.load.free]
        case "unused":
            return [host for host in hosts if not host.load.held]
        case "quarantined":
            return [host for host in hosts if host.quarantine]
        case "draining":
            return [host for host in hosts if host.drain]
        case trouble:
            return [host for host in hosts if host.trouble == trouble] if trouble else hosts


def index(request: PageRequest) -> Response:
    fleet = request.conductor.fleet_cache.hosts()
    page = listing.page_of(request, wanted(request, fleet), ORDERS)
    options = listing.options(fleet) | {"status": STATUSES}
    return request.show("hosts", page=page, options=options, any_at_all=bool(fleet))


def find(request: PageRequest) -> HostView:
    """Find the host that the URL names. If several match, prefer the one with an agent."""
    name, cluster = request.path["host"].strip().lower(), request.param("cluster")
    platform = request.choice("platform", PLATFORMS)
    matching = [
        host
        for host in request.conductor.fleet_cache.hosts()
        if host.place.name.lower() == name
        and platform in ("", host.place.platform)
        and cluster in ("", host.place.cluster)
    ]
    if not matching:
        raise NotFound(f"There is no host {quoted(request.path['host'])}.")
    return min(matching, key=lambda host: host.place.platform)


def show(request: PageRequest) -> Response:
    host, span = find(request), charts.span_of(request)
    place = host.place
    nodes: dict[int | None, list[DeviceView]] = defaultdict(list)
    for card in host.cards[:MAX_CARDS]:
        nodes[card.numa_node].append(card)
    rates = request.db.read(trends.of_host, place.id, span.start, span.end) if place.id else []
    span = span._replace(step=host_step(span.end - span.start))
    events = request.db.read(events_of_host, request.caller, place)
    sees = request.caller.sees
    visible = [workload for workload in host.workloads if sees(workload.holder.project_id)]
    wiring = request.db.read(topology.of_host, place)
    return request.show(
        "host",
        topology=wiring,
        picture=wiring and picture_of(wiring),
        by_address={card.local_id: card for card in host.cards},
        host=host,
        left=request.db.read(drains.left_on, request.caller, place.name) if host.drain else None,
        facts=request.db.read(devices.host_at, place),
        numa=sorted(nodes.items(), key=lambda pair: (pair[0] is None, pair[0])),
        cards_left=max(len(host.cards) - MAX_CARDS, 0),
        workloads=visible[:MAX_CARDS],
        span=span,
        trend=charts.of_rates("Allocation and real use", span, rates),
        events=events,
    )
