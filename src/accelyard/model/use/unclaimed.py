"""Unclaimed use: a card is used by somebody who does not hold it."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from accelyard.model.allocation.holds import HolderKind

# A program may take this long to end after its claim, and its user need not be told of that.
GRACE = timedelta(minutes=1)
_KEYSTONE_ID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{64}")


class CardHolder(NamedTuple):
    kind: str
    uuid: str | None
    user_id: str


class UnclaimedUse(Struct, frozen=True, kw_only=True):
    # The Unix user, and the first of their processes on the card.
    user: str
    pid: int
    program: str
    host: str
    address: str
    device_uuid: str
    model: str
    since: datetime
    # The claim or the VM that holds the card, and its user. None if nobody does, or if the caller
    # is no admin.
    holder_uuid: str | None
    holder_user_id: str | None


def is_unclaimed(user: str, holders: Sequence[CardHolder], *, is_system: bool) -> bool:
    """Return whether a Unix user is known to be none of a card's holders.

    Root may be running a holder's container, and a Keystone id says nothing of a Unix name.
    """
    if any(holder.kind == HolderKind.LOAN for holder in holders):
        return False  # A pod may run as any user.
    if holders and is_system:
        return False
    owners = (holder.user_id for holder in holders if holder.kind == HolderKind.CLAIM)
    return not any(owner == user or _KEYSTONE_ID.fullmatch(owner) for owner in owners)
