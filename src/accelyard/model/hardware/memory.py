"""A card's memory as people write it, and as cards are sold."""

import math
import re
import unicodedata

from accelyard.model.errors import Invalid, quoted

MAX_MIB = 2**24
_MIB_IN = {"m": 1, "g": 1024, "t": 1024**2}
_SIZE = re.compile(r"([0-9]{1,9}(?:[.,][0-9]{1,2})?|\.[0-9]{1,2}) ?(?:([mgt])i?b?|(g)igs?)?")
_THOUSANDS = re.compile(r"(?<=[0-9]),(?=[0-9]{3}(?![0-9]))")
_SOLD_GB = "2 4 5 6 8 10 11 12 16 20 24 32 40 48 64 80 94 96 128 141 144 180 192 256 288"
# Error correction and firmware take their part: a 16 GB T4 may report 15,109 MiB.
_LEAST_REPORTED = 0.92


def parse(text: str, what: str) -> int:
    """Return a size such as `40G`, `40GB` or `80 GiB` in MiB. Makers mean GiB by GB."""
    tidy = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    if not (match := _SIZE.fullmatch(_THOUSANDS.sub("", tidy).removeprefix(">=").strip(" +"))):
        raise Invalid(f"{what} must look like 40G, 80GiB or 24000M, not {quoted(text)}.")
    number = float(match[1].replace(",", "."))
    if not (unit := match[2] or match[3]):
        meant = f"{number:g}{'M' if number > 1024 else 'G'}"
        raise Invalid(f"{what} needs a unit: did you mean {meant}?")
    if not 1 <= (mib := math.ceil(number * _MIB_IN[unit])) <= MAX_MIB:
        raise Invalid(f"{what} must be from 1M to {spoken(MAX_MIB)}, not {quoted(text)}.")
    return mib


def as_sold(mib: int) -> int:
    """Return, in MiB, the size that a card is sold as, given what its driver reports."""
    sizes = (int(size) * 1024 for size in _SOLD_GB.split())
    return next((size for size in sizes if size * _LEAST_REPORTED <= mib <= size), mib)


def spoken(mib: int) -> str:
    """Write a size so that `parse` reads it back."""
    return f"{mib / 1024:g}G" if mib >= 1024 and mib % 512 == 0 else f"{mib}M"
