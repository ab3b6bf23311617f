"""Run the reconcilers, each in a thread, on the one replica that holds the lease."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from accelyard.model.errors import AccelyardError
from accelyard.model.names import new_uuid
from accelyard.store import leases
from accelyard.store.database import Database

LOG = logging.getLogger(__name__)
LEASE = "background"
LEASE_S = 10
RENEW_S = 3
MAX_DELAY_S = 8


@dataclass
class Job:
    """`step(eager)` does a bounded piece of work, and says whether there may be more at once.

    An eager step also takes what was put off until later.
    """

    name: str
    step: Callable[[bool], bool | None]
    interval: float
    every_replica: bool = False
    # Only a shortcut. Polling is the guarantee, since the work may come from another replica.
    wake: threading.Event = field(default_factory=threading.Event)
    # Called when the server stops, after the last step.
    close: Callable[[], None] = lambda: None


class Background:
    def __init__(self, db: Database, jobs: Sequence[Job]) -> None:
        self._db = db
        self._jobs = list(jobs)
        self._owner = new_uuid()
        self._leading_until = 0.0
        self._stopping = threading.Event()
        self._threads: list[tuple[Job, threading.Thread]] = []

    def add(self, job: Job) -> None:
        """Before the start."""
        self._jobs.append(job)

    def start(self) -> None:
        for job in (Job("lease", self._renew, RENEW_S, every_replica=True), *self._jobs):
            thread = threading.Thread(target=self._run, args=(job,), name=job.name, daemon=True)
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
        if self._leading():
            with suppress(AccelyardError):
                self._db.write(leases.give_up, LEASE, self._owner)

    def settle(self) -> None:
        """Run every job here and now, until each is idle or has failed."""
        for job in self._jobs:
            with suppress(AccelyardError):
                more = job.step(True)
                while more:
                    more = job.step(False)

    def _leading(self) -> bool:
        return time.monotonic() < self._leading_until

    def _renew(self, _eager: bool) -> None:
        asked_at, was_leading = time.monotonic(), self._leading()
        leading = self._db.write(leases.take, LEASE, self._owner, LEASE_S)
        self._leading_until = asked_at + LEASE_S if leading else 0
        if leading and not was_leading:
            for job in self._jobs:
                job.wake.set()

    def _run(self, job: Job) -> None:
        delay, complaint = 0.0, None
        while not self._stopping.is_set():
            job.wake.clear()
            try:
                more = (job.every_replica or self._leading()) and job.step(False)
            except Exception as error:
                if str(error) != complaint:
                    expected = isinstance(error, AccelyardError)
                    LOG.warning("%s will try again. %s", job.name, error, exc_info=not expected)
                delay, complaint = min(2 * delay or 0.5, MAX_DELAY_S), str(error)
                self._stopping.wait(delay)
                continue
            delay = 0
            if more is not False:  # Finding nothing due is no sign that the trouble has passed.
                complaint = None
            if not more and not self._stopping.is_set():
                job.wake.wait(job.interval)
