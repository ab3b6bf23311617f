"""The routes of our own API."""

from functools import cache

from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.route import AGENT, MIB, Route
from accelyard.api.v1 import (
    agents,
    clusters,
    doctor,
    faults,
    fleet,
    history,
    layouts,
    notifications,
    openapi,
    profiles,
    schemas,
    telemetry,
    versions,
    work,
)
from accelyard.api.v1.dry_run import Mode
from accelyard.api.v1.fleet import HostChoice, Quarantine
from accelyard.api.v1.layouts import as_code
from accelyard.api.v1.lists import Scope
from accelyard.api.v1.profiles import FleetCapacity, ProfilePage, ProfileView
from accelyard.api.v1.sharing import claims, loans, people_routes, queue, quotas, reservations, use
from accelyard.auth.gate import ENROL_RULE
from accelyard.conductor.claims.quotas import Allowance, QuotaView
from accelyard.conductor.fleet.capacity import Capacity
from accelyard.conductor.fleet.devices import Filter
from accelyard.conductor.health.listing import FaultQuery
from accelyard.conductor.layouts.listing import LayoutQuery, LayoutView
from accelyard.conductor.notify.history import NotificationQuery
from accelyard.conductor.notify.notifier import NewTest
from accelyard.conductor.reporting.card_report import CardReport
from accelyard.conductor.reporting.events import EventQuery
from accelyard.conductor.reporting.usage import Usage, UsageQuery
from accelyard.model.allocation.claims import ClaimView, NewClaim
from accelyard.model.allocation.profiles import NewProfile
from accelyard.model.allocation.queue_status import Wait
from accelyard.model.enforcement import Access
from accelyard.model.findings import DoctorRun
from accelyard.model.health.demo_faults import NewDemoFault
from accelyard.model.health.faults import Breaker, FaultView
from accelyard.model.protocol import Enrolment, Receipt, Report
from accelyard.model.quotas.changes import QuotaChange, QuotaChoice
from accelyard.model.work import Order, Poll, Progress, ProgressReply, Result


def describe(request: ApiRequest) -> Response:
    """Give this document."""
    request.query()
    return json_response(_document())


@cache
def _document() -> object:
    return openapi.document(ROUTES)


_DEVICES, _HOSTS = "accelyard:device:get_all", "accelyard:host:get_all"

