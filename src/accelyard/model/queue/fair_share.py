"""Put waiters in order: the project that has used least lately, and then its user that has."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping

from accelyard.model.queue.terms import Waiter

HOUR = 3600
HALF_LIFE_S = 7 * 24 * HOUR
_MEAN_LIFE_H = HALF_LIFE_S / math.log(2) / HOUR
# Use that is older than this has a sixteenth of its weight, and is left out.
HORIZON_S = 4 * HALF_LIFE_S
# A card that is held, or that a waiter ahead asks for, counts as so many hours of use to come.
# So one person's many claims take turns with those of others, even before they have used anything.
HOURS_TO_COME = 4
# After so long as the first of its user's waiters, a waiter goes ahead whatever its share.
LONG_WAIT_S = 24 * HOUR

# A project, and a user in it.
Account = tuple[str, str]


def decay(seconds: float) -> float:
    """Return the weight of use that was so long ago."""
    return math.exp2(-seconds / HALF_LIFE_S) if seconds > 0 else 1


def past_use(cards: float, began_ago: float, ended_ago: float) -> float:
    """Return the card-hours of a hold, each weighted by its age."""
    weight = decay(ended_ago) - decay(max(began_ago, ended_ago))
    return cards * weight * _MEAN_LIFE_H


def running_use(cards: float, began_ago: float) -> float:
    """Return what a hold that has not ended counts for."""
    return cards * ((1 - decay(began_ago)) * _MEAN_LIFE_H + HOURS_TO_COME)


def in_order(waiters: Iterable[Waiter], use: Mapping[Account, float]) -> list[Waiter]:
    """Order waiters, which are given by id. One user's stay in the order in which they came."""
    lines: dict[str, dict[str, deque[Waiter]]] = defaultdict(lambda: defaultdict(deque))
    order = []
    for waiter in waiters:
        if waiter.first_for >= LONG_WAIT_S:
            order.append(waiter)
        else:
            lines[waiter.project][waiter.user].append(waiter)
    order.sort(key=lambda waiter: -waiter.first_for)

    of_user, of_project = defaultdict(float, use), defaultdict[str, float](float)
    for waiter in order:
        of_user[waiter.project, waiter.user] += waiter.demand.size * HOURS_TO_COME
    for (project, _), hours in of_user.items():
        of_project[project] += hours
    # In both kinds of heap, the id of the next waiter decides between equals.
    users = {
        project: sorted((of_user[project, user], line[0].id, line) for user, line in own.items())
        for project, own in lines.items()
    }
    projects = sorted((of_project[project], heap[0][1], heap) for project, heap in users.items())
    while projects:
        project_hours, _, heap = heapq.heappop(projects)
        user_hours, _, line = heapq.heappop(heap)
        order.append(waiter := line.popleft())
        more = waiter.demand.size * HOURS_TO_COME
        if line:
            heapq.heappush(heap, (user_hours + more, line[0].id, line))
        if heap:
            heapq.heappush(projects, (project_hours + more, heap[0][1], heap))
    return order
