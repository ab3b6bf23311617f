"""When a reservation starts and how long it lasts, as people say it in their own time zone."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from accelyard.model import times
from accelyard.model.errors import Invalid, quoted

# A start that passed this recently means now: it was typed, or a clock is a little off.
GRACE = timedelta(minutes=5)
_WHAT = "The start"
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_WEEKDAY = re.compile(
    r"\b(?:(next|this|coming) )?(mon|tue|wed|thu|fri|sat|sun)(?:s|r|rs|(?:s|nes|rs|ur)?day)?\b[.,]?"
)
_MONTH = re.compile(r"(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*")
_YEAR = re.compile(r"(?<![0-9+:])[0-9]{4}")
_CLOCK = re.compile(r"[0-9]{1,2}(?:(?::[0-9]{2}){1,2}(?: ?[ap]m)?| ?[ap]m)")
_FILLER = re.compile(r"\b(?:from|on|at|the|of)\b")
_NUMBERS = [
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
]
_WORDS = {
    **{word: str(number) for number, word in enumerate(_NUMBERS, 1)},
    **{"a": "1", "an": "1", "noon": "12:00", "midday": "12:00"},
}


def zone(name: str | None) -> tzinfo:
    """Return the time zone of that name or offset, or UTC for none."""
    if not name or name.strip().upper() == "UTC":
        return UTC
    try:
        # Python imports a package for each part of an unknown name, and would run out of stack.
        if len(name) > times.MAX_TEXT:
            raise ValueError(name)
        if name.startswith(("+", "-")):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name.strip())
    except (KeyError, ValueError, OSError):
        raise Invalid(f"{quoted(name)} is no time zone. Name one like Europe/Paris.") from None


def local(time: datetime, in_zone: tzinfo) -> datetime:
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).astimezone(in_zone)


def spoken(time: datetime, in_zone: tzinfo) -> str:
    """Write a time for a sentence, in a form that `start` reads back."""
    there = local(time, in_zone)
    offset = f"{there:%z}"
    named = f"{offset[:3]}:{offset[3:5]}" if there.utcoffset() else "UTC"
    return f"{there:%a %Y-%m-%d %H:%M} {named}"


def length(text: str) -> timedelta:
    """Parse a duration, whose numbers may be words: "three days", "a week"."""
    return times.duration(_in_figures(text), "A reservation's duration")


def start(text: str, now: datetime, in_zone: tzinfo) -> datetime:
    """Parse a start, and refuse one that has passed.

    A day starts at its midnight, but today starts now. A weekday, a time of day or a date with no
    year is the next such one.
    """
    if len(text) > times.MAX_TEXT:
        raise Invalid(f"{_WHAT} may have at most {times.MAX_TEXT} characters.")
    words = " ".join(_FILLER.sub(" ", _in_figures(text.lower())).split())
    today = local(now, in_zone).date()
    refusal = Invalid(
        f"{_WHAT} must be a time such as monday, 'tomorrow 9:00', '4 Jan', 2026-01-31T12:00:00Z "
        f"or now, not {quoted(text)}."
    )
    for reading in _readings(words, today):
        try:
            first, last = times.ahead(reading, _WHAT, now, in_zone)
        except Invalid as error:
            refusal = error if isinstance(error, times.Unclear) else refusal
            continue
        if first >= now - GRACE or (now < last and last - first <= timedelta(hours=25)):
            _check_weekday(words, text, reading, first, in_zone)
            return max(first, now).replace(microsecond=0)
        refusal = Invalid(f"{_WHAT} {quoted(text)} has passed: it is {spoken(now, in_zone)}.")
    raise refusal


def _in_figures(text: str) -> str:
    return " ".join(_WORDS.get(word.lower(), word) for word in text.split())


def _readings(words: str, today: date) -> list[str]:
    """List what the words could mean, each with its full date, earliest first."""
    for word, days in (("today", 0), ("tomorrow", 1)):
        words = re.sub(rf"\b{word}\b", str(today + timedelta(days)), words)
    weekday, rest = _WEEKDAY.search(words), _WEEKDAY.sub("", words).strip()
    if _YEAR.search(rest):
        return [rest]
    if _MONTH.search(rest):
        return [f"{year} {rest}" for year in (today.year, today.year + 1)]
    if weekday:
        days = (_WEEKDAYS.index(weekday[2]) - today.weekday()) % 7
        # On a Monday, "monday" is a week away, while "monday 14:00" may still be today.
        not_today = not days and (weekday[1] == "next" or not (rest or weekday[1] == "this"))
        return [f"{today + timedelta(n)} {rest}" for n in (days, days + 7)[not_today:]]
    if _CLOCK.fullmatch(rest):
        return [f"{today + timedelta(days)} {rest}" for days in (0, 1)]
    return [rest]


def _check_weekday(words: str, text: str, reading: str, time: datetime, in_zone: tzinfo) -> None:
    """Refuse a weekday that does not agree with the date beside it."""
    if not (weekday := _WEEKDAY.search(words)):
        return
    day = local(time, in_zone).date()
    with suppress(ValueError):  # The text may name a zone in which the day is another.
        day = date.fromisoformat(reading[:10])
    if day.weekday() != _WEEKDAYS.index(weekday[2]):
        raise Invalid(f"{_WHAT} {quoted(text)} does not add up: {day} is a {day:%A}.")
