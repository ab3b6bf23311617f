"""Where a need fits best, and why it does not. `capacity.py` does the same for a profile."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from accelyard.model.allocation import capacity
from accelyard.model.allocation import link_choice as links
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.allocation.needs import CardFacts, Need, facts_of
from accelyard.model.errors import quoted
from accelyard.model.hardware import memory, plain_names
from accelyard.model.inventory.device_state import DeviceState

Host = Sequence[DeployableCapacity]
# Says whether these cards may be had together, as a quota does.
Permitted = Callable[[Sequence[CardFacts]], bool]

MAX_MODELS_SHOWN = 8
# A card in one of these states has left its host.
_GONE = (DeviceState.MISSING, DeviceState.REPLACED)


def always(_cards: Sequence[CardFacts]) -> bool:
    return True


def pools(need: Need, host: Host) -> list[list[DeployableCapacity]]:
    """Return the host's cards that meet the need, free or not, in sets that may go together."""
    by_kind = defaultdict(list)
    for card in host:
        if need.meets(facts := facts_of(card.offer)) and card.state not in _GONE:
            by_kind[need.kind_of(facts)].extend(_slots(card) if card.offer.is_shared else [card])
    found = list(by_kind.values())
    if need.near_nic:
        found = [[card for card in pool if _is_near_nic(card)] for pool in found]
    if need.needs_links:
        found = [cards for pool in found for cards in links.by_set(pool)]
    return list(filter(None, found))


def could_fit(need: Need, host: Host, permitted: Permitted = always) -> bool:
    """Return whether the need would fit on the host if all its cards were free."""
    return any(any(_firsts(need, pool, permitted)) for pool in pools(need, host))


def choose(
    need: Need, hosts: Mapping[int, Host], permitted: Permitted = always
) -> tuple[int, list[DeployableCapacity]] | None:
    """Choose a host and free cards on it. Return None if no host has room.

    It takes the cards that the need likes best, but avoids those that were just released. Then it
    takes linked cards, leaves whole sets and then idle hosts whole, and stays on one NUMA node and
    behind one PCIe switch. Among equals it takes the first.
    """

    def rank(option: tuple[int, list[DeployableCapacity]]) -> tuple[object, ...]:
        host, cards = hosts[option[0]], option[1]
        wired = any(card.offer.links for card in cards)
        return (
            max(need.preference(facts_of(card.offer)) for card in cards),
            any(card.state == DeviceState.CHECKING for card in cards),
            (links.islands(cards), links.broken(cards, host)) if wired else (len(cards), 0),
            not any(card.held for card in host),
            links.missing_links(cards) if wired else 0,
            len({card.offer.numa_node for card in cards}),
            links.pcie_switches(cards) if wired else len(cards),
            len({facts_of(card.offer).model for card in cards}),
            sum(card.free for card in host),
        )

    options = (
        (key, cards) for key, host in hosts.items() for cards in _choices(need, host, permitted)
    )
    return min(options, key=rank, default=None)


def why_never(need: Need, fleet: Sequence[Host]) -> str | None:
    """Say why the need could not fit even if every card were free, and what would.

    `fleet` has the hosts that the need allows. Return None if it could fit on one of them.
    """
    if any(could_fit(need, host) for host in fleet):
        return None
    if need.near_nic or need.needs_links:
        anyhow = replace(need, linked=False, near_nic=False)
        return why_never(anyhow, fleet) or _why_not_wired(need, fleet)
    if most := max((len(pool) for host in fleet for pool in pools(need, host)), default=0):
        return _too_few(need, fleet, most)
    cards = [*{facts_of(card.offer) for host in fleet for card in host if card.state not in _GONE}]
    return f"{_why_none(need, cards)} {_what_there_is(fleet)}"


