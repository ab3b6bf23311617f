"""Views of each host and workload, small enough to keep the whole fleet in memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.device_view import (
    STATE_OF_CONDITION,
    DeviceView,
    Holding,
    HostFacts,
    HostTrouble,
    Place,
    search_text,
)
from accelyard.model.inventory.device_state import Availability, DeviceState
from accelyard.model.inventory.drains import Drain
from accelyard.model.readings import Readings

# What each kind of holder is called.
KINDS = {
    "server": "VM",
    "claim": "Claim",
    "loan": "Loan",
    "pod": "Pod",
    "resource_claim": "Resource claim",
}
# The state that a host's trouble gives each of its devices.
_STATE_FROM_HOST = {
    HostTrouble.SILENT: DeviceState.STALE,
    HostTrouble.REVOKED: DeviceState.STALE,
    HostTrouble.STALE: DeviceState.STALE,
    HostTrouble.QUARANTINED: DeviceState.QUARANTINED,
}
_NO_READINGS = Readings()
_Shape = tuple[object, ...]


class WorkloadView(Struct, frozen=True, kw_only=True, gc=False):
    """A VM, a claim or a pod, with the cards that it has on one host."""

    # The earliest of its holdings.
    holder: Holding
    place: Place
    cards: tuple[DeviceView, ...]
    # Its size in cards. None if the size of some share is unknown.
    size: float | None
    # The mean utilization of its cards, which it may share.
    utilization: float | None
    text: str


class Load(NamedTuple):
    """Sums over cards. The rates are percentages, and None if nothing is known."""

    cards: int = 0
    free: int = 0
    held: int = 0
    out: int = 0
    share: float = 0
    measured: int = 0
    busy: float = 0
    memory_used: float = 0
    memory_total: float = 0

    @property
    def allocation(self) -> float | None:
        return 100 * self.share / self.cards if self.cards else None

    @property
    def utilization(self) -> float | None:
        return self.busy / self.measured if self.measured else None

    @property
    def memory(self) -> float | None:
        return 100 * self.memory_used / self.memory_total if self.memory_total else None


class HostEquivalenceClass:
    """Stands for all the hosts on which every profile fits alike."""

    def __init__(self, deployables: list[DeployableCapacity], shapes: list[_Shape]) -> None:
        """Here and below, `shapes` has the shape of each deployable, which is costly to find."""
        self.deployables = deployables
        self._shapes = shapes

    def ids_of(self, host: list[DeployableCapacity], shapes: list[_Shape]) -> tuple[int, ...]:
        """Return the ids of a member's deployables, each where the class has one of its shape."""
        if shapes == self._shapes:
            return tuple(deployable.offer.deployable_id for deployable in host)
        by_shape = defaultdict(list)
        for deployable, shape in zip(reversed(host), reversed(shapes), strict=True):
            by_shape[shape].append(deployable.offer.deployable_id)
        return tuple(by_shape[shape].pop() for shape in self._shapes)


class HostView(Struct, frozen=True, kw_only=True):
    """A host of any platform, with its devices and the sums over them."""

    place: Place
    # Why it needs attention, if it does: one word, a sentence, and since when.
    trouble: HostTrouble | None
    reason: str | None
    since: datetime | None
    cards: tuple[DeviceView, ...]
    workloads: tuple[WorkloadView, ...]
    load: Load
    by_model: dict[str, Load]
    # Project -> cards.
    by_project: dict[str, float]
    # The cards that need attention.
    ailing: tuple[DeviceView, ...]
    # Each trouble of those cards, except one that a card has only because of this host.
    card_troubles: tuple[tuple[DeviceState, DeviceView], ...]
    idle: tuple[DeviceView, ...]
    equivalence_class: HostEquivalenceClass | None
    # Why an operator has taken it out, whatever graver trouble it has.
    quarantine: str | None
    drain: Drain | None
    labels: dict[str, str]

    @property
    def is_retired(self) -> bool:
        return self.trouble is HostTrouble.REVOKED and not self.cards

    @property
    def own_trouble(self) -> HostTrouble | None:
        """Its trouble, unless that is its whole cluster's, or it has been retired."""
        shared = self.place.cluster and self.trouble is HostTrouble.STALE
        return None if shared or self.is_retired else self.trouble


