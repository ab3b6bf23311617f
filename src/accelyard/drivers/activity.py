"""What a vendor's driver knows of the programs on a card. Only built-in drivers report it."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, runtime_checkable


class Activity(NamedTuple):
    # For each process id, whether it computes rather than only draws. None if there is no list.
    processes: Mapping[int, bool] | None = None
    # True if the card works, or holds memory, beyond what the listed processes explain.
    busy: bool = False
    # The N of /dev/nvidiaN, which sysfs does not show.
    minor: int | None = None


@runtime_checkable
class ReportsActivity(Protocol):
    def activity(self) -> Mapping[str, Activity]:
        """Return each card's activity, by device address. This is called just after `discover`.

        A partition that is offered by itself has an entry too, under its handle's id.
        """
