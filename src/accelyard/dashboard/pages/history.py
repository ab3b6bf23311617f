"""/ui/usage and /ui/events"""

import io
from datetime import UTC, datetime, timedelta
from operator import attrgetter

import msgspec
from msgspec.structs import astuple
from starlette.responses import RedirectResponse, Response

from accelyard.conductor.reporting.events import Event, EventQuery, list_events
from accelyard.conductor.reporting.usage import Usage, UsageQuery, UsageRow, sum_usage
from accelyard.dashboard import listing, rules
from accelyard.dashboard.listing import Orders
from accelyard.dashboard.request import PageRequest
from accelyard.model import times
from accelyard.model.errors import Invalid
from accelyard.model.events import OF_CLAIMS, OF_LOANS
from accelyard.model.names import as_uuid
from accelyard.model.spreadsheets import write_csv

CHARTED = 10
GROUPINGS = {"project": "Project", "user": "User", "model": "Model", "host": "Host"}
ACTIONS = (
    "arq",
    "claim",
    "loan",
    "device",
    "host",
    "program",
    "clean",
    "profile",
    "doctor",
    "token",
    "user",
)
_ORDERS: Orders[UsageRow] = {name: attrgetter(name) for name in UsageRow.__struct_fields__}


def usage(request: PageRequest) -> Response:
    context = {"groupings": GROUPINGS, "periods": _periods()}
    try:
        report = _usage(request)
    except Invalid as error:
        request.error = error
        return request.show("usage", usage=None, **context)
    response = request.show(
        "usage",
        usage=report,
        hours=sum(row.hours for row in report.usage),
        unweighted=any(row.unweighted_hours for row in report.usage),
        lent=any(row.lent_idle_hours for row in report.usage),
        charted=[row for row in report.usage[:CHARTED] if row.hours],
        page=listing.page_of(request, report.usage, _ORDERS, first="-hours"),
        **context,
    )
    if request.param("done") == "download":
        response.headers["Refresh"] = (
            f"0; url={request.url('usage.csv', **_usage_filters(request))}"
        )
    return response


def usage_csv(request: PageRequest) -> Response:
    """Return usage as CSV. Each row states the period, so that the file is still a plain table."""
    try:
        report = _usage(request)
    except Invalid:
        return RedirectResponse(request.url("usage", **_usage_filters(request)), 303)
    period = [f"{time:%Y-%m-%dT%H:%M:%SZ}" for time in (report.since, report.until)]
    header, text = (report.by, *UsageRow.__struct_fields__[1:], "since", "until"), io.StringIO()
    write_csv(text, [header, *((*astuple(row), *period) for row in report.usage)])
    assert report.until
    last_day = report.until - timedelta(seconds=1)
    name = f"usage-by-{report.by}-{report.since:%Y-%m-%d}-to-{last_day:%Y-%m-%d}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(text.getvalue(), 200, headers, "text/csv")


def events(request: PageRequest) -> Response:
    before, rows = request.number("before", 0), []
    try:
        filters = {name: request.param(name) or None for name in ("action", "subject")}
        query = msgspec.convert(filters | _period(request), EventQuery)
        rows = request.db.read(list_events, request.caller, query, before, listing.PAGE + 1)
    except Invalid as error:
        request.error = error
    shown = [event for _, event in rows[: listing.PAGE]]
    return request.show(
        "events",
        events=shown,
        links=_links(request, shown),
        older=shown[-1].id if rows[listing.PAGE :] else None,
        actions={name: name.capitalize() for name in ACTIONS} | {"arq": "Accelerator request"},
    )


def _usage(request: PageRequest) -> Usage:
    query = _period(request) | {"by": request.choice("by", GROUPINGS, "project")}
    return request.db.read(sum_usage, request.caller, msgspec.convert(query, UsageQuery))


def _usage_filters(request: PageRequest) -> dict[str, str]:
    return {name: request.param(name) for name in ("by", "since", "until")}


def _period(request: PageRequest) -> dict[str, str | None]:
    """Read the URL's `since` and `until`. `until` includes the day or the month that it names."""
    now = datetime.now(UTC).replace(tzinfo=None)
    readers = {"since": times.moment, "until": times.end_of}
    return {
        name: read(text, name.capitalize(), now).isoformat()
        if (text := request.param(name))
        else None
        for name, read in readers.items()
    }


def _periods() -> dict[str, tuple[str, str]]:
    """Return the ready-made periods, each with its `since` and its `until`."""
    first = datetime.now(UTC).date().replace(day=1)
    last = first - timedelta(days=1)
    return {
        "Last 7 days": ("7d", ""),
        "Last 30 days": ("", ""),
        "This month": (str(first), ""),
        "Last month": (str(last.replace(day=1)), str(last)),
    }


def _links(request: PageRequest, shown: list[Event]) -> dict[str, tuple[str, str]]:
    """Map each subject that still has a page to that page's URL and the subject's name."""
    subjects = {event.subject for event in shown}
    links = {
        event.subject: (request.url("workloads", event.subject), f"Claim {event.subject[:8]}")
        for event in shown
        if event.action in OF_CLAIMS and as_uuid(event.subject)
    }
    links |= {
        event.subject: (request.url("loans", event.subject), f"Loan {event.subject[:8]}")
        for event in shown
        if event.action in OF_LOANS
    }
    for host in (
        request.conductor.fleet_cache.hosts() if shown and request.may(rules.DEVICES) else ()
    ):
        place = host.place
        name = place.full_name
        if name in subjects:
            links.setdefault(name, (request.host_url(place), name))
        for card in host.cards:
            if card.uuid in subjects:
                links[card.uuid] = (request.card_url(card), card.name)
    return links
