"""What each imitation agent finds on its host: who has the cards open, readings and faults."""

import random
from collections.abc import Collection

from msgspec.structs import replace

from accelyard.model.health.observations import Health, Observation
from accelyard.model.protocol import Inventory
from accelyard.model.readings import Readings
from rig import hardware

# One host in so many has a card whose memory has failed, and one a card whose errors keep rising.
FAILED_ONE_IN, AILING_ONE_IN = 50, 10
_SOUND_STATES = ("remap.pending", "ecc.sram_threshold", "throttle.thermal", "link.width")
_SOUND_COUNTERS = ("ecc.uncorrectable", "aer.fatal", "aer.nonfatal", "aer.correctable")
_ADDRESSES = [card.address for card in hardware.cards("any")]
_OF_VMS = _ADDRESSES[::2]
LAST_CARD = _ADDRESSES[-1]


def inventory(number: int, also_open: Collection[str] = ()) -> Inventory:
    guests = dict.fromkeys([*_OF_VMS, *also_open], "a virtual machine has it open")
    return replace(hardware.inventory(hardware.host_name(number)), guests=guests)


def readings() -> dict[str, Readings]:
    def of(load: float) -> Readings:
        return Readings(
            utilization_percent=round(100 * load),
            memory_used_mib=round(80_000 * load),
            memory_total_mib=81_920,
            temperature_c=round(35 + 40 * load),
            power_w=round(60 + 300 * load),
        )

    return {at: of(random.uniform(0.3, 1) if at in _OF_VMS else 0) for at in _ADDRESSES}


def has_failed_card(number: int) -> bool:
    return number % FAILED_ONE_IN == FAILED_ONE_IN - 1


def is_ailing(number: int) -> bool:
    """Whether its health is different at each report, and so is sent each time."""
    return number % AILING_ONE_IN == 3


def health(number: int, reports: int) -> Health:
    seen = []
    for at in _ADDRESSES:
        is_second = at == _ADDRESSES[1]
        errors = 7 * reports if is_second and is_ailing(number) else 0
        seen += [
            Observation.state(at, "remap.failed", is_second and has_failed_card(number)),
            Observation.counter(at, "ecc.correctable", errors),
            *(Observation.state(at, rule, False) for rule in _SOUND_STATES),
            *(Observation.counter(at, rule, 0) for rule in _SOUND_COUNTERS),
        ]
    return Health(f"boot of {number}", tuple(seen))
