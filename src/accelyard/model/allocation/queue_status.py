"""What a waiter is told, and how its client waits."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, json

MAX_WAIT_S = 30
# A client that has not asked for this long, while a server was up, has gone.
GONE_AFTER_S = 60
# So long has one whose connection was cut.
RECONNECT_S = 10
MAX_WAITERS_PER_USER = 1000
TOLD_AT_ONCE = 100


class WaitCause(StrEnum):
    # The queue has not been planned since it joined.
    NEW = "new"
    # Too few of the cards that suit it are free.
    BUSY = "busy"
    # Enough are free, but taking them could delay a waiter that is ahead.
    BEHIND = "behind"
    QUOTA = "quota"
    # A card is being cut or put together for it.
    RESHAPING = "reshaping"
    # Enough are free, but it would not end before a reservation of them begins.
    RESERVED = "reserved"
    # It would not fit even if every claim ended.
    OUT_OF_SERVICE = "out_of_service"


class QueueStatus(Struct, frozen=True, kw_only=True):
    # 1 is the first. Null until the queue has been planned with it.
    place: int | None
    cause: WaitCause
    # The cause as a sentence.
    why: str
    # By the ends that claims have stated. Null if it depends on one that has stated none.
    expected_start: datetime | None = None
    # If it is tied to one host: some of the others on which it could start now.
    other_hosts: list[str] = []


class Wait(Struct, frozen=True, forbid_unknown_fields=True):
    # The `version` of the claim as the client last saw it. With none, the answer comes at once.
    version: Annotated[str, Meta(max_length=64)] | None = None
    wait_s: Annotated[float, Meta(ge=0, le=MAX_WAIT_S)] = 20


class Place(NamedTuple):
    """A waiter's part of the last plan, as it is stored."""

    place: int
    cause: str
    # In Unix seconds.
    expected_start: int | None
    detail: str | None
    other_hosts: Sequence[str]


_WHY = {
    WaitCause.NEW: "It has just joined the queue.",
    WaitCause.BUSY: "Too few of the cards that suit it are free.",
    WaitCause.BEHIND: (
        "The free cards are kept for a claim that is ahead of it. Only a claim that is released "
        "on expiry before they are needed may pass."
    ),
    WaitCause.RESHAPING: "A card is being cut or put together for it.",
    WaitCause.QUOTA: "It waits for room in a quota.",
    WaitCause.RESERVED: (
        "The free cards are reserved, and it would not end before they are needed. Until the "
        "reservation begins, a claim with a shorter --for may have them."
    ),
    WaitCause.OUT_OF_SERVICE: "The cards that suit it are out of service, or are held by VMs.",
}


def status_of(place: Place | None) -> QueueStatus:
    if place is None:
        return QueueStatus(place=None, cause=WaitCause.NEW, why=_WHY[WaitCause.NEW])
    cause, start = WaitCause(place.cause), place.expected_start
    return QueueStatus(
        place=place.place,
        cause=cause,
        why=why(cause, place.detail),
        expected_start=None if start is None else datetime.fromtimestamp(start, UTC),
        other_hosts=list(place.other_hosts),
    )


def why(cause: WaitCause, detail: str | None) -> str:
    return f"{_WHY[cause]} {detail}" if detail else _WHY[cause]


def version(state: str, expires_at: datetime | None, place: Place | None) -> str:
    """Return a text that changes with whatever a waiting client must hear of at once.

    Each start moves every waiter up. Those far back learn of that when their wait runs out.
    """
    near = place if place and place.place <= TOLD_AT_ONCE else None
    told = (state, expires_at, place and place.cause, near)
    return hashlib.sha256(json.encode(told)).hexdigest()[:16]
