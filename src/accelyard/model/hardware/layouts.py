"""How a card is divided, and how else it could be, as its driver reports it."""

import re

from msgspec import Struct

from accelyard.model import names
from accelyard.model.errors import Invalid, quoted
from accelyard.model.hardware import MAX_HANDLES, MAX_PARTITIONS, MAX_REASON, device_address
from accelyard.model.hardware.mig import MAX_PROFILES, MAX_SLOTS, MigInstance, MigProfile

MAX_VGPU_TYPES = 128
MAX_MODES = 16
# A driver may write one of these names to a file of the kernel's, so they admit little.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9 _.+-]{0,63}")


class Layout(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One way to divide a card. With nothing set, the card is whole."""

    # Its MIG instances. None means that MIG mode is off, and () that it is on with no instance.
    mig: tuple[MigInstance, ...] | None = None
    # The name of the one type of vGPU that it is set aside for.
    vgpu: str | None = None
    # How many virtual functions it has, unless those serve its vGPUs.
    vfs: int = 0
    # The name of a `Mode`, such as CPX.
    compute_partition: str | None = None

    def __post_init__(self) -> None:
        for name in filter(None, (self.vgpu, self.compute_partition)):
            _check_name(name)
        _check_count(self.vfs, "A count of virtual functions", 0xFFFF)
        taken = [slot for instance in (self.mig or ())[: MAX_SLOTS + 1] for slot in instance.slots]
        if len(set(taken)) < len(taken):
            raise Invalid("MIG instances may not overlap.")
        if self.mig and list(self.mig) != sorted(self.mig, key=lambda instance: instance.start):
            raise Invalid("List MIG instances in the order of their slots.")

    def __str__(self) -> str:
        parts = []
        if self.mig is not None:
            profiles = ",".join(instance.profile for instance in self.mig)
            parts.append(f"MIG {profiles or 'with no instance'}")
        if self.vgpu:
            parts.append(f"vGPU {self.vgpu}")
        if self.vfs:
            parts.append("1 VF" if self.vfs == 1 else f"{self.vfs} VFs")
        return " and ".join(filter(None, (*parts, self.compute_partition))) or "whole"

    def changes_only_instances(self, other: "Layout") -> bool:
        """Return whether the instances that both have can go on running through the change."""
        both_mig = self.mig is not None and other.mig is not None
        return both_mig and not (self.vgpu or other.vgpu or self.vfs or other.vfs)


class VgpuType(Struct, frozen=True, kw_only=True):
    """A type of vGPU that a card can be set aside for."""

    # As NVIDIA writes it, without the brand: `T4-4Q`.
    name: str
    # The kernel's name for it, and how many fit. Some cards say these only once they are split.
    id: str | None = None
    count: int | None = None

    def __post_init__(self) -> None:
        for name in (self.name, *filter(None, [self.id])):
            _check_name(name)
        _check_count(self.count or 0, f"The count of {self.name}", MAX_HANDLES)


class Mode(Struct, frozen=True, kw_only=True):
    """A named way to cut a card into equal partitions."""

    name: str
    # None if that is not known until the card is in this mode.
    partitions: int | None = None

    def __post_init__(self) -> None:
        _check_name(self.name)
        _check_count(self.partitions or 0, f"The partitions of {self.name}", MAX_PARTITIONS)


class CardLayouts(Struct, frozen=True, kw_only=True):
    """What one card is now, and what it can become."""

    # Its own address, even while only its virtual functions are reported as devices.
    address: str
    current: Layout
    mig_profiles: tuple[MigProfile, ...] = ()
    # False if they are those known for its model. A card lists its own only in MIG mode.
    mig_profiles_confirmed: bool = True
    vgpu_types: tuple[VgpuType, ...] = ()
    max_vfs: int = 0
    compute_partitions: tuple[Mode, ...] = ()
    # Why it cannot be whole, as in some of an MI300's memory modes.
    never_whole: str | None = None
    # Why it must not be changed now, whatever the layout.
    blocked: str | None = None

    def __post_init__(self) -> None:
        if self.address != (usual := device_address.normalize(self.address)):
            raise Invalid(f"Write the address {quoted(self.address)} as {usual}.")
        _check_count(len(self.mig_profiles), "A card's MIG profiles", MAX_PROFILES)
        _check_count(len(self.vgpu_types), "A card's vGPU types", MAX_VGPU_TYPES)
        _check_count(len(self.compute_partitions), "A card's modes", MAX_MODES)
        _check_count(self.max_vfs, "A card's virtual functions", MAX_HANDLES)
        for reason in filter(None, (self.never_whole, self.blocked)):
            names.check_text(reason, f"A reason about {self.address}", MAX_REASON)

    @property
    def is_whole_or_mig(self) -> bool:
        return self.current == Layout(mig=self.current.mig)


class Reshape(Struct, frozen=True, kw_only=True):
    """The part of an order that says which card to change, and to what."""

    address: str
    layout: Layout
    # Wait for whoever has the card open. Otherwise the work then fails, with nothing touched.
    when_idle: bool = False


def is_name(text: str) -> bool:
    """Return whether the text can be the name of a vGPU type or of a mode."""
    return bool(_NAME.fullmatch(text))


def _check_name(name: str) -> None:
    if not is_name(name):
        raise Invalid(f"{quoted(name)} cannot be the name of a vGPU type or of a mode.")


def _check_count(count: int, what: str, most: int) -> None:
    if not 0 <= count <= most:
        raise Invalid(f"{what} must be from 0 to {most}.")


WHOLE = Layout()
