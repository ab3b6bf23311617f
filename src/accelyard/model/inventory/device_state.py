"""The words for where a device is and what state it is in, on every platform."""

from enum import StrEnum


class Platform(StrEnum):
    """Who tells the server of a device."""

    AGENT = "agent"
    KUBERNETES = "kubernetes"
    NOVA = "nova"


class DeviceState(StrEnum):
    """Whether a device can take another holder, or the gravest reason why it cannot."""

    AVAILABLE = "available"
    ALLOCATED = "allocated"
    IN_USE = "in_use"
    PROGRAMMING = "programming"
    PENDING_CLEANING = "pending_cleaning"
    CLEANING = "cleaning"
    RESETTING = "resetting"
    DIAGNOSING = "diagnosing"
    RESHAPING = "reshaping"
    ERROR = "error"
    QUARANTINED = "quarantined"
    DISABLED = "disabled"
    UNHEALTHY = "unhealthy"
    STALE = "stale"
    MISSING = "missing"
    REPLACED = "replaced"
    CONFLICT = "conflict"
    NOT_OFFERED = "not_offered"
    CHECKING = "checking"
    WITHHELD = "withheld"
    UNUSABLE = "unusable"
    DRAINING = "draining"


class Availability(StrEnum):
    """The one count that a device goes into in totals."""

    FREE = "free"
    # Whole or in part, whatever its state.
    HELD = "held"
    OUT_OF_SERVICE = "out_of_service"


def availability_of(state: DeviceState, held: int) -> Availability:
    """Return the availability of a device in this state, with so many of its slots held."""
    if held:
        return Availability.HELD
    return Availability.FREE if state is DeviceState.AVAILABLE else Availability.OUT_OF_SERVICE
