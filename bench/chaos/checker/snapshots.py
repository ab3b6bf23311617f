"""Once the faults are over, the hardware, the service and Placement all agree."""

from collections import Counter
from collections.abc import Iterator, Mapping

from chaos.checker.facts import Facts
from chaos.history import Card, Device, Provider, Shape, Snapshot

# The service gives a claim up after a minute.
PLACING_S = 120


def stuck_or_leaked(facts: Facts) -> Iterator[str]:
    if not (facts.snapshots and facts.probes):
        yield "the run ended before its snapshot and its probe"
    for snapshot in facts.snapshots:
        yield from unsettled(facts.cards, snapshot)
    for probe in facts.probes:
        for name, card in facts.cards.items():
            if (bound := probe.bound.get(name, 0)) != card.slots:
                yield f"{name} was free, and {bound} of its {card.slots} handles could be bound"


def placement_differs(facts: Facts, limit: float) -> Iterator[str]:
    for snapshot in facts.snapshots:
        if mismatches := list(differences(facts.cards, snapshot)):
            yield from mismatches
        elif (took := snapshot.end - snapshot.quiet_since) > limit:
            yield f"Placement was first seen right {took:.0f} s after the faults, not in {limit:g}"


def unsettled(cards: Mapping[str, Card], snapshot: Snapshot) -> Iterator[str]:
    for name, card in cards.items():
        device, shape = snapshot.devices.get(name), snapshot.shapes.get(name)
        slots = len(shape.handles) if shape else card.slots
        if not device or device.slots != slots:
            yield f"{name} is not listed with its {slots} handles"
        elif (device.state == "missing") != (name in snapshot.unplugged):
            yield f"{name} is {device.state}, against what its host shows"
        elif shape and shape.state not in ("applied", "unmanaged"):
            if not (shape.state == "waiting" and (device.holders or name in snapshot.reserved)):
                yield f"the layout of {name} is still {shape.state}"
        elif not device.offered and device.state not in ("missing", "quarantined"):
            if not (device.state == "in_use" and name in snapshot.opened):
                yield f"{name} is still {device.state}"
        elif device.offered and name in snapshot.opened and not device.holders:
            yield f"{name} is still {device.state}, though it is open"
    everyone = (*snapshot.requests, *snapshot.claims, *snapshot.loans)
    holding = Counter(what.holder for what in everyone if not what.over for _ in what.handles)
    holds = Counter(holder for device in snapshot.devices.values() for holder in device.holders)
    for holder in (holds - holding).keys() - snapshot.placing.keys():
        yield f"a card is kept for {holder}, which does not have it"
    for holder in (holding - holds).keys() - snapshot.placing.keys():
        yield f"{holder} has a card that is not kept for it"
    # A lent card cannot go back while it is open or unplugged.
    in_the_way = {cards[name].handle for name in (*snapshot.opened, *snapshot.unplugged)}
    for what in everyone:
        overdue = snapshot.start - snapshot.placing.get(what.holder, snapshot.start) > PLACING_S
        held_up = what.state == "recalling" and not in_the_way & {*what.handles}
        if overdue or held_up or what.state in ("BindStarted", "waiting"):
            yield f"{what.holder} is still {what.state}"


def differences(cards: Mapping[str, Card], snapshot: Snapshot) -> Iterator[str]:
    known = {name for card in cards.values() for name in _providers_of(card, snapshot)}
    for name in snapshot.providers.keys() - known:
        yield f"Placement has {name}, which is no card"
    for name, device in snapshot.devices.items():
        card, provider = cards[name], snapshot.providers.get(name)
        if shape := snapshot.shapes.get(name):
            yield from _pieces_differ(card, shape, device, snapshot)
        elif provider:
            yield from _card_differs(card, device, provider, snapshot)
        else:
            yield f"Placement lacks {name}"


def _card_differs(
    card: Card, device: Device, provider: Provider, snapshot: Snapshot
) -> Iterator[str]:
    claims = {what.holder for what in snapshot.claims} - snapshot.placing.keys()
    allocations = dict(Counter(holder for holder in device.holders if holder in claims))
    placed = _placed(provider, device, snapshot)
    all_reserved = {card.resource_class: (device.slots, device.slots)}
    kept = not device.offered or card.name in snapshot.reserved
    inventories = all_reserved if kept else {card.resource_class: (device.slots, 0)}
    # A card that was reserved is kept from Nova until its last claim or loan has left, and those
    # that took it meanwhile have no allocation.
    vms = {what.holder for what in snapshot.requests}
    if provider.inventories == all_reserved and card.slots == 1 and {*device.holders} - vms:
        inventories, allocations = all_reserved, allocations if placed else {}
    elif _is_lent(device, snapshot) and not provider.allocations:
        yield f"Placement has no allocation on {card.name}, which is lent"
    for what, in_placement, expected in (
        ("parent", provider.parent, card.host),
        ("total and reserved", provider.inventories, inventories),
        ("traits", sorted(provider.traits), sorted(device.traits)),
        ("allocations", placed, allocations),
    ):
        if in_placement != expected:
            yield f"Placement has the {what} of {card.name} as {in_placement}, not {expected}"


def _pieces_differ(card: Card, shape: Shape, device: Device, snapshot: Snapshot) -> Iterator[str]:
    """Placement offers the pieces that the card has now and that a VM can have, and no others."""
    present = {handle.replace(" ", "_") for handle in shape.handles if "/" not in handle}
    is_free = device.offered and not (device.holders or card.name in snapshot.reserved)
    for name in sorted(_providers_of(card, snapshot)):
        provider = snapshot.providers.get(name)
        has_room = provider and any(total > kept for total, kept in provider.inventories.values())
        if name in present and is_free and not has_room:
            yield f"Placement does not offer {name}, which is free"
        elif name not in present and has_room:
            yield f"Placement offers {name}, which its card does not have now"
        if provider and _placed(provider, device, snapshot).keys() - {*device.holders}:
            yield f"Placement has allocations on {name} that no holder explains"


def _placed(provider: Provider, device: Device, snapshot: Snapshot) -> dict[str, int]:
    """Return a provider's allocations, but for those that are under way or are a loan's.

    A claim takes its allocation before its cards. A loan's has a consumer that no list shows.
    """
    placed = {who: n for who, n in provider.allocations.items() if who not in snapshot.placing}
    loans = _is_lent(device, snapshot) or any(w.state == "placing" for w in snapshot.loans)
    if loans and len(placed) == 1 and not placed.keys() & {w.holder for w in snapshot.claims}:
        return {}
    return placed


def _providers_of(card: Card, snapshot: Snapshot) -> set[str]:
    """A piece's provider is named after its card, or after a function of the same PCI device."""
    if not card.parts:
        return {card.name}
    prefix = card.name.rpartition(".")[0]
    possible = {handle.replace(" ", "_") for handle in card.parts if "/" not in handle}
    return possible | {name for name in snapshot.providers if name.startswith(prefix)}


def _is_lent(device: Device, snapshot: Snapshot) -> bool:
    return any(w.holder in device.holders for w in snapshot.loans if w.state != "placing")
