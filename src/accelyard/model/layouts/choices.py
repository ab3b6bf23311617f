"""List what a card can become, in the same terms for every kind of layout."""

from enum import StrEnum

from msgspec import Struct

from accelyard.model.hardware.layouts import CardLayouts


class ChoiceKind(StrEnum):
    """The field of a request in which a choice is named."""

    WHOLE = "whole"
    MIG = "mig"
    VGPU = "vgpu"
    VFS = "vfs"
    COMPUTE_PARTITION = "compute_partition"


class Choice(Struct, frozen=True, kw_only=True):
    kind: ChoiceKind
    name: str | None = None
    # How many such parts the card can have. None if it says so only once it has them.
    most: int | None = None
    # These three are of one MIG instance: its memory, its slots, and where it may start.
    memory_mib: int | None = None
    size: int | None = None
    starts: tuple[int, ...] = ()


def of_card(card: CardLayouts) -> list[Choice]:
    return [
        *([] if card.never_whole else [Choice(kind=ChoiceKind.WHOLE, most=1)]),
        *(
            Choice(
                kind=ChoiceKind.MIG,
                name=profile.name,
                most=profile.most,
                memory_mib=profile.memory_mib,
                size=profile.size,
                starts=profile.starts,
            )
            for profile in card.mig_profiles
        ),
        *(
            Choice(kind=ChoiceKind.VGPU, name=kind.name, most=kind.count)
            for kind in card.vgpu_types
        ),
        *([Choice(kind=ChoiceKind.VFS, most=card.max_vfs)] if card.max_vfs else []),
        *(
            Choice(kind=ChoiceKind.COMPUTE_PARTITION, name=mode.name, most=mode.partitions)
            for mode in card.compute_partitions
        ),
    ]
