"""PCI addresses, as sysfs and Nova spell them."""

import re
from functools import lru_cache
from typing import NamedTuple

from accelyard.model.errors import Invalid, quoted

_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([01]?[0-9a-f])\.([0-7])")
# A report names each address many times, and the hosts of a fleet have much the same ones.
_REMEMBERED = 4096


class PciAddress(NamedTuple):
    domain: int
    bus: int
    slot: int
    function: int

    @staticmethod
    def parse(text: str) -> "PciAddress":
        """Parse an address, in either letter case, with or without leading zeros and a domain."""
        return _parse(text.strip())

    @staticmethod
    def from_handle_info(info: dict[str, str]) -> "PciAddress":
        try:
            text = f"{info['domain']}:{info['bus']}:{info['device']}.{info['function']}"
        except KeyError:
            raise Invalid("An attach handle needs domain, bus, device and function.") from None
        return _parse(text.strip())

    def handle_info(self) -> dict[str, str]:
        """Return the fields that Nova reads from an ARQ. It calls the slot `device`."""
        return {
            "bus": f"{self.bus:02x}",
            "device": f"{self.slot:02x}",
            "domain": f"{self.domain:04x}",
            "function": f"{self.function:x}",
        }

    def __str__(self) -> str:
        return _spell(self)


@lru_cache(_REMEMBERED)
def _parse(text: str) -> PciAddress:
    match = _ADDRESS.fullmatch(text.lower())
    if not match:
        raise Invalid(f"{quoted(text)} is not a PCI address such as 0000:3b:00.0.")
    return PciAddress(*(int(part or "0", 16) for part in match.groups()))


@lru_cache(_REMEMBERED)
def _spell(address: PciAddress) -> str:
    return f"{address.domain:04x}:{address.bus:02x}:{address.slot:02x}.{address.function:x}"
