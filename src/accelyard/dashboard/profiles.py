"""/ui/profiles: how many more of each fit, and why not."""

from collections import defaultdict

from starlette.responses import Response

from accelyard.conductor import capacity, profiles
from accelyard.conductor.capacity import Capacity
from accelyard.dashboard import listing, rules
from accelyard.dashboard.visit import Visit
from accelyard.model.profiles import Profile

PAGE = 25
MAX_VERDICTS = 100


def index(visit: Visit) -> Response:
    found = sorted(visit.db.read(profiles.search, None), key=lambda one: one.name.lower())
    for word in listing.words(visit):
        found = [one for one in found if word in f"{one.name} {one.description or ''}".lower()]
    page = listing.page_of(visit, found, {"name": None}, PAGE)
    verdicts = _judged(visit, list(page.rows), with_hosts=False)
    rows = [(one, _needs(one), fit) for one, fit in zip(page.rows, verdicts, strict=True)]
    return visit.show("profiles", page=page, rows=rows)


def show(visit: Visit) -> Response:
    profile = visit.db.read(profiles.find, visit.path["name"].strip())
    (fit,) = _judged(visit, [profile], with_hosts=visit.may(rules.HOSTS))
    hosts: dict[tuple[int, str | None], list[str]] = defaultdict(list)
    for one in (fit and fit.hosts) or ():
        hosts[one.fits, one.reason].append(one.host)
    # Hosts that have the right cards come before those that never will.
    verdicts = sorted(hosts.items(), key=lambda v: (-v[0][0], (v[0][1] or "").startswith("no ")))
    context = {"needs": _needs(profile), "fit": fit, "verdicts": verdicts[:MAX_VERDICTS]}
    return visit.show("profile", profile=profile, **context)


def _judged(visit: Visit, found: list[Profile], *, with_hosts: bool) -> list[Capacity | None]:
    if not visit.may(rules.CAPACITY):
        return [None for _ in found]
    fleet = visit.conductor.roster.alike()
    return [capacity.judge(one, fleet, with_hosts=with_hosts) for one in found]


def _needs(profile: Profile) -> list[tuple[int, list[str]]]:
    """Equal groups are counted, not repeated."""
    counts: dict[tuple[str, ...], int] = defaultdict(int)
    for group in profile.groups:
        counts[tuple(_term(key, value) for key, value in group.items())] += 1
    return [(count, list(terms)) for terms, count in counts.items()]


def _term(key: str, value: object) -> str:
    kind, _, name = key.partition(":")
    if kind == "trait":
        return name if value == "required" else f"not {name}"
    return f"{name}={value}"
