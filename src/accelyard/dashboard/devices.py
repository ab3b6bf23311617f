"""/ui/devices"""

from operator import attrgetter

from starlette.responses import Response

from accelyard.conductor import catalogue, past
from accelyard.conductor.clusters import CardSummary
from accelyard.conductor.fleet import DeviceSummary
from accelyard.dashboard import listing, telemetry
from accelyard.dashboard.listing import Orders
from accelyard.dashboard.visit import Visit
from accelyard.model.errors import NotFound
from accelyard.model.nova_devices import NovaSummary
from accelyard.model.roster import CardLine, HostLine

ORDERS: Orders[CardLine] = {
    "host": None,
    **{name: attrgetter(name) for name in ("model", "state")},
    "held": attrgetter("share"),
    "utilisation": attrgetter("utilization"),
    "memory": lambda card: card.readings and card.readings.memory_used_mib,
    "temperature": lambda card: card.readings and card.readings.temperature_c,
}


def index(visit: Visit) -> Response:
    fleet = visit.conductor.roster.hosts()
    cards = listing.cards_wanted(visit, listing.on_platform(visit, fleet))
    page = listing.page_of(visit, cards, ORDERS)
    return visit.show(
        "devices",
        page=page,
        rows=[(card, listing.seen(visit, card.holdings)) for card in page.rows],
        options=listing.options(fleet),
        any_at_all=bool(fleet),
    )


def find(visit: Visit) -> tuple[catalogue.Summary, HostLine, CardLine]:
    found = visit.db.read(catalogue.find, visit.caller, visit.path["device"])
    brief = catalogue.brief(found)
    for host in visit.conductor.roster.hosts():
        for card in host.cards if host.place.name == brief.host else ():
            if card.uuid == brief.uuid:
                return found, host, card
    raise NotFound("That device has just been forgotten.")


def show(visit: Visit) -> Response:
    found, host, card = find(visit)
    holds, events = visit.db.read(
        past.of_device, visit.caller, catalogue.brief(found), host.place.cluster
    )
    asked = telemetry.ask(visit, host.place.platform, [card.uuid])
    series = {"Card": asked.timelines[card.uuid].card} if asked.timelines else {}
    return visit.show(
        "device",
        card=card,
        host=host,
        ours=found if isinstance(found, DeviceSummary) else None,
        clusters=found if isinstance(found, CardSummary) else None,
        novas=found if isinstance(found, NovaSummary) else None,
        holders=listing.seen(visit, card.holdings),
        asked=asked,
        charts=telemetry.draw(asked.span, series),
        holds=holds,
        events=events,
    )
