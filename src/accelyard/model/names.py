"""The rules for UUIDs, host names, resource classes and traits."""

import re
import unicodedata
import uuid
from collections.abc import Sequence
from functools import cache

from accelyard.model.errors import Invalid, quoted

MAX_NAME = 255
# Placement takes provider names of at most this many characters.
MAX_PROVIDER_NAME = 200
OWNER_TRAIT = "OWNER_CYBORG"
NOVA_OWNER_TRAIT = "OWNER_NOVA"
ACCELERATOR_CLASSES = ("FPGA", "PGPU", "VGPU")

_REORDERING = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE | re.ASCII)
_USUAL_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CUSTOM = re.compile(r"CUSTOM_[A-Z0-9_]{1,248}")
# The devices that hosts share are listed under this name, which no host may have.
SHARED_HOST = "_shared"
_HOST = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,254}")


def new_uuid() -> str:
    return str(uuid.uuid4())


def as_uuid(text: str) -> str | None:
    """Return the usual spelling of a UUID that may be in capitals or lack dashes, or else None."""
    if _USUAL_UUID.fullmatch(text):
        return text
    return str(uuid.UUID(text)) if _UUID.fullmatch(text) else None


def require_uuid(text: str, what: str) -> str:
    if usual := as_uuid(text):
        return usual
    raise Invalid(f"{what} must be a UUID, not {quoted(text)}.")


def provider_uuid(deployable_name: str) -> str:
    """Derive a deployable's provider UUID as Cyborg does.

    Existing allocations depend on these UUIDs, so the scheme can never change.
    """
    return str(uuid.uuid3(uuid.NAMESPACE_DNS, deployable_name))


def check_text(text: str, what: str, limit: int = MAX_NAME) -> None:
    if not text.strip() or len(text) > limit or not text.isprintable():
        raise Invalid(f"{what} must be 1 to {limit} printable characters, not {quoted(text)}.")


def check_prose(text: str, what: str, limit: int) -> None:
    """Check text as `check_text` does, but for a line of any language rather than a name."""
    visible = any(c.isprintable() and not c.isspace() for c in text)
    if not visible or len(text) > limit or not all(map(is_prose, text)):
        raise Invalid(f"{what} must be one line of 1 to {limit} characters, not {quoted(text)}.")


def is_prose(character: str) -> bool:
    """Return whether the character may be in a line of prose.

    Any space or joiner may. What breaks a line, drives a terminal or reverses text may not.
    """
    return unicodedata.category(character) not in ("Cc", "Cs", "Zl", "Zp") and (
        unicodedata.bidirectional(character) not in _REORDERING
    )


def printable(text: str, limit: int) -> str:
    """Make text from outside, such as a tool's output, fit for one line of a message."""
    if not (text := text[:limit]).isprintable():
        text = "".join(c if c.isprintable() else " " for c in text)
    return text.strip()


def listed(items: Sequence[str], separator: str = ", ", most: int = 5) -> str:
    """Join the first few items, and say how many more there are."""
    more = f" and {len(items) - most} more" if items[most:] else ""
    return separator.join(items[:most]) + more


def custom(*words: str) -> str:
    """Build the name of a custom trait or resource class from words that may hold anything."""
    return re.sub(r"[^A-Z0-9]", "_", "_".join(("CUSTOM", *words)).upper())


def check_host_name(name: str) -> None:
    if not _HOST.fullmatch(name):
        raise Invalid(
            f"{quoted(name)} is not a host name: use up to 255 letters, digits, '.', '-' and '_'."
        )
    if name.lower() == SHARED_HOST:
        raise Invalid(f"The name {SHARED_HOST} stands for the devices that hosts share.")


def may_be_one_host(first: str, second: str) -> bool:
    """Return whether the names are equal, or one is the short form of the other.

    `n1.east` and `n1.west` are two hosts.
    """
    short, full = sorted((first.lower(), second.lower()), key=len)
    return short in (full, full.partition(".")[0])


def is_custom(name: str) -> bool:
    return _CUSTOM.fullmatch(name) is not None


def check_resource_class(name: str) -> None:
    if name not in ACCELERATOR_CLASSES and not is_custom(name):
        raise Invalid(
            f"{quoted(name)} is not an accelerator's resource class: use "
            f"{', '.join(ACCELERATOR_CLASSES)}, or CUSTOM_ followed by capitals, digits and '_'."
        )


def check_trait(name: str) -> None:
    if not is_custom(name) and name not in _standard_traits():
        raise Invalid(
            f"{quoted(name)} is not a trait: use a standard one, "
            "or CUSTOM_ followed by capitals, digits and '_'."
        )


@cache
def _standard_traits() -> frozenset[str]:
    import os_traits  # It is slow to import, and few programs check a standard trait.

    return frozenset(os_traits.get_traits())
