"""Which of an operator's orders for a card may be in force, given that some got no answer."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from math import inf

from chaos.checker.facts import LATE_S
from chaos.history import RecordedCall


class Orders:
    def __init__(self, calls: Iterable[RecordedCall]) -> None:
        self._orders = sorted(calls, key=lambda call: call.start)
        self._starts = [order.start for order in self._orders]
        # Up to each order, the latest time at which any may have taken effect.
        self._latest = list(accumulate(map(_effect_by, self._orders), max))
        done = sorted((order.end, order.start) for order in self._orders if order.acknowledged)
        self._done_at = [end for end, _ in done]
        self._last_done = list(accumulate((start for _, start in done), max))

    def possible(self, start: float, end: float) -> list[RecordedCall | None]:
        """Return the orders that may have been in force at some moment between the two times.

        None stands for no order at all.
        """
        done = bisect_left(self._done_at, start)
        last = self._last_done[done - 1] if done else -inf
        recent = self._orders[bisect_left(self._latest, last) : bisect_left(self._starts, end)]
        return [*(o for o in recent if _effect_by(o) >= last), *([] if done else [None])]


def by_card(calls: Iterable[RecordedCall], *actions: str) -> dict[str, Orders]:
    orders = defaultdict(list)
    for call in calls:
        if call.action in actions and not call.refused:
            orders[call.cards[0]].append(call)
    return defaultdict(lambda: Orders(()), {card: Orders(made) for card, made in orders.items()})


def _effect_by(order: RecordedCall) -> float:
    return order.end + (LATE_S if order.unknown else 0)
