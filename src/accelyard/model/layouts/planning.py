"""Turn what an operator asks for into one exact layout of a card, or say why there is none."""

import re
from collections.abc import Collection, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from accelyard.model.errors import Invalid, quoted
from accelyard.model.hardware import mig
from accelyard.model.hardware.layouts import WHOLE, CardLayouts, Layout
from accelyard.model.hardware.mig import DoesNotFit, MigInstance

# AMD's name for the mode in which a card is whole.
WHOLE_MODE = "SPX"
_Name = Annotated[str, Meta(max_length=100)]
_PLACED = re.compile(r"(.+)@ *([0-9]{1,2}) *")


class LayoutSpec(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A layout as people write it. Exactly one field is given."""

    # One profile for each instance. `3g.40gb@4` also says at which slot it starts.
    mig: Annotated[tuple[_Name, ...], Meta(max_length=64)] | None = None
    vgpu: _Name | None = None
    vfs: int | None = None
    compute_partition: _Name | None = None
    whole: bool = False

    def __post_init__(self) -> None:
        given = (self.mig, self.vgpu, self.vfs, self.compute_partition, self.whole or None)
        if sum(value is not None for value in given) != 1:
            raise Invalid("Give exactly one of mig, vgpu, vfs, compute_partition and whole.")

    @classmethod
    def of(cls, layout: Layout) -> "LayoutSpec":
        """Return what asks for this layout, leaving the slots of MIG instances open."""
        if layout.vgpu:
            return cls(vgpu=layout.vgpu)
        if layout.mig is not None:
            return cls(mig=tuple(instance.profile for instance in layout.mig))
        if layout.compute_partition:
            return cls(compute_partition=layout.compute_partition)
        return cls(vfs=layout.vfs) if layout.vfs else cls(whole=True)


def plan(
    card: CardLayouts,
    spec: LayoutSpec,
    *,
    wanted: Layout | None = None,
    busy: Sequence[MigInstance] = (),
) -> Layout:
    """Return the layout that `spec` means for this card. Raise DoesNotFit if there is none.

    MIG instances stay where they are if they can, those that are `busy` first. If the layout that
    is `wanted` already meets the spec, that is the answer.
    """
    if spec.mig is not None:
        layout = Layout(mig=_instances(card, spec.mig, wanted or card.current, busy))
    elif spec.vgpu is not None:
        layout = Layout(vgpu=_vgpu_name(card, spec.vgpu))
    elif spec.compute_partition is not None:
        layout = _in_mode(card, spec.compute_partition.strip())
    elif spec.vfs:
        _check_vfs(card, spec.vfs)
        layout = Layout(vfs=spec.vfs)
    else:
        layout = WHOLE
    check(card, layout)
    return layout


def check(card: CardLayouts, layout: Layout) -> None:
    """Raise DoesNotFit unless the card, as it describes itself, can take exactly this layout."""
    if layout == card.current:
        return
    if layout == WHOLE and card.never_whole:
        raise DoesNotFit(f"The card cannot be whole: {card.never_whole}.")
    if (
        sum(map(bool, (layout.mig is not None, layout.vgpu, layout.vfs, layout.compute_partition)))
        > 1
    ):
        raise DoesNotFit("A card can be divided in only one way at a time.")
    if layout.mig is not None:
        _check_instances(card, layout.mig)
    if layout.vgpu and _vgpu_name(card, layout.vgpu) != layout.vgpu:
        raise DoesNotFit(f"The card has no vGPU type {quoted(layout.vgpu)}.")
    if layout.compute_partition and _in_mode(card, layout.compute_partition) != layout:
        raise DoesNotFit(f"The card has no mode {quoted(layout.compute_partition)}.")
    if layout.vfs:
        _check_vfs(card, layout.vfs)


def _instances(
    card: CardLayouts, words: Sequence[str], before: Layout, busy: Sequence[MigInstance]
) -> tuple[MigInstance, ...]:
    _require(card.mig_profiles, "The card has no MIG profiles.")
    profiles, fixed, names = card.mig_profiles, [], []
    for word in words:
        placed = _PLACED.fullmatch(word)
        profile = mig.find_profile(profiles, placed[1] if placed else word)
        names.append(profile.name)
        if placed:
            _check_start(profile, int(placed[2]))
            fixed.append(profile.at(int(placed[2])))
    _check_instances(card, fixed)
    earlier = before.mig or ()
    if sorted(names) == sorted(made.profile for made in earlier) and set(fixed) <= set(earlier):
        return earlier
    present = card.current.mig or ()
    if staying := [instance for instance in busy if instance not in fixed]:
        try:
            _check_instances(card, [*fixed, *staying])
            return mig.rearrange(profiles, names, present, [*fixed, *staying])
        except DoesNotFit:
            pass  # Then the change must wait for their holders.
    taken = {slot for instance in fixed for slot in instance.slots}
    clear = [instance for instance in present if taken.isdisjoint(instance.slots)]
    return mig.rearrange(profiles, names, clear, fixed)


def _check_instances(card: CardLayouts, instances: Collection[MigInstance]) -> None:
    _require(card.mig_profiles, "The card has no MIG profiles.")
    taken: dict[int, MigInstance] = {}
    for instance in instances:
        profile = mig.find_profile(card.mig_profiles, instance.profile)
        _check_start(profile, instance.start)
        _require(profile.size == instance.size, f"A {profile.name} takes {profile.size} slots.")
        count = sum(other.profile == profile.name for other in instances)
        _require(
            count <= profile.most,
            f"The card can have at most {profile.most} of {profile.name}, not {count}.",
        )
        for slot in instance.slots:
            if slot in taken:
                raise DoesNotFit(f"The {instance} would overlap the {taken[slot]}.")
            taken[slot] = instance


def _check_start(profile: mig.MigProfile, start: int) -> None:
    starts = " or ".join(map(str, profile.starts))
    _require(start in profile.starts, f"A {profile.name} can start only at slot {starts}.")


def _vgpu_name(card: CardLayouts, text: str) -> str:
    """Find a type by its name, with or without the brand, or by the kernel's name for it."""
    _require(card.vgpu_types, "The card has no vGPU types. Is NVIDIA's vGPU driver installed?")
    words = text.lower().split()
    spellings = (" ".join(words), " ".join(words[1:]))
    for kind in card.vgpu_types:
        if kind.name.lower() in spellings or (kind.id and kind.id.lower() == spellings[0]):
            return kind.name
    known = ", ".join(kind.name for kind in card.vgpu_types)
    raise DoesNotFit(f"The card has no vGPU type {quoted(text)}. It has: {known}.")


def _in_mode(card: CardLayouts, text: str) -> Layout:
    _require(card.compute_partitions, "The card has no compute partition modes.")
    for mode in card.compute_partitions:
        if mode.name.lower() == text.lower():
            return Layout(compute_partition=mode.name)
    if text.upper() == WHOLE_MODE:
        return WHOLE
    known = ", ".join(mode.name for mode in card.compute_partitions)
    raise DoesNotFit(f"The card has no mode {quoted(text)} now. It has: {known}.")


def _check_vfs(card: CardLayouts, count: int) -> None:
    _require(card.max_vfs, "The card has no virtual functions that Accelyard could offer.")
    _require(
        0 <= count <= card.max_vfs,
        f"The card can have from 0 to {card.max_vfs} virtual functions, not {count}.",
    )


def _require(condition: object, refusal: str) -> None:
    if not condition:
        raise DoesNotFit(refusal)
