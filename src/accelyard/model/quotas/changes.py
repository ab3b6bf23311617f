"""What an admin types to set or delete a quota."""

import re
import unicodedata

from msgspec import Struct
from msgspec.structs import replace

from accelyard.model import names, times
from accelyard.model.allocation import needs
from accelyard.model.allocation.claims import MAX_DURATION
from accelyard.model.errors import Invalid, quoted
from accelyard.model.quotas.limits import UNLIMITED, Quota, model_key

MAX_CARDS = 1_000_000
MAX_QUOTAS = 10_000
# The words that may stand in place of a limit.
_WORDS = {"unlimited": UNLIMITED, "none": UNLIMITED, "-1": UNLIMITED, "default": None}


class QuotaChoice(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Names a project's quota or the default, and optionally one user's or one model's."""

    project_id: str | None = None
    default: bool = False
    user_id: str | None = None
    # A plain name, such as "h100".
    model: str | None = None

    def blank(self) -> Quota:
        """Return the quota that it names, with no limit set."""
        if self.default == (self.project_id is not None):
            raise Invalid("Name either a project or the default quota.")
        for what, text in (("The project", self.project_id), ("The user", self.user_id)):
            if text is not None:
                names.check_text(text.strip(), what)
        models = () if self.model is None else needs.model_names([self.model])
        if len(models) > 1 or any(len(model_key(name)) > needs.MAX_MODEL_LENGTH for name in models):
            raise Invalid(f"A quota is for one model, such as h100, not {quoted(self.model)}.")
        return Quota(
            project_id=self.project_id and self.project_id.strip(),
            user_id=self.user_id and self.user_id.strip(),
            model=models[0] if models else None,
        )


class QuotaChange(QuotaChoice, frozen=True, kw_only=True):
    """A limit that is left out stays as it is.

    "unlimited" lifts a limit, and "default" leaves it to the default quota.
    """

    cards: int | float | str | None = None
    cards_per_user: int | float | str | None = None
    # Such as "3d".
    longest: str | None = None
    # The project is meant as it is written, though it looks like a mistake.
    new_project: bool = False

    def applied_to(self, quota: Quota) -> Quota:
        if (self.cards, self.cards_per_user, self.longest) == (None, None, None):
            raise Invalid(
                "Give a limit: cards, cards per user or the longest claim. "
                "To let members claim with no limit, set cards to unlimited."
            )
        if quota.user_id and self.cards_per_user is not None:
            raise Invalid("The quota of one user has cards, and no cards per user.")
        if quota.model and self.longest is not None:
            raise Invalid("The longest claim holds for all models, so set it with no model.")
        if self.cards is not None:
            quota = replace(quota, cards=_cards(self.cards, "Cards"))
        if self.cards_per_user is not None:
            quota = replace(quota, cards_per_user=_cards(self.cards_per_user, "Cards per user"))
        if self.longest is not None:
            quota = replace(quota, longest_s=_seconds(self.longest))
        return quota


def _cards(typed: float | str, what: str) -> float | None:
    if (text := _tidy(str(typed))) in _WORDS:
        return _WORDS[text]
    if re.fullmatch(r"[0-9]{1,7}(\.[0-9]{1,2})?|\.[0-9]{1,2}", text) and float(text) <= MAX_CARDS:
        return float(text)
    raise Invalid(
        f"{what} must be a number such as 8 or 0.5, up to {MAX_CARDS}, or unlimited or default, "
        f"not {quoted(typed)}."
    )


def _seconds(typed: str) -> float | None:
    if (text := _tidy(typed)) in _WORDS:
        return _WORDS[text]
    if (length := times.duration(typed, "The longest claim")) > MAX_DURATION:
        raise Invalid(f"The longest claim may be {MAX_DURATION.days} days, or unlimited.")
    return int(length.total_seconds())


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()
