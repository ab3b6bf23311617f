"""Dynamic resource allocation: ResourceSlices list the devices, and ResourceClaims hold them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from accelyard.kubernetes import resources, values, vendors
from accelyard.kubernetes.dra import cards, taint_rules
from accelyard.kubernetes.dra import devices as dra_devices
from accelyard.kubernetes.dra.cards import Part
from accelyard.kubernetes.dra.devices import CounterName, Device, Name
from accelyard.kubernetes.dra.taint_rules import RuleView
from accelyard.kubernetes.objects import ResourceClaim, ResourceSlice, Result, SliceDevice
from accelyard.kubernetes.pods import PodView
from accelyard.model.errors import quoted
from accelyard.model.kubernetes.clusters import Card, Problem, SeenSlice, Share
from accelyard.model.lending.protocol import DRIVER


class SliceView(Struct, frozen=True):
    """A ResourceSlice, reduced to its accelerators."""

    # Empty if its devices belong to no single node.
    node: str
    driver: str
    pool: str
    generation: int
    count: int
    devices: tuple[Device, ...]
    counters: dict[CounterName, int] = {}
    # False if its driver only looks like one for accelerators, so that its devices are not read.
    known: bool = True
    # Why it cannot be read.
    fault: str | None = None
    # If the driver is Accelyard's own: the names of its devices, which are not in `devices`.
    lent: tuple[str, ...] = ()


class ClaimView(Struct, frozen=True):
    """An allocated ResourceClaim, reduced to its accelerators and the pods that use it."""

    node: str
    uid: str
    namespace: str
    name: str
    results: tuple[Result, ...]
    consumers: tuple[str, ...]
    # Why it cannot be read.
    fault: str | None = None
    # The lent cards that it has, which are not in `results`.
    lent: tuple[str, ...] = ()


class Devices(NamedTuple):
    """A node's DRA cards, and what a claim takes of them by naming each device."""

    cards: list[Card]
    parts: dict[Name, Part]
    problems: list[Problem]


def decode_slice(item: ResourceSlice, ignored: Collection[str] = ()) -> SliceView | None:
    """Return the view of a slice, or None if its driver is ignored or has no accelerators."""
    spec, pool = item.spec, item.spec.pool
    if spec.driver in ignored and spec.driver != DRIVER:
        return None
    listed = {device.name: device.basic or device for device in spec.devices or ()}
    view = SliceView(
        node=spec.node_name,
        driver=spec.driver,
        pool=pool.name,
        generation=pool.generation,
        count=pool.resource_slice_count,
        devices=(),
    )
    if spec.driver == DRIVER:
        return replace(view, lent=tuple(listed))
    if not (vendor := vendors.vendor_of_driver(spec.driver)):
        return replace(view, known=False) if _looks_like_accelerators(spec.driver, listed) else None
    devices = tuple(
        dra_devices.decode((spec.driver, pool.name, name), vendor, device)
        for name, device in listed.items()
    )
    counters = {
        (shared.name, name): amount
        for shared in spec.shared_counters
        for name, amount in dra_devices.amounts(shared.counters).items()
    }
    return replace(view, devices=devices, counters=counters)


def _looks_like_accelerators(driver: str, devices: Mapping[str, SliceDevice]) -> bool:
    """Guess from an unknown driver's name, and from its devices' names and models."""
    described = (
        str(value.get("string"))
        for device in devices.values()
        for key, value in device.attributes.items()
        if key.rpartition("/")[2] in ("type", "model", "productName")
    )
    if not devices or resources.is_something_else(driver):
        return False
    return any(map(resources.looks_like_accelerator, (driver, *devices, *described)))


def decode_claim(item: ResourceClaim, ignored: Collection[str] = ()) -> ClaimView | None:
    """Return the view of a claim, or None if it occupies no accelerator.

    Admin access only observes a device, so it does not count.
    """
    meta, allocation = item.metadata, item.status.allocation
    results = tuple(
        result
        for result in allocation.devices.results
        if not result.admin_access
        and vendors.vendor_of_driver(result.driver)
        and result.driver not in ignored
    )
    own = [result for result in allocation.devices.results if result.driver == DRIVER]
    if not (results or own):
        return None
    nodes = (
        requirement.values[0]
        for term in allocation.node_selector.node_selector_terms or ()
        for requirement in term.match_fields
        if (requirement.key, requirement.operator, len(requirement.values))
        == ("metadata.name", "In", 1)
    )
    consumers = tuple(consumer.uid for consumer in item.status.reserved_for)
    return ClaimView(
        node=next(nodes, own[0].pool if own else ""),
        uid=meta.uid,
        namespace=meta.namespace,
        name=meta.name,
        results=results,
        consumers=consumers,
        lent=tuple(result.device for result in own if not result.admin_access),
    )


