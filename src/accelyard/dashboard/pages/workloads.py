"""/ui/workloads: the VMs, claims and pods that hold cards."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from operator import attrgetter

from msgspec.structs import replace
from starlette.responses import RedirectResponse, Response

from accelyard.conductor.allocation import profiles
from accelyard.conductor.claims import lifecycle as claim_lifecycle
from accelyard.conductor.fleet import devices, holders
from accelyard.conductor.reporting.holds import holds_of_holder
from accelyard.dashboard import listing, rules
from accelyard.dashboard.listing import Orders
from accelyard.dashboard.pages import telemetry
from accelyard.dashboard.request import PageRequest
from accelyard.model.allocation import claim_forms
from accelyard.model.allocation.claims import ClaimState, ClaimView
from accelyard.model.errors import NotFound, quoted
from accelyard.model.fleet import KINDS, HostView, WorkloadView
from accelyard.model.kubernetes.clusters import Share
from accelyard.model.names import as_uuid
from accelyard.model.readings import Readings
from accelyard.model.times import utc

CHARTED_CARDS = 4
MAX_CARDS = 64
NEW = timedelta(minutes=10)
ORDERS: Orders[WorkloadView] = {
    "host": None,
    "name": lambda workload: (
        workload.holder.name or f"{KINDS[workload.holder.kind]} {workload.holder.uuid}"
    ),
    **{name: attrgetter(f"holder.{name}") for name in ("kind", "project", "since")},
    "cards": attrgetter("size"),
}


def index(request: PageRequest) -> Response:
    fleet = request.conductor.fleet_cache.hosts()
    workloads = _visible(request, listing.on_platform(request, fleet))
    hardware = request.may(rules.DEVICES)
    for word in listing.words(request):
        by_profile = request.db.read(holders.using_profile, word)
        by_card = hardware and len(word) >= listing.MIN_ID
        workloads = [
            workload
            for workload in workloads
            if word in workload.text
            or workload.holder.uuid in by_profile
            or (by_card and any(word in card.text for card in workload.cards))
        ]
    if kind := request.choice("kind", KINDS):
        workloads = [workload for workload in workloads if workload.holder.kind == kind]
    if project := request.param("project"):
        workloads = [workload for workload in workloads if workload.holder.project == project]
    every_expiry = (
        request.db.read(holders.expiries) if "expires" in request.param("sort").lower() else {}
    )
    orders = {**ORDERS, "expires": lambda workload: every_expiry.get(workload.holder.uuid)}
    if hardware:
        orders["utilisation"] = attrgetter("utilization")
    platforms = listing.options(fleet)["platform"] if hardware else {}
    page = listing.page_of(request, workloads, orders)
    uuids = [workload.holder.uuid for workload in page.rows]
    return request.show(
        "workloads",
        page=page,
        profiles=request.db.read(holders.profile_names, uuids),
        expiries=request.db.read(holders.expiries, uuids),
        options={"platform": platforms, "kind": KINDS},
    )


def show(request: PageRequest) -> Response:
    name = request.path["uuid"].strip()
    claim = _claim(request, name)
    uuid = claim.uuid if claim else as_uuid(name) or name
    fleet = request.conductor.fleet_cache.hosts()
    parts = [part for part in _visible(request, fleet) if part.holder.uuid == uuid]
    holds = request.db.read(holds_of_holder, request.caller, uuid)
    if not (parts or holds or claim):
        raise NotFound(f"No VM, claim or pod {quoted(name)} that you may see has held a card.")
    if holds and holds[0].kind == "loan":
        return RedirectResponse(request.url("loans", holds[0].uuid), 303)
    workload = _merged(parts) if parts else None
    host = next((host for host in fleet if workload and host.place == workload.place), None)
    hardware = _hardware(request, workload) if workload and request.may(rules.DEVICES) else {}
    facts = {"workload": workload, "claim": claim, "holds": holds, "since": host and host.since}
    profile = claim.profile if claim else request.db.read(holders.profile_names, [uuid]).get(uuid)
    exists = bool(profile and _is_still_there(request, profile, claim))
    about = {"profile": profile, "profile_exists": exists, "usage": _how_to_use(claim)}
    return request.show(
        "workload", uuid=uuid, drain=host and host.drain, **about, **facts, **hardware
    )


def _how_to_use(claim: ClaimView | None) -> dict[str, object] | None:
    if not claim or claim.state != ClaimState.ACTIVE:
        return None
    return {
        "shell": claim_forms.shell(claim),
        "xml": claim_forms.libvirt(claim),
        "notes": claim_forms.notes(claim),
    }


def _is_still_there(request: PageRequest, profile_name: str, claim: ClaimView | None) -> bool:
    """Tell whether a workload's profile still exists.

    A profile of the same name that was made after the claim is another profile.
    """
    try:
        made_at = utc(request.db.read(profiles.find, profile_name).created_at)
    except NotFound:
        return False
    return not (claim and claim.created_at and made_at and made_at > claim.created_at)


def _merged(parts: list[WorkloadView]) -> WorkloadView:
    """Merge one holder's workloads. A VM may have Nova's cards too, or be on two hosts."""
    sizes = [part.size for part in parts if part.size is not None]
    return replace(
        min(parts, key=lambda part: part.place.platform),
        cards=tuple(card for part in parts for card in part.cards),
        size=sum(sizes) if len(sizes) == len(parts) else None,
    )


def _visible(request: PageRequest, hosts: list[HostView]) -> list[WorkloadView]:
    workloads = [workload for host in hosts for workload in host.workloads]
    if (scope := request.caller.scope) is None:
        return workloads
    return [workload for workload in workloads if workload.holder.project_id == scope]


def _claim(request: PageRequest, name: str) -> ClaimView | None:
    if request.may(rules.CLAIMS):
        with suppress(NotFound):
            return request.db.read(claim_lifecycle.show, request.caller, name)
    return None


def _hardware(request: PageRequest, workload: WorkloadView) -> dict[str, object]:
    """Return a workload's shares and charts.

    Where an exporter measures containers, their readings are charted in place of the whole card's.
    """
    on_host = [card for card in workload.cards if card.place == workload.place and not card.pooled]
    cards = on_host[:MAX_CARDS]
    shares: list[Share] = []
    for card in cards if workload.place.cluster else ():
        on_card = request.db.read(devices.find, request.caller, card.uuid).holders
        shares += (
            hold.share for hold in on_card if hold.share and hold.uuid == workload.holder.uuid
        )
    pods, charted = {(share.namespace, share.pod) for share in shares}, cards[:CHARTED_CARDS]
    fetched = telemetry.fetch(request, workload.place, [card.uuid for card in charted])
    if not charted:
        fetched = fetched._replace(why_not="A device plugin does not say which cards a pod has.")
    elif (
        not fetched.why_not and datetime.now(UTC) - workload.holder.since.replace(tzinfo=UTC) < NEW
    ):
        fetched = fetched._replace(
            why_not="It has only just begun, and has no readings of its own yet."
        )
    series: dict[str, list[tuple[datetime, Readings]]] = {}
    for card in charted if fetched.timelines else ():
        timeline, name = fetched.timelines[card.uuid], card.local_id[:16]
        own = {
            f"{holder.container or holder.pod} on {name}": points
            for holder, points in timeline.workloads.items()
            if (holder.namespace, holder.pod) in pods
        }
        began = min(
            holding.since for holding in card.holdings if holding.uuid == workload.holder.uuid
        )
        for label, points in (own or {f"Card {name}": timeline.card}).items():
            series[label] = telemetry.after(began, points)
    return {"shares": shares, "fetched": fetched, "charts": telemetry.draw(fetched.span, series)}
