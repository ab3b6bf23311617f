"""Delete the events, holds, claims and cards that are too old to keep."""

from datetime import timedelta

from accelyard.store import card_history, claims, reservations, usage
from accelyard.store.database import Database, utcnow
from accelyard.store.lending import loans

PRUNED_AT_ONCE = 2000


def prune_history(db: Database, retention: timedelta) -> None:
    """Delete what ended more than `retention` ago, in batches that keep each transaction short."""
    before = utcnow() - retention
    while db.write(usage.prune, before, PRUNED_AT_ONCE):
        pass
    db.write(claims.prune, before)
    db.write(reservations.prune, before)
    db.write(loans.prune, before)
    while db.write(card_history.prune, before, PRUNED_AT_ONCE):
        pass
