"""Quotas together with the cards that count against them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from accelyard.model.allocation.needs import CardFacts
from accelyard.model.quotas.limits import Limit, Quotas

# A project, and one of its users or None for all of them.
_Owner = tuple[str, str | None]


class Ledger:
    """It touches no database, so a planner may add to a copy what it means to give out."""

    def __init__(self, quotas: Quotas) -> None:
        self.quotas = quotas
        # The shares that are held of each kind of card.
        self._held: dict[_Owner, dict[CardFacts, float]] = defaultdict(dict)

    def copy(self) -> "Ledger":
        other = Ledger(self.quotas)
        other._held.update({owner: dict(held) for owner, held in self._held.items()})
        return other

    def add(self, project_id: str, user_id: str, cards: Iterable[CardFacts]) -> None:
        for card in cards:
            for held in (self._held[project_id, None], self._held[project_id, user_id]):
                held[card] = held.get(card, 0) + card.share

    def holders(self) -> list[_Owner]:
        """List the projects, and the users in them, that hold cards."""
        return list(self._held)

    def held(self, project_id: str, user_id: str | None, model: str | None = None) -> float:
        by_kind = self._held.get((project_id, user_id), {})
        return sum(share for card, share in by_kind.items() if not model or card.is_called(model))

    def used(self, limit: Limit) -> float:
        return self.held(limit.project_id, limit.user_id, limit.model)

    def count_full_projects(self) -> int:
        """Count the projects that hold all that one of their limits allows, unless that is none."""
        return sum(
            any(0 < limit.cards <= round(self.used(limit), 2) for limit in limits)
            for limits in (self.quotas.limits(*owner) for owner in self._held if not owner[1])
        )

    def why_not(self, project_id: str, user_id: str, cards: Sequence[CardFacts]) -> str | None:
        """Say which limit these cards would be over, with those that are held. None if none."""
        for limit in self.quotas.limits(project_id, user_id):
            if not limit.allows(held := self.used(limit), more := limit.counts(cards)):
                return limit.refusal(held, more)
        return None
