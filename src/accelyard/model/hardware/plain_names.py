"""Match the names that people type, such as `h100` or `rtx4090`, to the names of models.

What is typed must be made of whole words of the model's name, in any case and with any
punctuation. So `a10` is not an A100, and `l4` is not an L40S.
"""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from accelyard.model.hardware import memory

# What people call a model, though its name does not say so.
_ALSO = {"NVIDIA H100 80GB HBM3": "SXM5", "NVIDIA H200": "SXM5", "NVIDIA A30": "PCIe"}
_WITH_NUMBER = re.compile(r"(sxm|gaudi)[0-9]")


def words(text: str) -> list[str]:
    plain = unicodedata.normalize("NFKC", text.replace("\N{TRADE MARK SIGN}", " "))
    return re.findall(r"[^\W_]+", plain.casefold())


@lru_cache(4096)
def is_called(typed: str, model: str, vendor: str, memory_mib: int | None) -> bool:
    """Return whether a card goes by that name. Its vendor and memory may be part of the name."""
    known = _spellings(model, vendor, memory_mib)
    # The typed words may be split where the name is not, as in `mi 300x`.
    asked, reached = words(typed), {0}
    for end in range(1, len(asked) + 1):
        if any("".join(asked[start:end]) in known for start in reached):
            reached.add(end)
    return bool(asked) and len(asked) in reached


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of these short names, or nothing."""
    near = difflib.get_close_matches(typed.lower(), sorted(known), n=1)
    return f" Did you mean {near[0]}?" if near else ""


def short(model: str) -> str:
    """Return the least that people would type for a model: its first word with a digit."""
    return next((word for word in words(model) if re.search("[0-9]", word)), model.lower())


def _spellings(model: str, vendor: str, memory_mib: int | None) -> set[str]:
    named = words(f"{model} {_ALSO.get(model, '')}")
    runs = {
        "".join(named[start:end])
        for start in range(len(named))
        for end in range(start + 1, len(named) + 1)
    }
    known = runs | {vendor} | {match[1] for word in named if (match := _WITH_NUMBER.match(word))}
    sizes = {match[1] for word in named if (match := re.fullmatch("([0-9]+)gb?", word))}
    if memory_mib and (sold := memory.as_sold(memory_mib)) % 1024 == 0:
        sizes.add(str(sold // 1024))
    return known | {size + unit for size in sizes for unit in ("", "g", "gb", "gib")}
