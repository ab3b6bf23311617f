"""Run the periodic jobs, each in a thread, and share them among replicas by leases."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from accelyard.model.errors import AccelyardError
from accelyard.model.names import new_uuid
from accelyard.store import leases
from accelyard.store.database import Database

LOG = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")

LEASE = "background"
LEASE_S = 10
RENEW_S = 3
LEASE_RETRY_S = 1
MIN_DELAY_S = 0.5
MAX_DELAY_S = 8


class JobName(StrEnum):
    """Every periodic job. The log and the threads show these values."""

    ALLOCATIONS = "allocations"
    CLAIMS = "claims"
    CLUSTER = "cluster"
    CLUSTERS = "clusters"
    CONTINUITY = "continuity"
    CYBORG_REPORTS = "cyborg reports"
    CYBORG_WORK = "cyborg work"
    DEPARTED_VMS = "departed VMs"
    DOCTOR = "doctor"
    DRAINS = "drains"
    DUPLICATES = "duplicates"
    FLEET_CACHE = "fleet cache"
    HEARTBEATS = "heartbeats"
    LAYOUTS = "layouts"
    LEASE = "lease"
    LIVENESS = "liveness"
    LOANS = "loans"
    LOAN_RETURNS = "loans' returns"
    NOTIFY = "notify"
    NOVA = "nova"
    NOVA_DEVICES = "nova's devices"
    ON_DEMAND = "on demand"
    OWNERS = "owners"
    PLACEMENT = "placement"
    PRUNING = "pruning"
    QUEUE = "queue"
    READINGS = "readings"
    RECOVERY = "recovery"
    REMINDERS = "reminders"
    REPLICA = "replica"
    RESERVATIONS = "reservations"
    RETIREMENT = "retirement"
    SAMPLES = "samples"
    SHARED_DEVICES = "shared devices"
    TELEMETRY = "telemetry"
    WAITERS = "waiters"
    USE = "use"
    WORK = "work"


@dataclass(kw_only=True)
class Job:
    """A function that is called every `interval` seconds, and sooner if the job is woken.

    `step(force)` does a bounded piece of work, and returns True if there may be more at once.
    A forced step also takes what was put off until later.
    """

    name: JobName
    step: Callable[[bool], bool | None]
    interval: float
    # If False, it runs only on the replica that holds the lease.
    every_replica: bool = False
    # The cluster or the receiver that it is for, if each has such a job.
    subject: str | None = None
    # Waking is only a shortcut. Polling is the guarantee, since work may come from another replica.
    wake: threading.Event = field(default_factory=threading.Event)
    # Called when the server stops, after the last step.
    close: Callable[[], None] = lambda: None

    @property
    def label(self) -> str:
        return f"{self.name}:{self.subject}" if self.subject else str(self.name)


class LeaseLost(AccelyardError):
    """Another replica has taken the lease, so nothing was written."""


class Leadership:
    """One owner's hold on a lease, which runs on the database's clock."""

    def __init__(self, db: Database, lease: str, owner: str | None = None) -> None:
        self._db = db
        self._lease = lease
        self._owner = owner or new_uuid()

    def take(self, conn: Connection) -> bool:
        """Take or renew the lease. Return False while another owner's is running."""
        return leases.take(conn, self._lease, self._owner, LEASE_S)

    def write(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Renew the lease and do the work, in one transaction.

        Raises LeaseLost if another owner has had the lease since, so a replica that was paused
        past it writes nothing.
        """

        def renew_and_work(conn: Connection) -> T:
            if not leases.renew(conn, self._lease, self._owner, LEASE_S):
                raise LeaseLost
            return work(conn, *args, **kwargs)

        return self._db.write(renew_and_work)

    def give_up(self) -> None:
        """Free the lease, so that another replica need not wait for it to run out."""
        self._db.write(leases.give_up, self._lease, self._owner)


class PeriodicJobs:
    """Runs the jobs that are added to it. Each has a thread, so a slow peer delays only its own."""

    def __init__(self, db: Database, lease_owner: str | None = None) -> None:
        self._db = db
        self._jobs: list[Job] = []
        self._named: dict[JobName, list[Job]] = {name: [] for name in JobName}
        self._leadership = Leadership(db, LEASE, lease_owner)
        self._wake_elsewhere: Callable[[list[JobName]], None] | None = None
        self._leading_until = 0.0
        self._stopping = threading.Event()
        self._threads: list[tuple[Job, threading.Thread]] = []

    def add(self, *jobs: Job) -> None:
        """Add jobs, before `start` is called."""
        for job in jobs:
            self._jobs.append(job)
            self._named[job.name].append(job)

    def keep_only(self, names: Collection[JobName], wake: Callable[[list[JobName]], None]) -> None:
        """Leave the lease and all other jobs to another process, in which `wake` wakes them."""
        self._jobs = [job for job in self._jobs if job.name in names]
        self._wake_elsewhere = wake

    def wake(self, *names: JobName) -> None:
        """Have these jobs run soon. One that this server does not have is skipped."""
        if self._wake_elsewhere and (present := [name for name in names if self._named[name]]):
            self._wake_elsewhere(present)
        for name in names:
            for job in self._named[name]:
                job.wake.set()

    def start(self) -> None:
        lease = Job(name=JobName.LEASE, step=self._renew, interval=RENEW_S, every_replica=True)
        for job in self._jobs if self._wake_elsewhere else (lease, *self._jobs):
            thread = threading.Thread(target=self._run, args=(job,), name=job.label, daemon=True)
            self._threads.append((job, thread))
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        deadline = time.monotonic() + 3  # A job stuck on a peer is safe to abandon.
        for job, thread in self._threads:
            job.wake.set()
            thread.join(max(deadline - time.monotonic(), 0))
        for job in self._jobs:
            with suppress(AccelyardError):
                job.close()
        if self._is_leading():
            with suppress(AccelyardError):
                self._leadership.give_up()

    def settle(self, *names: JobName, force: bool = True) -> None:
        """Run these jobs, or else all, in this thread until each is idle or has failed."""
        for job in self._jobs:
            if names and job.name not in names:
                continue
            with suppress(AccelyardError):
                more = job.step(force)
                while more:
                    more = job.step(False)

    def _is_leading(self) -> bool:
        return time.monotonic() < self._leading_until

    def _renew(self, _force: bool) -> None:
        asked_at, was_leading = time.monotonic(), self._is_leading()
        leading = self._db.write(self._leadership.take)
        self._leading_until = asked_at + LEASE_S if leading else 0
        if leading and not was_leading:
            self.wake(*JobName)

    def _run(self, job: Job) -> None:
        """Repeat the job's step until the server stops. A lasting error is logged once."""
        logged: str | None = None
        delay = MIN_DELAY_S
        # After an outage of the database, most jobs cannot go on until the lease is taken again.
        longest = LEASE_RETRY_S if job.name is JobName.LEASE else MAX_DELAY_S
        while not self._stopping.is_set():
            job.wake.clear()
            try:
                more = (job.every_replica or self._is_leading()) and job.step(False)
            except Exception as error:
                if str(error) != logged:
                    expected = isinstance(error, AccelyardError)
                    LOG.warning("%s will try again. %s", job.label, error, exc_info=not expected)
                logged = str(error)
                self._stopping.wait(delay)
                delay = min(2 * delay, longest)
                continue
            delay = MIN_DELAY_S
            if more is not False:  # Finding nothing due is no sign that the trouble has passed.
                logged = None
            if not more and not self._stopping.is_set():
                job.wake.wait(job.interval)
