"""What the server and an agent with `[agent] enforce` say to each other.

Nothing here names a path. The agent compares these names with what its own drivers have found.
"""

from typing import Annotated

from msgspec import Meta, Struct

from accelyard.model import names
from accelyard.model.work import MAX_ATTEMPTS, MAX_REASON, Uuid

ACCESS_PATH = "/api/v1/agent/access"
MAX_WARNINGS = 32


class Grant(Struct, frozen=True, kw_only=True):
    """One attach handle that a claim's owner may open."""

    claim_uuid: Uuid
    user: str
    # As `Handle.key` gives it.
    handle_key: str
    # A mediated device has this as its name.
    handle_uuid: Uuid


class Access(Struct, frozen=True):
    """Who may open a host's cards. A card that is in neither list is closed to all people."""

    grants: tuple[Grant, ...] = ()
    # The addresses of the cards that a Kubernetes cluster hands out, whose pods run as any user.
    in_cluster: tuple[str, ...] = ()


class Enforcement(Struct, frozen=True, kw_only=True):
    """How far a host keeps people to their own cards."""

    # The claims whose cards are open to their owners. None if no card is closed to anybody.
    open_to: Annotated[tuple[Uuid, ...], Meta(max_length=MAX_ATTEMPTS)] | None = None
    # Why the rules in the kernel are not those that the server asked for.
    failure: str | None = None
    # What the rules cannot cover.
    warnings: Annotated[tuple[str, ...], Meta(max_length=MAX_WARNINGS)] = ()

    def __post_init__(self) -> None:
        for text in filter(None, (self.failure, *self.warnings)):
            names.check_text(text, "A problem of enforcement", MAX_REASON)

    @property
    def problems(self) -> list[str]:
        effect = "its cards may be open to all" if self.open_to is None else "the last rules stay"
        failures = [f"[agent] enforce has failed, so {effect}: {self.failure}"]
        warnings = [f"[agent] enforce: {warning}" for warning in self.warnings]
        return failures + warnings if self.failure else warnings


class CardUser(Struct, frozen=True, kw_only=True):
    """A Unix user who is using a card, and the first of their processes on it."""

    name: str
    pid: Annotated[int, Meta(ge=0, lt=2**31)]
    program: str
    # It is root or a service's account, so it may be at work for any holder.
    is_system: bool

    def __post_init__(self) -> None:
        names.check_text(self.name, "A card's user")
        names.check_text(self.program, "The name of a card's program")
