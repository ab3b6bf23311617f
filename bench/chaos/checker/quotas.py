"""No project ever holds more than its quota, or has more than that reserved."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from chaos.checker import exclusion
from chaos.checker.exclusion import Span
from chaos.checker.facts import Facts

ROUNDING = 1e-6


def exceeded(facts: Facts) -> Iterator[str]:
    yield from _over(facts, "held", exclusion.holds(facts))
    yield from _over(facts, "had reserved", exclusion.promises(facts))


def _over(facts: Facts, verb: str, spans: Iterable[tuple[str, Span]]) -> Iterator[str]:
    shares = {card.handle: 1 / card.slots for card in facts.cards.values()}
    for card in facts.cards.values():
        size = len({slot for taken in card.parts.values() for slot in taken})
        shares |= {handle: len(taken) / size for handle, taken in card.parts.items()}
    # The other handles are those of cards with several slots.
    least = min(shares.values())
    changes: dict[str, list[tuple[float, float, str]]] = defaultdict(list)
    for handle, span in spans:
        if span.project and span.start < span.end:
            share = shares.get(handle, least)
            changes[span.project] += [(span.start, share, span.name), (span.end, -share, span.name)]
    for project, limit in facts.quotas.items():
        total = 0.0
        for _, share, name in sorted(changes[project]):
            if (total := total + share) > limit + ROUNDING and share > 0:
                yield f"{project} {verb} {total:g} cards with {name}, and its quota is {limit:g}"
