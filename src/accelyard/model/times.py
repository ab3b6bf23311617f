"""Times as people write them, and as the API shows them. Inside, all are UTC without a zone."""

import re
from datetime import UTC, datetime, timedelta

from accelyard.model.errors import Invalid, quoted

_DURATION = re.compile(r"(?:[0-9]{1,6} ?[smhdw] ?){1,5}")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_EARLIEST = datetime(1970, 1, 1)


def duration(text: str, what: str) -> timedelta:
    if found := _duration(text):
        return found
    raise Invalid(f"{what} must look like 90m, 4h, 1h30m or 7d, not {quoted(text)}.")


def moment(text: str, what: str, now: datetime) -> datetime:
    """A time, which is UTC unless it names a zone, or an age."""
    try:
        if (age := _duration(text)) is not None:
            found = now - min(age, now - datetime.min)
        else:
            # In a query string, the + of a time zone arrives as a space.
            text = re.sub(r"(?<=:\d\d) (?=\d\d:?\d\d$)", "+", text.strip())
            found = datetime.fromisoformat(text.upper())
            found = found.replace(tzinfo=found.tzinfo or UTC).astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        raise Invalid(
            f"{what} must be a time such as 2026-01-31T12:00:00Z, or an age such as 6h or 30d, "
            f"not {quoted(text)}."
        ) from None
    if found < _EARLIEST:
        raise Invalid(f"{what} must be a time that is not before 1970.")
    return found


def utc(time: datetime | None) -> datetime | None:
    return time.replace(tzinfo=UTC, microsecond=0) if time else None


def _duration(text: str) -> timedelta | None:
    if not _DURATION.fullmatch(text := text.strip().lower()):
        return None
    parts = re.findall(r"([0-9]+) ?([a-z])", text)
    return timedelta(seconds=sum(int(count) * _SECONDS[unit] for count, unit in parts))
