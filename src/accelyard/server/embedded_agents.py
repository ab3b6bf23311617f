"""Run agents inside the server: this host's own, and the demo's. They need no credential."""

import threading
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import takewhile
from pathlib import Path

from accelyard.agent.discovery import Discovery, own_fqdn
from accelyard.agent.enforcement.enforcer import Enforcer, start_enforcing
from accelyard.agent.loop import FAULTS_S, Agent, Lends, keep_reporting_faults, start_watching
from accelyard.agent.worker import Worker
from accelyard.api.long_poll import SCAN_S
from accelyard.conductor.inventory import enrolment
from accelyard.conductor.service import Conductor
from accelyard.conductor.use import access
from accelyard.conductor.work import lifecycle as work_lifecycle
from accelyard.config.files import Config
from accelyard.config.settings import AgentSettings
from accelyard.model.errors import AccelyardError
from accelyard.model.work import Progress, ProgressReply, Result


def this_host(config: Config, state_dir: Path) -> dict[str, Discovery]:
    """Return the discovery of the real host that the server runs on, by the host's name."""
    settings = AgentSettings.read(config)
    settings.require_nova_files(Path("/"))
    return {settings.host: Discovery(settings, config, Path("/"), own_fqdn(), state_dir)}


class _Link:
    """Connects a worker straight to the conductor, where a real agent uses HTTP."""

    def __init__(self, conductor: Conductor, host_id: int) -> None:
        self._conductor = conductor
        self._host_id = host_id

    def progress(self, attempt: str, progress: Progress) -> ProgressReply:
        return self._conductor.note_progress(self._host_id, attempt, progress)

    def finish(self, attempt: str, result: Result) -> None:
        self._conductor.finish_work(self._host_id, attempt, result)

    def image(self, attempt: str) -> Iterator[bytes]:
        source = self._conductor.db.read(work_lifecycle.source_of, self._host_id, attempt)
        return self._conductor.images.content(source)


class EmbeddedAgents:
    def __init__(
        self,
        conductor: Conductor,
        hosts: Mapping[str, Discovery],
        state_dir: Path,
        stop: threading.Event,
        lenders: Mapping[str, Lends],
    ) -> None:
        self._conductor = conductor
        self._stop = stop
        self._state_dir = state_dir
        self._hosts = hosts
        self._agents = {
            name: Agent(
                discovery,
                partial(conductor.receive_local, name),
                enforcer=self._enforcer(name),
                lender=lenders.get(name),
            )
            for name, discovery in hosts.items()
        }
        # The workers by host id. A host gets its worker after its first report.
        self._workers: dict[int, Worker] = {}
        self._working: set[str] = set()

    def report(self) -> AccelyardError | None:
        """Send every host's report, and return the last failure.

        It is not raised, since one revoked host must not hold up the others.
        """
        failure = None
        for name in takewhile(lambda _: not self._stop.is_set(), self._agents):
            try:
                self._agents[name].report()
                if name not in self._working:
                    self._add_worker(name)
            except AccelyardError as error:
                failure = error
        return failure

    def report_host(self, name: str) -> None:
        self._agents[name].report()

    def keep_working(self) -> None:
        """Hand new work to the workers until the server stops. One query serves all the hosts."""
        db = self._conductor.db
        if agents := list(self._agents.values()):
            # A large simulated fleet is looked at less often, so that it stays as good as idle.
            args = (agents, self._stop, FAULTS_S * max(1, len(agents) // 100))
            threading.Thread(target=keep_reporting_faults, args=args, daemon=True).start()
        while self._hosts and not self._stop.wait(SCAN_S):
            try:
                for host_id, attempts in db.read(work_lifecycle.with_agents).items():
                    worker = self._workers.get(host_id)
                    if worker and attempts.difference(known := worker.known()):
                        worker.take(db.read(work_lifecycle.new_orders, host_id, known))
            except AccelyardError:  # The database is unavailable, which it has logged already.
                self._stop.wait(1)

    def _enforcer(self, name: str) -> Enforcer | None:
        discovery, conductor = self._hosts[name], self._conductor
        if (root := discovery.context.root) != Path("/"):  # A simulated host has no kernel.
            return None
        return start_enforcing(
            discovery.settings,
            root,
            self._state_dir,
            lambda: conductor.db.read(
                access.of_host, enrolment.identify_local(conductor.db, name).id
            ),
        )

    def _add_worker(self, name: str) -> None:
        host_id = enrolment.identify_local(self._conductor.db, name).id
        link, report = _Link(self._conductor, host_id), self._agents[name].report
        self._workers[host_id] = Worker(
            self._hosts[name], link, report, self._state_dir, self._stop
        )
        self._working.add(name)
        # Only a real host is watched, since nothing opens a simulated card unannounced.
        if self._hosts[name].context.root == Path("/"):
            start_watching(self._agents[name], self._stop)
