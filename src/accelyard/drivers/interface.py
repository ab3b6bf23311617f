"""The protocols that a driver implements, and the values that it is given.

A driver is built from a context, by an entry point in the group `accelyard.drivers`. It must be a
`Driver`, and may also be any of `Telemetry`, `Observer`, `Programmer`, `Cleaner`, `Resetter` and
`Reshaper`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol, runtime_checkable

from msgspec import Struct

from accelyard.drivers.sysfs import PciBus
from accelyard.drivers.tools import Job, Tools
from accelyard.model.hardware import Device, Handle, Skipped
from accelyard.model.hardware.layouts import CardLayouts, Layout
from accelyard.model.health.observations import Observation
from accelyard.model.readings import Readings


class Options(Protocol):
    """The agent's configuration files. A bad value raises BadConfiguration."""

    def text(self, section: str, name: str) -> str | None: ...
    def flag(self, section: str, name: str) -> bool | None: ...
    def words(self, section: str, name: str) -> list[str] | None: ...
    def repeated(self, section: str, name: str) -> list[str]: ...

    def number(self, section: str, name: str) -> int:
        """Read a number that Accelyard declares. A plugin reads its own numbers with `text`."""
        ...


@dataclass(frozen=True)
class DriverContext:
    """What a driver is built from: the host's name, its file system and the agent's options."""

    host: str
    # The file system to read: `/` on a real host, a folder for a capture or a simulation.
    root: Path
    options: Options
    # The agent's state folder. None where no agent runs, as in a simulation.
    state_dir: Path | None = None

    @cached_property
    def pci(self) -> PciBus:
        return PciBus(self.root)

    @cached_property
    def tools(self) -> Tools:
        return Tools(self.root)


class Target(Struct, frozen=True):
    """The handle to work on. The driver has just reported it, and no guest has it open."""

    # The device's address. For a virtual function, that is its parent's.
    address: str
    handle: Handle
    # Nova gives a mediated device this UUID.
    handle_uuid: str


class Driver(Protocol):
    """Finds one family of devices.

    Read the options in the constructor, so that a mistake in them stops the agent at its start.
    """

    def discover(self) -> Iterable[Device | Skipped]:
        """Yield every device that is there now.

        Raise if that cannot be known, because yielding nothing means that the devices are gone.
        """


@runtime_checkable
class Telemetry(Protocol):
    """A driver that can measure its devices."""

    def readings(self) -> Mapping[str, Readings]:
        """Return the readings, by device address. This is called just after `discover`."""


@runtime_checkable
class Observer(Protocol):
    """A driver that reports its devices' errors and troubles, for the server's rules to judge."""

    def observations(self) -> Iterable[Observation]:
        """Yield each counter and state that can be read. This is called just after `discover`.

        Yield a state that is over too, with the value 0, because one that is left out is unknown.
        """


@runtime_checkable
class Programmer(Protocol):
    """A driver that writes images to its `programmable` deployables.

    The agent decides when a write can be skipped, and rolls back one that fails.
    """

    def inspect(self, target: Target, image: Path) -> str:
        """Return what `loaded` will return once this image is written.

        Raise if the image does not suit the card. Do not change the card.
        """

    def loaded(self, target: Target) -> str | None:
        """Read the id of the loaded function from the card. Return None if it cannot be read."""

    def program(self, target: Target, image: Path, job: Job) -> None:
        """Write an image that `inspect` has accepted. Raise if that fails."""


@runtime_checkable
class Cleaner(Protocol):
    """A driver that cleans its deployables between holders, if they name their `cleaning`."""

    def clean(self, target: Target, job: Job) -> None:
        """Remove all that the last holder left, or raise. After a crash this is called again."""


@runtime_checkable
class Resetter(Protocol):
    """A driver that can reset a device which nobody is using. The agent then reads it back."""

    def reset(self, target: Target, job: Job) -> None:
        """Reset the whole device, and no other. After a crash this is called again.

        Raise CannotReset if there is no safe way to, and any other error if this attempt failed.
        """


@runtime_checkable
class Reshaper(Protocol):
    """A driver that can change how a card is divided.

    The agent waits until nobody uses what must change, reads the card back, and on a failure asks
    for the old layout.
    """

    def layouts(self) -> Iterable[CardLayouts]:
        """Yield what each card is and can become. This is called just after `discover`.

        Leave out a card whose layout cannot be read now.
        """

    def reshape(self, address: str, layout: Layout, job: Job) -> None:
        """Give the card this layout, whatever state it is in, or raise.

        After a crash this is called again. Leave alone what is already as it should be.
        """
