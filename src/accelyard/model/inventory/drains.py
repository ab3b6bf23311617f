"""Emptying a host for maintenance."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from accelyard.model import times

DEFAULT_REASON = "maintenance"


class Drain(Struct, frozen=True, kw_only=True):
    """A host takes no new holder, and its holders are asked to leave."""

    reason: str
    since: datetime
    # When they should have left. Nothing is ended then.
    by: datetime | None


class OccupantKind(StrEnum):
    VM = "vm"
    CLAIM = "claim"
    LOAN = "loan"
    # A program or a guest has a card open, and no hold.
    UNMANAGED = "unmanaged"
    # A card is being programmed or cleaned.
    WORK = "work"
    # A card was released, and its host has yet to say that nothing has it open.
    CHECK = "check"


class Occupant(Struct, frozen=True, kw_only=True):
    """Somebody or something that keeps a host from being empty."""

    kind: OccupantKind
    # Those of a VM or a claim, if the caller may see its project.
    uuid: str | None = None
    project_id: str | None = None
    owner: str | None = None
    since: datetime | None = None
    expires_at: datetime | None = None
    # The addresses of its cards.
    cards: list[str]
    note: str | None = None


def parse_deadline(text: str, now: datetime) -> datetime | None:
    """Parse a drain's deadline. "never" takes away the one that it has."""
    return None if text.strip().lower() == "never" else times.deadline(text, "The deadline", now)
