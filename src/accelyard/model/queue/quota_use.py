"""What counts against each quota while a plan is being made.

Waiters count as well as holders, so a large one is not kept out by its project's small ones.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter

from accelyard.model.allocation.needs import CardFacts
from accelyard.model.queue.terms import NEVER, Charge, Waiter
from accelyard.model.quotas.limits import Limit, Quotas, number

# A claim's hold: its user, its card, its share of that, and when it should end.
Held = tuple[str, CardFacts, float, float]
# A waiter's project, user, host and duration.
Asker = tuple[str, str, int | None, float]
# The charges that have just been refused because reservations have that quota, and the reasons.
Promised = Mapping[Asker, Mapping[Charge, str]]


@dataclass
class _Meter:
    limit: Limit
    # What is held or starts now, and that together with what the waiters so far ask for.
    held: float
    wanted: float
    # The forecast has come as far as `time`, when `level` is in use. The ends after it are a heap.
    level: float
    ends: list[tuple[float, float]]
    time: float = 0
    # Holds whose ends are not in the heap yet. Most meters are never asked for a forecast.
    unsorted: Sequence[Held] = ()

    def room_at(self, more: float) -> float:
        for _, _, share, end in self.unsorted:
            if end < NEVER:
                heapq.heappush(self.ends, (end, share))
        self.unsorted = ()
        while self.ends and not self.limit.allows(self.level, more):
            self.time, less = heapq.heappop(self.ends)
            self.level -= less
        return self.time if self.limit.allows(self.level, more) else NEVER


class QuotaUse:
    def __init__(
        self, quotas: Quotas, held: Mapping[str, Sequence[Held]], promised: Promised | None = None
    ) -> None:
        """`held` has the holds of each project's claims."""
        self._quotas = quotas
        self._held = held
        self._promised = promised
        self._held_by_user = cache(self._by_user)
        self._meter = cache(self._new_meter)
        self._meters = cache(self._meters_of)
        self._counts = cache(_count)
        self._is_called = cache(CardFacts.is_called)

    def refusals(self, waiter: Waiter, charges: Sequence[Charge]) -> dict[Charge, str]:
        """Return the charges that the waiter may not add now, each with the reason."""
        refusals = self.promised(waiter, charges)
        for meter in self._meters(waiter.project, waiter.user):
            limit = meter.limit
            for charge in charges:
                more = self._counts(charge, limit.model)
                if charge not in refusals and not limit.allows(meter.wanted, more):
                    refusals[charge] = limit.refusal(meter.held, more)
                    if limit.allows(meter.held, more):
                        ahead = number(meter.wanted - meter.held)
                        refusals[charge] += f" Claims that are ahead of it wait for {ahead}."
        return refusals

    def promised(self, waiter: Waiter, charges: Sequence[Charge]) -> dict[Charge, str]:
        """Return those of the refusals that its project's reservations cause."""
        if not (self._promised and (known := self._promised.get(asker_of(waiter)))):
            return {}
        return {charge: known[charge] for charge in charges if charge in known}

    def room_at(self, waiter: Waiter, charge: Charge) -> float:
        """Return when enough should have ended for a charge that was refused."""
        times = (meter.room_at(more) for meter, more in self._counting(waiter, charge))
        return max(times, default=NEVER)

    def take(self, waiter: Waiter, charge: Charge, start: float) -> None:
        """Count a waiter that starts now, or at a later time."""
        for meter, more in self._counting(waiter, charge):
            meter.held += 0 if start else more
            meter.wanted += more
            meter.level += more
            if start + waiter.duration < NEVER:
                heapq.heappush(meter.ends, (start + waiter.duration, more))

    def _counting(self, waiter: Waiter, charge: Charge) -> list[tuple[_Meter, float]]:
        """Return the meters on which a waiter counts, and for how much.

        One that is over a quota by itself counts on none, and one that its user's own quota holds
        back takes no room from the rest of its project.
        """
        counting, own_only = [], False
        for meter in self._meters(waiter.project, waiter.user):
            limit = meter.limit
            if more := self._counts(charge, limit.model):
                if not limit.allows(meter.wanted, more):
                    if not limit.allows(0, more):
                        return []
                    own_only |= bool(limit.user_id)
                counting.append((meter, more))
        return [pair for pair in counting if pair[0].limit.user_id] if own_only else counting

    def _meters_of(self, project: str, user: str) -> list[_Meter]:
        limits = sorted(self._quotas.limits(project, user), key=lambda limit: not limit.user_id)
        return list(map(self._meter, limits))

    def _by_user(self, project: str) -> dict[str, list[Held]]:
        by_user = defaultdict(list)
        for held in self._held.get(project, ()):
            by_user[held[0]].append(held)
        return by_user

    def _new_meter(self, limit: Limit) -> _Meter:
        counting = (
            self._held_by_user(limit.project_id).get(limit.user_id, ())
            if limit.user_id
            else self._held.get(limit.project_id, ())
        )
        if model := limit.model:
            counting = [held for held in counting if self._is_called(held[1], model)]
        held = sum(map(itemgetter(2), counting))
        return _Meter(limit, held, held, held, [], unsorted=counting)


def asker_of(waiter: Waiter) -> Asker:
    return waiter.project, waiter.user, waiter.host, waiter.duration


def _count(charge: Charge, model: str | None) -> float:
    return Limit(project_id="", user_id=None, model=model, cards=0).counts(charge.cards)