def why_not_now(need: Need, fleet: Iterable[tuple[Host, int]]) -> list[str]:
    """Say why the hosts that could meet the need have no room. Each comes with how many alike."""
    reasons = Counter[str]()
    for host, alike in fleet:
        if large := [pool for pool in pools(need, host) if len(pool) >= need.count]:
            best = max(large, key=lambda pool: sum(card.free for card in pool))
            reasons[_use_of(need, best)] += alike
    return capacity.summary(reasons)


def _slots(device: DeployableCapacity) -> list[DeployableCapacity]:
    """Return a shared device once for each of its slots, since each counts as a card."""
    return [replace(device, free=int(slot < device.free)) for slot in range(device.offer.total)]


def _is_near_nic(card: DeployableCapacity) -> bool:
    return bool(card.offer.links and card.offer.links.nics)


def _use_of(need: Need, pool: Host) -> str:
    use = capacity.use_of(pool)
    if not need.needs_links:
        return f"near a NIC, {use}" if need.near_nic else use
    if (free := sum(card.free for card in pool)) >= need.count and links.is_mesh(pool):
        return f"{free} free, of which no {need.count} are linked to each other"
    return f"in the linked set with most room{' near a NIC' * need.near_nic}, {use}"


def _choices(need: Need, host: Host, permitted: Permitted) -> Iterator[list[DeployableCapacity]]:
    """Yield good ways to meet the need on a host: from cards that are close, and then from all."""
    for pool in pools(need, host):
        free = [card for card in pool if card.free]
        if len(free) < need.count:
            continue
        free_on = Counter(card.offer.numa_node for card in free)
        free.sort(
            key=lambda card: (
                need.preference(facts_of(card.offer)),
                card.state == DeviceState.CHECKING,
                -free_on[card.offer.numa_node],
                card.offer.numa_node or 0,
            )
        )
        groups = [free]
        if any(card.offer.links for card in free):
            groups = [*links.by_set(free), *links.by_pcie_switch(free)]
            if not any(len(group) == len(free) for group in groups):
                groups += [links.sparing(free, host, need.count), free]
        for group in groups:
            for part in _by_node(group):
                yield from filter(None, _firsts(need, part, permitted))


def _by_node(cards: Host) -> list[Host]:
    """Return the cards of each NUMA node, the node with the fewest first, and then all of them."""
    counts = Counter(card.offer.numa_node for card in cards)
    nodes = sorted(counts, key=lambda node: (counts[node], node or 0)) if len(counts) > 1 else ()
    return [*([card for card in cards if card.offer.numa_node == node] for node in nodes), cards]


def _firsts(
    need: Need, cards: Host, permitted: Permitted
) -> Iterator[list[DeployableCapacity] | None]:
    """Yield the first cards that may be had together. In a mesh, try starting from each."""
    is_mesh = need.count > 1 and links.is_mesh(cards) and len(links.by_set(cards)[0]) == len(cards)
    for order in links.growing(cards) if is_mesh else ():
        taken = _first(need, order, permitted)
        # A quota may have passed over the card that joins the others.
        yield taken if taken and links.islands(taken) == 1 else None
    if not (is_mesh and need.linked):
        yield _first(need, cards, permitted)


def _first(need: Need, cards: Host, permitted: Permitted) -> list[DeployableCapacity] | None:
    """Return the first of these cards that may be had together, if there are enough."""
    taken: list[DeployableCapacity] = []
    facts: list[CardFacts] = []
    for card in cards if len(cards) >= need.count else ():
        if permitted(with_it := [*facts, facts_of(card.offer)]):
            taken, facts = [*taken, card], with_it
            if len(taken) == need.count:
                return taken
    return None


