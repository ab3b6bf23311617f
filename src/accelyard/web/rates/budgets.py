"""How much of their rate any number of callers have used, in a table of a fixed size.

A budget is one number: the time by which all that was spent from it will have been earned back.
It is kept in two places that its hash picks, and the earlier of the two counts. So one caller
pays for another only if both places are the same, and nobody is ever forgotten to make room.
"""

import time
from collections.abc import Hashable

from accelyard.workers.memory import shared_numbers

# A caller who has rested may spend so many seconds' worth at once.
BURST_S = 10
# However costly a call was, its caller waits no longer than this.
MAX_OVERDRAWN_S = 30
_PLACES = 2**16


class Budgets:
    """The workers share it without a lock. Of two that spend at one instant, one may go free."""

    def __init__(self) -> None:
        self._earned_back_at = shared_numbers(_PLACES)

    def overdrawn_s(self, key: Hashable) -> float:
        """Return how long it is until the budget allows another call, or 0 if it does now."""
        times, (first, second) = self._earned_back_at, _places(key)
        return max(min(times[first], times[second]) - time.monotonic() - BURST_S, 0)

    def spend(self, key: Hashable, seconds: float) -> None:
        times, (first, second), now = self._earned_back_at, _places(key), time.monotonic()
        until = max(min(times[first], times[second]), now) + seconds
        until = min(until, now + BURST_S + MAX_OVERDRAWN_S)
        for place in (first, second):
            times[place] = max(times[place], until)


def _places(key: Hashable) -> tuple[int, int]:
    # Python seeds the hashes of text as it starts, so the workers agree and no caller can know.
    rest, first = divmod(hash(key), _PLACES)
    return first, rest % _PLACES
