"""Make several workers act as one server: what they share, and how they wake each other.

All of them answer calls. The first also does whatever a server does once: the background jobs, the
embedded agents and the demo.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from accelyard.auth.attempts import Attempts
from accelyard.conductor.periodic import JobName
from accelyard.conductor.reporting.bind_times import BindTimes
from accelyard.conductor.service import Conductor
from accelyard.config.settings import ServerSettings
from accelyard.model.names import new_uuid
from accelyard.web.rates import Rates
from accelyard.workers.memory import SharedLock, SharedMemory
from accelyard.workers.parent import Worker

# These jobs look after a process's own memory and presence, so every worker runs them.
_OF_EACH_WORKER = (JobName.HEARTBEATS, JobName.READINGS, JobName.FLEET_CACHE, JobName.REPLICA)
REPORT_S = 30


@dataclass(frozen=True)
class Shared:
    """What is made before the workers are forked, so that they all have the same."""

    memory: SharedMemory
    bind_times: BindTimes
    attempts: Attempts
    rates: Rates
    # With the same name, a replacement need not wait for a dead worker's lease to run out.
    lease_owner: str
    # None if there is only one process.
    writer_lock: SharedLock | None

    @classmethod
    def new(cls, settings: ServerSettings, workers: int = 1) -> Self:
        memory = SharedMemory(workers)
        return cls(
            memory=memory,
            bind_times=BindTimes(memory),
            attempts=Attempts(memory),
            rates=Rates(memory, settings.calls_per_second),
            lease_owner=new_uuid(),
            writer_lock=SharedLock() if workers > 1 else None,
        )


def connect(worker: Worker, conductor: Conductor, report_host: Callable[[str], object]) -> None:
    """Pass this worker's wake-ups on to the others, and act on theirs."""
    jobs, wake_polls = conductor.periodic_jobs, conductor.queue.on_change
    others = [inbox for number, inbox in enumerate(worker.inboxes) if number != worker.number]

    def wake_all_polls() -> None:
        wake_polls()
        for inbox in others:
            inbox.send("claims")

    def act(message: str) -> None:
        match message.partition(":"):
            case "claims", _, _:
                wake_polls()
            case "jobs", _, names:
                jobs.wake(*map(JobName, names.split(",")))
            case "report", _, host:
                report_host(host)

    conductor.queue.on_change = wake_all_polls
    if not worker.is_first:
        first = worker.inboxes[0]
        jobs.keep_only(_OF_EACH_WORKER, lambda names: first.send(f"jobs:{','.join(names)}"))
    worker.inboxes[worker.number].listen(act)


def have_host_report(worker: Worker, host: str) -> None:
    """Have the first worker send the report of an embedded agent, and wait for that."""
    worker.inboxes[0].send_and_wait(f"report:{host}", REPORT_S)