def _why_not_wired(need: Need, fleet: Sequence[Host]) -> str:
    """Say which links are lacking, for a need that would fit without them."""

    def most(loose: Need) -> int:
        counts = range(1, need.count)
        fits = (n for n in counts if any(could_fit(replace(loose, count=n), h) for h in fleet))
        return max(fits, default=0)

    linked = replace(need, near_nic=False)
    if not any(could_fit(linked, host) for host in fleet):
        if (largest := most(linked)) > 1:
            remedy = f"Ask for {largest}, or leave out --linked."
            return f"No linked set has more than {largest} such cards. {remedy}"
        return "No such cards are known to be linked by NVLink or xGMI. Leave out --linked."
    if not any(pools(replace(need, linked=False), host) for host in fleet):
        return "No such card shares a PCIe switch with a working RDMA NIC. Leave out --near-nic."
    where, largest = "linked set" if need.needs_links else "host", most(need)
    remedy = f"Ask for {largest}, or leave out --near-nic."
    return f"No {where} has more than {largest} such near a working RDMA NIC. {remedy}"


def _too_few(need: Need, fleet: Sequence[Host], most: int) -> str:
    fitting = [[card for pool in pools(need, host) for card in pool] for host in fleet]
    mixed = max(
        count
        for cards in fitting
        for count in Counter(facts_of(card.offer).vendor for card in cards).values()
    )
    remedy = f"Ask for {most}"
    if mixed >= need.count:
        remedy += ", or allow mixed models"
    elif any(could_fit(Need(count=need.count), host) for host in fleet):
        remedy += f", or for other cards. {_what_there_is(fleet, at_least=need.count)}"[:-1]
    alike = " of one model" if mixed > most else ""
    return f"A claim's cards are on one host, and none has more than {most}{alike}. {remedy}."


def _why_none(need: Need, cards: list[CardFacts]) -> str:
    named = [card for card in cards if any(map(card.goes_by, need.models))]
    if not named and (cut := [card for card in cards if any(map(card.is_called, need.models))]):
        sizes = " or ".join(sorted({card.partition or "" for card in cut}))
        return f"Every such card is cut into partitions, which are asked for as {sizes}."
    if not (left := named if need.models else [card for card in cards if card.computes]):
        if not need.models:
            return "There is no GPU or NPU."
        known = {plain_names.short(card.model) for card in cards}
        known |= {card.partition.lower() for card in cards if card.partition}
        hint = plain_names.suggestion(need.models[0], known)
        return f"No card is called {' or '.join(map(quoted, need.models))}.{hint}"
    if not (left := [card for card in left if card.is_whole]):
        return "Such cards are shared out in parts, which are asked for with a device profile."
    if not (left := [card for card in left if need.models or need.takes_unnamed(card)]):
        return "Every card is cut into partitions: ask for one by its name or by its memory."
    vendors = sorted({card.vendor for card in left})
    if not (left := [card for card in left if need.vendor in (None, card.vendor)]):
        return f"No such card is made by {quoted(need.vendor)}, only by {', '.join(vendors)}."
    if largest := max(card.sold_mib or 0 for card in left):
        return f"The largest such card has {memory.spoken(largest)}."
    return "No driver has reported the memory of such cards, so ask for them by model alone."


def _what_there_is(fleet: Sequence[Host], at_least: int = 1) -> str:
    most = Counter[CardFacts]()
    for host in fleet:
        named = tuple({card.offer.part.model for card in host if card.offer.part})
        for pool in (*pools(Need(), host), *(pools(Need(models=named), host) if named else ())):
            if len(pool) >= at_least:
                most |= Counter({facts_of(pool[0].offer): len(pool)})
    if not most:
        return "Other devices are asked for by model, or with a device profile."
    ranked = sorted(
        most, key=lambda card: (bool(card.partition), -(card.sold_mib or 0), card.model)
    )
    shown = [f"{most[card]} x {_with_size(card)}" for card in ranked[:MAX_MODELS_SHOWN]]
    if (rest := len(ranked) - MAX_MODELS_SHOWN) > 0:
        shown.append(f"{rest} more")
    return f"One host can give: {', '.join(shown)}."


def _with_size(card: CardFacts) -> str:
    if card.partition:
        return f"{card.partition} of {card.model}"
    return f"{card.model} ({memory.spoken(card.sold_mib)})" if card.sold_mib else card.model
