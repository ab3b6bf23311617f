"""Faults that an admin causes on the demo's simulated cards."""

from collections.abc import Sequence
from typing import Annotated, Protocol

from msgspec import Meta, Struct

from accelyard.model import names
from accelyard.model.caller import Caller
from accelyard.model.errors import Invalid
from accelyard.model.health.demo_defaults import DEFAULT_RULE as DEFAULT_RULE
from accelyard.model.health.demo_defaults import MAX_HOSTS
from accelyard.model.health.faults import Effect

NOT_A_DEMO = "This server has no simulated cards. To try a fault, run: accelyard serve --demo"


class NewDemoFault(Struct, frozen=True, forbid_unknown_fields=True):
    # Without one, the server chooses a card on each of `hosts` hosts: a free one, if it can.
    device: str | None = None
    rule: str = DEFAULT_RULE
    hosts: Annotated[int, Meta(ge=1, le=MAX_HOSTS)] = 1

    def __post_init__(self) -> None:
        names.check_text(self.rule, "rule")
        if self.device is not None:
            names.check_text(self.device, "device")
            if self.hosts != 1:
                raise Invalid("Give either a device or a number of hosts.")


class BrokenCard(Struct, frozen=True, kw_only=True):
    """A simulated card, just after its agent has reported what it was made to show."""

    device: str
    uuid: str
    model: str
    state: str
    holders: int
    # None if it has no open fault, as when the rules ignore what it showed.
    effect: Effect | None
    reason: str | None
    # How many more hosts show the same, since they share this one's made-up hardware.
    other_hosts: int


class Simulator(Protocol):
    """What front ends know of the simulation. Only a demo has one."""

    @property
    def rules(self) -> Sequence[str]:
        """The names of the faults that it can cause."""

    def has(self, host: str) -> bool:
        """Return whether the agent's host of this name is simulated."""

    def cause(self, caller: Caller, new: NewDemoFault) -> list[BrokenCard]:
        """Make cards show a fault, and wait until their agents have reported it."""
