"""What a Kubernetes cluster says of one node: its cards, its counted pools, and who holds them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

MAX_CARDS = 1024
MAX_PROBLEMS = 100

_GPU_VENDORS = ("nvidia", "amd", "intel", "hygon", "metax", "iluvatar", "mthreads", "biren")
_KNOWN_BY_SERIAL = ("hygon", "amd")


class Card(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A device as it is registered. Memory, slots and cores are what can be scheduled."""

    # Unique on its node, and no further: every Hygon node has a DCU-0.
    local_id: str
    source: str
    vendor: str
    model: str | None = None
    # None if only memory limits how many may share it.
    slots: int | None = None
    memory_mib: int | None = None
    cores: int | None = None
    numa_node: int | None = None
    index: int | None = None
    healthy: bool | None = None
    health_reason: str | None = None
    # Its serial or UUID.
    hardware_id: str | None = None
    pci_address: str | None = None
    mode: str | None = None
    # For a MIG instance: the UUID of the card that it is part of.
    parent: str | None = None
    mig_profile: str | None = None
    # Why the cluster's word on it cannot be trusted now.
    stale: str | None = None
    # Why the cluster gives it to no new pod.
    closed: str | None = None
    # Its type, where that is not the vendor's usual one.
    kind: str | None = None
    # False if another entry of its node counts the same card.
    counted: bool = True
    driver_version: str | None = None

    @property
    def type(self) -> str:
        return self.kind or _usual_type(self.vendor)

    @property
    def serial(self) -> str | None:
        return self.hardware_id if self.vendor in _KNOWN_BY_SERIAL else None

    @property
    def card_uuid(self) -> str | None:
        return None if self.serial else self.hardware_id


class Pool(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A device plugin's resource. Kubernetes counts its units and does not say which is which."""

    resource: str
    vendor: str
    capacity: int
    # The healthy units.
    allocatable: int
    model: str | None = None
    physical_devices: int | None = None
    memory_mib: int | None = None
    # How much of a card one unit is.
    unit_fraction: float | None = None
    stale: str | None = None
    closed: str | None = None
    # Its cards' type, where that is not the vendor's usual one.
    kind: str | None = None
    # Its cards are bound to VFIO, for virtual machines.
    passthrough: bool = False
    # The fewest cards that its units fit on, where they are parts of an unknown number of cards.
    fewest_cards: int | None = None
    # How many of its cards other entries of its node count.
    duplicates: int = 0

    @property
    def type(self) -> str:
        return self.kind or _usual_type(self.vendor)

    @property
    def cards(self) -> int:
        """How many cards it stands for in totals."""
        known = self.physical_devices or self.fewest_cards or self.capacity
        return min(known, self.capacity, MAX_CARDS) or 1


class Share(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one container has of one card, or one pod of a pool."""

    # A card's `local_id` or a pool's `resource`.
    target: str
    # The pod's uid, or that of a ResourceClaim which keeps a device while no pod uses it.
    holder: str
    namespace: str
    pod: str | None = None
    container: str | None = None
    claim: str | None = None
    slots: int = 1
    memory_mib: int | None = None
    cores: int | None = None
    # Its fraction of one card, for weighing usage. Sharers of a claim split it, so fractions may be
    # added up.
    fraction: float | None = None
    # An init container ends before the others start, so it does not add to them.
    init: bool = False
    mig_profile: str | None = None
    phase: str | None = None
    since: datetime | None = None

    @property
    def kind(self) -> Literal["pod", "resource_claim"]:
        return "pod" if self.pod else "resource_claim"

    @property
    def key(self) -> tuple[str, str, str | None, str | None]:
        return self.target, self.holder, self.container, self.claim

    @property
    def size(self) -> tuple[int, int | None, int | None, float | None]:
        return self.slots, self.memory_mib, self.cores, self.fraction


class Problem(Struct, frozen=True, omit_defaults=True):
    """Something wrong in a cluster.

    The message names no pod, so that it can be shown to those who may not see pods.
    """

    message: str
    # The pod that it concerns, as namespace/name.
    pod: str | None = None


class NodeFacts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    ready: bool | None = None
    schedulable: bool | None = None
    address: str | None = None
    # Versions and the like, under Kubernetes' own names.
    system: dict[str, str] = {}


class NodeIdentity(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The facts that tell which machine a node is, whatever the cluster calls it."""

    hostname: str | None = None
    # The machine's hash, as an agent on it would report it.
    machine: str | None = None
    # If it is one of Nova's instances, this is its UUID.
    instance_uuid: str | None = None


class SeenSlice(Struct, frozen=True, kw_only=True):
    """What a cluster shows, on one node, of the cards that Accelyard has lent to it."""

    # The names in the node's ResourceSlice.
    devices: tuple[str, ...] = ()
    # For each name that is allocated: its ResourceClaims, each as NAMESPACE/NAME.
    claims: dict[str, tuple[str, ...]] = {}


class NodeState(Struct, frozen=True, kw_only=True):
    """All that a cluster says of one node."""

    name: str
    # None if the cluster has no such node, or the selector leaves it out.
    facts: NodeFacts | None = None
    identity: NodeIdentity = NodeIdentity()
    cards: tuple[Card, ...] = ()
    pools: tuple[Pool, ...] = ()
    shares: tuple[Share, ...] = ()
    problems: tuple[Problem, ...] = ()
    # Part of its inventory could not be read, so a card that is absent may still be there.
    partial: bool = False
    # Every pod and claim on it that might hold something.
    holders: frozenset[str] = frozenset()
    # Holders whose shares could not all be read. They keep what they were known to have.
    doubtful: frozenset[str] = frozenset()
    # Lent cards are not among `cards`, since their agents' records count for them.
    lent: SeenSlice | None = None


class Amount(NamedTuple):
    slots: int = 0
    memory_mib: int = 0
    cores: int = 0


def allocated(shares: Iterable[Share]) -> Amount:
    """Add up what these shares take of one card or pool.

    A claim counts once, however many containers use it. A pod counts as the larger of its largest
    init container and the sum of its other containers.
    """
    running: dict[object, list[Amount]] = defaultdict(list)
    alone: dict[object, list[Amount]] = defaultdict(list)
    for share in shares:
        amount = Amount(slots=share.slots, memory_mib=share.memory_mib or 0, cores=share.cores or 0)
        owner = (share.namespace, share.claim) if share.claim else share.holder
        (alone if share.claim or share.init else running)[owner].append(amount)
    return _sum(
        Amount(*map(max, Amount(), _sum(running[owner]), *alone[owner]))
        for owner in running.keys() | alone.keys()
    )


def fraction_of(card: Card, amount: Amount) -> float | None:
    """Return the fraction of the card that an amount takes, or None if that is unknown.

    It is the larger of its fractions of memory and of compute. If it reserves neither, slots count.
    """
    if card.slots and amount.slots >= card.slots:
        return 1.0
    parts = [
        taken / whole
        for taken, whole in ((amount.memory_mib, card.memory_mib), (amount.cores, card.cores))
        if taken and whole
    ]
    if not parts and card.slots:
        parts = [amount.slots / card.slots]
    return min(max(parts), 1.0) if parts else None


def _usual_type(vendor: str) -> str:
    return "GPU" if vendor in _GPU_VENDORS else "AICHIP"


def _sum(amounts: Iterable[Amount]) -> Amount:
    return Amount(*map(sum, zip(*amounts, strict=True)))
