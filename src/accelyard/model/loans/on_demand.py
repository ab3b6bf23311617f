"""The rule for lending on demand: which cards go to a cluster now, and which go home.

The home reserve comes first, then the pods that wait, the oldest first, and then the cluster's
reserve. No card goes home before its least stay, or while a waiting pod is counting on it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

# A pod that leaves idle cards alone this long lacks something else on their node, such as CPU.
PATIENCE_S = 60
# So one pod that can never run does not draw cards to every node.
MAX_HOSTS_TRIED = 3


class Policy(Struct, frozen=True, kw_only=True):
    # How many free cards are never lent on demand, and how many idle ones the cluster keeps.
    home_reserve: int
    cluster_reserve: int
    idle_s: int
    least_stay_s: int


class Card(NamedTuple):
    """A whole card, as its ResourceSlice would describe it."""

    attributes: Mapping[str, str]
    memory_mib: int | None


class Request(Struct, frozen=True):
    count: int = 1
    # Each of these attributes must have one of its values.
    among: tuple[tuple[str, frozenset[str]], ...] = ()
    min_memory_mib: int = 0

    def takes(self, card: Card) -> bool:
        return (card.memory_mib or 0) >= self.min_memory_mib and all(
            card.attributes.get(name) in values for name, values in self.among
        )


class PendingPod(NamedTuple):
    uid: str
    # With its namespace.
    name: str
    # None if one of its selectors cannot be followed.
    requests: tuple[Request, ...] | None
    nodes: frozenset[str]


class Demand(NamedTuple):
    policy: Policy
    # It is given the names of the nodes that lend.
    pending_pods: Callable[[Collection[str]], Sequence[PendingPod]]


class WaitingPod(NamedTuple):
    uid: str
    requests: tuple[Request, ...]
    # The hosts on whose nodes it may run.
    hosts: frozenset[str]
    waited_s: float = 0
    # The hosts on which it has left cards alone.
    tried: frozenset[str] = frozenset()


class Side(Enum):
    FREE = auto()
    LENT = auto()
    RETURNING = auto()


class Group(Struct, frozen=True, kw_only=True):
    """Cards of one host that are lent and returned together."""

    key: str
    host: str
    side: Side
    size: int
    # Those that a pod could have, now or once they have arrived.
    spare: tuple[Card, ...] = ()
    # For how long its spare cards have all been in the cluster's slice.
    offered_s: float = 0
    stayed_s: float = 0
    # For how long no pod has had any of it. None if one has, or if somebody lent it by hand.
    unused_s: float | None = None


class Unmet(Enum):
    NO_CARDS = "no node that it may run on has such cards free"
    RESERVE = "the free cards are kept for the home reserve"
    NOT_TAKEN = "it did not take the cards that its nodes were lent"


class Plan(NamedTuple):
    lend: list[Group]
    recall: list[Group]
    # Both are by the pods' UIDs.
    tried: dict[str, frozenset[str]]
    unmet: dict[str, Unmet]


# A card, with the key of its group.
_Spare = tuple[str, Card]


def plan(policy: Policy, groups: Sequence[Group], pods: Iterable[WaitingPod]) -> Plan:
    planner = _Planner(policy, groups)
    for pod in pods:
        planner.serve(pod)
    planner.fill_cluster_reserve()
    planner.send_home()
    return planner.plan


class _Planner:
    def __init__(self, policy: Policy, groups: Sequence[Group]) -> None:
        self.plan = Plan([], [], {}, {})
        self._policy, self._groups = policy, groups
        self._free: dict[str, list[Group]] = defaultdict(list)
        # The lent cards on which no pod is counting, and those that have long been on offer.
        self._spare: dict[str, list[_Spare]] = defaultdict(list)
        self._ignored: dict[str, list[_Spare]] = defaultdict(list)
        self._promised: set[str] = set()
        self._at_home = sum(group.size for group in groups if group.side is Side.FREE)
        for group in sorted(groups, key=lambda group: (group.size, group.stayed_s, group.key)):
            if group.side is Side.FREE:
                self._free[group.host].append(group)
            elif group.side is Side.LENT:
                self._spare[group.host] += _spare_of([group])
                if group.offered_s >= PATIENCE_S:
                    self._ignored[group.host] += _spare_of([group])

    def serve(self, pod: WaitingPod) -> None:
        """Find it cards on one node, with as few new ones as can be."""
        tried = pod.tried
        if pod.waited_s >= PATIENCE_S:
            tried |= {h for h in pod.hosts if _match(pod.requests, self._ignored[h]) is not None}
        self.plan.tried[pod.uid] = tried
        hosts = sorted(pod.hosts - tried) if len(tried) < MAX_HOSTS_TRIED else []
        ways = [(host, way) for host in hosts if (way := self._way(pod, host))]
        if not ways:
            self.plan.unmet[pod.uid] = Unmet.NOT_TAKEN if tried else Unmet.NO_CARDS
            return
        # Of equal hosts the fullest is taken, which leaves empty ones whole.
        host, (new, taken) = min(ways, key=lambda w: (_size(w[1][0]), _size(self._free[w[0]])))
        if new and not self._may_lend(_size(new)):
            self.plan.unmet[pod.uid] = Unmet.RESERVE
            return
        for group in new:
            self._lend(group)
        for spare in taken:
            self._spare[host].remove(spare)
            self._promised.add(spare[0])

    def fill_cluster_reserve(self) -> None:
        free = [group for groups in self._free.values() for group in groups if group.spare]
        lacking = self._policy.cluster_reserve - self._spare_count()
        for group in sorted(free, key=lambda g: (g.size, _size(self._free[g.host]), g.key)):
            if lacking > 0 and self._may_lend(group.size):
                self._lend(group)
                lacking -= len(group.spare)

    def send_home(self) -> None:
        policy, spare = self._policy, self._spare_count()
        at_home = self._at_home + _size(g for g in self._groups if g.side is Side.RETURNING)
        lent = (g for g in self._groups if g.side is Side.LENT and g.key not in self._promised)
        for group in sorted(lent, key=lambda group: (-(group.unused_s or 0), group.key)):
            if group.unused_s is None or group.stayed_s < policy.least_stay_s:
                continue
            is_extra = not group.spare or spare - len(group.spare) >= policy.cluster_reserve
            if at_home < policy.home_reserve or (is_extra and group.unused_s >= policy.idle_s):
                self.plan.recall.append(group)
                at_home, spare = at_home + group.size, spare - len(group.spare)

    def _way(self, pod: WaitingPod, host: str) -> tuple[list[Group], list[_Spare]] | None:
        """Return the groups that the host would have to lend, and the cards that the pod gets."""
        free = self._free[host]
        taken = _match(pod.requests, self._spare[host] + _spare_of(free))
        if taken is None:
            return None
        keys = {key for key, _ in taken}
        return [group for group in free if group.key in keys], taken

    def _may_lend(self, count: int) -> bool:
        return self._at_home - count >= self._policy.home_reserve

    def _lend(self, group: Group) -> None:
        self.plan.lend.append(group)
        self._free[group.host].remove(group)
        self._spare[group.host] += _spare_of([group])
        self._at_home -= group.size

    def _spare_count(self) -> int:
        return sum(map(len, self._spare.values()))


def _match(requests: Sequence[Request], cards: Sequence[_Spare]) -> list[_Spare] | None:
    """Give each request the first cards that suit it. The choosiest request goes first."""
    left, taken = list(cards), list[_Spare]()
    for request in sorted(requests, key=lambda r: sum(r.takes(card) for _, card in cards)):
        suitable = [spare for spare in left if request.takes(spare[1])][: request.count]
        if len(suitable) < request.count:
            return None
        for spare in suitable:
            left.remove(spare)
        taken += suitable
    return taken


def _spare_of(groups: Iterable[Group]) -> list[_Spare]:
    return [(group.key, card) for group in groups for card in group.spare]


def _size(groups: Iterable[Group]) -> int:
    return sum(group.size for group in groups)
