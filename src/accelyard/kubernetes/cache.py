"""A cluster's objects in memory, indexed by node, so that a change recomputes only its node."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

from msgspec.structs import replace

from accelyard.kubernetes.assembly import assemble
from accelyard.kubernetes.dra import ClaimView, SliceView, lent_on
from accelyard.kubernetes.dra.taint_rules import RuleView
from accelyard.kubernetes.nodes import NodeView
from accelyard.kubernetes.pods import PodView
from accelyard.model.kubernetes.clusters import MAX_PROBLEMS, NodeState, Problem
from accelyard.model.names import listed


class OnNode(Protocol):
    @property
    def node(self) -> str: ...


V = TypeVar("V", bound=OnNode)


class NodeIndex(Generic[V]):
    """The objects of one kind, by uid and by node. Its methods may be called from any thread."""

    def __init__(self, lock: threading.Lock, changed: Callable[[str], None]) -> None:
        self._lock = lock
        self._changed = changed
        self._views: dict[str, V] = {}
        self._by_node: dict[str, dict[str, V]] = defaultdict(dict)

    def put(self, uid: str, view: V | None) -> None:
        """Add or update an object, or remove it if `view` is None."""
        with self._lock:
            self._put(uid, view)

    def replace(self, views: Mapping[str, V]) -> None:
        """Replace all objects with those of a fresh list.

        An object that the list lacks was deleted while we were not watching.
        """
        with self._lock:
            for uid in self._views.keys() | views.keys():
                self._put(uid, views.get(uid))

    def on(self, node: str) -> dict[str, V]:
        return dict(self._by_node.get(node, ()))

    def nodes(self) -> list[str]:
        return list(self._by_node)

    def known(self, uid: str) -> V | None:
        return self._views.get(uid)

    def _put(self, uid: str, view: V | None) -> None:
        old = self._views.get(uid)
        if old == view:  # Most events are heartbeats, or about pods without accelerators.
            return
        if old:
            del self._views[uid], self._by_node[old.node][uid]
            if not self._by_node[old.node]:
                del self._by_node[old.node]
            self._changed(old.node)
        if view:
            self._views[uid] = self._by_node[view.node][uid] = view
            self._changed(view.node)


class ObjectCache:
    """All of a cluster's objects, and which nodes have changed since they were last taken."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._lock = threading.Lock()
        # The names of the changed nodes, in the order in which they changed.
        self._changed: dict[str, None] = {}
        self._left_out: set[str] = set()
        self._nodeless_problems: dict[str, tuple[Problem, ...]] = {}
        self.nodes: NodeIndex[NodeView] = NodeIndex(self._lock, self._touch)
        self.pods: NodeIndex[PodView] = NodeIndex(self._lock, self._touch)
        self.slices: NodeIndex[SliceView] = NodeIndex(self._lock, self._touch)
        self.claims: NodeIndex[ClaimView] = NodeIndex(self._lock, self._touch)
        self.rules: NodeIndex[RuleView] = NodeIndex(self._lock, self._touch_slices)
        # Why the rules may be out of date. That does not make the cluster stale.
        self.rules_problem: str | None = None
        # Without the claims, every device of a slice would look free, so no slice counts.
        self._claims_known = True

    def fill(self, index: NodeIndex[V], views: Mapping[str, V]) -> None:
        """Replace the objects of a kind with those of a complete list."""
        index.replace(views)
        if index is self.claims:
            self._know_claims(True)

    def forget(self, index: NodeIndex[V]) -> None:
        """Drop the objects of a kind that the cluster does not serve."""
        if index is self.claims:
            self._know_claims(False)
        index.replace({})

    def touch(self, nodes: Iterable[str]) -> None:
        """Mark these nodes as changed, whether or not they have changed or exist."""
        with self._lock:
            for node in nodes:
                self._touch(node)

    def take(self, limit: int) -> list[NodeState]:
        """Return the states of up to `limit` nodes that have changed since they were last taken.

        Only one thread may call this.
        """
        with self._lock:
            indexes: list[NodeIndex[Any]] = [self.nodes, self.pods, self.slices, self.claims]
            names = list(islice(self._changed, limit))
            by_node = {name: [index.on(name) for index in indexes] for name in names}
            if not self._claims_known:
                for _, _, slices, _ in by_node.values():
                    slices.clear()
            rules = sorted(self.rules.on("").values(), key=lambda rule: rule.name)
            for name in names:
                del self._changed[name]
        return [self._state(name, rules, *views) for name, views in by_node.items()]

    def problems(self) -> list[Problem]:
        """Return the problems that belong to no listed node.

        Only the thread that calls `take` may call this.
        """
        by_node = self._nodeless_problems
        problems = [problem for name in sorted(by_node) for problem in by_node[name]]
        with self._lock:
            of_rules = [self.rules_problem, *(rule.problem for rule in self.rules.on("").values())]
        problems += map(Problem, sorted(filter(None, of_rules)))
        if names := sorted(self._left_out):
            some = listed(names, most=10)
            message = f"node_selector leaves out nodes with accelerators: {some}."
            problems.insert(0, Problem(message))
        return problems[:MAX_PROBLEMS]

    def _know_claims(self, known: bool) -> None:
        with self._lock:
            if known != self._claims_known:
                self._claims_known = known
                self._touch_slices("")

    def _touch(self, node: str) -> None:
        self._changed[node] = None
        self._on_change()

    def _touch_slices(self, _: str) -> None:
        self._changed |= dict.fromkeys(self.slices.nodes())
        self._on_change()

    def _state(
        self,
        name: str,
        rules: list[RuleView],
        nodes: dict[str, NodeView],
        pods: dict[str, PodView],
        slices: dict[str, SliceView],
        claims: dict[str, ClaimView],
    ) -> NodeState:
        """Assemble a node's state, and record its problems that no listed node can show."""
        node = next(iter(nodes.values()), None)
        state = assemble(name, node, pods, slices.values(), claims.values(), rules)
        state = replace(state, lent=lent_on(slices.values(), claims.values()))
        self._left_out.discard(name)
        self._nodeless_problems.pop(name, None)
        if node and not node.selected:
            if state.cards or state.pools or state.partial or node.doubts:
                self._left_out.add(name)
            return NodeState(name=name, lent=state.lent)
        problems = [] if node else list(state.problems)
        problems += (
            Problem(c.fault, f"{c.namespace}/{c.name}") for c in claims.values() if c.fault
        )
        if not name:
            problems += (Problem(view.fault) for view in slices.values() if view.fault)
            if drivers := ", ".join(sorted({view.driver for view in slices.values()} - {""})):
                message = f"Devices of {drivers} that belong to no single node are not listed."
                problems.append(Problem(message))
        if problems:
            self._nodeless_problems[name] = tuple(problems)
        return state
