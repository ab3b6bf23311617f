"""Note, from their cards' readings, for how long holds are busy."""

from collections import defaultdict

from sqlalchemy import Connection

from accelyard.model.readings import FRESH_FOR
from accelyard.model.use.busy import Span, add_reading
from accelyard.store.database import Database, utcnow
from accelyard.store.use import busy

BATCH = 1000


def record(db: Database) -> None:
    """Add the readings that have come since the last call."""
    new, longer = db.read(_changes)
    for write, spans in ((busy.add, new), (busy.extend, longer)):
        for start in range(0, len(spans), BATCH):
            db.write(write, spans[start : start + BATCH])


def _changes(conn: Connection) -> tuple[list[Span], list[Span]]:
    """Return the spans that begin, and those that have become longer.

    The reading of a card that several holders share says nothing of any one of them.
    """
    now, held = utcnow(), busy.held_cards(conn)
    last_spans = busy.last_spans(conn, now - 2 * FRESH_FOR) if held else {}
    holders = defaultdict(set)
    for card in held:
        holders[card.device_uuid].add(card.holder_uuid)
    new: list[Span] = []
    longer: list[Span] = []
    for card in held:
        utilization, at = (card.readings or {}).get("utilization_percent"), card.readings_at
        if utilization is None or at is None or now - at > FRESH_FOR:
            continue
        if card.waiting or len(holders[card.device_uuid]) > 1:
            continue
        last = last_spans.get(card.hold_id)
        if span := add_reading(last, card.hold_id, card.started_at, at, utilization):
            (longer if last and last.started_at == span.started_at else new).append(span)
    return new, longer