def total(loads: Iterable[Load]) -> Load:
    """Add up loads."""
    return Load(*map(sum, zip(*loads, strict=True)))


def load_of(card: DeviceView) -> Load:
    """Return what one card adds to the sums."""
    readings = card.measured or _NO_READINGS
    busy = readings.utilization_percent
    used, size = readings.memory_used_mib, readings.memory_total_mib
    memory_used, memory_total = (used, size) if used is not None and size else (0, 0)
    return Load(
        cards=1,
        free=int(card.availability is Availability.FREE),
        held=int(card.availability is Availability.HELD),
        out=int(card.availability is Availability.OUT_OF_SERVICE),
        share=card.share,
        measured=int(busy is not None),
        busy=busy or 0,
        memory_used=memory_used,
        memory_total=memory_total,
    )


def host_view(
    host: HostFacts,
    cards: list[DeviceView],
    equivalence_class: HostEquivalenceClass | None = None,
) -> HostView:
    """Sum up a host's cards. A card that another platform counts is listed, and not added."""
    loads: dict[str, list[Load]] = defaultdict(list)
    by_project: dict[str, float] = defaultdict(float)
    counted = [card for card in cards if card.counted]
    for card in counted:
        loads[card.model].append(load_of(card))
        for holding in card.holdings:
            if holding.project:
                by_project[holding.project] += holding.fraction or 0
    by_model = {model: total(model_loads) for model, model_loads in loads.items()}
    ailing = tuple(card for card in cards if card.troubles)
    return HostView(
        place=host.place,
        trouble=host.trouble,
        reason=host.reason,
        since=host.since,
        cards=tuple(cards),
        workloads=_workloads(host.place, cards),
        load=total(by_model.values()),
        by_model=by_model,
        by_project=dict(by_project),
        ailing=ailing,
        card_troubles=tuple(_card_troubles(ailing, host.trouble)),
        idle=tuple(card for card in counted if card.is_idle),
        equivalence_class=equivalence_class,
        quarantine=host.quarantine,
        drain=host.drain,
        labels=host.labels,
    )


def _card_troubles(
    ailing: Iterable[DeviceView], host_trouble: HostTrouble | None
) -> Iterator[tuple[DeviceState, DeviceView]]:
    shared = _STATE_FROM_HOST.get(host_trouble) if host_trouble else None
    for card in ailing:
        own = {STATE_OF_CONDITION.get(condition.kind) for condition in card.conditions}
        yield from ((state, card) for state in card.troubles if state != shared or state in own)


def _workloads(place: Place, cards: list[DeviceView]) -> tuple[WorkloadView, ...]:
    by_holder: dict[str, list[tuple[Holding, DeviceView]]] = defaultdict(list)
    for card in cards:
        for holding in card.holdings:
            by_holder[holding.uuid].append((holding, card))
    return tuple(_workload(place, pairs) for pairs in by_holder.values())


def _workload(place: Place, pairs: list[tuple[Holding, DeviceView]]) -> WorkloadView:
    first = min((holding for holding, _ in pairs), key=lambda holding: holding.since)
    cards = tuple({id(card): card for _, card in pairs}.values())
    fractions = [holding.fraction for holding, _ in pairs if holding.fraction is not None]
    rates = [card.utilization for card in cards if card.utilization is not None]
    names = (KINDS[first.kind], first.uuid, first.name, first.owner, first.project, place.name)
    return WorkloadView(
        holder=first,
        place=place,
        cards=cards,
        size=sum(fractions) if len(fractions) == len(pairs) else None,
        utilization=sum(rates) / len(rates) if rates else None,
        text=search_text(*names, *{card.model for card in cards}),
    )
