"""The conductor as front ends see it.

A front end may read with `Conductor.db`. It writes only through the methods here and those of
`profiles`, `devices`, `hosts` and `uploads`, which open the transaction and wake the jobs.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta

from accelyard.conductor.allocation import arqs, binding
from accelyard.conductor.allocation.handle_selection import BindFailed
from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.as_code.writes import FileWrites
from accelyard.conductor.claims import for_programs, owners, programs
from accelyard.conductor.claims import lifecycle as claim_lifecycle
from accelyard.conductor.claims.allocations import ClaimAllocations
from accelyard.conductor.claims.create import ClaimCreator
from accelyard.conductor.cyborg import agent_work
from accelyard.conductor.doctor import Doctor
from accelyard.conductor.fleet.cache import FleetCache
from accelyard.conductor.health import review
from accelyard.conductor.inventory import digests, enrolment, reports
from accelyard.conductor.inventory.liveness import Liveness
from accelyard.conductor.inventory.readings import AgentReadings
from accelyard.conductor.kubernetes_sync import cluster_sync
from accelyard.conductor.layouts.writes import LayoutWrites
from accelyard.conductor.loans.service import Loans
from accelyard.conductor.notify.notifier import Notifier
from accelyard.conductor.openstack_sync import nova_devices, nova_events
from accelyard.conductor.people.writes import UserWrites
from accelyard.conductor.periodic import JobName, PeriodicJobs
from accelyard.conductor.queue.service import Queue
from accelyard.conductor.reporting.bind_times import BindTimes
from accelyard.conductor.reporting.device_series import DeviceSeries
from accelyard.conductor.reservations.claims import InTheWay
from accelyard.conductor.reservations.lifecycle import Rules as ReservationRules
from accelyard.conductor.reservations.service import Reservations
from accelyard.conductor.work import lifecycle as work_lifecycle
from accelyard.conductor.work import operator_actions
from accelyard.conductor.work.images import Images, project_of
from accelyard.conductor.writes import (
    DeviceWrites,
    DryRunWrites,
    HealthWrites,
    HostWrites,
    ProfileWrites,
    QuotaWrites,
    UploadWrites,
)
from accelyard.model.allocation.arqs import Arq
from accelyard.model.allocation.claims import ClaimView, NewClaim
from accelyard.model.allocation.profiles import BitstreamRequest
from accelyard.model.caller import Caller
from accelyard.model.cyborg.agents import CyborgOrder
from accelyard.model.errors import AccelyardError, Unavailable
from accelyard.model.findings import DoctorRun
from accelyard.model.health.faults import HealthPolicy
from accelyard.model.inventory.records import AgentHost, Host
from accelyard.model.protocol import Inventory, Receipt, Report
from accelyard.model.work import MAX_ATTEMPTS, Progress, ProgressReply, Result, Source, Work
from accelyard.notifiers.receiver import Receiver
from accelyard.openstack.nova import Nova
from accelyard.openstack.placement import Placement
from accelyard.store import deployables, hosts
from accelyard.store.database import Damaged, Database


class Conductor:
    """Opens the transaction of each use case, and wakes the jobs that must follow it."""

    def __init__(
        self,
        db: Database,
        placement: Placement | None,
        nova: Nova | None,
        images: Images,
        clusters: Sequence[cluster_sync.Source],
        *,
        health: HealthPolicy,
        bind_deadline: float,
        stuck_timeout: float,
        host_grace_period: float,
        reservation_lapse: timedelta,
        bind_times: BindTimes,
        lease_owner: str,
        cyborg_agents: bool = False,
        receivers: Sequence[Receiver] = (),
    ) -> None:
        self.db = db
        self.images = images
        timeout = timedelta(seconds=bind_deadline)
        self.rules = BindRules(
            tell_nova=bool(nova),
            verify_owner=bool(placement),
            timeout=timeout,
            cyborg_agents=cyborg_agents,
        )
        self.notifier = Notifier(db, receivers)
        self.readings = AgentReadings(db)
        self.liveness = Liveness(db, host_grace_period)
        self._placement = placement
        self._nova = nova
        self.has_placement = placement is not None
        self.fleet_cache = FleetCache(db, self.has_placement)
        self.claim_allocations = ClaimAllocations(db, placement)
        self._claim_creator = ClaimCreator(
            db, self.fleet_cache, placement, self.claim_allocations, images, self.rules
        )
        self.doctor = Doctor(
            db, placement, nova, self.claim_allocations, timedelta(seconds=stuck_timeout)
        )
        self.bind_times = bind_times
        self.device_series = DeviceSeries(
            db, {source.cluster.name: source.telemetry for source in clusters}
        )
        # Whoever builds the server adds the jobs.
        self.periodic_jobs = PeriodicJobs(db, lease_owner)
        self.queue = self._claim_creator.turns = Queue(
            db,
            self.fleet_cache,
            self._claim_creator,
            self.claim_allocations,
            self.periodic_jobs,
            placement=self.has_placement,
        )
        self.loans = Loans(
            db,
            self._claim_creator,
            self.claim_allocations,
            self.periodic_jobs,
            self._after_work,
            placement=self.has_placement,
        )
        self.profiles = ProfileWrites(db)
        self.quotas = QuotaWrites(db)
        self.uploads = UploadWrites(db)
        self.hosts = HostWrites(db, self.periodic_jobs)
        self.layouts = LayoutWrites(db, self.periodic_jobs)
        self.files = FileWrites(db, self.periodic_jobs)
        self.devices = DeviceWrites(db, self.periodic_jobs)
        self.users = UserWrites(db, self.periodic_jobs)
        self.reservations = Reservations(
            db, self.periodic_jobs, ReservationRules(self.has_placement, reservation_lapse)
        )
        self.dry_run = DryRunWrites(db, self.periodic_jobs, health)
        self.health = HealthWrites(db, self.periodic_jobs, health)
        with suppress(Damaged):  # The doctor must still be able to say so.
            review.follow_rules(db, health.rules)
        if placement is None:
            db.write(deployables.take_back_from_nova)
            db.write(nova_devices.forget_all)

    def create_arqs(self, caller: Caller, profile_name: str) -> list[Arq]:
        """Create an unbound ARQ for each accelerator of a profile."""
        return self.db.write(arqs.create, caller, profile_name)

    def delete_arqs(self, caller: Caller, uuids: list[str]) -> list[str]:
        """Delete those of the ARQs that exist, and return the UUIDs of the others."""
        return self.db.write(arqs.delete, caller, uuids)

    def delete_arqs_of_instance(self, caller: Caller, instance_uuid: str) -> None:
        """Delete all of an instance's ARQs."""
        self.db.write(arqs.delete_of_instance, caller, instance_uuid)

    def patch_arqs(
        self,
        caller: Caller,
        patch: binding.Patch,
        sources: Mapping[BitstreamRequest, Source] | None = None,
    ) -> None:
        """Bind or unbind ARQs.

        Raises NeedsImages, having changed nothing, if `patch_with_images` must be called instead.
        """
        try:
            with self._timing("arq") if any(patch.values()) else nullcontext():
                publish = self.db.write(
                    binding.apply_patch, caller, patch, self.rules, sources or {}
                )
        except BindFailed as error:
            self._fail_bind(caller, patch, error)
            raise
        # Nova reads the ARQs only once, so it must not be told of them before the commit.
        self.periodic_jobs.wake(JobName.NOVA)
        if caller.is_admin:
            self.periodic_jobs.wake(JobName.OWNERS)
        if publish:
            self.periodic_jobs.wake(JobName.PLACEMENT)

    def patch_with_images(
        self, caller: Caller, token: str, patch: binding.Patch, wanted: set[BitstreamRequest]
    ) -> None:
        """Look up the images that a bind needs, and then bind.

        This may wait for Glance. The token is the user's, who must be allowed to read the images.
        """
        try:
            bindings = filter(None, patch.values())
            project_id = project_of(self.db, self._placement, caller, bindings)
            sources = {
                bitstream: self.images.resolve(bitstream, token, project_id) for bitstream in wanted
            }
        except AccelyardError as error:
            self._fail_bind(caller, patch, error)
            raise BindFailed(str(error)) from None
        self.patch_arqs(caller, patch, sources)

    def is_being_unshelved(self, instance_uuid: str) -> bool:
        """Ask Nova whether the instance is being unshelved. This waits for Nova's answer."""
        return nova_events.is_being_unshelved(self._nova, instance_uuid)

    def program(self, caller: Caller, token: str, deployable_id: int, image: str) -> Work:
        """Queue the programming of a deployable. This may wait for Glance, but not for the work."""
        self.db.read(operator_actions.check_programmable, deployable_id)
        source = self.images.find(image, token)
        started = self.db.write(
            operator_actions.program, caller, deployable_id, source, self.rules.timeout
        )
        self.periodic_jobs.wake(JobName.PLACEMENT)
        return started

    def claim(self, caller: Caller, token: str, new: NewClaim) -> ClaimView:
        """Create a claim. This may wait for Placement and Glance."""
        try:
            with self._timing("claim"):
                new = owners.on_callers_host(caller, new)
                made = for_programs.create(self.db, self._claim_creator, caller, token, new)
                owners.require_own(caller, made)
                return self.queue.hand_over(caller, made) if new.queue else made
        finally:
            self.periodic_jobs.wake(JobName.PLACEMENT, JobName.ALLOCATIONS)

    def hear_program(self, claim_uuid: str) -> None:
        """Note that a claim's client is alive."""
        programs.hear(self.db, claim_uuid)

    def extend_claim(self, caller: Caller, name: str, duration: str) -> ClaimView:
        """Let a claim run for `duration` from now."""
        try:
            return self.db.write(claim_lifecycle.extend, caller, name, duration, may_move=True)
        except InTheWay as blocked:
            self.reservations.move_for(blocked)
        return self.db.write(claim_lifecycle.extend, caller, name, duration)

    def release_open_claim(self, caller: Caller, name: str) -> None:
        """Release a claim, or raise Conflict if it has already ended."""
        self._after_release(self.db.write(claim_lifecycle.release_open, caller, name))

    def release_claim(self, caller: Caller, name: str) -> ClaimView:
        """Release a claim. A second release changes nothing."""
        released = self.db.write(claim_lifecycle.release, caller, name)
        self._after_release(released.uuid)
        return released

    def repair(self, caller: Caller, *, only: tuple[str, str] | None = None) -> DoctorRun:
        """Run the doctor and apply its safe remedies: all, or those of one kind and subject."""
        doctor_run = self.doctor.check(caller, only=only)
        self.periodic_jobs.wake(JobName.PLACEMENT)
        return doctor_run

    def note_progress(self, host_id: int, uuid: str, progress: Progress) -> ProgressReply:
        """Record an agent's progress with device work, and say whether it may go on."""
        return self.db.write(
            work_lifecycle.hear_from_agent, host_id, uuid, progress, self.rules, self.health.policy
        )

    def finish_work(self, host_id: int, uuid: str, result: Result) -> None:
        self.db.write(work_lifecycle.finish, host_id, uuid, result, self.rules, self.health.policy)
        self._after_work()

    def begin_cyborg_work(
        self, order: CyborgOrder, seconds: float
    ) -> agent_work.StartedWork | None:
        """Mark work for a Cyborg agent as running. Return None if it must not be done after all."""
        return self.db.write(agent_work.begin, order, seconds)

    def postpone_cyborg_work(self, order: CyborgOrder, reason: str) -> None:
        """Leave work for a Cyborg agent to be tried again later."""
        self.db.write(agent_work.postpone, order, reason)

    def finish_cyborg_work(
        self, order: CyborgOrder, result: Result, *, held: bool | None = None, touched: bool = False
    ) -> None:
        self.db.write(
            agent_work.finish,
            order,
            result,
            self.rules,
            self.health.policy,
            held=held,
            touched=touched,
        )
        self._after_work()

    def receive(self, agent: AgentHost, report: Report) -> Receipt:
        """Take in an agent's report, and return what the agent must know or do next."""
        host: Host = agent
        checks: list[str] = []
        watched, ended = programs.take_report(self.db, agent, report)
        if ended:
            self._after_work()
        if report.inventory is not None:
            self.loans.take_report(agent, report.inventory)
            host, checks, had_waiters = self.db.write(
                reports.receive, host.id, report, self.rules, self.health.policy
            )
            if report.checks and had_waiters:
                self._after_work()
            elif report.checks:
                self.queue.wake()
        elif not digests.has_inventory(host, report.digest):
            return Receipt(send_inventory=True)
        elif report.health is not None:
            self.health.observe(host.id, report.health)
        if report.readings is not None:
            self.readings.add(host.id, report.readings)
        if self.liveness.note_heartbeat(host) or (report.inventory and host.unpublished):
            self.periodic_jobs.wake(JobName.PLACEMENT)
        return Receipt(
            notices=host.problems,
            checks=tuple(checks[:MAX_ATTEMPTS]),
            programs=watched,
            loans=self.loans.orders(agent, report),
        )

    def receive_local(self, host_name: str, report: Report) -> Receipt:
        """Take in the report of an agent inside the server, which needs no credential."""
        return self.receive(enrolment.identify_local(self.db, host_name), report)

    def receive_cyborg_report(self, seen: Inventory) -> None:
        """Take in the report of a Cyborg agent, which sends its whole inventory each time."""
        name, digest = seen.provider_name or "", seen.digest()
        host = self.db.read(hosts.by_cyborg_name, name)
        if host and not host.takes_cyborg_reports:
            return
        if changed := host is None or not digests.has_inventory(host, digest):
            host = self.db.write(reports.apply_cyborg_report, name, seen, digest)
        if host and (self.liveness.note_heartbeat(host) or changed):
            self.periodic_jobs.wake(JobName.PLACEMENT)

    def _after_release(self, claim_uuid: str) -> None:
        """Delete the claim's allocation now if possible, so that its cards can be had at once."""
        self.periodic_jobs.wake(JobName.PLACEMENT)
        with suppress(AccelyardError):
            self.claim_allocations.free(claim_uuid)
        self.queue.wake()

    def _after_work(self) -> None:
        self.periodic_jobs.wake(JobName.NOVA, JobName.ALLOCATIONS, JobName.PLACEMENT)
        self.queue.wake()

    @contextmanager
    def _timing(self, kind: str) -> Iterator[None]:
        """Record how long a bind or a claim took, and how it ended."""
        began = time.monotonic()
        try:
            yield
        except AccelyardError as error:
            # A claim for which there is no room is an ordinary answer, and must raise no alert.
            refused = kind == "claim" and not isinstance(error, Unavailable)
            result = "refused" if refused else "failed"
            self.bind_times.observe(kind, result, time.monotonic() - began)
            raise
        self.bind_times.observe(kind, "ok", time.monotonic() - began)

    def _fail_bind(self, caller: Caller, patch: binding.Patch, error: AccelyardError) -> None:
        tell_nova = self.rules.tell_nova
        self.db.write(binding.record_failure, caller, patch, str(error), tell_nova=tell_nova)
