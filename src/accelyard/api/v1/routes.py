"""The routes of our own API."""

from functools import cache

from starlette.responses import Response

from accelyard.api.call import Call, json_response
from accelyard.api.route import AGENT, MIB, Route
from accelyard.api.v1 import (
    agents,
    claims,
    clusters,
    doctor,
    fleet,
    openapi,
    past,
    profiles,
    shapes,
    telemetry,
    work,
)
from accelyard.api.v1.fleet import HostChoice, Quarantine
from accelyard.api.v1.lists import Scope
from accelyard.api.v1.profiles import FleetCapacity, ProfileView
from accelyard.auth.gate import ENROL_RULE
from accelyard.conductor.capacity import Capacity
from accelyard.conductor.catalogue import Filter
from accelyard.conductor.past import Event, EventQuery, Hold, Usage, UsageQuery
from accelyard.model.claims import ClaimView, NewClaim
from accelyard.model.findings import Checkup
from accelyard.model.profiles import NewProfile
from accelyard.model.protocol import Enrolment, Receipt, Report
from accelyard.model.work import Order, Permit, Poll, Progress, Result


def describe(call: Call) -> Response:
    """Give this document."""
    call.query()
    return json_response(_document())


@cache
def _document() -> object:
    return openapi.document(ROUTES)


_DEVICES, _HOSTS = "accelyard:device:get_all", "accelyard:host:get_all"

# fmt: off
_TABLE = (
    Route("GET", "/openapi.json", describe, "accelyard:openapi:get", gives=shapes.Anything),
    Route("GET", "/devices", fleet.devices, _DEVICES,
          query=Filter, gives=shapes.Device, lists="devices"),
    Route("GET", "/devices/{device}", fleet.device, _DEVICES, gives=shapes.DeviceInFull),
    Route("GET", "/devices/{device}/telemetry", telemetry.show, _DEVICES,
          query=shapes.Period, gives=shapes.Anything),
    Route("POST", "/devices/{device}/quarantine", fleet.quarantine_device, "cyborg:device:disable",
          takes=Quarantine, gives=shapes.Devices),
    Route("POST", "/devices/{device}/restore", fleet.restore_device, "cyborg:device:enable",
          takes=fleet.Restoration, gives=shapes.Devices),
    Route("POST", "/devices/{device}/program", work.program, "cyborg:deployable:program",
          takes=work.Program, gives=shapes.Work, status=202),
    Route("POST", "/devices/{device}/clean", work.clean, "cyborg:device:clean",
          takes=work.Clean, gives=shapes.Cleanings, status=202),
    Route("GET", "/work/{uuid}", work.show, "accelyard:work:get_one", gives=shapes.Work),
    Route("POST", "/images", work.begin_upload, "accelyard:image:create",
          takes=work.NewImage, gives=shapes.Upload, status=201),
    Route("PUT", "/images/{uuid}/parts/{number}", work.upload_part, "accelyard:image:create",
          takes=bytes, status=204),
    Route("GET", "/hosts", fleet.hosts, _HOSTS, gives=shapes.Host, lists="hosts"),
    Route("GET", "/hosts/{host}", fleet.host, _HOSTS, query=HostChoice, gives=shapes.HostInFull),
    Route("POST", "/hosts/{host}/quarantine", fleet.quarantine_host, "accelyard:host:quarantine",
          takes=Quarantine, gives=shapes.Devices),
    Route("POST", "/hosts/{host}/restore", fleet.restore_host, "accelyard:host:quarantine",
          gives=shapes.Devices),
    Route("GET", "/pools", clusters.pools, _DEVICES, gives=shapes.Pool, lists="pools"),
    Route("GET", "/clusters", clusters.index, "accelyard:cluster:get_all",
          gives=shapes.Cluster, lists="clusters"),
    Route("GET", "/profiles", profiles.index, "cyborg:device_profile:get_all",
          gives=ProfileView, lists="profiles"),
    Route("POST", "/profiles", profiles.create, "cyborg:device_profile:create",
          takes=NewProfile, gives=ProfileView, status=201),
    Route("GET", "/profiles/{name}", profiles.show, "cyborg:device_profile:get_one",
          gives=ProfileView),
    Route("DELETE", "/profiles/{name}", profiles.delete, "cyborg:device_profile:delete",
          status=204),
    Route("GET", "/capacity", profiles.fleet_capacity, "accelyard:capacity:get",
          gives=FleetCapacity),
    Route("GET", "/capacity/{name}", profiles.profile_capacity, "accelyard:capacity:get",
          gives=Capacity),
    Route("GET", "/claims", claims.index, "accelyard:claim:get",
          query=Scope, gives=ClaimView, lists="claims"),
    Route("POST", "/claims", claims.create, "accelyard:claim:create",
          takes=NewClaim, gives=ClaimView, status=201),
    Route("GET", "/claims/{claim}", claims.show, "accelyard:claim:get", gives=ClaimView),
    Route("POST", "/claims/{claim}/extend", claims.extend, "accelyard:claim:update",
          takes=claims.Extension, gives=ClaimView),
    Route("DELETE", "/claims/{claim}", claims.release, "accelyard:claim:delete", gives=ClaimView),
    Route("GET", "/holds", past.holds, "accelyard:hold:get_all",
          query=Scope, gives=Hold, lists="holds"),
    Route("GET", "/usage", past.usage, "accelyard:usage:get", query=UsageQuery, gives=Usage),
    Route("GET", "/events", past.events, "accelyard:event:get_all",
          query=EventQuery, gives=Event, lists="events"),
    Route("GET", "/doctor", doctor.check, "accelyard:doctor:get",
          query=doctor.Which, gives=Checkup),
    Route("POST", "/doctor/fix", doctor.fix, "accelyard:doctor:fix", gives=Checkup),
    Route("POST", "/agent/enrolment", agents.enrol, ENROL_RULE, takes=Enrolment, status=204),
    Route("POST", "/agent/report", agents.report, AGENT, 8 * MIB, takes=Report, gives=Receipt),
    Route("POST", "/agent/work", agents.poll, AGENT, takes=Poll, gives=list[Order]),
    Route("POST", "/agent/work/{uuid}/progress", agents.progress, AGENT,
          takes=Progress, gives=Permit),
    Route("POST", "/agent/work/{uuid}/result", agents.result, AGENT, takes=Result, status=204),
    Route("GET", "/agent/work/{uuid}/image", agents.image, AGENT, gives=bytes),
)
# fmt: on
ROUTES = tuple(route._replace(path=f"/api/v1{route.path}") for route in _TABLE)
