"""Judge by what the users of cards see, and not by Accelyard's own ledger."""

import threading
from collections import Counter, defaultdict
from contextlib import contextmanager


class Checker:
    """A use is noted after it has begun and before it ends, so any overlap here is a real one."""

    def __init__(self, driver_of):
        self._driver_of = driver_of
        self._lock = threading.Lock()
        self._users = defaultdict(list)
        self.faults = []
        self.counts = Counter()

    def count(self, what, more=1):
        with self._lock:
            self.counts[what] += more

    @contextmanager
    def using(self, card, user, driver):
        """`card` is a host and an address. The user needs it to have that driver throughout."""
        with self._lock:
            self.faults += (
                f"{card} has two users: {other} and {user}" for other in self._users[card]
            )
            self._users[card].append(user)
        self._check_driver(card, user, driver)
        try:
            yield
        finally:
            self._check_driver(card, user, driver)
            with self._lock:
                self._users[card].remove(user)

    def _check_driver(self, card, user, driver):
        if (found := self._driver_of(card)) != driver:
            self.faults.append(f"{card} has the driver {found} under {user}")
