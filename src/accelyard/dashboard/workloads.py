"""/ui/workloads: the servers, claims and pods that hold cards."""

from contextlib import suppress
from datetime import datetime
from operator import attrgetter

from msgspec.structs import replace
from starlette.responses import Response

from accelyard.conductor import catalogue, claims, past
from accelyard.conductor.clusters import CardSummary
from accelyard.dashboard import listing, rules, telemetry
from accelyard.dashboard.listing import Orders
from accelyard.dashboard.rendering import KINDS
from accelyard.dashboard.visit import Visit
from accelyard.model.claims import ClaimView
from accelyard.model.clusters import Share
from accelyard.model.errors import NotFound, quoted
from accelyard.model.names import as_uuid
from accelyard.model.readings import Readings
from accelyard.model.roster import HostLine, WorkloadLine

CHARTED_CARDS = 4
MAX_CARDS = 64
ORDERS: Orders[WorkloadLine] = {
    "host": None,
    "name": lambda one: one.holder.name or one.holder.uuid,
    **{name: attrgetter(f"holder.{name}") for name in ("kind", "project", "since")},
    "cards": attrgetter("size"),
}


def index(visit: Visit) -> Response:
    fleet = visit.conductor.roster.hosts()
    found = _seen(visit, listing.on_platform(visit, fleet))
    for word in listing.words(visit):
        found = [one for one in found if word in one.text]
    if kind := visit.choice("kind", KINDS):
        found = [one for one in found if one.holder.kind == kind]
    if project := visit.asked("project"):
        found = [one for one in found if one.holder.project == project]
    hardware = visit.may(rules.DEVICES)
    orders = {**ORDERS, "utilisation": attrgetter("utilization")} if hardware else ORDERS
    platforms = listing.options(fleet)["platform"] if hardware else {}
    page = listing.page_of(visit, found, orders)
    return visit.show("workloads", page=page, options={"platform": platforms, "kind": KINDS})


def show(visit: Visit) -> Response:
    name = visit.path["uuid"].strip()
    claim = _claim(visit, name)
    uuid = claim.uuid if claim else as_uuid(name) or name
    fleet = visit.conductor.roster.hosts()
    lines = [one for one in _seen(visit, fleet) if one.holder.uuid == uuid]
    holds = visit.db.read(past.of_holder, visit.caller, uuid)
    if not (lines or holds or claim):
        raise NotFound(f"No server, claim or pod {quoted(name)} has held a card, that you may see.")
    line = _merged(lines) if lines else None
    stale = next((h for h in fleet if line and h.since and h.place == line.place), None)
    hardware = _hardware(visit, line) if line and visit.may(rules.DEVICES) else {}
    facts = {"line": line, "claim": claim, "holds": holds, "since": stale and stale.since}
    return visit.show("workload", uuid=uuid, **facts, **hardware)


def _merged(lines: list[WorkloadLine]) -> WorkloadLine:
    """A server may have Nova's cards beside ours, or be moving between hosts."""
    sizes = [one.size for one in lines if one.size is not None]
    return replace(
        min(lines, key=lambda one: one.place.platform),
        cards=tuple(card for one in lines for card in one.cards),
        size=sum(sizes) if len(sizes) == len(lines) else None,
    )


def _seen(visit: Visit, hosts: list[HostLine]) -> list[WorkloadLine]:
    found, scope = [one for host in hosts for one in host.workloads], visit.caller.scope
    return found if scope is None else [one for one in found if one.holder.project_id == scope]


def _claim(visit: Visit, name: str) -> ClaimView | None:
    with suppress(NotFound):
        return visit.db.read(claims.show, visit.caller, name) if visit.may(rules.CLAIMS) else None
    return None


def _hardware(visit: Visit, line: WorkloadLine) -> dict[str, object]:
    """Where an exporter measures containers, theirs are charted in place of the whole card's."""
    cards = [card for card in line.cards if card.place == line.place and not card.pooled][
        :MAX_CARDS
    ]
    shares: list[Share] = []
    for card in cards if line.place.cluster else ():
        found = visit.db.read(catalogue.find, visit.caller, card.uuid)
        held = found.use.holds if isinstance(found, CardSummary) else []
        shares += (one.share for one in held if one.share.holder == line.holder.uuid)
    pods, charted = {(share.namespace, share.pod) for share in shares}, cards[:CHARTED_CARDS]
    asked = telemetry.ask(visit, line.place.platform, [card.uuid for card in charted])
    if not charted:
        asked = asked._replace(why_not="A device plugin does not say which cards a pod has.")
    series: dict[str, list[tuple[datetime, Readings]]] = {}
    for card in charted if asked.timelines else ():
        timeline, name = asked.timelines[card.uuid], card.local_id[:16]
        own = {
            f"{one.container or one.pod} on {name}": points
            for one, points in timeline.workloads.items()
            if (one.namespace, one.pod) in pods
        }
        series |= own or {f"Card {name}": timeline.card}
    return {"shares": shares, "asked": asked, "charts": telemetry.draw(asked.span, series)}
