"""What a card is doing now, in the same units whoever measured it."""

import math
from typing import Self

from msgspec import Struct

from accelyard.model.errors import Invalid


class Readings(Struct, frozen=True, kw_only=True):
    """None is unknown, which is not zero."""

    utilization_percent: float | None = None
    memory_used_mib: float | None = None
    memory_total_mib: float | None = None
    temperature_c: float | None = None
    power_w: float | None = None

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if (value := getattr(self, name)) is not None and not math.isfinite(value):
                raise Invalid(f"The reading {name} must be a finite number, or left unknown.")

    @classmethod
    def of(cls, **values: float | None) -> Self:
        """Whatever is not finite becomes unknown."""
        return cls(**{k: v for k, v in values.items() if v is not None and math.isfinite(v)})
