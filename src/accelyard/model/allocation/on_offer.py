"""The models that may be asked for by need, with how many of each are free."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from accelyard.model.allocation import need_fit
from accelyard.model.allocation.needs import CardFacts, Need, facts_of
from accelyard.model.hardware import memory


class ModelOnOffer(NamedTuple):
    name: str
    vendor: str
    # As it is sold, such as 80G. None is unknown.
    memory: str | None
    total: int
    free: int
    # The most that one host has free.
    free_together: int


def models_on_offer(fleet: Iterable[tuple[need_fit.Host, int]]) -> list[ModelOnOffer]:
    """List the GPUs and NPUs, the largest first. Each host comes with how many are like it."""
    total, free, together = Counter[str](), Counter[str](), Counter[str]()
    kinds: dict[str, CardFacts] = {}
    for host, alike in fleet:
        for pool in need_fit.pools(Need(), host):
            card = facts_of(pool[0].offer)
            if card.memory_mib or card.model not in kinds:
                kinds[card.model] = card
            free_here = sum(entry.for_claims().free for entry in pool)
            total[card.model] += len(pool) * alike
            free[card.model] += free_here * alike
            together[card.model] = max(together[card.model], free_here)
    return [
        ModelOnOffer(
            name=card.model,
            vendor=card.vendor,
            memory=memory.spoken(card.sold_mib) if card.sold_mib else None,
            total=total[card.model],
            free=free[card.model],
            free_together=together[card.model],
        )
        for card in sorted(kinds.values(), key=lambda card: (-(card.sold_mib or 0), card.model))
    ]
