"""Each user's recent use of cards by claims that have ended."""

import threading
from collections import defaultdict
from datetime import datetime, timedelta

from sqlalchemy import Connection

from accelyard.model.queue import fair_share
from accelyard.model.queue.fair_share import Account
from accelyard.store.queue import holdings

_HORIZON = timedelta(seconds=fair_share.HORIZON_S)
# Every hold that ended this long ago has been committed, whichever replica's clock timed it.
_SETTLED = timedelta(minutes=5)
# The sum is made afresh this often, which drops what has passed the horizon.
_RENEWED = timedelta(days=1)


class RecentUse:
    """Keeps a running sum, so that a pass reads only the holds that have just ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._hours: dict[Account, float] = {}
        # The sum is of the holds that had ended by `_until`, weighted as they were then.
        self._began = self._until = datetime.min

    def read(self, conn: Connection, now: datetime) -> defaultdict[Account, float]:
        """Return card-hours, each weighted by its age."""
        with self._lock:
            settled = now - _SETTLED
            if not self._began <= settled < self._began + _RENEWED:
                self._hours = _add(conn, {}, settled - _HORIZON, settled)
                self._began = self._until = settled
            elif settled > self._until + _SETTLED:
                self._hours, self._until = _add(conn, self._hours, self._until, settled), settled
            hours, until = self._hours, self._until
        return _add(conn, hours, until, max(now, until))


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
