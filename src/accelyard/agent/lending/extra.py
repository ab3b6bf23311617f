"""Make the DRA driver, whose libraries are an extra."""

from pathlib import Path
from typing import TYPE_CHECKING

from accelyard.agent.discovery import Discovery
from accelyard.agent.lending import former
from accelyard.config.lending import LendingSettings
from accelyard.model.errors import BadConfiguration

if TYPE_CHECKING:
    from accelyard.agent.lending.lender import Lender


def make_lender(
    settings: LendingSettings | None, discovery: Discovery, state_dir: Path
) -> "Lender | None":
    """A host that does not lend has none, but may have lent before."""
    if settings is None:
        former.protect_pods(discovery, state_dir)
        return None
    return require_extra()(settings, discovery, state_dir)


def require_extra() -> "type[Lender]":
    try:
        # This import is slow, and needs the extra.
        from accelyard.agent.lending.lender import Lender
    except ModuleNotFoundError as error:
        raise BadConfiguration(
            f"[lending] cluster needs the extra accelyard[dra]: {error.name} is not installed."
        ) from None
    return Lender
