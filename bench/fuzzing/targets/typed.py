"""What people type, or send to the API: selectors, sizes, times, models' names and addresses."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from accelyard.model import addresses, times
from accelyard.model.allocation.needs import MAX_MODELS, CardFacts, Need
from accelyard.model.errors import Invalid
from accelyard.model.hardware import device_address, memory
from accelyard.model.inventory.selector import Selector
from accelyard.model.reservations import calendar
from fuzzing.target import Broken, Target, require, require_storable, text

_NOW = datetime(2026, 1, 15, 12)
_ZONE = ZoneInfo("America/New_York")
_CARD = CardFacts("nvidia", "NVIDIA H100 80GB HBM3", 81559)
_MOMENTS = ("2026-01-31T12:00:00.5+02:00", "31 Jan 2026 3pm UTC", "2026-W05-6", "6h ago", "@1")
_STARTS = ("next monday 14:00", "tomorrow at noon", "4 Feb", "in two days", "2026-03-08 2:30 -5")
_TIME_WORDS = ("9999-12-31", "0001-01-01", "1970", "+23:59", "-24:00", "now", "yesterday", "e9")


def _selector(data: bytes) -> None:
    selector = Selector.parse(text(data))
    terms = []
    for key, values, negated in selector.terms:
        among = f"{key} {'notin' if negated else 'in'} ({','.join(values or ())})"
        terms.append(among if values else "!" * negated + key)
    if len(written := ",".join(terms)) <= len(data):
        require(Selector.parse(written) == selector, "it is read back")
    require(selector.matches({}) == all(term.negated for term in selector.terms), "no labels")


def _size(data: bytes) -> None:
    mib = memory.parse(text(data), "The size")
    require(1 <= mib <= memory.MAX_MIB, "a size is within its bounds")
    require(memory.parse(memory.spoken(mib), "The size") == mib, "it is read back")


def _duration(data: bytes) -> None:
    require(calendar.length(text(data)) >= timedelta(seconds=1), "it lasts a second or more")


def _moment(data: bytes) -> None:
    start, end = (read(text(data), "The time", _NOW) for read in (times.moment, times.end_of))
    require(datetime(1970, 1, 1) <= start <= end, "a span is after 1970, and ends after its start")
    try:
        require(times.moment(f"{start.isoformat()}Z", "It", _NOW) == start, "it is read back")
    except Invalid as error:
        raise Broken("what the API shows can be sent back") from error


def _start(data: bytes) -> None:
    """A second line names the time zone."""
    said, _, name = text(data).partition("\n")
    zone = calendar.zone(name) if name else _ZONE
    require((start := calendar.start(said, _NOW, zone)) >= _NOW, "a start has not passed")
    calendar.spoken(start, zone)


def _models(data: bytes) -> None:
    need = Need.parse(models=[text(data)])
    require(1 <= len(need.models) <= MAX_MODELS, "a need that names a model never takes any")
    require_storable((need, need.summary))
    for card in (_CARD, _CARD._replace(partition="3g.40gb")):
        need.meets(card)


def _address(data: bytes) -> None:
    if ip := addresses.parse_address(text(data)):
        require(addresses.parse_address(str(ip)) == ip, "an IP address is read back")
        return
    usual = device_address.normalize(text(data))
    require(device_address.normalize(usual) == usual, "a device's address is read back")


TARGETS = (
    Target("selectors", _selector, lambda: ("gpu=on, zone != a,!x", "a.b/c in (a, b),y"), Invalid),
    Target("sizes", _size, lambda: ("40G", ">=1,5 TiB", "24,000mb+", ".5 gigs"), Invalid),
    Target(
        "durations",
        _duration,
        lambda: ("1h30m", "2-12:00:00", "P1DT2H", "three days and 1.5 hours"),
        Invalid,
    ),
    Target("times", _moment, lambda: _MOMENTS, Invalid, words=_TIME_WORDS),
    Target(
        "starts",
        _start,
        lambda: (*_STARTS, "today 23:00\nEurope/Paris", "friday\n+05:30"),
        Invalid,
        words=_TIME_WORDS,
    ),
    Target("models", _models, lambda: ("h100, A100 80GB or l4", "h100 mig 3g.40gb"), Invalid),
    Target("addresses", _address, lambda: ("0:3B:0.0", "usb-1", "[::ffff:192.0.2.7]:80"), Invalid),
)
