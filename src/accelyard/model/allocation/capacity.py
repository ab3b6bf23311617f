"""Whether a profile fits a host, how often, where, and why not. It counts accelerators only."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from accelyard.model.allocation import packing
from accelyard.model.allocation.bookings import Booking
from accelyard.model.allocation.needs import facts_of
from accelyard.model.allocation.packing import Fit, Need
from accelyard.model.allocation.profiles import Group, amounts, bitstream_requests, ignored_keys
from accelyard.model.hardware.mig import MigProfile
from accelyard.model.inventory.device_state import DeviceState
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.links import sets
from accelyard.model.names import as_uuid

# The most lines of advice, and the most reasons in a summary.
MAX_LINES = 5
_NO_DRIVER = "no_driver"
RESERVED = "reserved"
# What a state is called when it is the reason for a refusal.
_STATE_WORDS = {
    "allocated": "held",
    "in_use": "used by a program or guest",
    "checking": "just released",
    "pending_cleaning": "cleaning",
    "withheld": "withheld until cleaned",
    "disabled": "quarantined",
    "draining": "on a host that is draining",
    "not_offered": "left to Nova",
    RESERVED: "reserved for another project",
    _NO_DRIVER: "without a working driver on the host",
}


class DeployableCapacity(Struct, frozen=True):
    """One deployable, as a request sees it."""

    offer: DeployableStatus
    traits: frozenset[str]
    free: int
    held: int
    # Why the rest of it is not free.
    state: str
    bookings: tuple[Booking, ...] = ()
    # The profiles into which the queue may cut its card on demand.
    cuts: tuple[MigProfile, ...] = ()

    @property
    def shape(self) -> tuple[object, ...]:
        """All that decides what fits on it, where best, and why not."""
        offer = self.offer
        region = (offer.programmable, offer.bitstream_id, offer.function_id)
        use = (self.free, self.held, self.state, bool(offer.host_driver_problem))
        # Then it matters which deployables are parts of one card.
        flexible = self.cuts and (self.cuts, offer.address, offer.part)
        kind = (offer.resource_class, offer.total, self.traits, facts_of(offer))
        place = (offer.numa_node, offer.links and offer.links.shape)
        return *kind, *place, *region, *use, self.bookings, flexible

    def for_claims(self) -> "DeployableCapacity":
        """Return it as a claim sees it: not free, if the host has no working driver for it.

        A VM brings its own driver, but a claim's program needs the host's.
        """
        lacking = self.free and self.offer.host_driver_problem
        return replace(self, free=0, state=_NO_DRIVER) if lacking else self

    def may_serve(self, group: Group) -> bool:
        """Return whether it is of the kind that the group asks for, whatever its state."""
        return _why_unsuitable(group, [self]) is None

    def would_write_under_a_holder(self, group: Group) -> bool:
        there = (self.offer.bitstream_id, as_uuid(self.offer.function_id or ""))
        asked = (
            as_uuid(bitstream.value) or bitstream.value for bitstream in bitstream_requests(group)
        )
        return bool(self.held) and any(image not in there for image in asked)


def fit(groups: Sequence[Group], host: Sequence[DeployableCapacity]) -> Fit:
    """Return how many times the profile fits in what is free on the host."""
    return _most(_needs(groups, host), tuple(deployable.free for deployable in host))


def choose(
    groups: Sequence[Group], hosts: Mapping[int, Sequence[DeployableCapacity]]
) -> tuple[int, list[DeployableCapacity]] | None:
    """Choose a host, and a deployable on it for each group. Return None if none fits.

    It avoids cards that were just released, on which a program may still run. Then it keeps idle
    hosts whole, and then stays on one NUMA node. Among equals it takes the first.
    """
    if any(
        deployable.state == DeviceState.CHECKING for host in hosts.values() for deployable in host
    ):
        settled = {
            key: [
                replace(deployable, free=0)
                if deployable.state == DeviceState.CHECKING
                else deployable
                for deployable in host
            ]
            for key, host in hosts.items()
        }
        return _choose(groups, settled) or _choose(groups, hosts)
    return _choose(groups, hosts)


def _choose(
    groups: Sequence[Group], hosts: Mapping[int, Sequence[DeployableCapacity]]
) -> tuple[int, list[DeployableCapacity]] | None:
    options = ((key, chosen) for key, host in hosts.items() if (chosen := _choose_on(groups, host)))

    def rank(option: tuple[int, list[DeployableCapacity]]) -> tuple[bool, int, int]:
        host, nodes = hosts[option[0]], {deployable.offer.numa_node for deployable in option[1]}
        return (
            not any(deployable.held for deployable in host),
            len(nodes),
            sum(deployable.free for deployable in host),
        )

    return min(options, key=rank, default=None)


def suits(groups: Sequence[Group], host: Sequence[DeployableCapacity]) -> bool:
    """Return whether the host has the right kind of device for every group, free or not."""
    return not any(_why_unsuitable(group, host) for group in groups)


def why_not(groups: Sequence[Group], host: Sequence[DeployableCapacity]) -> str:
    """Say why the profile does not fit on a host. Call it only for such a host."""
    for group in groups:
        if reason := _why_unsuitable(group, host):
            return reason
    whole = tuple(deployable.offer.total for deployable in host)
    if not _most(_needs(groups, host, ever=True), whole).times:
        return "it has too few such devices, even when all are free"
    return use_of([deployable for deployable in host if any(map(deployable.may_serve, groups))])


def use_of(useful: Sequence[DeployableCapacity]) -> str:
    """Say how much of these deployables is free, and what has become of the rest."""
    taken: Counter[str] = Counter()
    for deployable in useful:
        taken[_STATE_WORDS.get(deployable.state, deployable.state)] += (
            deployable.offer.total - deployable.free
        )
    causes = ", ".join(f"{count} {state}" for state, count in taken.most_common() if count)
    return f"{sum(deployable.free for deployable in useful)} free: {causes}"


def advice(groups: Sequence[Group], fleet: Sequence[DeployableCapacity]) -> list[str]:
    """List what keeps a profile from ever fitting this fleet, each with its remedy."""
    lines = dict.fromkeys(filter(None, [ignored_keys(list(groups))]))
    for group in {tuple(group.items()): group for group in groups}.values():
        lines |= dict.fromkeys(islice(_advise(group, fleet), MAX_LINES + 1))
        if len(lines) > MAX_LINES:
            return [*islice(lines, MAX_LINES), "There are more such faults."]
    return list(lines)


def summary(reasons: Mapping[str, int]) -> list[str]:
    """List the commonest reasons why hosts have no room, given how many hosts have each."""
    ranked = sorted(reasons.items(), key=lambda pair: (-pair[1], pair[0]))
    shown = ranked[:MAX_LINES]
    if rest := sum(count for _, count in ranked[MAX_LINES:]):
        shown.append(("other reasons", rest))
    return [f"On {count} host{'s' * (count > 1)}: {reason}." for reason, count in shown]


def _advise(group: Group, fleet: Sequence[DeployableCapacity]) -> Iterator[str]:
    (kind, amount), *others = amounts(group).items()
    of_kind = [deployable for deployable in fleet if deployable.offer.resource_class == kind]
    known = {trait for deployable in of_kind for trait in deployable.traits}
    absent = [trait for trait in _traits(group, "required") if trait not in known]
    largest = max(
        (deployable.offer.total for deployable in fleet if deployable.may_serve(group)), default=0
    )
    if others:
        yield "A group comes from one deployable, which has one class: give each class a group."
    elif not of_kind and (size := sets.cards_in(kind)):
        yield (
            f"{kind} is for VMs, on hosts that offer linked sets of {size} cards whole. "
            f"A claim asks with --count {size} --linked."
        )
    elif not of_kind:
        classes = {deployable.offer.resource_class for deployable in fleet}
        yield f"No device offers {kind}.{_nearest(kind, classes)}"
    elif absent:
        for trait in absent:
            classes = {
                deployable.offer.resource_class
                for deployable in fleet
                if trait in deployable.traits
            }
            hint = f" It is a trait of {min(classes)}." if classes else _nearest(trait, known)
            yield f"No {kind} has the trait {trait}.{hint}"
    elif not largest:
        yield f"No {kind} meets the group: {_why_unsuitable(group, of_kind)}."
    elif amount > largest:
        yield (
            f"{kind}={amount} in one group must come from one deployable, and the largest has "
            f"{largest}, so it never fits. Split it into {amount} groups of {kind}=1."
        )


def _nearest(name: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(name, sorted(known), n=1)
    return f" Did you mean {near[0]}?" if near else ""


def _why_unsuitable(group: Group, host: Sequence[DeployableCapacity]) -> str | None:
    (kind, _), *others = amounts(group).items()
    if others:
        return "no deployable has several classes"
    if not (left := [deployable for deployable in host if deployable.offer.resource_class == kind]):
        return f"no such class: {kind}"
    of_kind, required = left, _traits(group, "required")
    for place, trait in enumerate(required):
        if not (left := [deployable for deployable in left if trait in deployable.traits]):
            if any(trait in deployable.traits for deployable in of_kind):
                earlier = required[0] if place == 1 else "the traits before it"
                return f"none has {trait} together with {earlier}"
            if any(trait in deployable.traits for deployable in host):
                return f"{trait} is a trait of another class than {kind}"
            return f"no such trait: {trait}"
    for trait in _traits(group, "forbidden"):
        if not (left := [deployable for deployable in left if trait not in deployable.traits]):
            return f"forbidden trait: {trait}"
    if bitstream_requests(group) and not any(deployable.offer.programmable for deployable in left):
        return "its driver cannot program a bitstream"
    return None


def _traits(group: Group, how: str) -> list[str]:
    return [k.removeprefix("trait:") for k, v in group.items() if k[:6] == "trait:" and v == how]


def _needs(
    groups: Sequence[Group], host: Sequence[DeployableCapacity], ever: bool = False
) -> tuple[Need, ...]:
    def need(group: Group) -> Need:
        among = (
            index
            for index, deployable in enumerate(host)
            if deployable.may_serve(group)
            and (ever or not deployable.would_write_under_a_holder(group))
        )
        return Need(sum(amounts(group).values()), tuple(among))

    distinct = {tuple(group.items()): group for group in groups}
    made = {key: need(group) for key, group in distinct.items()}
    return tuple(made[tuple(group.items())] for group in groups)


# The results are cached, because most hosts of a fleet look alike.
_most = lru_cache(4096)(packing.most)


def _choose_on(
    groups: Sequence[Group], host: Sequence[DeployableCapacity]
) -> list[DeployableCapacity] | None:
    """Choose deployables on one host: the fullest cards of the fullest NUMA node that has room."""
    usable = [deployable for deployable in host if deployable.free]
    free_on: Counter[int | None] = Counter()
    for deployable in usable:
        free_on[deployable.offer.numa_node] += deployable.free
    usable.sort(
        key=lambda deployable: (
            -free_on[deployable.offer.numa_node],
            deployable.offer.numa_node or 0,
            deployable.free,
        )
    )
    nodes = sorted(free_on, key=lambda node: (free_on[node], node or 0))
    for part in (
        *([deployable for deployable in usable if deployable.offer.numa_node == n] for n in nodes),
        usable,
    ):
        if places := packing.assign(_needs(groups, part), [deployable.free for deployable in part]):
            return [part[place] for place in places]
    return None
