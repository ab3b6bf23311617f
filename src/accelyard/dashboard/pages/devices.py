"""/ui/devices"""

from collections import Counter
from datetime import UTC, datetime, timedelta
from operator import attrgetter

from starlette.responses import Response

from accelyard.conductor.fleet import cards as physical_cards
from accelyard.conductor.fleet import devices
from accelyard.conductor.reporting import card_report
from accelyard.conductor.reporting.events import events_of_device
from accelyard.conductor.reporting.holds import holds_of_device
from accelyard.conductor.work import history as work_history
from accelyard.dashboard import listing
from accelyard.dashboard.listing import Orders
from accelyard.dashboard.pages import health, layouts, telemetry
from accelyard.dashboard.request import PageRequest
from accelyard.model.device_view import DeviceView
from accelyard.model.inventory.device_state import Availability
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.work import Work, WorkKind, WorkState

# None stands for the cards that another platform counts.
_COUNTED_AS = {
    Availability.FREE: "free",
    Availability.HELD: "held, whole or in part",
    Availability.OUT_OF_SERVICE: "out of service",
    None: "counted under another entry",
}
_SHOWN_FOR: dict[str, timedelta] = {
    WorkState.DONE: timedelta(minutes=10),
    WorkState.FAILED: timedelta(days=1),
}
ORDERS: Orders[DeviceView] = {
    "host": None,
    **{name: attrgetter(name) for name in ("model", "state")},
    "held": attrgetter("share"),
    "utilisation": attrgetter("utilization"),
    "memory": lambda card: card.readings and card.readings.memory_used_mib,
    "temperature": lambda card: card.readings and card.readings.temperature_c,
}


def index(request: PageRequest) -> Response:
    fleet = request.conductor.fleet_cache.hosts()
    hosts = listing.labelled(request, listing.on_platform(request, fleet))
    cards = listing.cards_wanted(request, hosts)
    page = listing.page_of(request, cards, ORDERS)
    return request.show(
        "devices",
        page=page,
        rows=[(card, listing.visible_holders(request, card.holdings)) for card in page.rows],
        counts=_counts(cards),
        options=listing.options(fleet),
        any_at_all=bool(fleet),
        gone=[] if cards else request.db.read(physical_cards.gone, request.param("q")),
    )


def _counts(cards: list[DeviceView]) -> dict[str, int]:
    """Count the listed cards as the overview does, so that the two pages can be compared."""
    counts = Counter(card.availability if card.counted else None for card in cards)
    return {name: counts[key] for key, name in _COUNTED_AS.items() if counts[key]}


def _outcomes(request: PageRequest, offer: DeployableStatus) -> list[Work]:
    """Return the device's last work of each kind, if that is recent.

    A failed cleaning is left out: it stays among the device's troubles until it is repaired.
    """
    now, outcomes = datetime.now(UTC).replace(tzinfo=None), []
    possible = {WorkKind.PROGRAM: offer.programmable, WorkKind.CLEAN: bool(offer.cleaning)}
    possible |= {WorkKind.RESET: True, WorkKind.DIAGNOSE: True}
    for kind in filter(possible.get, possible):
        work = request.db.read(work_history.latest, offer.device_uuid, kind)
        if not (work and work.finished_at):
            continue
        failed_cleaning = kind is WorkKind.CLEAN and work.state == WorkState.FAILED
        if not failed_cleaning and now - work.finished_at < _SHOWN_FOR[work.state]:
            outcomes.append(work)
    return outcomes


def show(request: PageRequest) -> Response:
    card = request.db.read(devices.find, request.caller, request.path["device"])
    holds = request.db.read(holds_of_device, request.caller, card)
    events = request.db.read(events_of_device, request.caller, card)
    fetched = telemetry.fetch(request, card.place, [card.uuid])
    series = {"Card": fetched.timelines[card.uuid].card} if fetched.timelines else {}
    return request.show(
        "device",
        card=card,
        host=request.db.read(devices.host_at, card.place),
        outcomes=_outcomes(request, card.offer) if card.offer else [],
        regions=request.db.read(work_history.regions, request.caller, card.uuid)
        if card.offer
        else [],
        holders=listing.visible_holders(request, card.holdings),
        fetched=fetched,
        charts=telemetry.draw(fetched.span, series),
        places=request.db.read(physical_cards.places_of_device, card.uuid),
        **health.of_card(request, card),
        **layouts.of_device(request, card),
        holds=holds,
        events=events,
    )


def report(request: PageRequest) -> Response:
    return request.show(
        "card_report", report=request.db.read(card_report.report, request.path["device"])
    )