# fmt: off
_TABLE = (
    Route("GET", "/openapi.json", describe, "accelyard:openapi:get",
          operation_id="routes_describe", gives=schemas.Anything),
    Route("GET", "/devices", fleet.devices, _DEVICES,
          operation_id="fleet_devices", query=Filter, gives=schemas.DevicePage),
    Route("GET", "/devices/{device}", fleet.device, _DEVICES,
          operation_id="fleet_device", gives=schemas.DeviceInFull),
    Route("GET", "/devices/{device}/report", fleet.report, "accelyard:fault:get_all",
          operation_id="fleet_device_report", gives=CardReport),
    Route("GET", "/devices/{device}/telemetry", telemetry.show, _DEVICES,
          operation_id="telemetry_show", query=schemas.Period, gives=schemas.DeviceSeries),
    Route("POST", "/devices/{device}/quarantine", fleet.quarantine_device, "cyborg:device:disable",
          operation_id="fleet_quarantine_device", query=Mode,
          takes=Quarantine, gives=schemas.Devices),
    Route("POST", "/devices/{device}/restore", fleet.restore_device, "cyborg:device:enable",
          operation_id="fleet_restore_device", query=Mode,
          takes=fleet.Restoration, gives=schemas.Devices),
    Route("POST", "/devices/{device}/program", work.program, "cyborg:deployable:program",
          operation_id="work_program", query=Mode,
          takes=work.Program, gives=schemas.Work, status=202),
    Route("POST", "/devices/{device}/clean", work.clean, "cyborg:device:clean",
          operation_id="work_clean", query=Mode,
          takes=work.Clean, gives=schemas.Cleanings, status=202),
    Route("POST", "/devices/{device}/reset", work.reset, "accelyard:device:reset",
          operation_id="work_reset", query=Mode, gives=schemas.Work, status=202),
    Route("POST", "/devices/{device}/check", work.check, "accelyard:device:check",
          operation_id="work_check", query=Mode, gives=schemas.Work, status=202),
    Route("GET", "/layouts", layouts.index, _DEVICES,
          operation_id="layouts_index", query=LayoutQuery, gives=layouts.LayoutPage),
    Route("GET", "/devices/{device}/layout", layouts.show, _DEVICES,
          operation_id="layouts_show", gives=LayoutView),
    Route("PUT", "/devices/{device}/layout", layouts.reshape, "accelyard:device:reshape",
          operation_id="layouts_reshape", query=Mode,
          takes=layouts.NewLayout, gives=layouts.LayoutChange, status=202),
    Route("POST", "/devices/{device}/layout/cancel", layouts.cancel, "accelyard:device:reshape",
          operation_id="layouts_cancel", query=Mode, gives=layouts.LayoutChange),
    Route("DELETE", "/devices/{device}/layout", layouts.forget, "accelyard:device:reshape",
          operation_id="layouts_forget", query=Mode, gives=layouts.LayoutChange),
    Route("PUT", "/devices/{device}/layout/on_demand", layouts.set_on_demand,
          "accelyard:device:reshape", operation_id="layouts_set_on_demand", query=Mode,
          takes=layouts.OnDemand, gives=layouts.LayoutChange),
    Route("GET", "/work/{uuid}", work.show, "accelyard:work:get_one",
          operation_id="work_show", gives=schemas.Work),
    Route("POST", "/images", work.begin_upload, "accelyard:image:create",
          operation_id="work_begin_upload", takes=work.NewImage, gives=schemas.Upload, status=201),
    Route("PUT", "/images/{uuid}/parts/{number}", work.upload_part, "accelyard:image:create",
          operation_id="work_upload_part", takes=bytes, status=204),
    Route("GET", "/hosts", fleet.hosts, _HOSTS,
          operation_id="fleet_hosts", query=fleet.HostFilter, gives=schemas.HostPage),
    Route("GET", "/hosts/{host}", fleet.host, _HOSTS,
          operation_id="fleet_host", query=HostChoice, gives=schemas.HostInFull),
    Route("POST", "/hosts/{host}/quarantine", fleet.quarantine_host, "accelyard:host:quarantine",
          operation_id="fleet_quarantine_host", query=Mode,
          takes=Quarantine, gives=schemas.Devices),
    Route("POST", "/hosts/{host}/restore", fleet.restore_host, "accelyard:host:quarantine",
          operation_id="fleet_restore_host", query=Mode,
          takes=fleet.HostRestoration, gives=schemas.Devices),
    Route("POST", "/hosts/{host}/drain", fleet.drain_host, "accelyard:host:drain",
          operation_id="fleet_drain_host", query=Mode,
          takes=fleet.NewDrain, gives=schemas.DrainingHost),
    Route("POST", "/hosts/{host}/labels", fleet.label_host, "accelyard:host:label",
          operation_id="fleet_label_host", query=Mode,
          takes=fleet.LabelChange, gives=schemas.LabelledHost),
    Route("GET", "/devices/{device}/errors", faults.error_counts, _DEVICES,
          operation_id="faults_error_counts", gives=faults.ErrorCounts),
    Route("GET", "/faults", faults.index, "accelyard:fault:get_all",
          operation_id="faults_index", query=FaultQuery, gives=faults.FaultPage),
    Route("POST", "/faults/{fault}/clear", faults.clear, "cyborg:device:enable",
          operation_id="faults_clear", query=Mode, gives=FaultView),
    Route("GET", "/fault_rules", faults.rules, "accelyard:fault:get_all",
          operation_id="faults_rules", gives=faults.RulePage),
    Route("GET", "/breaker", faults.show_breaker, "accelyard:fault:get_all",
          operation_id="faults_show_breaker", gives=Breaker),
    Route("POST", "/breaker/reset", faults.reset_breaker, "accelyard:breaker:reset",
          operation_id="faults_reset_breaker", query=Mode,
          takes=faults.BreakerReset, gives=Breaker),
    Route("POST", "/demo/faults", faults.simulate, "cyborg:device:disable",
          operation_id="faults_simulate", takes=NewDemoFault, gives=faults.BrokenCards),
    Route("GET", "/pools", clusters.pools, _DEVICES,
          operation_id="clusters_pools", gives=schemas.PoolPage),
    Route("GET", "/clusters", clusters.index, "accelyard:cluster:get_all",
          operation_id="clusters_index", gives=schemas.ClusterPage),
    Route("GET", "/profiles", profiles.index, "cyborg:device_profile:get_all",
          operation_id="profiles_index", gives=ProfilePage),
    Route("POST", "/profiles", profiles.create, "cyborg:device_profile:create",
          operation_id="profiles_create", query=Mode,
          takes=NewProfile, gives=ProfileView, status=201),
    Route("GET", "/profiles/{name}", profiles.show, "cyborg:device_profile:get_one",
          operation_id="profiles_show", gives=ProfileView),
    Route("DELETE", "/profiles/{name}", profiles.delete, "cyborg:device_profile:delete",
          operation_id="profiles_delete", query=Mode,
          status=204),
    Route("GET", "/capacity", profiles.fleet_capacity, "accelyard:capacity:get",
          operation_id="profiles_fleet_capacity", gives=FleetCapacity),
    Route("GET", "/capacity/{name}", profiles.profile_capacity, "accelyard:capacity:get",
          operation_id="profiles_profile_capacity", gives=Capacity),
    Route("GET", "/claims", claims.index, "accelyard:claim:get",
          operation_id="claims_index", query=claims.ClaimFilter, gives=schemas.ClaimPage),
    Route("POST", "/claims", claims.create, "accelyard:claim:create",
          operation_id="claims_create", takes=NewClaim, gives=ClaimView, status=201),
    Route("GET", "/claims/{claim}", claims.show, "accelyard:claim:get",
          operation_id="claims_show", gives=ClaimView),
    Route("POST", "/claims/{claim}/extend", claims.extend, "accelyard:claim:update",
          operation_id="claims_extend", query=Mode,
          takes=claims.Extension, gives=ClaimView),
    Route("POST", "/claims/{claim}/wait", queue.wait, "accelyard:claim:get",
          operation_id="claims_wait", takes=Wait, gives=ClaimView),
    Route("GET", "/queue", queue.index, "accelyard:claim:get",
          operation_id="queue_index", gives=queue.QueuePage),
    Route("DELETE", "/claims/{claim}", claims.release, "accelyard:claim:delete",
          operation_id="claims_release", query=Mode,
          gives=ClaimView),
    *as_code.ROUTES,
    *people_routes.ROUTES,
    *reservations.ROUTES,
    *loans.ROUTES,
    Route("GET", "/quotas", quotas.index, "accelyard:quota:get",
          operation_id="quotas_index", gives=quotas.QuotaPage),
    Route("POST", "/quotas", quotas.change, "accelyard:quota:update",
          operation_id="quotas_set", takes=QuotaChange, gives=QuotaView),
    Route("DELETE", "/quotas", quotas.delete, "accelyard:quota:update",
          operation_id="quotas_delete", query=QuotaChoice, gives=quotas.DeletedQuotas),
    Route("GET", "/allowance", quotas.allowance, "accelyard:quota:get",
          operation_id="quotas_allowance", query=quotas.AllowanceQuery, gives=Allowance),
    Route("GET", "/holds", history.holds, "accelyard:hold:get_all",
          operation_id="past_holds", query=Scope, gives=schemas.HoldPage),
    Route("GET", "/idle_claims", use.idle_claims, "accelyard:claim:get",
          operation_id="use_idle_claims", gives=use.IdleClaimPage),
    Route("GET", "/unclaimed_uses", use.unclaimed_uses, "accelyard:claim:get",
          operation_id="use_unclaimed_uses", gives=use.UnclaimedUsePage),
    Route("GET", "/usage", history.usage, "accelyard:usage:get",
          operation_id="past_usage", query=UsageQuery, gives=Usage),
    Route("GET", "/events", history.events, "accelyard:event:get_all",
          operation_id="past_events", query=EventQuery, gives=schemas.EventPage),
    Route("GET", "/doctor", doctor.check, "accelyard:doctor:get",
          operation_id="doctor_check", query=doctor.Which, gives=DoctorRun),
    Route("POST", "/doctor/fix", doctor.fix, "accelyard:doctor:fix",
          operation_id="doctor_fix", gives=DoctorRun),
    Route("GET", "/versions", versions.index, "accelyard:version:get_all",
          operation_id="versions_index", gives=versions.VersionPage),
    Route("GET", "/notifications", notifications.index, "accelyard:notification:get_all",
          operation_id="notifications_index", query=NotificationQuery,
          gives=notifications.NotificationPage),
    Route("POST", "/notifications/test", notifications.send_test, "accelyard:notification:send",
          operation_id="notifications_test", takes=NewTest, gives=notifications.TestResults),
    Route("POST", "/notifications/retry", notifications.retry, "accelyard:notification:send",
          operation_id="notifications_retry", query=Mode, gives=notifications.Retried),
    Route("POST", "/agent/enrolment", agents.enrol, ENROL_RULE,
          operation_id="agents_enrol", takes=Enrolment, status=204),
    Route("POST", "/agent/report", agents.report, AGENT, 8 * MIB,
          operation_id="agents_report", takes=Report, gives=Receipt),
    Route("GET", "/agent/access", agents.access, AGENT,
          operation_id="agents_access", gives=Access),
    Route("POST", "/agent/work", agents.poll, AGENT,
          operation_id="agents_poll", takes=Poll, gives=list[Order]),
    Route("POST", "/agent/work/{uuid}/progress", agents.progress, AGENT,
          operation_id="agents_progress", takes=Progress, gives=ProgressReply),
    Route("POST", "/agent/work/{uuid}/result", agents.result, AGENT,
          operation_id="agents_result", takes=Result, status=204),
    Route("GET", "/agent/work/{uuid}/image", agents.image, AGENT,
          operation_id="agents_image", gives=bytes),
)
# fmt: on
ROUTES = tuple(route._replace(path=f"/api/v1{route.path}") for route in _TABLE)
