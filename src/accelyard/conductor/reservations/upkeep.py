"""Keep reservations: start and end them, replace their cards, and let unused ones lapse."""

import time
from datetime import datetime, timedelta
from functools import cache

from sqlalchemy import Connection

from accelyard.conductor.notify.outbox import tell
from accelyard.conductor.reservations import fleet, lifecycle, moves
from accelyard.conductor.reservations.lifecycle import Rules
from accelyard.model.events import Action
from accelyard.model.notices import Holders, NoticeKind
from accelyard.model.reservations import planning
from accelyard.model.reservations.planning import Card
from accelyard.model.reservations.records import Reservation, ReservationState
from accelyard.model.times import spoken
from accelyard.store import bookings, hosts, reservations
from accelyard.store.database import Database, utcnow

# A search for replacements reads the whole fleet, so those that keep failing get this share of a
# core.
SEARCH_DUTY = 0.02
# The job as a whole gets this share. Claims go by the clock, so they never wait for it.
DUTY = 0.05
MAX_REST_S = 60


class Upkeep:
    def __init__(self, db: Database, rules: Rules) -> None:
        self._db = db
        self._rules = rules
        self._resting_until = self._due = 0.0

    def step(self, force: bool) -> None:
        if force or time.monotonic() >= self._due:
            began = time.thread_time()
            self._look_after_all(force)
            self._due = time.monotonic() + min((time.thread_time() - began) / DUTY, MAX_REST_S)

    def _look_after_all(self, force: bool) -> None:
        db, rules = self._db, self._rules
        if spent := db.read(bookings.hosts_with_spent):
            db.write(_return_to_nova, spent)
        if not (rows := db.read(reservations.every_open)):
            return
        entries, now = db.read(lifecycle.entries_of, rows, rules), utcnow()
        rested, whole_fleet = force or time.monotonic() >= self._resting_until, cache(self._search)
        for row in rows:
            if row.ends_at <= now:
                db.write(_end, row.uuid)
                continue
            cards = lifecycle.own_cards(entries, row)
            missing, problem = _shortfall(row, cards, now)
            changed = (missing, problem) != (row.missing, row.problem)
            if changed or (missing and rested):
                options = fleet.meeting(whole_fleet(), row.need, row.wish) if missing else cards
                wanted = planning.mend(options, row.wish, now)
                if changed or not all(map(row.wish.has, wanted)):
                    db.write(_mend, row.uuid, {card.host_id for card in wanted}, rules)
            if row.starts_at <= now and db.read(_next_step, row, cards, rules):
                db.write(_follow_use, row.uuid, rules)

    def _search(self) -> list[fleet.Entry]:
        began = time.thread_time()
        entries = self._db.read(fleet.read, None, self._rules.placement)
        self._resting_until = time.monotonic() + (time.thread_time() - began) / SEARCH_DUTY
        return entries


def _return_to_nova(conn: Connection, host_ids: set[int]) -> None:
    hosts.lock(conn, *host_ids)
    bookings.forget_spent(conn, host_ids)
    hosts.mark_changed(conn, *host_ids)


def _end(conn: Connection, uuid: str) -> None:
    if reservation := reservations.get_open(conn, uuid):
        lifecycle.end(conn, reservation, ReservationState.ENDED)
        lifecycle.record(conn, None, Action.RESERVATION_END, reservation, reservation.need.summary)


def _shortfall(row: Reservation, cards: list[Card], now: datetime) -> tuple[int, str | None]:
    """Count the cards that it cannot count on, and say why."""
    good = sum(not planning.hindrance(card, row.wish, now) for card in cards)
    gone = row.need.count - len(cards)
    causes = [planning.causes(cards, row.wish, now), gone and f"{gone} gone from the fleet"]
    return row.need.count - good, ", ".join(cause for cause in causes if cause) or None


