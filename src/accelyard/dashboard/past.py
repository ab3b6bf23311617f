"""/ui/usage and /ui/events"""

import io
from operator import attrgetter

import msgspec
from msgspec.structs import astuple
from starlette.responses import Response

from accelyard.conductor import past
from accelyard.conductor.past import Event, EventQuery, Usage, UsageQuery, UsageRow
from accelyard.dashboard import listing, rules
from accelyard.dashboard.listing import Orders
from accelyard.dashboard.visit import Visit
from accelyard.model.spreadsheets import write_csv

CHARTED = 10
GROUPINGS = {"project": "Project", "model": "Model", "host": "Host"}
ACTIONS = ("arq", "claim", "device", "host", "program", "clean", "profile", "doctor", "token")
_ORDERS: Orders[UsageRow] = {name: attrgetter(name) for name in UsageRow.__struct_fields__}


def usage(visit: Visit) -> Response:
    found = _usage(visit)
    return visit.show(
        "usage",
        usage=found,
        hours=sum(row.hours for row in found.usage),
        unweighted=any(row.unweighted_hours for row in found.usage),
        charted=[row for row in found.usage[:CHARTED] if row.hours],
        page=listing.page_of(visit, found.usage, _ORDERS, first="-hours"),
        groupings=GROUPINGS,
    )


def usage_csv(visit: Visit) -> Response:
    found, text = _usage(visit), io.StringIO()
    header = (found.by, *UsageRow.__struct_fields__[1:])
    write_csv(text, [header, *map(astuple, found.usage)])
    headers = {"Content-Disposition": f'attachment; filename="usage-by-{found.by}.csv"'}
    return Response(text.getvalue(), 200, headers, "text/csv")


def events(visit: Visit) -> Response:
    query = EventQuery(**{name: visit.asked(name) or None for name in EventQuery.__struct_fields__})
    before = visit.number("before", 0)
    found = visit.db.read(past.events, visit.caller, query, before, listing.PAGE + 1)
    shown = [event for _, event in found[: listing.PAGE]]
    return visit.show(
        "events",
        events=shown,
        links=_links(visit, shown),
        older=shown[-1].id if found[listing.PAGE :] else None,
        actions={name: name.capitalize() for name in ACTIONS} | {"arq": "Accelerator request"},
    )


def _usage(visit: Visit) -> Usage:
    period = {name: visit.asked(name) or None for name in ("since", "until")}
    query = msgspec.convert(period | {"by": visit.choice("by", GROUPINGS, "project")}, UsageQuery)
    return visit.db.read(past.usage, visit.caller, query)


def _links(visit: Visit, shown: list[Event]) -> dict[str, tuple[str, str]]:
    """Subject -> its page and its name, for those that still have one."""
    subjects = {event.subject for event in shown}
    links = {
        event.subject: (visit.url("workloads", event.subject), f"claim {event.subject[:8]}")
        for event in shown
        if event.action.startswith("claim.")
    }
    for host in visit.conductor.roster.hosts() if shown and visit.may(rules.DEVICES) else ():
        place = host.place
        name = f"{place.cluster}/{place.name}" if place.cluster else place.name
        if name in subjects:
            links.setdefault(name, (visit.host_url(place), name))
        for card in host.cards:
            if card.uuid in subjects:
                links[card.uuid] = (visit.card_url(card), f"{place.name}:{card.local_id}")
    return links
