"""Make a reservation, or say why it could not be kept and when it could."""

import uuid
from collections import Counter
from datetime import datetime, tzinfo

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.allocation import projects
from accelyard.conductor.reservations import fleet, lifecycle, quotas
from accelyard.conductor.reservations.card_cache import CardCache
from accelyard.conductor.reservations.moves import Mover
from accelyard.model.allocation.bookings import Booking
from accelyard.model.allocation.needs import Need
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Forbidden, Invalid, Unavailable
from accelyard.model.events import Action
from accelyard.model.names import new_uuid
from accelyard.model.reservations import calendar, planning
from accelyard.model.reservations.planning import Card, Hindrance, Wish
from accelyard.model.reservations.records import (
    FURTHEST,
    LONGEST,
    MAX_OPEN_PER_PROJECT,
    SHORTEST,
    NewReservation,
    ReservationState,
)
from accelyard.store import hosts, reservations
from accelyard.store import quotas as quota_store
from accelyard.store.database import Database, utcnow

MAX_TRIES = 40
MODELS_NAMED = 8
_KEYS = uuid.UUID("5d0c3c1e-7a0b-4c55-9a53-0e6f2f1d8b47")


class CannotBeKept(Conflict):
    code = "no_capacity"


def create(
    db: Database, cache: CardCache, caller: Caller, new: NewReservation, placement: bool
) -> str:
    """Promise cards to a project, and return the reservation's UUID."""
    project_id = (new.project_id or caller.project_id).strip()
    if not caller.sees(project_id):
        raise Forbidden("Only an admin may reserve for another project.")
    if project_id != caller.project_id and not new.new_project:
        db.read(projects.check, caller, project_id)
    zone, new = calendar.zone(new.time_zone), replace(new, host=caller.confine(new.host))
    if any(name.endswith("s") for name in new.need.models):
        new = replace(new, models=db.read(_in_singular, new.need.models))
    need = new.need
    wish = Wish(booking=booking_for(new, project_id, zone), count=need.count)
    mover, fixed = Mover(db, placement), set[str]()
    for attempt in range(MAX_TRIES):
        if db.read(_was_made, need, wish):
            return wish.booking.reservation_uuid
        # If the cache should be wrong about a host, the later tries do not keep choosing it.
        entries = db.read(cache.read) if attempt < 2 else db.read(fleet.read, None, placement)
        cards, now = fleet.meeting(entries, need, wish), utcnow()
        if chosen := planning.choose(cards, wish, now):
            if db.write(promise, caller, new, wish, {card.host_id for card in chosen}, placement):
                return wish.booking.reservation_uuid
        elif chosen := planning.choose(_if_moved(cards, fixed, now), wish, now):
            devices = {card.uuid for card in chosen}
            fixed |= mover.clear(devices, None, wish.booking.starts_at, wish.booking.ends_at)
        else:
            break
    else:
        if not fixed:
            raise Unavailable("Others kept taking the cards first; try again.")
    raise CannotBeKept(_why_not(entries, need, wish, zone))


def booking_for(new: NewReservation, project_id: str, zone: tzinfo) -> Booking:
    now = utcnow()
    start, length = calendar.start(new.start, now, zone), calendar.length(new.duration)
    if not SHORTEST <= length <= LONGEST:
        raise Invalid(f"A reservation lasts from a minute to {LONGEST.days} days.")
    if start > now + FURTHEST:
        raise Invalid(f"A reservation starts at most {FURTHEST.days} days from now.")
    keyed = new.key and str(uuid.uuid5(_KEYS, f"{project_id}\n{new.key}"))
    return Booking(
        reservation_uuid=keyed or new_uuid(),
        project_id=project_id,
        starts_at=start,
        ends_at=start + length,
    )


