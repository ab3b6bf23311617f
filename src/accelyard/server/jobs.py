"""The table of a server's periodic jobs."""

import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial

from accelyard.conductor.claims import lifecycle as claim_lifecycle
from accelyard.conductor.doctor import Doctor
from accelyard.conductor.health import recovery, review
from accelyard.conductor.inventory import drains, duplicates, purge
from accelyard.conductor.inventory.shared_devices import SharedDevices
from accelyard.conductor.kubernetes_sync.cluster_sync import ClusterSync, Source
from accelyard.conductor.layouts import progress as layouts
from accelyard.conductor.loans.on_demand import OnDemand
from accelyard.conductor.notify import history as notifications
from accelyard.conductor.notify.delivery import Pace
from accelyard.conductor.openstack_sync import departed_vms, nova_events, ownership
from accelyard.conductor.openstack_sync.nova_devices import NovaDevices
from accelyard.conductor.openstack_sync.publisher import Publisher
from accelyard.conductor.periodic import Job, JobName
from accelyard.conductor.reporting import trends
from accelyard.conductor.reporting.retention import prune_history
from accelyard.conductor.service import Conductor
from accelyard.conductor.use import busy, idle, unclaimed
from accelyard.conductor.work import lifecycle as work_lifecycle
from accelyard.conductor.work import uploads
from accelyard.config.notify import NotifySettings
from accelyard.config.settings import ServerSettings
from accelyard.model.use.idle import IdlePolicy
from accelyard.openstack.nova import Nova
from accelyard.openstack.placement import Placement
from accelyard.store.database import Database

POLL_S = 0.5


def periodic_jobs(
    conductor: Conductor,
    settings: ServerSettings,
    placement: Placement | None,
    nova: Nova | None,
    clusters: Sequence[Source],
) -> Iterator[Job]:
    """Yield the jobs of a server with these peers, in the order in which `settle` runs them."""
    db, liveness = conductor.db, conductor.liveness
    policy = conductor.health.policy
    retention = settings.missing_device_retention
    cluster_names = [source.cluster.name for source in clusters]

    yield Job(
        name=JobName.HEARTBEATS,
        step=lambda _: liveness.flush(),
        interval=liveness.interval,
        every_replica=True,
    )
    yield Job(name=JobName.LIVENESS, step=lambda _: liveness.tick(), interval=liveness.interval)
    yield Job(
        name=JobName.READINGS,
        step=lambda _: conductor.readings.flush(),
        interval=liveness.interval,
        every_replica=True,
    )
    yield Job(
        name=JobName.WORK,
        step=lambda _: work_lifecycle.supervise(db, conductor.rules, policy),
        interval=1,
    )
    yield Job(name=JobName.LAYOUTS, step=lambda _: layouts.supervise(db), interval=2)
    yield Job(name=JobName.RECOVERY, step=lambda _: recovery.supervise(db, policy), interval=3)
    yield Job(name=JobName.CLAIMS, step=lambda _: claim_lifecycle.supervise(db), interval=1)
    shared = SharedDevices(db, lambda: conductor.periodic_jobs.wake(JobName.PLACEMENT))
    yield Job(name=JobName.SHARED_DEVICES, step=shared.step, interval=2)
    yield from conductor.loans.jobs()
    yield from conductor.queue.jobs()
    yield Job(name=JobName.RESERVATIONS, step=conductor.reservations.upkeep.step, interval=3)
    yield Job(name=JobName.DRAINS, step=lambda _: drains.announce_empty(db), interval=5)
    yield Job(
        name=JobName.PRUNING,
        step=lambda _: _prune(db, timedelta(days=settings.history_retention_days)),
        interval=3600,
    )
    if placement:
        yield from _placement_jobs(conductor, placement, settings.placement_audit_interval)
    if nova:
        events = nova_events.Deliverer(db, nova)
        yield Job(name=JobName.NOVA, step=events.step, interval=POLL_S, close=events.close)
        departed = departed_vms.DepartedVms(db, nova)
        yield Job(name=JobName.DEPARTED_VMS, step=departed.step, interval=departed_vms.INTERVAL_S)
    yield Job(
        name=JobName.RETIREMENT,
        step=lambda _: purge.retire_missing(db, placement, retention),
        interval=10,
    )
    for source in clusters:
        yield from ClusterSync(db, source, retention, conductor.health.policy).jobs
        if source.demand:
            name, loans = source.cluster.name, conductor.loans
            yield OnDemand(db, loans, name, source.demand, placement=bool(placement)).job
    yield Job(
        name=JobName.CLUSTERS,
        step=lambda _: purge.forget_clusters(db, cluster_names, retention),
        interval=60,
        close=conductor.device_series.close,
    )
    yield Job(name=JobName.DUPLICATES, step=lambda _: duplicates.audit(db), interval=60)
    yield Job(
        name=JobName.DOCTOR,
        step=_doctor_step(conductor.doctor, settings.doctor_interval),
        interval=min(settings.doctor_interval, 5),
    )
    yield Job(
        name=JobName.FLEET_CACHE,
        step=conductor.fleet_cache.sweep,
        interval=POLL_S,
        every_replica=True,
    )
    yield Job(
        name=JobName.SAMPLES, step=lambda _: trends.take(db, conductor.fleet_cache), interval=30
    )


def notification_jobs(conductor: Conductor, settings: NotifySettings) -> Iterator[Job]:
    pace = Pace(
        quiet_period=timedelta(seconds=settings.quiet_period),
        digest_interval=timedelta(seconds=settings.digest_interval),
    )
    return conductor.notifier.jobs(pace, timedelta(seconds=settings.claim_reminder))


def use_job(db: Database, policy: IdlePolicy) -> Job:
    """Return the job that compares how cards are used with who holds them."""

    def step(_force: bool) -> None:
        busy.record(db)
        idle.review(db, policy)
        unclaimed.review(db)

    return Job(name=JobName.USE, step=step, interval=20)


def _placement_jobs(conductor: Conductor, placement: Placement, audit_s: float) -> Iterator[Job]:
    db = conductor.db
    yield Job(name=JobName.PLACEMENT, step=Publisher(db, placement, audit_s).step, interval=POLL_S)
    yield Job(
        name=JobName.OWNERS, step=partial(ownership.verify_owners, db, placement), interval=POLL_S
    )
    yield Job(name=JobName.ALLOCATIONS, step=conductor.claim_allocations.reconcile, interval=5)
    yield Job(
        name=JobName.NOVA_DEVICES, step=NovaDevices(db, placement, audit_s).step, interval=POLL_S
    )


def _prune(db: Database, history_retention: timedelta) -> None:
    """Delete old work, uploads, messages and history. A retention of zero keeps the history."""
    db.write(work_lifecycle.prune)
    db.write(uploads.prune)
    review.end_quiet(db)
    db.write(notifications.prune)
    if history_retention:
        prune_history(db, history_retention)


def _doctor_step(doctor: Doctor, interval: float) -> Callable[[bool], None]:
    """Return a step that runs the doctor's routine check once in each interval.

    The first comes only after an interval: just after a start, much is still settling.
    """
    due = time.monotonic() + interval

    def step(_force: bool) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + interval
            doctor.check_routinely()

    return step
