"""A claim in the queue stays there until it starts or is released, and starts when it can."""

from collections.abc import Iterator
from math import inf

from chaos.checker.facts import Facts
from chaos.history import GONE, Snapshot


def lost(facts: Facts) -> Iterator[str]:
    for holder, life in facts.lives.items():
        queued_by = min((s.end for s in life.seen if s.what.state == "queued"), default=inf)
        # One that has had its turn may fail, if its card turns out to be open or gone.
        had_cards = any(sighting.what.handles for sighting in life.seen)
        for start, end, what in life.seen:
            has_left = what.state == "released" or (
                what.state in (GONE, "failed") and not had_cards
            )
            if has_left and queued_by < start and end < life.held_until:
                yield f"{holder} was in the queue, and was {what.state} before anyone released it"
    for snapshot in facts.snapshots:
        yield from passed_over(snapshot)


def passed_over(snapshot: Snapshot) -> Iterator[str]:
    """Yield the waiters that have not started, though nothing at all is in their way."""
    others = (*snapshot.reservations, *snapshot.loans, *snapshot.placing)
    if not others and all(d.offered and not d.holders for d in snapshot.devices.values()):
        for what in snapshot.claims:
            if what.state == "queued":
                yield f"{what.holder} is still in the queue, and every card is free"
