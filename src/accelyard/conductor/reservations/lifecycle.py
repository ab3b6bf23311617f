"""Read reservations, change their cards, and end them."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.notify.outbox import tell
from accelyard.conductor.reservations import fleet
from accelyard.model.caller import Caller
from accelyard.model.errors import Forbidden, Invalid, NotFound, quoted
from accelyard.model.events import Action
from accelyard.model.names import as_uuid, listed
from accelyard.model.notices import Holder, NoticeKind
from accelyard.model.reservations import planning
from accelyard.model.reservations.planning import Card
from accelyard.model.reservations.records import (
    OPEN,
    Reservation,
    ReservationState,
    ReservationView,
    ReservedCard,
)
from accelyard.model.times import spoken, utc
from accelyard.store import bookings, events, hosts, reservations
from accelyard.store.database import utcnow

MIN_PREFIX = 6
CARDS_NAMED = 8


class Rules(NamedTuple):
    # There is a Placement, in which a host must be before its cards can be claimed.
    placement: bool
    # The longest that a reservation may go unused. Zero is for ever.
    lapse: timedelta


def find(conn: Connection, caller: Caller, name: str) -> Reservation:
    """Find a reservation by its UUID, or by the start of that."""
    start = name.strip().lower()
    visible = []
    if as_uuid(start) == start:  # This uses the index, which not every database does for a prefix.
        if (named := reservations.get(conn, start)) and caller.scope in (None, named.project_id):
            visible = [named]
    elif len(start) >= MIN_PREFIX:
        visible = reservations.starting_with(conn, start, caller.scope)
    if len(visible) > 1:
        raise Invalid(f"Several reservations start with {quoted(name)}: give more of the UUID.")
    if not visible:
        raise NotFound(f"There is no reservation {quoted(name)}.")
    return visible[0]


def show(conn: Connection, caller: Caller, name: str, rules: Rules) -> ReservationView:
    return _views(conn, [find(conn, caller, name)], rules)[0]


def page(
    conn: Connection, caller: Caller, after: int, limit: int, rules: Rules, *, ended_too: bool
) -> list[tuple[int, ReservationView]]:
    rows = reservations.page(conn, caller.scope, after, limit, ended_too=ended_too)
    return list(zip((row.id for row in rows), _views(conn, rows, rules), strict=True))


def may_delete(caller: Caller, reservation: Reservation | ReservationView) -> bool:
    is_theirs = caller.controls(reservation.project_id, reservation.user_id)
    return is_theirs and _is_in_reach(caller, reservation)


def _is_in_reach(caller: Caller, reservation: Reservation | ReservationView) -> bool:
    """On a host's word, only a reservation that is tied to that host may be changed."""
    return caller.host is None or caller.host.lower() == (reservation.need.host or "").lower()


def delete(conn: Connection, caller: Caller, name: str, rules: Rules) -> ReservationView:
    """Give a reservation up. Claims on its cards go on, and a second call changes nothing."""
    reservation = find(conn, caller, name)
    if not _is_in_reach(caller, reservation):
        raise Forbidden(
            f"Reservation {reservation.uuid} is not for {caller.host} alone, so deleting it needs "
            "a token: accelyard login"
        )
    if not may_delete(caller, reservation):
        raise Forbidden(
            f"Only {reservation.user_id}, who made reservation {reservation.uuid}, the project's "
            "manager or an admin may delete it."
        )
    if reservation.state in OPEN:
        end(conn, reservation, ReservationState.DELETED)
        record(conn, caller, Action.RESERVATION_DELETE, reservation, reservation.need.summary)
        if caller.user_id != reservation.user_id:
            text = f"{caller.user_id} has deleted it. It was for {described(reservation)}."
            tell_project(conn, NoticeKind.RESERVATION_DELETED, reservation, text)
    return show(conn, caller, reservation.uuid, rules)


