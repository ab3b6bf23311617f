"""Ask nvidia-smi for a card's MIG mode, its profiles and its instances."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from accelyard.drivers.tools import QUERY_S, DriverError, Tools
from accelyard.model.errors import Invalid
from accelyard.model.hardware.mig import MigCard, MigInstance, MigProfile
from accelyard.model.hardware.mig_models import known_profiles

_PROFILE = re.compile(r"MIG (\S+) +(\d{1,9}) +\d+/(\d{1,9}) +(\d{1,5}(?:\.\d+)?) ")
_PLACEMENTS = re.compile(r"Profile ID +(\d{1,9}) Placements? *: \{([\d,]{1,64})\}:(\d{1,2})")
_INSTANCE = re.compile(r"MIG (\S+) +\d+ +(\d{1,9}) +(\d{1,2}):(\d{1,2}) ")
_DEVICE = re.compile(r"MIG (\S+) +Device +(\d{1,9}): \(UUID: (MIG-[0-9A-Za-z/-]{1,80})\)")


class MigState(NamedTuple):
    card: MigCard
    # The id of each GPU instance. The driver reuses ids, so read them again for each use.
    ids: Mapping[MigInstance, int]
    # The mode that the card will have after its next reset.
    pending: bool


def read(tools: Tools, address: str, product: str = "") -> MigState:
    """Ask for the card's state now. Raise DriverError if it has no MIG, or cannot be read.

    While the mode is off, the profiles are those that are known for `product`, its PCI id.
    """
    fields = "--query-gpu=mig.mode.current,mig.mode.pending"
    answer = tools.query("nvidia-smi", "-i", address, fields, "--format=csv,noheader")
    if not (modes := re.search(rb"(Enabled|Disabled), (Enabled|Disabled)", answer)):
        raise DriverError("it does not support MIG")
    enabled, pending = (mode == b"Enabled" for mode in modes.groups())
    if not enabled:
        return switched_off(product, pending=pending)
    return switched_on(tools, address, profiles(tools, address), pending=pending)


def switched_off(product: str, *, pending: bool) -> MigState:
    card = MigCard(enabled=False, profiles=known_profiles(product), profiles_confirmed=False)
    return MigState(card=card, ids={}, pending=pending)


def switched_on(
    tools: Tools, address: str, offered: tuple[MigProfile, ...], *, pending: bool
) -> MigState:
    """List the instances of a card that is in MIG mode."""
    ended = tools.execute(("nvidia-smi", "mig", "-i", address, "-lgi"), QUERY_S)
    is_empty = "No GPU instances found" in f"{ended.output.decode(errors='replace')}{ended.errors}"
    text = "" if is_empty else ended.check("nvidia-smi").decode(errors="replace")
    rows = sorted(_INSTANCE.findall(text), key=lambda row: int(row[2]))
    if not (rows or is_empty):
        raise DriverError("nvidia-smi gives no list of GPU instances that can be read")
    try:
        ids = {
            MigInstance(profile=name, start=int(start), size=int(size)): int(number)
            for name, number, start, size in rows
        }
        card = MigCard(enabled=True, profiles=offered, instances=tuple(ids))
    except Invalid as error:
        raise DriverError(f"nvidia-smi lists an instance that makes no sense: {error}") from None
    return MigState(card=card, ids=ids, pending=pending)


def profiles(tools: Tools, address: str) -> tuple[MigProfile, ...]:
    """List the profiles of a card that is in MIG mode."""
    table, places = (
        tools.query("nvidia-smi", "mig", "-i", address, option).decode(errors="replace")
        for option in ("-lgip", "-lgipp")
    )
    placements = {number: (starts, size) for number, starts, size in _PLACEMENTS.findall(places)}
    try:
        listed = tuple(
            MigProfile(
                name=name,
                id=int(number),
                size=int(placements[number][1]),
                starts=tuple(map(int, re.findall(r"\d+", placements[number][0]))),
                most=int(most),
                memory_mib=round(float(gib) * 16) * 64,  # The tool rounds to two decimals.
            )
            for name, number, most, gib in _PROFILE.findall(table)
            if number in placements
        )
    except Invalid as error:
        raise DriverError(f"nvidia-smi lists a profile that makes no sense: {error}") from None
    if not listed:
        raise DriverError("nvidia-smi gives no list of MIG profiles that can be read")
    return listed


def uuids(tools: Tools) -> dict[tuple[str, int], tuple[str, str]]:
    """Return the name and the UUID of each MIG device, by its card's UUID and its index there."""
    output = tools.execute(("nvidia-smi", "-L"), QUERY_S).output  # One lost card fails the run.
    _, *parts = re.split(r"\(UUID: (GPU-[0-9a-f-]{36})\)", output.decode(errors="replace"))
    return {
        (card, int(index)): (name, uuid)
        for card, text in zip(parts[::2], parts[1::2], strict=True)
        for name, index, uuid in _DEVICE.findall(text)
    }