def _in_singular(conn: Connection, models: tuple[str, ...]) -> tuple[str, ...]:
    """Read "H100s" as a plural, unless a card has that name, as an L40S does."""
    kinds = quota_store.kinds_of_card(conn)

    def is_known(name: str) -> bool:
        return bool(name) and any(kind.is_called(name) for kind in kinds)

    return tuple(
        name.removesuffix("s") if not is_known(name) and is_known(name[:-1]) else name
        for name in models
    )


def _was_made(conn: Connection, need: Need, wish: Wish) -> bool:
    """Return whether an earlier call with the same key has made it."""
    if not (earlier := reservations.get(conn, (booking := wish.booking).reservation_uuid)):
        return False
    length = booking.ends_at - booking.starts_at
    if (earlier.need, earlier.ends_at - earlier.starts_at) != (need, length):
        raise Conflict(f"That key belongs to reservation {earlier.uuid}, which is not the same.")
    if earlier.ended_at:
        raise Conflict(f"That key belongs to reservation {earlier.uuid}, which is {earlier.state}.")
    return True


def _if_moved(cards: list[Card], fixed: set[str], now: datetime) -> list[Card]:
    """Return the cards as they would be without the reservations that might move off them."""
    return [
        card
        if card.uuid in fixed
        else replace(card, bookings=tuple(b for b in card.bookings if b.starts_at <= now))
        for card in cards
    ]


def promise(
    conn: Connection,
    caller: Caller,
    new: NewReservation,
    wish: Wish,
    host_ids: set[int],
    placement: bool,
) -> bool:
    """Store the reservation with cards of these hosts. Return False if they are no longer there."""
    hosts.lock(conn, *host_ids)
    need, booking, now = new.need, wish.booking, utcnow()
    if _was_made(conn, need, wish):
        return True
    cards = fleet.meeting(fleet.read(conn, host_ids, placement), need, wish)
    if not (chosen := planning.choose(cards, wish, now)):
        return False
    if reservations.count_open(conn, booking.project_id) >= MAX_OPEN_PER_PROJECT:
        raise Conflict(f"A project may have at most {MAX_OPEN_PER_PROJECT} reservations at once.")
    reservation = reservations.add(
        conn,
        uuid=booking.reservation_uuid,
        state=ReservationState.BOOKED,
        project_id=booking.project_id,
        user_id=caller.user_id,
        need=need,
        note=new.note,
        starts_at=booking.starts_at,
        ends_at=booking.ends_at,
        created_at=now,
    )
    lifecycle.set_cards(conn, reservation, chosen)
    quotas.check_reservation(conn, caller, reservation)
    detail = f"{lifecycle.described(reservation)}: {lifecycle.named(chosen)}"
    lifecycle.record(conn, caller, Action.RESERVATION_CREATE, reservation, detail)
    return True


def _why_not(entries: list[fleet.Entry], need: Need, wish: Wish, zone: tzinfo) -> str:
    cards, now = fleet.meeting(entries, need, wish), utcnow()
    if (exist := max(Counter(card.kind for card in cards).values(), default=0)) < need.count:
        models = Counter(entry.facts.model for entry in entries if Need().meets(entry.facts))
        there = ", ".join(f"{n} x {model}" for model, n in models.most_common(MODELS_NAMED))
        alike = " of one model" if len(cards) > exist else ""
        found = f"only {exist} such cards{alike}" if exist else "no such card"
        return (
            f"{need.summary} can never be reserved: it finds {found}. "
            f"The whole cards are: {there or 'none'}."
        )
    start = calendar.spoken(wish.booking.starts_at, zone)
    refusal = (
        f"{need.summary} cannot be promised from {start}: {planning.most(cards, wish, now)} could "
        f"be. Of the {len(cards)} such cards, {planning.causes(cards, wish, now)}."
    )
    if later := planning.later_start(cards, wish, now):
        return f"{refusal} It could start on {calendar.spoken(later, zone)}."
    causes = {planning.hindrance(card, wish, now) for card in cards}
    if causes & {Hindrance.NO_END, Hindrance.OVERDUE}:
        return f"{refusal} No later start is known: a holder with no end may never leave."
    return f"{refusal} No later start is known."
