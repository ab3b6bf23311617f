"""A parser under test: what it is fed, what it may raise, and what must hold of its values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import msgspec

from accelyard.model.errors import AccelyardError

# A refusal may list twenty mistakes, but must not give a large input back.
MAX_MESSAGE = 16 << 10
KIB = 1024


class Broken(AssertionError):
    """A parser's answer lacks a property that it must have."""


@dataclass(frozen=True)
class Target:
    name: str
    # Parses the input, and raises `Broken` if the value is wrong.
    parse: Callable[[bytes], object]
    # Inputs that are all accepted.
    seeds: Callable[[], Iterable[bytes | str]]
    # The one error that it may raise. With None it must always give a value.
    refuses_with: type[AccelyardError] | None
    # Inputs are stretched to this size, to show any work that grows faster than they do.
    most_bytes: int = 256 * KIB
    # What the format has and the seeds lack.
    words: tuple[str, ...] = ()

    def seed_bytes(self) -> list[bytes]:
        return [seed.encode() if isinstance(seed, str) else seed for seed in self.seeds()]

    def accepts(self, data: bytes) -> bool:
        """Return False for a clear refusal. Whatever this raises is a finding."""
        allowed = self.refuses_with or ()
        try:
            self.parse(data)
        except allowed as error:
            require(0 < len(message := str(error)) <= MAX_MESSAGE, "a refusal is short")
            require(not any("\ud800" <= c <= "\udfff" for c in message), "a refusal can be sent")
            return False
        return True


def require(holds: object, promise: str) -> None:
    if not holds:
        raise Broken(promise)


def text(data: bytes) -> str:
    return data.decode(errors="replace")


def require_storable(value: object) -> None:
    """PostgreSQL takes no NUL, and no database a number of more than 64 bits."""
    for leaf in _leaves(msgspec.to_builtins(value)):
        require(not isinstance(leaf, str) or "\0" not in leaf, "a text has no NUL")
        require(not isinstance(leaf, int) or abs(leaf) < 2**63, "a number has 64 bits")


def _leaves(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        value = list(value.items())
    if not isinstance(value, list | tuple):
        return [value]
    return (leaf for item in value for leaf in _leaves(item))
