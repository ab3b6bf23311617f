"""Each user's recent use of cards by claims that have ended."""

import threading
from collections import defaultdict
from datetime import datetime, timedelta

from sqlalchemy import Connection

from accelyard.model.queue import fair_share
from accelyard.model.queue.fair_share import Account
from accelyard.store.queue import holdings
from accelyard.workers import cpu_time

_HORIZON = timedelta(seconds=fair_share.HORIZON_S)
# Every hold that ended this long ago has been committed, whichever replica's clock timed it.
_SETTLED = timedelta(minutes=5)
# Nearly every hold is committed within this time. The sum of those that ended before it and are
# not yet settled is made afresh this often, so one that came late is not missed for long.
_RECOUNTED = timedelta(seconds=5)
# The whole sum is made afresh this often, which drops what has passed the horizon.
_RENEWED = timedelta(days=1)


class RecentUse:
    """Keeps a running sum, so that a pass reads only the holds that have just ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._hours: dict[Account, float] = {}
        # The sum is of the holds that had ended by `_until`, weighted as they were then.
        self._began = self._until = datetime.min
        # The same sum, brought forward to a few seconds before `_counted_at`.
        self._lately: dict[Account, float] = {}
        self._counted_at = self._lately_until = datetime.min

    def read(self, conn: Connection, now: datetime) -> defaultdict[Account, float]:
        """Return card-hours, each weighted by its age."""
        with self._lock:
            if not self._lately_until <= now < self._counted_at + _RECOUNTED:
                with cpu_time.for_everybody():
                    self._recount(conn, now)
            hours, until = self._lately, self._lately_until
        return _add(conn, hours, until, max(now, until))

    def _recount(self, conn: Connection, now: datetime) -> None:
        settled = now - _SETTLED
        if not self._began <= settled < self._began + _RENEWED:
            self._hours = _add(conn, {}, settled - _HORIZON, settled)
            self._began = self._until = settled
        elif settled > self._until:
            self._hours, self._until = _add(conn, self._hours, self._until, settled), settled
        until = max(now - _RECOUNTED, self._until)
        self._lately = _add(conn, self._hours, self._until, until)
        self._counted_at, self._lately_until = now, until


def _add(
    conn: Connection, hours: dict[Account, float], since: datetime, until: datetime
) -> defaultdict[Account, float]:
    """Bring a sum forward from one time to another."""
    weight = fair_share.decay((until - since).total_seconds())
    later = defaultdict(float, {account: each * weight for account, each in hours.items()})
    for project, user, cards, start, end in holdings.ended(conn, since, until):
        ages = (until - start).total_seconds(), (until - end).total_seconds()
        later[project, user] += fair_share.past_use(cards, *ages)
    return later