def _mend(conn: Connection, uuid: str, host_ids: set[int], rules: Rules) -> None:
    """Replace what it cannot count on with cards of these hosts, and tell of what is left."""
    if not (row := reservations.get_open(conn, uuid)):
        return
    host_ids = host_ids | bookings.hosts_of(conn, [row.id])
    hosts.lock(conn, *host_ids)
    now, wish = utcnow(), row.wish
    options = fleet.meeting(fleet.read(conn, host_ids, rules.placement), row.need, wish)
    cards = planning.mend(options, wish, now)
    missing, problem = _shortfall(row, cards, now)
    reservations.update(conn, row, missing=missing, problem=problem)
    moves.exchange(conn, row, list(filter(wish.has, options)), cards)
    if missing > row.missing:
        _tell_of_shortfall(conn, row, missing, problem)
    elif row.missing and not missing:
        lifecycle.record(conn, None, Action.RESERVATION_WHOLE, row, lifecycle.named(cards))
        text = f"has all its cards again: {lifecycle.described(row)}."
        lifecycle.tell_project(conn, NoticeKind.RESERVATION_WHOLE, row, f"It {text}")
        tell(conn, NoticeKind.RESERVATION_WHOLE, f"Reservation {uuid} of {row.project_id} {text}")
    stays = (stay for card in cards for stay in planning.stays_in_the_way(card, wish))
    if overdue := {stay.uuid for stay in stays if stay.uuid and stay.is_overdue(now)}:
        text = (
            f"It is overdue on a card that is reserved from {spoken(row.starts_at)}, and no other "
            "card can replace that one. Please release it."
        )
        tell(conn, NoticeKind.CLAIM_IN_THE_WAY, text, to=Holders(uuids=overdue))


def _tell_of_shortfall(
    conn: Connection, row: Reservation, missing: int, problem: str | None
) -> None:
    detail = f"short of {missing} of its {row.need.count} cards: {problem}"
    lifecycle.record(conn, None, Action.RESERVATION_SHORT, row, detail)
    text = f"is {detail}. No other card is free in time. It is for {lifecycle.described(row)}."
    lifecycle.tell_project(conn, NoticeKind.RESERVATION_SHORT, row, f"It {text}")
    tell(conn, NoticeKind.RESERVATION_SHORT, f"Reservation {row.uuid} of {row.project_id} {text}")


def _next_step(
    conn: Connection, row: Reservation, cards: list[Card], rules: Rules
) -> dict[str, object]:
    """Return the columns that must change in a reservation that has begun, given its use.

    Time without use is measured by the uptime, since nobody can claim while no server runs. It
    does not count while the reservation has no card to give.
    """
    now, uptime = utcnow(), hosts.uptime_s(conn)
    changes: dict[str, object] = {}
    if row.state == ReservationState.BOOKED:
        changes["state"] = ReservationState.ACTIVE
    in_use = any(lifecycle.is_in_use(card, row) for card in cards)
    if in_use or all(planning.hindrance(card, row.wish, now) for card in cards):
        stopped = {"unused_since": None, "unused_uptime": None, "warned": False}
        return changes | stopped if row.unused_since else changes
    devices = [card.uuid for card in cards]
    if (
        row.unused_since is None
        or row.unused_uptime is None
        or bookings.claimed_since(conn, devices, row.project_id, row.unused_since)
    ):
        return changes | {"unused_since": now, "unused_uptime": uptime, "warned": False}
    unused, allowed = timedelta(seconds=uptime - row.unused_uptime), row.lapses_after(rules.lapse)
    if allowed and unused >= allowed:
        return {"state": ReservationState.LAPSED}
    if allowed and unused >= allowed / 2 and not row.warned and now + allowed / 2 < row.ends_at:
        return {"warned": True}
    return changes


def _follow_use(conn: Connection, uuid: str, rules: Rules) -> None:
    if not (row := reservations.get_open(conn, uuid)):
        return
    # A claim that is being made is either seen here, or finds that the reservation has lapsed.
    hosts.lock(conn, *bookings.hosts_of(conn, [row.id]))
    cards = lifecycle.own_cards(lifecycle.entries_of(conn, [row], rules), row)
    changes = _next_step(conn, row, cards, rules)
    since = row.unused_since or row.starts_at
    unused = f"None of its cards has been claimed since {spoken(since)}"
    if changes.get("state") == ReservationState.LAPSED:
        lifecycle.end(conn, row, ReservationState.LAPSED)
        lifecycle.record(conn, None, Action.RESERVATION_LAPSE, row, f"unused since {spoken(since)}")
        text = f"{unused}, so it has lapsed. It was for {lifecycle.described(row)}."
        lifecycle.tell_project(conn, NoticeKind.RESERVATION_LAPSED, row, text)
        return
    reservations.update(conn, row, **changes)
    if "state" in changes:
        lifecycle.record(conn, None, Action.RESERVATION_START, row, lifecycle.named(cards))
        text = f"It has begun, and lasts until {spoken(row.ends_at)}: {lifecycle.named(cards)}."
        lifecycle.tell_project(conn, NoticeKind.RESERVATION_STARTED, row, text)
    if changes.get("warned") and (allowed := row.lapses_after(rules.lapse)):
        text = f"{unused}. Unless one is by {spoken(since + allowed)}, it lapses."
        lifecycle.tell_project(conn, NoticeKind.RESERVATION_UNUSED, row, text)
