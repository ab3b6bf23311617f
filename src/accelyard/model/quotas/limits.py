"""Quotas as an admin sets them, and the limits that they put on one user of one project."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from msgspec import Struct

from accelyard.model.allocation.needs import CardFacts
from accelyard.model.errors import Conflict
from accelyard.model.hardware import plain_names

UNLIMITED = math.inf
# Shares of a card are fractions such as 1/7, whose sums are not exact.
_ROUNDING = 1e-6


class OverQuota(Conflict):
    """The cards would be over a quota now. They may be within it once others are released."""

    code = "over_quota"


class NeverWithinQuota(OverQuota):
    """It is over a quota by itself, so waiting would not help."""


class QuotaPromised(OverQuota):
    """It is within the quota now, but not while a reservation of its project lasts."""


class Quota(Struct, frozen=True, kw_only=True):
    """A limit that is None is left to the default quota. `UNLIMITED` lifts the default's."""

    id: int = 0
    # None for the default, which each project has for itself.
    project_id: str | None
    # If set, its `cards` and `longest_s` are that user's own.
    user_id: str | None = None
    # If set, only cards of that model count.
    model: str | None = None
    cards: float | None = None
    cards_per_user: float | None = None
    longest_s: float | None = None

    @property
    def name(self) -> str:
        parts = (self.project_id or "default", self.user_id, self.model)
        return "/".join(filter(None, parts))

    def includes(self, project_id: str | None, user_id: str | None, model: str | None) -> bool:
        """Return whether those name this quota, or one that narrows it to a user or a model."""
        return (
            self.project_id == project_id
            and self.user_id in (None, user_id)
            and model_key(self.model) in ("", model_key(model))
        )


class Limit(NamedTuple):
    """The most cards that a project may hold, or one user in it."""

    project_id: str
    user_id: str | None
    model: str | None
    cards: float

    def counts(self, cards: Iterable[CardFacts]) -> float:
        return sum(card.share for card in cards if not self.model or card.is_called(self.model))

    def allows(self, held: float, more: float) -> bool:
        """Return whether `more` may be added. A limit that is already passed allows none."""
        return not more or held + more <= self.cards + _ROUNDING

    def refusal(self, held: float, more: float) -> str:
        who = f"project {self.project_id}"
        who = f"{self.user_id} in {who}" if self.user_id else who
        kind = " ".join(filter(None, (self.model, "card" if self.cards == 1 else "cards")))
        holding = f"it holds {number(held)}, and " if number(held) else ""
        return (
            f"The quota of {who} is {number(self.cards)} {kind}: "
            f"{holding}this would {'add' if holding else 'take'} {number(more)}."
        )


class Quotas:
    """Some quotas, among them all that apply to the projects that it is asked about."""

    def __init__(self, quotas: Iterable[Quota]) -> None:
        self._by_owner: dict[tuple[str | None, str | None], list[Quota]] = defaultdict(list)
        for quota in quotas:
            self._by_owner[quota.project_id, quota.user_id].append(quota)
        self._limits: dict[tuple[str, str | None], list[Limit]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_owner)

    def cover(self, project_id: str, user_id: str | None) -> bool:
        return bool(self._applying(project_id, user_id))

    def longest(self, project_id: str, user_id: str | None) -> timedelta | None:
        applying = self._applying(project_id, user_id)
        seconds = _first_set(quota.longest_s for quota in applying)
        return None if seconds == UNLIMITED else timedelta(seconds=seconds)

    def limits(self, project_id: str, user_id: str | None) -> list[Limit]:
        """Return the limits on cards: the project's, and the user's too if there is one."""
        if (key := (project_id, user_id)) not in self._limits:
            limits = self._resolve(project_id, user_id)
            self._limits[key] = [limit for limit in limits if limit.cards != UNLIMITED]
        return self._limits[key]

    def why_not(
        self, project_id: str, user_id: str | None, cards: Sequence[CardFacts]
    ) -> str | None:
        """Say which limit these cards are over by themselves, if any."""
        for limit in self.limits(project_id, user_id):
            if not limit.allows(0, more := limit.counts(cards)):
                return limit.refusal(0, more)
        return None

    def _applying(self, project_id: str, user_id: str | None) -> list[Quota]:
        """Return the quotas that apply, those that have the last word first."""
        users = (user_id, None) if user_id else (None,)
        owners = ((project, user) for user in users for project in (project_id, None))
        return [quota for owner in owners for quota in self._by_owner.get(owner, ())]

    def _resolve(self, project_id: str, user_id: str | None) -> Iterator[Limit]:
        by_model = defaultdict(list)
        for quota in self._applying(project_id, user_id):
            by_model[model_key(quota.model)].append(quota)
        for _, quotas in sorted(by_model.items()):
            model = quotas[0].model
            shared = _first_set(quota.cards for quota in quotas if not quota.user_id)
            yield Limit(project_id=project_id, user_id=None, model=model, cards=shared)
            if user_id:
                own = _first_set(
                    quota.cards if quota.user_id else quota.cards_per_user for quota in quotas
                )
                yield Limit(project_id=project_id, user_id=user_id, model=model, cards=own)


def model_key(model: str | None) -> str:
    """Return what is the same for `RTX 4090` and `rtx4090`. It is empty for no model."""
    return "".join(plain_names.words(model or ""))


def number(cards: float) -> int | float:
    """Round a count of cards for people."""
    return int(rounded) if (rounded := round(float(cards), 2)).is_integer() else rounded


def spoken_length(length_s: float) -> str:
    """Write a length of time as it may be typed, such as `3d` or `1h30m`."""
    left, parts = int(length_s), []
    for unit, seconds in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, seconds)
        parts += [f"{count}{unit}"] if count else []
    return "".join(parts) or "0s"


def _first_set(values: Iterable[float | None]) -> float:
    return next((value for value in values if value is not None), UNLIMITED)
