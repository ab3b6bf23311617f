"""What pages call states, holders and times."""

import re
from datetime import UTC, datetime

from accelyard.model.device_view import DeviceView
from accelyard.model.inventory.conditions import ConditionKind
from accelyard.model.inventory.device_state import Availability

_STATES = {"error": "in error", "conflict": "in conflict", "checking": "being checked"}
_STATES |= {"programming": "being programmed", "cleaning": "being cleaned"}
_STATES |= {"pending_cleaning": "waiting to be cleaned", "in_use": "in use without a hold"}
_STATES |= {
    "resetting": "being reset",
    "diagnosing": "being diagnosed",
    "reshaping": "being reshaped",
}
_CONDITIONS = {"host_quarantined": "Its host is quarantined", "host_silent": "Its host is silent"}
_CONDITIONS |= {"host_draining": "Its host is draining"}
_CONDITIONS |= {"fault_warning": "Warning"}
_CONDITIONS |= {"in_cluster": "In a cluster", "left_to_nova": "Left to Nova"}
_CONDITIONS |= {"host_driver": "Its host's driver fails", "work_unknown": "Outcome unknown"}
_STORED_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d):\d\d(?:\.\d+)?\+00:00")
_UUID = re.compile(r"(?<!\w)([0-9a-f]{8})(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![\w-])")
_MINUTE, _HOUR, _DAY = 60, 3600, 86400


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def state_phrase(state: str) -> str:
    """Return words for a state that can follow both "It is" and "3 cards"."""
    return _STATES.get(state, state.replace("_", " "))


def condition_name(kind: str) -> str:
    return _CONDITIONS.get(kind, kind.replace("_", " ").capitalize())


def card_status(card: DeviceView) -> str:
    """Return the word on a card's tag."""
    if card.availability is Availability.FREE:
        return "free"
    held = {"available": "partly held", "allocated": "held"}
    return held.get(card.state, card.state.replace("_", " "))


def is_unexplained(card: DeviceView) -> bool:
    """Tell whether a card's state has a reason that none of its conditions gives.

    A warning is never why a card is in a state, and a cluster's verdict is no condition.
    """
    causes = [each for each in card.conditions if each.kind is not ConditionKind.FAULT_WARNING]
    if card.place.is_managed:
        return bool(card.reason and not causes)
    return bool(card.reason) and all(each.reason != card.reason for each in causes)


def plain_times(text: str) -> str:
    """Rewrite the ISO times in a stored sentence as pages write times."""
    return _STORED_TIME.sub(r"\1 \2 UTC", text)


def short_ids(text: str) -> str:
    """Cut each UUID to the eight digits by which pages name holders."""
    return _UUID.sub(r"\1", text)


def relative(time: datetime) -> str:
    """Say how long ago a time was, or how far off it is.

    The past is rounded down. The future has two units, since people plan by an expiry.
    """
    age = (datetime.now(UTC) - time.replace(tzinfo=UTC)).total_seconds()
    if age <= -5:
        return f"in {_time_left(-age)}"
    for unit, name in ((_DAY, "day"), (_HOUR, "hour"), (_MINUTE, "minute")):
        if age >= 2 * unit:
            return f"{plural(int(age // unit), name)} ago"
    return "just now"


def _time_left(seconds: float) -> str:
    if (minutes := round(seconds / _MINUTE)) < 24 * 60:
        parts = zip(divmod(minutes, 60), ("hour", "minute"), strict=True)
    else:
        parts = zip(divmod(round(seconds / _HOUR), 24), ("day", "hour"), strict=True)
    return " ".join(plural(count, unit) for count, unit in parts if count) or "a moment"
