"""Turn a held card's readings into the time for which it was measured, busy and idle."""

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from accelyard.model.device_view import IDLE_BELOW_PERCENT
from accelyard.model.readings import FRESH_FOR

# A period that cuts a span gets a share of its busy time, so a mixed span is kept short.
MAX_MIXED = timedelta(hours=1)


class Span(Struct, frozen=True, kw_only=True):
    """A part of a hold during which its card was measured. What no span covers is unknown."""

    hold_id: int
    started_at: datetime
    ended_at: datetime
    # The part of it in which the card was busy, from 0 to 1.
    busy_share: float
    # The first of the idle readings that have followed each other up to its end, if there are any.
    idle_since: datetime | None


def add_reading(
    last: Span | None, hold_id: int, held_since: datetime, at: datetime, utilization: float
) -> Span | None:
    """Return the hold's last span, made longer, or a new one. None if the reading tells nothing.

    A reading stands for the time since the one before it, unless that is too long ago.
    """
    since = last.ended_at if last else held_since
    if at <= since:
        return None
    if at - since > FRESH_FOR:
        last, since = None, at
    share = float(utilization >= IDLE_BELOW_PERCENT)
    idle_since = None if share else (last and last.idle_since) or at
    if last is None or (last.busy_share != share and at - last.started_at > MAX_MIXED):
        return Span(
            hold_id=hold_id, started_at=since, ended_at=at, busy_share=share, idle_since=idle_since
        )
    if last.busy_share != share:
        busy = last.busy_share * (since - last.started_at) + share * (at - since)
        share = busy / (at - last.started_at)
    return replace(last, ended_at=at, busy_share=share, idle_since=idle_since)
