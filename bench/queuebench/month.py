"""Play a made-up month of a lab's requests under the queue's planner, and under simpler rules.

No server runs. The clock moves from each arrival or end to the next.
"""

import heapq
import itertools
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from accelyard.model.queue import fair_share, planner
from accelyard.model.queue.layouts import lowest
from accelyard.model.queue.terms import NEVER, Demand, Host, HostKind, Waiter, Way, charge_for
from rig.text import number, print_table
from rig.timing import Figures

HOUR, DAY, DAYS = 3600, 86400, 30
# The smallest model comes first, and is given to those that do not mind.
MODELS = ("4090", "a100", "l40s", "h100")
HOSTS = (("h100", 8), ("a100", 8), ("a100", 8), ("l40s", 8), ("4090", 4), ("4090", 4))
CARDS = sum(size for _, size in HOSTS)
# Each group's light, steady and heavy users.
GROUPS = ((6, 4, 2), (6, 3, 1), (4, 2, 2), (4, 1, 0))
LARGE = 4
_LARGE_MEMORY = ("a100", "l40s", "h100")


class Request(NamedTuple):
    at: float
    group: str
    user: str
    light: bool
    count: int
    models: tuple[str, ...]
    runs: float
    stated: float
    # Decides whether it is released on expiry, for any share of the claims that are.
    luck: float


class Run(NamedTuple):
    end: float
    start: float
    host: int
    units: int
    id: int


@dataclass
class Lab:
    requests: list[Request]
    now: float = 0
    waiting: list[int] = field(default_factory=list)
    running: list[Run] = field(default_factory=list)
    ended: list[Run] = field(default_factory=list)

    def free(self) -> list[int]:
        free = [(1 << size) - 1 for _, size in HOSTS]
        for run in self.running:
            free[run.host] &= ~run.units
        return free


# Returns the requests to start now, each with its host and its cards.
Rule = Callable[[Lab], list[tuple[int, int, int]]]


def requests(seed: int) -> list[Request]:
    rng, made = random.Random(seed), []
    for group, people in enumerate(GROUPS):
        for person, habit in enumerate(h for h, count in enumerate(people) for _ in range(count)):
            at = 0.0
            while (at := at + rng.expovariate(1 / (DAY * (1.5, 1, 2.5)[habit]))) < DAYS * DAY:
                for count, models, hours in _asks(rng, habit):
                    # People state more time than they use.
                    stated = math.ceil(hours * rng.uniform(1, 2)) * HOUR
                    who = (f"group{group}", f"user{person}", habit == 0)
                    made.append(
                        Request(at, *who, count, models, hours * HOUR, stated, rng.random())
                    )
    return sorted(made, key=lambda request: request.at)


def _asks(rng: random.Random, habit: int) -> Iterator[tuple[int, tuple[str, ...], float]]:
    models = rng.choices((MODELS, _LARGE_MEMORY, ("h100",)), (6, 3, 1))[0]
    if habit == 0:
        yield 1, models, rng.uniform(0.25, 4)
    elif habit == 1:
        yield rng.choice((1, 2, 2, 4)), models, rng.uniform(2, 22)
    elif rng.random() < 0.5:
        yield 8, rng.choice((_LARGE_MEMORY, ("a100", "h100"), ("h100",))), rng.uniform(12, 48)
    else:  # A sweep.
        yield from ((1, models, rng.uniform(3, 13)) for _ in range(rng.randint(20, 50)))


def in_order_of_arrival(lab: Lab, *, stops: str) -> list[tuple[int, int, int]]:
    """A request that does not fit stops "all" behind it, those on its "hosts", or "none"."""
    free, starts = lab.free(), []
    for key in lab.waiting:
        count, models = lab.requests[key].count, lab.requests[key].models
        suitable = [n for n, (model, size) in enumerate(HOSTS) if model in models and size >= count]
        if fitting := [n for n in suitable if free[n].bit_count() >= count]:
            host = min(fitting, key=lambda n: (MODELS.index(HOSTS[n][0]), free[n].bit_count()))
            starts.append((key, host, units := lowest(free[host], count)))
            free[host] &= ~units
        elif stops == "all":
            break
        elif stops == "hosts":
            for host in suitable:
                free[host] = 0
    return starts


class Planner:
    """Gives the product's order and planner what the server would read from its database."""

    def __init__(self, firm_share: float) -> None:
        self._firm_share = firm_share
        self._kinds = {host: HostKind(host, (1 << host[1]) - 1) for host in HOSTS}
        self._first_since: dict[int, float] = {}
        self._past: dict[fair_share.Account, float] = defaultdict(float)
        self._then, self._counted = 0.0, 0

    def __call__(self, lab: Lab) -> list[tuple[int, int, int]]:
        hosts = [Host(key, self._kinds[host], []) for key, host in enumerate(HOSTS)]
        use = self._past_use(lab)
        for run in lab.running:
            request, ago = lab.requests[run.id], lab.now - run.start
            left = request.stated - ago
            hosts[run.host].busy.append((run.units, left if left > 0 else NEVER))
            hosts[run.host].advisory |= 0 if request.luck < self._firm_share else run.units
            use[request.group, request.user] += fair_share.running_use(request.count, ago)
        line, seen = [], set()
        for key in lab.waiting:
            request = lab.requests[key]
            if (account := (request.group, request.user)) not in seen:
                seen.add(account)
                self._first_since.setdefault(key, lab.now)
            waiter = Waiter(
                key,
                *account,
                _demand(request.count, request.models),
                duration=request.stated,
                firm=request.luck < self._firm_share,
                first_for=lab.now - self._first_since.get(key, lab.now),
            )
            line.append(waiter)
        plan = planner.plan(fair_share.in_order(line, use), hosts)
        return [(start.waiter.id, start.host, start.units) for start in plan.starts]

    def _past_use(self, lab: Lab) -> dict[fair_share.Account, float]:
        for account in self._past:
            self._past[account] *= fair_share.decay(lab.now - self._then)
        for run in lab.ended[self._counted :]:
            request, ages = lab.requests[run.id], (lab.now - run.start, lab.now - run.end)
            self._past[request.group, request.user] += fair_share.past_use(request.count, *ages)
        self._then, self._counted = lab.now, len(lab.ended)
        return defaultdict(float, self._past)


