"""Times as people write them, and as the API shows them. Inside, all are UTC without a zone.

The libraries that read them guess at what is ambiguous, so that is refused here first. They are
imported late, since most commands need neither.
"""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import overload

import msgspec

from accelyard.model.errors import Invalid, quoted

MAX_TEXT = 80
_EARLIEST = datetime(1970, 1, 1)
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 12, 28, 23))
_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
# A clock, with days before it as Slurm has them; or a number and its unit.
_PART = re.compile(rf"(?:[0-9]+-)?[0-9]+:[0-9]{{2}}:[0-9]{{2}}|{_NUMBER} ?[a-z]+", re.IGNORECASE)
_PARTS = re.compile(rf"(?:(?>{_PART.pattern}),? ?(?:and )?)+", re.IGNORECASE)
_CLOCK = re.compile(r"[0-9]{1,2}(:[0-9]{2}){1,2}")
_UNIT = re.compile(r"[a-z]+$", re.IGNORECASE)
_M_AFTER_HOURS = re.compile(r"^[^M]*[hH] ?[0-9]+ ?M[^M]*$")
_MONTH_UNITS = ("mo", "mos", "mth", "mths", "month", "months")
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_ZONE = r"Z|UTC|GMT|[+-][0-9]{1,2}:[0-9]{2}|(?:\+| -|(?<=-[0-9]{2}-[0-9]{2})-)[0-9]{1,4}"


class _Ambiguous(ValueError):
    """The text has several meanings. The message says what to write instead."""


class Unclear(Invalid):
    """The refusal of a time that has several meanings."""


def duration(text: str, what: str) -> timedelta:
    """Parse a length of time. A month is 30 days, and a year 365."""
    try:
        length = _duration(_tidy(text))
    except _Ambiguous as error:
        raise Unclear(f"{what} {quoted(text)} is ambiguous: {error}.") from None
    except (ValueError, OverflowError):
        length = None
    if length is None or length < timedelta(seconds=1):
        raise Invalid(f"{what} must look like 90m, 4h, 1h30m or 7d, not {quoted(text)}.")
    return length


def moment(text: str, what: str, now: datetime) -> datetime:
    """Parse a time, which is UTC unless it names a zone, or an age.

    For a day or a month, return its start.
    """
    return _span(text, what, now)[0]


def end_of(text: str, what: str, now: datetime) -> datetime:
    """Parse a time as `moment` does, but for a day or a month return its end."""
    return _span(text, what, now)[1]


def deadline(text: str, what: str, now: datetime) -> datetime:
    """Parse a time that has not passed. A duration counts from now, and so is not an age."""
    if (time := ahead(text, what, now)[0]) < now:
        raise Invalid(f"{what} {quoted(text)} has passed: it is now {spoken(now)}.")
    return time.replace(microsecond=0)


def ahead(text: str, what: str, now: datetime, zone: tzinfo = UTC) -> tuple[datetime, datetime]:
    """Return the start and the end of a time, which is in `zone` unless it names another.

    A duration counts from now.
    """
    try:
        if _CLOCK.fullmatch(tidy := _tidy(text)):
            raise _Ambiguous("give a time its day, as in today 17:00, or write a duration as 4h")
        length = _duration(re.sub(r"(?i)^in |^(now ?)?\+ ?", "", tidy))
        return _read_span(tidy, now, zone) if length is None else (now + length, now + length)
    except _Ambiguous as error:
        raise Unclear(f"{what} {quoted(text)} is ambiguous: {error}.") from None
    except (ValueError, ArithmeticError):
        raise Invalid(
            f"{what} must be a time such as 2026-01-31T12:00:00Z or 'tomorrow 9:00', or a "
            f"duration such as 4h, not {quoted(text)}."
        ) from None


def spoken(time: datetime) -> str:
    """Write a time for a sentence."""
    return f"{time:%Y-%m-%d %H:%M} UTC"


@overload
def utc(time: datetime) -> datetime: ...
@overload
def utc(time: None) -> None: ...
def utc(time: datetime | None) -> datetime | None:
    return time.replace(tzinfo=UTC, microsecond=0) if time else None


def _tidy(text: str) -> str:
    if len(text := " ".join(text.split())) > MAX_TEXT:
        raise ValueError(text)
    return text


