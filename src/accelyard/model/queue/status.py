"""What a waiter is told, and how its client waits."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

MAX_WAIT_S = 30
# A client that has not asked for this long, while a server was up, has gone.
GONE_AFTER_S = 60
MAX_WAITERS_PER_USER = 1000


class WaitCause(StrEnum):
    # The queue has not been planned since it joined.
    NEW = "new"
    # Too few of the cards that suit it are free.
    BUSY = "busy"
    # Enough are free, but taking them could delay a waiter that is ahead.
    BEHIND = "behind"
    QUOTA = "quota"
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
