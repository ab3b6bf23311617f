"""Idle claims: those whose cards have all been measured, and none found busy, for a while."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from accelyard.model.readings import FRESH_FOR
from accelyard.model.times import spoken
from accelyard.model.use.busy import Span


class IdlePolicy(Struct, frozen=True, kw_only=True):
    # How long a claim is idle before it is listed, and its owner is told.
    after: timedelta
    # How long after that warning it is ended. None if it never is.
    end_after: timedelta | None


class IdlePeriod(NamedTuple):
    since: datetime
    # Its cards' last readings. Nothing is known of the time after this.
    until: datetime


class IdleMark(Struct, frozen=True):
    """What an idle claim's owner has been told."""

    since: datetime
    ends_at: datetime | None

    @property
    def warning(self) -> str:
        idle = f"Its cards have been idle since {spoken(self.since)}."
        if self.ends_at is None:
            return f"{idle} Release it if you no longer need them."
        return f"{idle} Unless they are used, it will be ended at {spoken(self.ends_at)}."


class IdleClaim(Struct, frozen=True, kw_only=True):
    uuid: str
    # Its owner.
    user_id: str
    project_id: str
    host: str | None
    # The addresses of its cards.
    cards: list[str]
    idle_since: datetime
    # When it will be ended if it stays idle. None unless the operator has turned that on.
    ends_at: datetime | None


def idle_period(last_spans: Sequence[Span | None], now: datetime) -> IdlePeriod | None:
    """Return the time for which all of a claim's cards are known to have been idle, up to now.

    A card with no fresh reading is never taken for idle.
    """
    periods = [
        IdlePeriod(span.idle_since, span.ended_at)
        for span in last_spans
        if span and span.idle_since and abs(now - span.ended_at) <= FRESH_FOR
    ]
    if not periods or len(periods) < len(last_spans):
        return None
    return IdlePeriod(max(since for since, _ in periods), min(until for _, until in periods))


def next_mark(
    mark: IdleMark | None, period: IdlePeriod | None, policy: IdlePolicy, now: datetime
) -> IdleMark | None:
    """Return the mark that a claim should have now. Its owner is told of each new one.

    The time to its end counts from the warning, however long it was idle before.
    """
    if period is None or period.until - period.since < policy.after:
        return None
    if policy.end_after is None:
        return IdleMark(period.since, None)
    if mark and mark.ends_at and mark.since == period.since:
        return mark
    return IdleMark(period.since, now + policy.end_after)


def is_due(mark: IdleMark, period: IdlePeriod) -> bool:
    """Return whether the claim is to be ended: its cards still read idle after its time was up."""
    return mark.ends_at is not None and mark.ends_at <= period.until
