"""Choose cards by their links: which go well together, and which are best left as they are."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from accelyard.model.allocation.capacity import DeployableCapacity

Cards = Sequence[DeployableCapacity]


def by_set(cards: Cards) -> list[list[DeployableCapacity]]:
    """Return the cards of each linked set, the set with the fewest first."""
    return _grouped(cards, lambda card: card.offer.linked_set)


def by_pcie_switch(cards: Cards) -> list[list[DeployableCapacity]]:
    return _grouped(cards, lambda card: card.offer.links.pcie_switch if card.offer.links else 0)


def is_mesh(cards: Cards) -> bool:
    """Return whether it matters which cards of their set are taken."""
    return any(map(_mesh, cards))


def growing(cards: Cards) -> Iterator[list[DeployableCapacity]]:
    """For each card of a mesh, yield it and all that it reaches, in the best order to take them.

    Each next card is the one with the most links to those before it.
    """
    for first in cards:
        taken, rest = [first], [card for card in cards if card is not first]
        while rest and _links_to(best := max(rest, key=lambda c: _links_to(c, taken)), taken):
            taken, rest = [*taken, best], [card for card in rest if card is not best]
        yield taken


def islands(cards: Cards) -> int:
    """Count the groups that have only PCIe between them. Linked cards make one."""
    count = sum(not card.offer.linked_set for card in cards)
    for rest in by_set(cards):
        while rest:
            reached = next(growing(rest)) if is_mesh(rest) else rest
            rest, count = [card for card in rest if card not in reached], count + 1
    return count


def missing_links(cards: Cards) -> int:
    """Count the pairs of cards in a mesh that reach each other only through a third."""
    meshes = filter(is_mesh, by_set(cards))
    return sum(len(own) - 1 - _links_to(card, own) for own in meshes for card in own) // 2


def pcie_switches(cards: Cards) -> int:
    """Count the PCIe switches that the cards are behind. One that shares none counts as one."""
    return len(cards) - sum(len(group) - 1 for group in by_pcie_switch(cards))


def broken(cards: Cards, host: Cards) -> int:
    """Count the sets that are all free, and of which these cards are only a part."""
    taken, whole = Counter(card.offer.linked_set for card in cards), _whole(host)
    return sum(0 < taken[number] < size for number, size in whole.items())


def sparing(free: Cards, host: Cards, count: int) -> list[DeployableCapacity]:
    """Order free cards so that the first `count` of them break few of the host's whole sets."""
    whole, used_up, last = _whole(host), list[DeployableCapacity](), list[DeployableCapacity]()
    sets = by_set(free)
    for cards in reversed(sets):
        if len(used_up) + len(cards) <= count:
            used_up += cards
    for cards in sorted(sets, key=lambda cards: cards[0].offer.linked_set in whole):
        last += [card for card in cards if card not in used_up]
    return [*used_up, *(card for card in free if not card.offer.linked_set), *last]


def _whole(host: Cards) -> dict[int | None, int]:
    """Return the size of each set that is all free, by its number."""
    sets = (cards for cards in by_set(host) if all(card.free for card in cards))
    return {cards[0].offer.linked_set: len(cards) for cards in sets}


def _mesh(card: DeployableCapacity) -> tuple[int, ...]:
    return card.offer.links.mesh if card.offer.links and card.offer.linked_set else ()


def _links_to(card: DeployableCapacity, others: Cards) -> int:
    peers = _mesh(card)[1:]
    return sum(_mesh(other)[0] in peers for other in others)


def _grouped(
    cards: Cards, key: Callable[[DeployableCapacity], int | None]
) -> list[list[DeployableCapacity]]:
    groups = defaultdict(list)
    for card in cards:
        if number := key(card):
            groups[number].append(card)
    return sorted(groups.values(), key=len)
