"""The timeline of cards by day, and the pages that make, show and delete a reservation."""

from collections import defaultdict
from contextlib import suppress
from datetime import UTC, date, datetime, tzinfo
from functools import partial
from urllib.parse import unquote

from starlette.responses import Response

from accelyard.conductor.reservations.lifecycle import may_delete
from accelyard.dashboard import rules
from accelyard.dashboard.request import PageRequest
from accelyard.model.errors import Invalid, quoted
from accelyard.model.names import new_uuid
from accelyard.model.reservations import calendar, timeline
from accelyard.model.reservations.planning import Card
from accelyard.model.reservations.records import FURTHEST, NewReservation
from accelyard.model.reservations.timeline import Day, Use

# The page's script sets it to the browser's time zone.
ZONE_COOKIE = "accelyard_zone"
DAYS = 14
CARDS_SHOWN = 100
MAX_LISTED = 200


def index(request: PageRequest) -> Response:
    zone, now = _zone(request), datetime.now(UTC).replace(tzinfo=None)
    today = calendar.local(now, zone).date()
    days = timeline.days(_first_day(request, today), DAYS, zone, now)
    by_model = _cards_by_model(request)
    chosen = request.param("model")
    cards = [card for model in by_model if chosen in ("", model) for card in by_model[model]]
    # Those who may not see devices get only how many of each model are free.
    cards = cards if request.may(rules.DEVICES) else []
    skipped = (max(request.number("page", 1), 1) - 1) * CARDS_SHOWN
    listed = request.conductor.reservations.page(request.caller, 0, MAX_LISTED, ended_too=False)
    return request.show(
        "reservations",
        days=days,
        today=today,
        earlier=date.fromordinal(days[0].date.toordinal() - DAYS),
        later=date.fromordinal(days[0].date.toordinal() + DAYS),
        models={model: (len(alike), _free(alike, days, now)) for model, alike in by_model.items()},
        rows=[
            (card, [timeline.cell(card, day, now) for day in days])
            for card in cards[skipped : skipped + CARDS_SHOWN]
        ],
        page={
            "total": len(cards),
            "number": skipped // CARDS_SHOWN + 1,
            "last": -(-len(cards) // CARDS_SHOWN),
        },
        reservations=sorted((view for _, view in listed), key=lambda view: view.starts_at),
        utc_now=now,
        **_local(zone),
    )


def create(request: PageRequest) -> Response:
    # The form carries the reservation's key, so that sending it twice makes one.
    once, zone = request.entered("once") or new_uuid(), _zone(request)

    def reserve() -> str:
        if not ((count := request.entered("count")).isdecimal() and len(count) < 10):
            raise Invalid(f"The count of cards must be a whole number, not {quoted(count)}.")
        new = NewReservation(
            count=int(count),
            models=tuple(filter(None, [request.entered("model")])),
            start=request.entered("start"),
            duration=request.entered("duration"),
            time_zone=request.entered("time_zone") or None,
            host=request.entered("host") or None,
            note=request.entered("note") or None,
            project_id=request.entered("project_id") or None,
            new_project=bool(request.entered("new_project")),
            key=once,
        )
        made = request.conductor.reservations.create(request.caller, new)
        return request.url("reservations", made.uuid, done="reserve")

    return request.attempt(reserve) or request.show(
        "reserve", once=once, models=list(_cards_by_model(request)), **_local(zone)
    )


def show(request: PageRequest) -> Response:
    reservation = request.conductor.reservations.show(request.caller, request.path["uuid"])
    deletable = request.may(rules.DELETE_RESERVATION) and may_delete(request.caller, reservation)
    return request.show(
        "reservation", reservation=reservation, deletable=deletable, **_local(_zone(request))
    )


def delete(request: PageRequest) -> Response:
    reservation = request.conductor.reservations.show(request.caller, request.path["uuid"])

    def give_up() -> str:
        request.conductor.reservations.delete(request.caller, reservation.uuid)
        return request.url("reservations", done="unreserve")

    return request.act(
        give_up, "delete_reservation", reservation=reservation, **_local(_zone(request))
    )


def _zone(request: PageRequest) -> tzinfo:
    if name := request.param("zone"):
        return calendar.zone(name)
    with suppress(Invalid):  # A browser may know a zone that this machine does not.
        return calendar.zone(unquote(request.http.cookies.get(ZONE_COOKIE, "")))
    return UTC


def _local(zone: tzinfo) -> dict[str, object]:
    return {"zone": str(zone), "local": partial(calendar.spoken, in_zone=zone)}


def _first_day(request: PageRequest, today: date) -> date:
    try:
        first = date.fromisoformat(text) if (text := request.param("from")) else today
    except ValueError:
        raise Invalid(f"from must be a date such as {today}, not {quoted(text)}.") from None
    return min(max(first, today), today + FURTHEST)


def _cards_by_model(request: PageRequest) -> dict[str, list[Card]]:
    """Return the whole GPUs and NPUs, and any other card that has been reserved."""
    by_model = defaultdict(list)
    for card, facts, _ in request.conductor.reservations.cards():
        if card.bookings or (facts.computes and facts.is_whole):
            by_model[card.model].append(card)
    return {
        model: sorted(by_model[model], key=lambda card: card.name) for model in sorted(by_model)
    }


def _free(cards: list[Card], days: list[Day], now: datetime) -> list[int]:
    """Count the cards that are free all day, for each day."""
    alike = defaultdict(list)
    for card in cards:
        ends = frozenset((stay.ends_at, stay.must_leave) for stay in card.stays)
        alike[bool(card.out), ends, card.bookings].append(card)

    def free_on(day: Day) -> int:
        groups = alike.values()
        return sum(len(same) for same in groups if timeline.cell(same[0], day, now).use is Use.FREE)

    return [*map(free_on, days)]
