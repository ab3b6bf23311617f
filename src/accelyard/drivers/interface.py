"""A driver is made from a context, by an entry point in the group `accelyard.drivers`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from accelyard.model.hardware import Device, Skipped


class Options(Protocol):
    """The agent's configuration files. A bad value raises BadConfiguration."""

    def text(self, section: str, name: str) -> str | None: ...
    def flag(self, section: str, name: str) -> bool | None: ...
    def words(self, section: str, name: str) -> list[str] | None: ...
    def repeated(self, section: str, name: str) -> list[str]: ...


@dataclass(frozen=True)
class DriverContext:
    host: str
    # The file system to read: `/` on a real host, a folder for a capture or a simulation.
    root: Path
    options: Options


class Driver(Protocol):
    """Read the options in the constructor, so that a mistake in them stops the agent at start."""

    def discover(self) -> Iterable[Device | Skipped]:
        """Everything there now. Raise if that cannot be known: to yield nothing means "gone"."""
