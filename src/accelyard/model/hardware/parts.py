"""A partition that is given out by itself: a MIG instance, or a compute partition of an MI300.

Each is a deployable with one custom handle, so that only a claim can hold it. While a card has
such deployables, it has none for the whole card.
"""

from msgspec import Struct

from accelyard.model import names
from accelyard.model.errors import Invalid

PARTITION_HANDLE = "CUSTOM_PARTITION"
PARTITION_CLASS = "CUSTOM_GPU_PARTITION"
_MAX_SLOTS = 64


class Part(Struct, frozen=True, kw_only=True):
    """Which part of its card a deployable is."""

    # What claims ask for it by: a MIG profile such as `3g.40gb`, or a mode such as `CPX`.
    model: str
    # It takes `size` of its card's `slots`, from `start` on.
    start: int
    size: int
    slots: int
    memory_mib: int | None = None
    # The `id` under which its device lists it among its `partitions`.
    listed_as: str | None = None
    # A process can use only one such partition, however many it is told of.
    used_alone: bool = False

    def __post_init__(self) -> None:
        names.check_text(self.model, "A partition's model", 64)
        if self.listed_as is not None:
            names.check_text(self.listed_as, "A partition's id")
        if not 0 <= self.start < self.start + self.size <= self.slots <= _MAX_SLOTS:
            raise Invalid(f"A partition must lie within its card's slots, at most {_MAX_SLOTS}.")
        if not 0 <= (self.memory_mib or 0) < 2**31:
            raise Invalid(f"A partition's memory must be from 0 to {2**31 - 1} MiB, or unknown.")

    @property
    def share(self) -> float:
        """How much of its card it counts for. A card's slots divide its memory."""
        return self.size / self.slots

    @property
    def trait(self) -> str:
        return names.custom("PARTITION", self.model)

    def id_on(self, address: str) -> str:
        """Return the id of its handle, which stays the same if it is made again."""
        return f"{address}/{self.model.replace('+', '_')}/{self.start}"

    def overlaps(self, other: "Part") -> bool:
        return self.slots != other.slots or (
            self.start < other.start + other.size and other.start < self.start + self.size
        )
