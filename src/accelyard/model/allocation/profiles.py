"""Device profiles: what may be asked for."""

import re
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from accelyard.model import names
from accelyard.model.errors import Invalid, quoted
from accelyard.model.links import sets

MAX_GROUPS = 128
MAX_GROUP_KEYS = 64
MAX_REQUESTS = 256
MAX_DESCRIPTION = 4096
BITSTREAM_KEY = "accel:bitstream_id"
FUNCTION_KEY = "accel:function_id"
FUNCTION_TRAIT = "CUSTOM_FPGA_FUNCTION_ID"

Group = dict[str, str]
RawGroup = dict[str, str | int]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,255}")
_AMOUNT = re.compile(r"0*[1-9][0-9]{0,8}")


class BitstreamRequest(NamedTuple):
    """The image that a group asks for."""

    key: str
    value: str


class NewProfile(Struct, frozen=True):
    name: str
    groups: list[RawGroup]
    description: str | None = None
    uuid: str | None = None


class Profile(Struct, frozen=True):
    id: int
    uuid: str
    name: str
    description: str | None
    groups: list[Group]
    created_at: datetime


def check_profile(profile: NewProfile) -> list[Group]:
    """Return the groups as they are stored. Refuse whatever Nova or Placement could never use."""
    if not _NAME.fullmatch(profile.name):
        raise Invalid(
            "A device profile's name must be 1 to 255 letters, digits, '-' and '_', "
            f"not {quoted(profile.name)}."
        )
    if len(profile.description or "") > MAX_DESCRIPTION:
        raise Invalid(f"A description may have at most {MAX_DESCRIPTION} characters.")
    if not 1 <= len(profile.groups) <= MAX_GROUPS:
        raise Invalid(f"A device profile must have 1 to {MAX_GROUPS} groups.")
    groups = [_clean_group(group) for group in profile.groups]
    if sum(map(request_count, groups)) > MAX_REQUESTS:
        raise Invalid(f"A device profile may ask for at most {MAX_REQUESTS} accelerators.")
    return groups


def ignored_keys(groups: list[Group]) -> str | None:
    """Say which key nothing would act on, if there is one. Cyborg's API stores such keys."""
    keys = (key for group in groups for key in group if key.startswith("accel:"))
    if key := next((key for key in keys if key not in (BITSTREAM_KEY, FUNCTION_KEY)), None):
        return (
            f"Nothing acts on the key {quoted(key)}: of the accel: keys, only {BITSTREAM_KEY} "
            f"and {FUNCTION_KEY} are read. Choose cards by their class and traits."
        )
    return None


def amounts(group: Group) -> dict[str, int]:
    return {
        key.removeprefix("resources:"): int(value)
        for key, value in group.items()
        if key.startswith("resources:")
    }


def request_count(group: Group) -> int:
    """Return how many ARQs a group yields.

    A Xilinx card is attached as its two PCI functions, and a whole linked set as its cards.
    """
    asked = amounts(group)
    if "FPGA" in asked and group.get("trait:CUSTOM_FPGA_XILINX") == "required":
        return 2 * asked["FPGA"]
    return sum(amount * (sets.cards_in(kind) or 1) for kind, amount in asked.items())


def bitstream_requests(group: Group) -> list[BitstreamRequest]:
    return [
        BitstreamRequest(key, group[key]) for key in (BITSTREAM_KEY, FUNCTION_KEY) if key in group
    ]


def needs_programming(group: Group) -> bool:
    return bool(bitstream_requests(group))


def functions_required(group: Group) -> list[str]:
    """Return the traits by which the group chooses a card for the function that is loaded on it."""
    start = f"trait:{FUNCTION_TRAIT}"
    return [
        key[6:] for key, value in group.items() if key.startswith(start) and value == "required"
    ]


def tidy_item(key: str, value: str) -> tuple[str, str]:
    """Put a group's classes and traits in capitals, however they were typed."""
    kind, colon, name = (part.strip() for part in key.partition(":"))
    if kind.lower() == "accel":
        return f"accel:{name.lower()}", value
    return f"{kind.lower()}{colon}{name.upper()}", value.lower()


def _clean_group(raw: RawGroup) -> Group:
    if len(raw) > MAX_GROUP_KEYS:
        raise Invalid(f"A group may have at most {MAX_GROUP_KEYS} keys.")
    group: Group = {}
    for raw_key, raw_value in raw.items():
        key, value = _clean_item(raw_key, str(raw_value).strip())
        if key in group:
            raise Invalid(f"A group names {key} twice.")
        group[key] = value
    if not amounts(group):
        raise Invalid("Every group must ask for something, with a key such as 'resources:PGPU'.")
    return group


def _clean_item(key: str, value: str) -> tuple[str, str]:
    kind, _, name = (part.strip() for part in key.partition(":"))
    match kind:
        case "resources":
            names.check_resource_class(name)
            if not _AMOUNT.fullmatch(value):
                raise Invalid(
                    f"The amount of {name} must be a whole number from 1 to {MAX_REQUESTS}, "
                    f"not {quoted(value)}."
                )
            value = value.lstrip("0")
        case "trait":
            names.check_trait(name)
            if value not in ("required", "forbidden"):
                raise Invalid(
                    f"The trait {name} must be 'required' or 'forbidden', not {quoted(value)}."
                )
        case "accel":
            names.check_text(name, "The name after 'accel:'")
            names.check_text(value, f"The value of accel:{name}")
        case _:
            raise Invalid(
                f"A group's keys start with 'resources:', 'trait:' or 'accel:', not {quoted(key)}."
            )
    return f"{kind}:{name}", value
