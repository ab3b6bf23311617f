"""Dynamic resource allocation: ResourceSlices list the devices, and ResourceClaims hold them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from accelyard.kubernetes import values, vendors
from accelyard.kubernetes.objects import ResourceClaim, ResourceSlice, Result, SliceDevice
from accelyard.kubernetes.pods import PodView
from accelyard.model.clusters import Card, Problem, Share
from accelyard.model.errors import quoted

# Driver, pool and device.
_Name = tuple[str, str, str]
# NVIDIA's taint for a card whose health nobody checks.
_UNMONITORED = "gpu.nvidia.com/unmonitored"


class _Device(NamedTuple):
    name: _Name
    card: Card
    # Devices that share one of these are alternative uses of one card.
    marks: tuple[str, ...]
    passthrough: bool


class SliceView(Struct, frozen=True):
    # Empty if its devices belong to no single node.
    node: str
    driver: str
    pool: str
    generation: int
    count: int
    devices: tuple[_Device, ...]


class ClaimView(Struct, frozen=True):
    node: str
    uid: str
    namespace: str
    name: str
    results: tuple[Result, ...]
    consumers: tuple[str, ...]


class _Part(NamedTuple):
    """What a claim takes of a card by naming a device."""

    target: str
    slots: int
    memory_mib: int | None
    cores: int | None
    mig_profile: str | None


class Devices(NamedTuple):
    cards: list[Card]
    parts: dict[_Name, _Part]
    problems: list[Problem]


def decode_slice(item: ResourceSlice) -> SliceView | None:
    spec, pool = item.spec, item.spec.pool
    if not (vendor := vendors.vendor_of_driver(spec.driver)):
        return None
    devices = tuple(
        _device((spec.driver, pool.name, one.name), vendor, one.basic or one)
        for one in spec.devices or ()
    )
    count = pool.resource_slice_count
    return SliceView(spec.node_name, spec.driver, pool.name, pool.generation, count, devices)


def decode_claim(item: ResourceClaim) -> ClaimView | None:
    """None if it occupies no accelerator. Admin access only observes a device."""
    meta, allocation = item.metadata, item.status.allocation
    results = tuple(
        one
        for one in allocation.devices.results
        if not one.admin_access and vendors.vendor_of_driver(one.driver)
    )
    if not results:
        return None
    nodes = (
        one.values[0]
        for term in allocation.node_selector.node_selector_terms or ()
        for one in term.match_fields
        if (one.key, one.operator, len(one.values)) == ("metadata.name", "In", 1)
    )
    consumers = tuple(one.uid for one in item.status.reserved_for)
    return ClaimView(next(nodes, ""), meta.uid, meta.namespace, meta.name, results, consumers)


def devices_of(
    slices: Iterable[SliceView], taken: Iterable[str] = (), registered: Iterable[Card] = ()
) -> Devices:
    """One card for all the names that it has: as a whole, for passthrough, and as partitions.

    A card that an annotation has `registered` too keeps the id that it has there.
    """
    problems: list[Problem] = []
    groups: dict[_Name, list[_Device]] = {}
    by_mark: dict[str, _Name] = {}
    for device in sorted(_newest(slices, problems), key=_whole_cards_first):
        marks = (*device.marks, device.card.parent)
        first = next((by_mark[mark] for mark in marks if mark in by_mark), device.name)
        groups.setdefault(first, []).append(device)
        by_mark |= dict.fromkeys(device.marks, first)
    found = Devices([], {}, problems)
    ids = set(taken)
    by_hardware_id = {card.hardware_id: card for card in registered if card.hardware_id}
    for name, group in sorted(groups.items()):
        card = whole = group[0].card
        if card.local_id in ids:  # A name is unique only in its pool.
            card = replace(card, local_id="/".join(name)[-255:])
        ids.add(card.local_id)
        sizes = Counter(one.card.memory_mib for one in group[1:] if _is_part(one.card, card))
        if sizes:
            card = replace(card, slots=max(sizes.values()))
        if twin := by_hardware_id.get(card.hardware_id or ""):
            card = replace(card, local_id=twin.local_id) if twin.stale else twin
        found.cards.append(card)
        for one in group:
            if _is_part(one.card, whole):
                size = (1, one.card.memory_mib, one.card.cores)
            else:
                size = ((card.slots or 1) if whole.slots else 1, card.memory_mib, card.cores)
            found.parts[one.name] = _Part(card.local_id, *size, one.card.mig_profile)
    return found


def shares_of(
    claim: ClaimView, devices: Devices, pods: Mapping[str, PodView]
) -> tuple[list[Share], list[Problem]]:
    """Each container that uses a claim holds all that the claim has of the card."""
    by_card: dict[str, list[tuple[str, _Part]]] = defaultdict(list)
    problems = []
    for result in claim.results:
        if part := devices.parts.get((result.driver, result.pool, result.device)):
            consumed = {k.rpartition("/")[2]: v for k, v in result.consumed_capacity.items()}
            if (memory := values.quantity(consumed.get("memory"), values.MIB)) is not None:
                part = part._replace(memory_mib=memory)
            if (cores := values.quantity(consumed.get("cores"))) is not None:
                part = part._replace(cores=cores)
            # A request with alternatives reads `<request>/<alternative>`.
            by_card[part.target].append((result.request.partition("/")[0], part))
        else:
            device = quoted(result.device)
            message = f"A ResourceClaim names the device {device}, which no ResourceSlice lists."
            problems.append(Problem(message, f"{claim.namespace}/{claim.name}"))
    shares = []
    for target, found in by_card.items():
        requests, parts = zip(*found, strict=True)
        slots = sum(part.slots for part in parts)
        memory = _total(part.memory_mib for part in parts)
        cores = _total(part.cores for part in parts)
        for user in _users(claim, pods, {"", *requests}):
            share = replace(user, target=target, claim=claim.name, slots=slots, memory_mib=memory)
            shares.append(replace(share, cores=cores, mig_profile=parts[0].mig_profile))
    return shares, problems


def _total(amounts: Iterable[int | None]) -> int | None:
    known = [one for one in amounts if one is not None]
    return sum(known) if known else None


def _users(claim: ClaimView, pods: Mapping[str, PodView], requests: set[str]) -> list[Share]:
    users = []
    for pod in filter(None, map(pods.get, claim.consumers)):
        uses = (use for use in pod.claim_users if use.claim == claim.name)
        containers = sorted({use.container for use in uses if use.request in requests})
        users += [replace(pod.blank, container=name) for name in containers] or [pod.blank]
    # The device stays taken until the claim is released, with or without a pod.
    return users or [Share(target="", holder=claim.uid, namespace=claim.namespace)]


def _newest(slices: Iterable[SliceView], problems: list[Problem]) -> Iterator[_Device]:
    pools: dict[tuple[str, str], list[SliceView]] = defaultdict(list)
    for one in slices:
        pools[one.driver, one.pool].append(one)
    for (driver, pool), members in sorted(pools.items()):
        generation = max(one.generation for one in members)
        newest = [one for one in members if one.generation == generation]
        if len(newest) < (count := newest[0].count):
            message = f"The pool {pool} of {driver} has {len(newest)} of its {count} slices."
            problems.append(Problem(message))
        yield from {device.name: device for one in newest for device in one.devices}.values()


def _whole_cards_first(device: _Device) -> tuple[bool, bool, int, _Name]:
    return bool(device.card.parent), device.passthrough, -(device.card.memory_mib or 0), device.name


def _is_part(one: Card, whole: Card) -> bool:
    return 0 < (one.memory_mib or 0) < (whole.memory_mib or 0)


def _device(name: _Name, vendor: str, device: SliceDevice) -> _Device:
    # A key may carry a domain: the driver's own, or one that all drivers share.
    attributes = {
        key.rpartition("/")[2]: next(iter(value.values()), None)
        for key, value in device.attributes.items()
    }
    sizes = {key.rpartition("/")[2]: value.get("value") for key, value in device.capacity.items()}

    def first(*keys: str) -> object:
        return next((attributes[key] for key in keys if key in attributes), None)

    taints = [one.key for one in device.taints if one.key != _UNMONITORED]
    barred = [one.key for one in device.taints if one.effect in ("NoSchedule", "NoExecute")]
    # The driver's own taints are about health. An admin's only keep pods away.
    faults = [key for key in taints if key.startswith(f"{name[0]}/") and key in barred]
    unmonitored = len(taints) < len(device.taints)
    card = Card(
        local_id=name[2],
        source="dra",
        vendor=vendor,
        model=values.optional_text(first("productName", "model")),
        slots=None if device.allow_multiple_allocations else 1,
        memory_mib=values.quantity(
            sizes.get("memory") or sizes.get("addressableMemory"), values.MIB
        ),
        cores=values.quantity(sizes.get("cores")) or None,
        numa_node=values.optional_number(first("numa", "numaNode")),
        index=values.optional_number(first("index")),
        healthy=False if faults else None if unmonitored else True,
        health_reason=f"its driver set the taint {faults[0]}" if faults else None,
        hardware_id=values.optional_text(first("uuid")),
        pci_address=values.pci_address(first("pciBusID", "pcieBusID", "pciAddress")),
        parent=values.optional_text(first("parentUUID")),
        mig_profile=values.optional_text(first("profile")),
        closed=f"it has the taint {barred[0]}" if barred else None,
    )
    counters = (f"{name[:2]} {one.counter_set}" for one in device.consumes_counters)
    marks = tuple(filter(None, (card.hardware_id, *counters)))
    return _Device(name, card, marks, passthrough=first("type") == "vfio")
