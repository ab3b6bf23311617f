"""/api/v1/devices and /api/v1/hosts"""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict
from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v1 import answers, schemas
from accelyard.api.v1.dry_run import writes
from accelyard.api.v1.lists import paginate, window
from accelyard.conductor.fleet import devices as fleet_devices
from accelyard.conductor.fleet import topology
from accelyard.conductor.fleet.cards import places_of_device
from accelyard.conductor.fleet.devices import Filter
from accelyard.conductor.inventory import drains
from accelyard.conductor.inventory.quarantine import Outcome
from accelyard.conductor.reporting import card_report
from accelyard.conductor.reporting.events import events_of_device, events_of_host
from accelyard.conductor.reporting.holds import holds_of_device
from accelyard.model.inventory.device_state import Platform
from accelyard.model.times import utc


class Quarantine(Struct, forbid_unknown_fields=True):
    reason: str


class Restoration(Struct, forbid_unknown_fields=True):
    forget_health: bool = False
    # The kinds of the conditions to lift; or their ids, to lift them only if they are unchanged.
    conditions: Annotated[list[str], Meta(min_length=1, max_length=16)] | None = None


class HostRestoration(Struct, forbid_unknown_fields=True):
    # "quarantined", "draining" or both. Needed only if the host is both.
    conditions: Annotated[list[str], Meta(min_length=1, max_length=2)] | None = None


class NewDrain(Struct, forbid_unknown_fields=True):
    """What is left out stays as it is, if the host is draining already."""

    reason: str | None = None
    # A time, a duration from now, or "never".
    by: str | None = None


class LabelChange(Struct, forbid_unknown_fields=True):
    set: dict[str, str] = {}
    remove: list[str] = []


class HostFilter(Struct):
    selector: str | None = None


class HostChoice(Struct):
    # Needed only if several platforms or clusters have a host of that name.
    platform: Platform | None = None
    cluster: str | None = None


def devices(request: ApiRequest) -> Response:
    """List the devices of all platforms."""
    after, limit = window(request, Filter)
    rows = request.db.read(
        fleet_devices.page, request.caller, request.params(Filter), after, limit + 1
    )
    note = request.db.read(fleet_devices.note, placement=request.conductor.has_placement)
    views, next_url = paginate(request, rows, limit)
    return json_response(
        schemas.DevicePage(devices=list(map(answers.device, views)), next=next_url, note=note)
    )


def device(request: ApiRequest) -> Response:
    """Show a device, with its card's places, holds and events, and what is wrong with its host."""
    request.query()
    view = request.db.read(fleet_devices.find, request.caller, request.path["device"])
    holds = request.db.read(holds_of_device, request.caller, view)
    events = request.db.read(events_of_device, request.caller, view)
    facts = request.db.read(fleet_devices.host_at, view.place)
    return json_response(
        schemas.DeviceInFull(
            **asdict(answers.device(view)),
            host_problems=facts.problems,
            last_report=utc(facts.last_report),
            places=request.db.read(places_of_device, view.uuid),
            holds=holds,
            events=events,
        )
    )


def report(request: ApiRequest) -> Response:
    """Give what a vendor asks for when a card is returned. The card may have left the fleet."""
    request.query()
    return json_response(request.db.read(card_report.report, request.path["device"]))


def hosts(request: ApiRequest) -> Response:
    """List the hosts of all platforms."""
    (after, limit), wanted = window(request, HostFilter), request.params(HostFilter)
    rows = request.db.read(fleet_devices.host_page, after, limit + 1, wanted.selector)
    listed, next_url = paginate(request, rows, limit)
    return json_response(schemas.HostPage(hosts=list(map(answers.host, listed)), next=next_url))


def host(request: ApiRequest) -> Response:
    """Show a host, with its devices and its latest events."""
    choice = request.params(HostChoice)
    facts = request.db.read(
        fleet_devices.find_host, request.path["host"], choice.platform, choice.cluster
    )
    views = request.db.read(fleet_devices.on_host, request.caller, facts.place)
    events = request.db.read(events_of_host, request.caller, facts.place)
    return json_response(
        schemas.HostInFull(
            **asdict(answers.host(facts)),
            left=request.db.read(drains.left_on, request.caller, facts.place.name)
            if facts.drain
            else None,
            topology=request.db.read(topology.of_host, facts.place),
            devices=list(map(answers.device, views)),
            events=events,
        )
    )


def quarantine_device(request: ApiRequest) -> Response:
    """Take a device out of service at once. Its holders keep it, and are listed."""
    reason = request.json(Quarantine).reason
    return _answer(
        writes(request).devices.quarantine(request.caller, request.path["device"], reason)
    )


def restore_device(request: ApiRequest) -> Response:
    """Put a device back in service. Its `state` says whether anything else still withholds it."""
    body = request.json(Restoration) if request.body.strip() else Restoration()
    outcome = writes(request).devices.restore(
        request.caller,
        request.path["device"],
        conditions=body.conditions,
        forget_health=body.forget_health,
    )
    return _answer(outcome)


def quarantine_host(request: ApiRequest) -> Response:
    """Take all of a host's devices out of service at once. Holders keep theirs, and are listed."""
    reason = request.json(Quarantine).reason
    return _answer(writes(request).hosts.quarantine(request.caller, request.path["host"], reason))


def restore_host(request: ApiRequest) -> Response:
    """Lift a host's quarantine, or end its drain. Its devices' own quarantines stay."""
    body = request.json(HostRestoration) if request.body.strip() else HostRestoration()
    name = request.path["host"]
    return _answer(writes(request).hosts.restore(request.caller, name, conditions=body.conditions))


def drain_host(request: ApiRequest) -> Response:
    """Keep new holders off a host, and ask the present ones to leave. Nobody's work is ended."""
    body = request.json(NewDrain) if request.body.strip() else NewDrain()
    facts, left, changed = writes(request).hosts.drain(
        request.caller, request.path["host"], reason=body.reason, by=body.by
    )
    return json_response(
        schemas.DrainingHost(**asdict(answers.host(facts)), changed=changed, left=left)
    )


def label_host(request: ApiRequest) -> Response:
    """Set and remove labels of a host. Its other labels stay."""
    body = request.json(LabelChange)
    facts, changed = writes(request).hosts.label(
        request.caller, request.path["host"], to_set=body.set, to_remove=body.remove
    )
    return json_response(schemas.LabelledHost(**asdict(answers.host(facts)), changed=changed))


def _answer(outcome: Outcome) -> Response:
    affected = list(map(answers.device, outcome.devices))
    return json_response(schemas.Devices(devices=affected, changed=outcome.changed))