def end(conn: Connection, reservation: Reservation, state: ReservationState) -> None:
    hosts.lock(conn, *bookings.cards_of(conn, reservation.id).values())
    ended_at = min(utcnow(), reservation.ends_at)
    reservations.update(conn, reservation, state=state, ended_at=ended_at, missing=0, problem=None)
    set_cards(conn, reservation, [])


def set_cards(conn: Connection, reservation: Reservation, cards: Collection[Card]) -> None:
    """Make these its cards. The caller has locked their hosts, and those of the old ones."""
    old, new = bookings.cards_of(conn, reservation.id), {card.uuid: card.host_id for card in cards}
    bookings.give_up(conn, reservation.id, old.keys() - new.keys())
    bookings.add(conn, reservation.id, {uuid: new[uuid] for uuid in new.keys() - old.keys()})
    changed = {host_id for _, host_id in old.items() ^ new.items()}
    bookings.forget_spent(conn, changed)
    hosts.mark_changed(conn, *changed)


def record(
    conn: Connection, by: Caller | None, action: Action, reservation: Reservation, detail: str
) -> None:
    events.record(conn, by, action, reservation.uuid, detail, reservation.project_id)


def tell_project(conn: Connection, kind: NoticeKind, reservation: Reservation, text: str) -> None:
    """Tell whoever made the reservation, and its project."""
    holder = Holder(
        kind="reservation",
        id=reservation.uuid,
        project_id=reservation.project_id,
        user_id=reservation.user_id,
    )
    tell(conn, kind, text, to=holder)


def described(reservation: Reservation) -> str:
    start, finish = spoken(reservation.starts_at), spoken(reservation.ends_at)
    return f"{reservation.need.summary} from {start} to {finish}"


def named(cards: Collection[Card]) -> str:
    return listed(sorted(card.name for card in cards), most=CARDS_NAMED)


def entries_of(conn: Connection, rows: Sequence[Reservation], rules: Rules) -> list[fleet.Entry]:
    """Return the cards that these reservations have."""
    return fleet.read_some(conn, bookings.cards_of(conn, *(r.id for r in rows)), rules.placement)


def own_cards(entries: Collection[fleet.Entry], reservation: Reservation) -> list[Card]:
    wish = reservation.wish
    own = [entry for entry in entries if wish.has(entry.card)]
    return fleet.meeting(own, reservation.need, wish)


def is_in_use(card: Card, reservation: Reservation) -> bool:
    return any(stay.is_claim and stay.project_id == reservation.project_id for stay in card.stays)


def _views(conn: Connection, rows: Sequence[Reservation], rules: Rules) -> list[ReservationView]:
    entries, now = entries_of(conn, rows, rules), utcnow()
    return [_view(row, own_cards(entries, row), rules, now) for row in rows]


def _view(row: Reservation, cards: list[Card], rules: Rules, now: datetime) -> ReservationView:
    state, lapses_at = ReservationState(row.state), None
    if state in OPEN:  # Claims go by the clock, and do not wait for the job that notes the start.
        state = ReservationState.ACTIVE if row.starts_at <= now else ReservationState.BOOKED
        since = row.starts_at if row.state == ReservationState.BOOKED else row.unused_since
        if since and (allowed := row.lapses_after(rules.lapse)) and since + allowed < row.ends_at:
            lapses_at = since + allowed
    return ReservationView(
        uuid=row.uuid,
        state=state,
        project_id=row.project_id,
        user_id=row.user_id,
        count=row.need.count,
        need=row.need,
        asked_for=row.need.summary,
        note=row.note,
        starts_at=utc(row.starts_at),
        ends_at=utc(row.ends_at),
        created_at=utc(row.created_at),
        ended_at=utc(row.ended_at),
        cards=[
            ReservedCard(
                device_uuid=card.uuid,
                host=card.host_name,
                address=card.address,
                model=card.model,
                in_use=is_in_use(card, row),
                problem=card.out or planning.hindrance(card, row.wish, now),
            )
            for card in sorted(cards, key=lambda card: card.name)
        ],
        hosts=sorted({card.host_name for card in cards}),
        missing=row.missing,
        problem=row.problem,
        lapses_at=utc(lapses_at),
    )
