"""Choose the cards of a reservation, and others when those can no longer be counted on."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from accelyard.model.allocation.bookings import Booking

# How many later starts are tried for a reservation that was refused.
MAX_LATER_STARTS = 200


class Stay(Struct, frozen=True, kw_only=True):
    """A holder that is on a card now."""

    uuid: str | None
    is_claim: bool
    project_id: str | None
    user_id: str
    since: datetime
    # None for a VM, and for a claim with no duration.
    ends_at: datetime | None
    # It is released at its end, and so cannot become overdue.
    must_leave: bool

    def is_overdue(self, now: datetime) -> bool:
        return self.ends_at is not None and self.ends_at <= now and not self.must_leave


class Card(Struct, frozen=True, kw_only=True):
    """A whole device, with who has it and to whom it is promised."""

    uuid: str
    host_id: int
    host_name: str
    address: str
    model: str
    # The cards of one reservation have the same kind, and the lowest preference is liked best.
    kind: str = ""
    preference: tuple[int, int] = (0, 0)
    # Its state, if no claim could have it even if it were free.
    out: str | None = None
    stays: tuple[Stay, ...] = ()
    bookings: tuple[Booking, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.host_name}:{self.address}"


class Wish(Struct, frozen=True, kw_only=True):
    """How many cards a reservation needs, and when. Those that it is offered meet its need."""

    booking: Booking
    count: int

    def has(self, card: Card) -> bool:
        uuid = self.booking.reservation_uuid
        return any(booking.reservation_uuid == uuid for booking in card.bookings)


class Hindrance(StrEnum):
    """Why a reservation cannot count on a card. Each value follows "it is" in a sentence."""

    OUT = "out of service"
    NO_END = "held by a VM or a claim with no end"
    OVERDUE = "held by a claim that is overdue"
    RESERVED = "in another reservation"
    LATE = "claimed until after the start"


def hindrance(card: Card, wish: Wish, now: datetime) -> Hindrance | None:
    """Say why the reservation cannot count on having the card from its start, if it cannot."""
    booking, stays = wish.booking, stays_in_the_way(card, wish)
    if card.out:
        return Hindrance.OUT
    if any(stay.ends_at is None for stay in stays):
        return Hindrance.NO_END
    if any(stay.is_overdue(now) for stay in stays):
        return Hindrance.OVERDUE
    if rivals(card, booking):
        return Hindrance.RESERVED
    return Hindrance.LATE if _free_at(card, wish, now) > max(booking.starts_at, now) else None


def stays_in_the_way(card: Card, wish: Wish) -> list[Stay]:
    """List the holders that must leave. On its own cards, the project's claims draw on it."""
    project_id = wish.booking.project_id
    return [
        stay
        for stay in card.stays
        if not (stay.is_claim and stay.project_id == project_id and wish.has(card))
    ]


def rivals(card: Card, booking: Booking) -> list[Booking]:
    """List the other reservations that have the card for some of that time."""
    return [
        other
        for other in card.bookings
        if other.reservation_uuid != booking.reservation_uuid
        and other.overlaps(booking.starts_at, booking.ends_at)
    ]


def choose(cards: Iterable[Card], wish: Wish, now: datetime) -> list[Card] | None:
    """Choose all the cards, on as few hosts as can be. Among equals it keeps those that it has."""
    usable = [card for card in cards if not hindrance(card, wish, now)]
    options = [
        _fill(kept, [card for card in alike if not (kept and wish.has(card))], wish.count)
        for alike in _by_kind(usable)
        if len(alike) >= wish.count
        for kept in (list(filter(wish.has, alike)), [])
    ]

    def rank(option: list[Card]) -> tuple[int, ...]:
        liked, size = max(card.preference for card in option)
        hosts = len({card.host_id for card in option})
        # Cards that are kept from Nova anyway cost it nothing more.
        booked = sum(bool(card.bookings) for card in option)
        return liked, hosts, -sum(map(wish.has, option)), size, -booked

    return min(options, key=rank, default=None)


def mend(cards: Sequence[Card], wish: Wish, now: datetime) -> list[Card]:
    """Return the cards that a reservation should have, given those that it has.

    One that has begun keeps its good cards. Where no card is free in time, it takes the one that
    is free first, or else keeps the bad one, which may come back.
    """
    own = list(filter(wish.has, cards))
    good = [card for card in own if not hindrance(card, wish, now)]
    if len(good) >= wish.count:
        return good
    if not (good and wish.booking.starts_at <= now) and (chosen := choose(cards, wish, now)):
        return chosen
    alike = [card for card in cards if card.kind == (good or own or cards)[0].kind]
    spare = [card for card in alike if not wish.has(card) and not hindrance(card, wish, now)]
    chosen = _fill(good, spare, wish.count)
    late = [
        card
        for card in alike
        if hindrance(card, wish, now) == Hindrance.LATE
        and _free_at(card, wish, now) < wish.booking.ends_at
    ]
    late.sort(key=lambda card: (_free_at(card, wish, now), not wish.has(card)))
    bad = [card for card in own if card not in good and card not in late]
    return [*chosen, *late, *bad][: wish.count]


def later_start(cards: Sequence[Card], wish: Wish, now: datetime) -> datetime | None:
    """Return the first later start at which the reservation could be kept, if any is known."""
    booking = wish.booking
    ends = {booking.ends_at for card in cards for booking in card.bookings}
    ends |= {stay.ends_at for card in cards for stay in card.stays if stay.ends_at}
    for start in sorted(end for end in ends if end > booking.starts_at)[:MAX_LATER_STARTS]:
        end = start + (booking.ends_at - booking.starts_at)
        later = replace(wish, booking=replace(booking, starts_at=start, ends_at=end))
        if most(cards, later, now) >= wish.count:
            return start
    return None


def most(cards: Iterable[Card], wish: Wish, now: datetime) -> int:
    """Count the cards that could be promised together for that time."""
    usable = (card for card in cards if not hindrance(card, wish, now))
    return max(map(len, _by_kind(usable)), default=0)


def causes(cards: Iterable[Card], wish: Wish, now: datetime) -> str:
    """Say how many of the cards cannot be counted on, for each reason."""
    counts = Counter(filter(None, (hindrance(card, wish, now) for card in cards)))
    return ", ".join(f"{n} {'is' if n == 1 else 'are'} {why}" for why, n in counts.most_common())


def _free_at(card: Card, wish: Wish, now: datetime) -> datetime:
    return max((stay.ends_at or now for stay in stays_in_the_way(card, wish)), default=now)


def _by_kind(cards: Iterable[Card]) -> list[list[Card]]:
    groups = defaultdict(list)
    for card in cards:
        groups[card.kind].append(card)
    return list(groups.values())


def _fill(kept: Collection[Card], spare: Iterable[Card], count: int) -> list[Card]:
    """Add spare cards up to `count`, or as many as there are.

    The hosts that it is on come first, then the smallest that has all the rest, or the largest.
    """
    chosen, used, hosts = list(kept), {card.host_id for card in kept}, defaultdict(list)
    for card in sorted(spare, key=lambda card: (not card.bookings, card.host_id, card.address)):
        hosts[card.host_id].append(card)

    def rank(host_id: int) -> tuple[bool, bool, int]:
        too_few = (size := len(hosts[host_id])) < count - len(chosen)
        return host_id not in used, too_few, -size if too_few else size

    while hosts and len(chosen) < count:
        chosen += hosts.pop(min(hosts, key=rank))[: count - len(chosen)]
    return chosen