def _duration(text: str) -> timedelta | None:
    """Parse a length of time. Return None if the text does not have the form of one."""
    from pytimeparse2 import parse  # type: ignore[import-untyped]

    if text[:1] in ("P", "p"):  # ISO 8601.
        return msgspec.convert(text.upper(), timedelta)
    if re.fullmatch(rf"{_NUMBER}|[0-9]+:[0-9]{{2}}", text):
        raise _Ambiguous("give each number its unit, as in 1h30m")
    if not _PARTS.fullmatch(text):
        return None
    parts = _PART.findall(text)
    units = [unit for part in parts for unit in _UNIT.findall(part)]
    if "M" in units and not _M_AFTER_HOURS.search(text):
        raise _Ambiguous("write min for minutes, or mo for months")
    # The library would take the "mon" of a weekday, or any "mo" and one more letter, for months.
    if any(u.lower()[:2] in ("mo", "mt") and u.lower() not in _MONTH_UNITS for u in units):
        return None
    seconds = [parse(part.replace("-", "d ")) for part in parts]
    return None if None in seconds else timedelta(seconds=sum(seconds))


def _span(text: str, what: str, now: datetime) -> tuple[datetime, datetime]:
    try:
        start, end = _read_span(_tidy(text), now)
    except _Ambiguous as error:
        raise Unclear(f"{what} {quoted(text)} is ambiguous: {error}.") from None
    except (ValueError, ArithmeticError):
        raise Invalid(
            f"{what} must be a time such as 2026-01-31T12:00:00Z, or an age such as 6h or 30d, "
            f"not {quoted(text)}."
        ) from None
    if start < _EARLIEST:
        raise Invalid(f"{what} must be a time that is not before 1970.")
    return start, end


def _read_span(text: str, now: datetime, zone: tzinfo = UTC) -> tuple[datetime, datetime]:
    if (time := _relative(text, now)) is not None:
        return time, time
    for word, days in _DAYS.items():
        text = re.sub(rf"(?i)\b{word}\b", str(now.date() + timedelta(days=days)), text)
    start, end = (
        bound.replace(tzinfo=bound.tzinfo or zone).astimezone(UTC).replace(tzinfo=None)
        for bound in _absolute(text.upper())
    )
    return start, end


def _relative(text: str, now: datetime) -> datetime | None:
    if text.lower() == "now":
        return now
    if re.fullmatch(r"@[0-9]{1,11}|[0-9]{10}", text):
        return _EARLIEST + timedelta(seconds=int(text.removeprefix("@")))
    if _CLOCK.fullmatch(text):
        raise _Ambiguous("give a time its day, as in today 9:00, or an age its units, as in 9h")
    if text.isdigit() and len(text) > 3:  # A year, or a date without dashes.
        return None
    age = _duration(re.sub(r"(?i)^(now ?)?- ?| ago$", "", text))
    return None if age is None else now - min(age, now - datetime.min)


def _absolute(text: str) -> tuple[datetime, datetime]:
    """Return the start and the end of what the text names. With a time of day they are equal."""
    from dateutil.relativedelta import relativedelta

    # In a query string, the + of a time zone arrives as a space.
    text = re.sub(r"([0-9]{4}.*:[0-9]{2}(?:\.[0-9]+)?) ([0-9]{2}:?[0-9]{2})$", r"\1+\2", text)
    # POSIX, and so the library, has UTC+2 west of Greenwich. People mean east.
    text = re.sub(r"(UTC|GMT) ?(?=[+-])", "", text)
    # Without a time of day before it, the library reads an offset as one.
    zone = re.fullmatch(rf"([^:]+?) ?({_ZONE})", text)
    if day_only := bool(zone and not re.search(r"[0-9](T[0-9]| ?[AP]M)", zone[1])):
        text = re.sub(rf" ?({_ZONE})$", r" 00:00:00 \1", text)
    if re.match(r"[0-9]{4}-?W", text):  # A week date, which the library lacks.
        start = datetime.fromisoformat(text)
        return start, start
    if len(re.findall(r"[0-9]{4}[-/.][0-9]+[-/.]", text)) > 1:  # It would be taken for a time.
        raise ValueError(text)
    # What the text leaves out is taken from the default, and so differs between the two.
    first, last = (_parse(text, default) for default in _DEFAULTS)
    if first.year != last.year or f"{first.year:04}" not in text:
        raise _Ambiguous("give the year in full, as in 2026-01-31")
    if not re.match(r"[0-9]{4}", text) and first != _parse(text, _DEFAULTS[0], day_first=True):
        raise _Ambiguous("the day could be the month; write it as 2026-01-31 or 31 Jan 2026")
    if first.year == datetime.max.year:  # "For ever", which has no day after it.
        return first, first
    if first.month != last.month:
        if first.day == last.day or first.hour == last.hour:
            raise ValueError(text)
        return first, first + relativedelta(years=1)
    if first.day != last.day:
        return first, first + relativedelta(months=1)
    return first, first + timedelta(days=day_only or first.hour != last.hour)


def _parse(text: str, default: datetime, *, day_first: bool = False) -> datetime:
    from dateutil import parser

    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise _Ambiguous("give the zone as an offset, as in +02:00")
        return offset

    return parser.parse(text, default=default, dayfirst=day_first, tzinfos=zone)