def devices_of(
    slices: Collection[SliceView],
    taken: Iterable[str] = (),
    registered: Iterable[Card] = (),
    rules: Collection[RuleView] = (),
) -> Devices:
    """Combine the devices in a node's slices into cards.

    `taken` has the local ids that are already in use. A card that an annotation has `registered`
    too keeps its id from there.
    """
    listed = Devices(
        cards=[], parts={}, problems=[Problem(view.fault) for view in slices if view.fault]
    )
    newest = list(_newest((view for view in slices if view.known), listed.problems))
    totals: dict[tuple[str, str], dict[CounterName, int]] = defaultdict(dict)
    for view in newest:
        totals[view.driver, view.pool] |= view.counters
    devices = {
        device.name: taint_rules.apply(device, rules) for view in newest for device in view.devices
    }
    ids = set(taken)
    by_id = {
        key: card for card in registered for key in (card.hardware_id, card.pci_address) if key
    }
    for group in cards.grouped(devices.values()):
        name, whole = group[0].name, group[0].card
        card, part_slots = cards.combine(group, totals[name[:2]])
        if card.local_id in ids:  # A name is unique only in its pool.
            card = replace(card, local_id="/".join(name)[-255:])
        ids.add(card.local_id)
        if duplicate := by_id.get(card.hardware_id or "") or by_id.get(card.pci_address or ""):
            card = replace(card, local_id=duplicate.local_id) if duplicate.stale else duplicate
        elif duplicate := by_id.get(card.parent or ""):  # A MIG instance of a registered card.
            card, part_slots = duplicate, {device.name: 1 for device in group}
        listed.cards.append(card)
        for device in group:
            if device.name in part_slots:
                slots, sized_as = part_slots[device.name], device.card
            else:
                exclusive = whole.slots == 1
                slots, sized_as = (card.slots or 1) if exclusive else 1, card
            listed.parts[device.name] = Part(
                target=card.local_id,
                slots=slots,
                memory_mib=sized_as.memory_mib,
                cores=sized_as.cores,
                mig_profile=device.card.mig_profile,
                capacity=device.capacity,
            )
    return listed


def lent_on(slices: Iterable[SliceView], claims: Iterable[ClaimView]) -> SeenSlice | None:
    """Return what a node's slices and claims show of lent cards, if anything."""
    allocated = defaultdict(list)
    for claim in claims:
        for name in claim.lent:
            allocated[name].append(f"{claim.namespace}/{claim.name}")
    seen = SeenSlice(
        devices=tuple(sorted(name for view in slices for name in view.lent)),
        claims={name: tuple(sorted(holders)) for name, holders in allocated.items()},
    )
    return seen if seen.devices or seen.claims else None


def unknown_drivers(slices: Iterable[SliceView]) -> list[Problem]:
    return [
        Problem(
            f"The devices of the DRA driver {driver} look like accelerators, and are not listed. "
            "If they are none, name the driver in ignored_resources."
        )
        for driver in sorted({view.driver for view in slices if not view.known})
    ]


def shares_of(
    claim: ClaimView, devices: Devices, pods: Mapping[str, PodView]
) -> tuple[list[Share], list[Problem]]:
    """Return the shares that a claim holds, and a problem for each device that is not listed.

    Each container that uses a claim holds all that the claim has of the card.
    """
    by_card: dict[str, list[tuple[str, Part, float | None]]] = defaultdict(list)
    problems = []
    for result in claim.results:
        if part := devices.parts.get((result.driver, result.pool, result.device)):
            # A request with alternatives reads `<request>/<alternative>`.
            request = result.request.partition("/")[0]
            by_card[part.target].append((request, *_consumed(part, result)))
        else:
            device = quoted(result.device)
            message = f"A ResourceClaim names the device {device}, which no ResourceSlice lists."
            problems.append(Problem(message, f"{claim.namespace}/{claim.name}"))
    shares = []
    for target, consumed in by_card.items():
        requests, parts, fractions = zip(*consumed, strict=True)
        slots = sum(part.slots for part in parts)
        memory = _total(part.memory_mib for part in parts)
        cores = _total(part.cores for part in parts)
        for user in _users(claim, pods, {"", *requests}):
            share = replace(user, target=target, claim=claim.name, slots=slots, memory_mib=memory)
            share = replace(share, cores=cores, mig_profile=parts[0].mig_profile)
            shares.append(replace(share, fraction=min(sum(filter(None, fractions)), 1) or None))
    return shares, problems


def _consumed(part: Part, result: Result) -> tuple[Part, float | None]:
    """Return what a claim has of a device that several claims may share.

    The second value is the largest fraction that it takes of any of the device's capacities.
    """
    consumed = {key.rpartition("/")[2]: amount for key, amount in result.consumed_capacity.items()}
    if (memory := values.quantity(consumed.get("memory"), values.MIB)) is not None:
        part = part._replace(memory_mib=memory)
    for name in dra_devices.CORES:
        if (cores := values.quantity(consumed.get(name))) is not None:
            part = part._replace(cores=cores)
    if shares := values.quantity(consumed.get("shares")):
        part = part._replace(slots=shares)
    fractions = [
        (values.quantity(amount, most=values.MAX_BYTES) or 0) / part.capacity[name]
        for name, amount in consumed.items()
        if name in part.capacity
    ]
    return part, max(fractions, default=None)


def _total(amounts: Iterable[int | None]) -> int | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def _users(claim: ClaimView, pods: Mapping[str, PodView], requests: set[str]) -> list[Share]:
    """Return an empty share for each container that uses one of these requests of the claim."""
    users = []
    for pod in filter(None, map(pods.get, claim.consumers)):
        uses = (use for use in pod.claim_users if use.claim == claim.name)
        containers = sorted({use.container for use in uses if use.request in requests})
        shares = [replace(pod.base_share, container=name) for name in containers]
        users += shares or [pod.base_share]
    # The device stays taken until the claim is released, with or without a pod.
    return users or [Share(target="", holder=claim.uid, namespace=claim.namespace)]


def _newest(slices: Iterable[SliceView], problems: list[Problem]) -> Iterator[SliceView]:
    """Yield the slices of each pool's newest generation, and add a problem if some are missing."""
    pools: dict[tuple[str, str], list[SliceView]] = defaultdict(list)
    for view in slices:
        pools[view.driver, view.pool].append(view)
    for (driver, pool), members in sorted(pools.items()):
        generation = max(view.generation for view in members)
        newest = [view for view in members if view.generation == generation]
        if len(newest) < (count := newest[0].count):
            message = f"The pool {pool} of {driver} has {len(newest)} of its {count} slices."
            problems.append(Problem(message))
        yield from newest