@cache
def _demand(count: int, models: tuple[str, ...]) -> Demand:
    @cache
    def ways(layout: Hashable) -> list[Way]:
        model, size = layout  # type: ignore[misc]
        pick, rank = partial(lowest, count=count), (MODELS.index(model),)
        way = Way((1 << size) - 1, count, charge_for(()), pick, rank=rank)
        return [way] if model in models else []

    return Demand(ways, count)


RULES: dict[str, Callable[[], Rule]] = {
    "First come, first served": lambda: partial(in_order_of_arrival, stops="all"),
    "The same, for each model": lambda: partial(in_order_of_arrival, stops="hosts"),
    "Whoever fits": lambda: partial(in_order_of_arrival, stops="none"),
    "Accelyard": partial(Planner, 0.8),
    "Accelyard, no firm ends": partial(Planner, 0),
}


def play(asked: list[Request], rule: Rule) -> list[Run]:
    """Return every request's run. After the month nothing more arrives, and the queue empties."""
    lab, arrivals = Lab(asked), list(enumerate(asked))[::-1]
    while arrivals or lab.running:
        times = (arrivals[-1][1].at if arrivals else NEVER, *(run.end for run in lab.running[:1]))
        lab.now = min(times)
        while lab.running and lab.running[0].end <= lab.now:
            lab.ended.append(heapq.heappop(lab.running))
        while arrivals and arrivals[-1][1].at <= lab.now:
            lab.waiting.append(arrivals.pop()[0])
        for key, host, units in rule(lab) if lab.waiting else ():
            assert units & lab.free()[host] == units
            assert units.bit_count() == asked[key].count
            lab.waiting.remove(key)
            heapq.heappush(lab.running, Run(lab.now + asked[key].runs, lab.now, host, units, key))
    assert not lab.waiting
    return lab.ended


def measure(seeds: int) -> dict[str, Figures]:
    """Return each rule's figures over so many months. Waits are in hours, and use in percent."""
    months = [requests(seed) for seed in range(seeds)]
    return {
        name: _figures([(asked, play(asked, rule())) for asked in months])
        for name, rule in RULES.items()
    }


def _figures(months: list[tuple[list[Request], list[Run]]]) -> Figures:
    runs = [(asked[run.id], run) for asked, ended in months for run in ended]
    light = [(run.start - request.at) / HOUR for request, run in runs if request.light]
    large = [(run.start - request.at) / HOUR for request, run in runs if request.count >= LARGE]
    end = DAYS * DAY
    used = sum(request.count * max(min(run.end, end) - run.start, 0) for request, run in runs)
    asked_for = sum(request.count * request.runs for request, _ in runs)
    return {
        "months": len(months),
        "requests": len(runs),
        "asked": 100 * asked_for / (CARDS * end * len(months)),
        "use": 100 * used / (CARDS * end * len(months)),
        "light_mean": statistics.fmean(light),
        "light_p95": statistics.quantiles(light, n=20)[-1],
        "large_mean": statistics.fmean(large),
        "large_longest": max(large),
        "large_longest_as_first": max(itertools.chain(*itertools.starmap(_as_first, months))),
    }


def _as_first(asked: list[Request], ended: list[Run]) -> Iterator[float]:
    """Yield how long each large request waited once all its owner's earlier ones had started."""
    latest: dict[fair_share.Account, float] = defaultdict(float)
    for run in sorted(ended, key=lambda run: run.id):
        request = asked[run.id]
        before = latest[account := (request.group, request.user)]
        if request.count >= LARGE:
            yield max(run.start - max(request.at, before), 0) / HOUR
        latest[account] = max(before, run.start)


def print_figures(by_rule: dict[str, Figures]) -> None:
    first = next(iter(by_rule.values()))
    print(
        f"{first['months']} made-up months of a lab: {first['requests']:,} requests, "
        f"for {first['asked']:.0f}% of its card-hours. Waits are in hours."
    )
    names = ("use", "light_mean", "light_p95", "large_mean", "large_longest")
    names += ("large_longest_as_first",)
    heads = ("", "use, %", "light users: mean", "95th percentile", "large: mean", "longest")
    heads += ("as its owner's first",)
    rows = ((rule, *(number(each[name]) for name in names)) for rule, each in by_rule.items())
    print_table([heads, *rows])
