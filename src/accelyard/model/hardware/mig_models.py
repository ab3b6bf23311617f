"""The MIG profiles of well-known cards, since a card lists its own only while it is in MIG mode.

The names, ids and starts are those of NVIDIA's MIG user guide. Memory differs a little from one
driver to the next.
"""

from accelyard.model.hardware.mig import MigProfile

# For each profile of a card with eight slots: its id, slices, size, starts and greatest number.
_SHAPES = (
    (19, 1, 1, (0, 1, 2, 3, 4, 5, 6), 7),
    (20, 1, 1, (0, 1, 2, 3, 4, 5, 6), 1),
    (15, 1, 2, (0, 2, 4, 6), 4),
    (14, 2, 2, (0, 2, 4), 3),
    (9, 3, 4, (0, 4), 2),
    (5, 4, 4, (0,), 1),
    (0, 7, 8, (0,), 1),
)
_WITH_MEDIA_ENGINES = 20
# For each size in slots: the gigabytes in the profile's name, and the MiB that a program gets.
_OF_40_GB = {1: (5, 4864), 2: (10, 9984), 4: (20, 20096), 8: (40, 40192)}
_OF_80_GB = {1: (10, 9984), 2: (20, 20096), 4: (40, 40448), 8: (80, 81152)}
_OF_141_GB = {1: (18, 16384), 2: (35, 33280), 4: (71, 71424), 8: (141, 143104)}
# By PCI product id.
_SIZES = {
    **dict.fromkeys(("20b0", "20f1", "20bd", "20f6"), _OF_40_GB),  # A100 and A800
    **dict.fromkeys(("20b2", "20b5", "20f3", "20f5"), _OF_80_GB),  # A100 and A800
    **dict.fromkeys(("2330", "2331", "2322", "2324"), _OF_80_GB),  # H100 and H800
    **dict.fromkeys(("2335", "233b"), _OF_141_GB),  # H200
}


def known_profiles(product: str) -> tuple[MigProfile, ...]:
    """Return the profiles of the NVIDIA card with that PCI product id, or none if unknown."""
    if not (sizes := _SIZES.get(product)):
        return ()
    return tuple(
        MigProfile(
            name=f"{slices}g.{sizes[size][0]}gb{'+me' if number == _WITH_MEDIA_ENGINES else ''}",
            id=number,
            size=size,
            starts=starts,
            most=most,
            memory_mib=sizes[size][1],
        )
        for number, slices, size, starts, most in _SHAPES
    )
