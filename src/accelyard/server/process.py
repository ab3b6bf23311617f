"""Run the server as a process: its sockets, its threads and its signals."""

import gc
import logging
import math
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path
from socket import socket
from typing import TYPE_CHECKING, NamedTuple, Protocol

from accelyard.agent.discovery import Discovery, own_fqdn
from accelyard.agent.lending.extra import make_lender
from accelyard.agent.loop import Lends, keep_reporting
from accelyard.agent.sharing import local_socket
from accelyard.conductor.kubernetes_sync.cluster_sync import Source
from accelyard.conductor.service import Conductor
from accelyard.config.dashboard import own_port
from accelyard.config.files import Config
from accelyard.config.lending import read_lending
from accelyard.config.secret_files import URL_FILE, make_private_folder, write_secret
from accelyard.config.settings import AgentSettings, ServerSettings, report_interval
from accelyard.model.addresses import is_loopback
from accelyard.model.people.local_calls import socket_path
from accelyard.server import database as server_database
from accelyard.server import http, tls
from accelyard.server.app import Service
from accelyard.server.embedded_agents import EmbeddedAgents
from accelyard.server.httpd.server import Server
from accelyard.server.local_socket import InProcess
from accelyard.server.workers import Shared, connect, have_host_report
from accelyard.workers.parent import Parent, Worker
from accelyard.workers.ports import SharedPort

if TYPE_CHECKING:
    from accelyard.agent.lending.lender import Lender

LOG = logging.getLogger(__name__)


class Scenario(Protocol):
    """Made-up activity that runs inside the server. The demo provides it."""

    @property
    def clusters(self) -> Sequence[Source]:
        """Clusters to follow, beside those in the configuration."""

    @property
    def lenders(self) -> Mapping[str, Lends]:
        """Stand-ins for the DRA driver, by the names of their hosts."""

    def act(self) -> None:
        """Update the simulated hosts. This is called before each round of reports."""

    def begin(self, conductor: Conductor, report: Callable[[], object]) -> None:
        """Seed the database. This is called after the first reports, before any periodic job."""

    def keep_going(
        self, conductor: Conductor, report_host: Callable[[str], object], stop: threading.Event
    ) -> None:
        """Let time pass until the server stops. This has a thread of its own."""


class Urls(NamedTuple):
    api: str
    dashboard: str


class ServerProcess:
    """A server that has checked its database and bound its sockets, and is ready to run."""

    def __init__(
        self, config: Config, folder: Path, port: int | None, workers: int | None, *, demo: bool
    ) -> None:
        self.settings = ServerSettings.read(config)
        self._report_interval = report_interval(config)
        self._config = config
        self._folder = folder
        self._demo = demo
        self._workers = workers or self.settings.workers
        self._shared = Shared.new(self.settings, self._workers)
        # None unless this process is one of several workers.
        self._worker: Worker | None = None
        server_database.check(config, folder, demo=demo)
        make_private_folder(folder)
        address = self.settings.address
        api = http.listen(address, self.settings.port if port is None else port)
        bound_address, bound_port = api.getsockname()[:2]
        self._transport = tls.choose(config, self.settings, bound_address, folder)
        dashboard = _listen_for_dashboard(address, own_port(config, bound_port))
        # The API's comes first, and then the dashboard's if it has one.
        self._sockets = [api, dashboard] if dashboard else [api]
        self._ports = list(map(SharedPort, self._sockets)) if self._workers > 1 else []

    @property
    def is_first(self) -> bool:
        """Whether this is the process that does what a server does only once."""
        return self._worker is None or self._worker.is_first

    def close(self) -> None:
        for port in self._ports:
            port.close()
        for sock in self._sockets:
            sock.close()

    def in_each_worker(self, serve: Callable[[], None]) -> None:
        """Call `serve`, which calls `run`: in this process, or else in each that is forked."""

        def work(worker: Worker) -> None:
            self._worker, self._shared.memory.worker = worker, worker.number
            serve()

        if self._workers > 1:
            Parent(self._workers, work).run()
        else:
            serve()

    def run(
        self,
        hosts: Mapping[str, Discovery],
        scenario: Scenario | None,
        on_ready: Callable[[Service, Urls], None],
    ) -> None:
        """Serve until SIGINT or SIGTERM, with an embedded agent for each of `hosts`.

        `on_ready` is called once, after the first round of those agents' reports, and when all the
        workers have started. Only the first worker has the agents and acts out the scenario.
        """
        service = Service(
            self._config,
            self.settings,
            self._folder,
            transport=self._transport,
            simulated=self._demo,
            more_clusters=scenario.clusters if scenario else (),
            shared=self._shared,
        )
        with closing(service):
            self._serve(service, hosts, scenario if self.is_first else None, on_ready)
        service.presence.raise_if_outdated()

    def _serve(
        self,
        service: Service,
        hosts: Mapping[str, Discovery],
        scenario: Scenario | None,
        on_ready: Callable[[Service, Urls], None],
    ) -> None:
        worker = self._worker
        self._sockets = [port.listen() for port in self._ports] or self._sockets
        for dashboard in self._sockets[1:]:
            service.dashboard.own_port = dashboard.getsockname()[1]
        connections = math.ceil(self.settings.max_connections / self._workers)
        server = http.http_server(
            service.app,
            service.tls,
            service.end_waits,
            max_connections=http.raise_file_limit(connections),
            header_timeout=self.settings.header_timeout,
        )
        urls = Urls(
            api=http.url_of(self._sockets[0], service.tls),
            dashboard=http.url_of(self._sockets[-1], service.tls),
        )
        stop = threading.Event()
        roots = {name: discovery.context.root for name, discovery in hosts.items()}
        hosts = hosts if self.is_first else {}
        lenders = dict(self._real_lenders(hosts))
        stand_ins = scenario.lenders if scenario else {}
        agents = EmbeddedAgents(
            service.conductor, hosts, self._folder, stop, {**stand_ins, **lenders}
        )
        report_host: Callable[[str], None] = agents.report_host
        if worker:
            connect(worker, service.conductor, agents.report_host)
            report_host = report_host if worker.is_first else partial(have_host_report, worker)
        if service.simulator:
            # With --with-agent, one of the hosts is this real machine.
            simulated = {name: root for name, root in roots.items() if root != Path("/")}
            service.simulator.connect(simulated, report_host)
        if self.is_first:
            write_secret(self._folder / URL_FILE, urls.api)

        def report_all() -> bool:
            if scenario:
                scenario.act()
            failure = agents.report()
            if not service.ready.is_set() and not stop.is_set():
                if scenario:
                    scenario.begin(service.conductor, agents.report)
                    service.conductor.periodic_jobs.start()
                are_all_up = not worker or worker.wait_for_others()
                service.ready.set()
                if are_all_up and self.is_first and not (worker and worker.is_replacement):
                    on_ready(service, urls)
            if failure:
                raise failure
            return False

        _exit_on_signals(server)
        service.presence.stop_serving = partial(setattr, server, "should_exit", True)
        threads = [
            threading.Thread(target=keep_reporting, args=(report_all, self._report_interval, stop)),
            threading.Thread(target=agents.keep_working),
        ]
        # A scenario must find the database untouched, so with one the jobs start after it begins.
        if scenario:
            args = (service.conductor, agents.report_host, stop)
            threads.append(threading.Thread(target=scenario.keep_going, args=args))
        else:
            service.conductor.periodic_jobs.start()
        for thread in threads:
            thread.start()
        for name, lender in lenders.items():
            lender.start(partial(agents.report_host, name))
        _tune_interpreter()
        try:
            with self._local_socket(service, server, urls, hosts):
                server.run(self._sockets)
        finally:
            stop.set()
            for lender in lenders.values():
                lender.close()
            for thread in threads:
                thread.join()

    def _real_lenders(self, hosts: Mapping[str, Discovery]) -> Iterator[tuple[str, "Lender"]]:
        for name, discovery in hosts.items():
            root = discovery.context.root
            if root == Path("/") and (
                lender := make_lender(read_lending(self._config, root), discovery, self._folder)
            ):
                yield name, lender

    def _local_socket(
        self, service: Service, server: Server, urls: Urls, hosts: Mapping[str, Discovery]
    ) -> AbstractContextManager[None]:
        """Vouch for this machine's Unix users, if it is one of the hosts."""
        real = (name for name, discovery in hosts.items() if discovery.context.root == Path("/"))
        if not ((host := next(real, None)) and AgentSettings.read(self._config).local_socket):
            return nullcontext()
        is_private = is_loopback(self._sockets[0].getsockname()[0])
        url = urls.api if is_private else urls.api.replace("127.0.0.1", own_fqdn() or host)
        api = InProcess(service.app, server, url, host)
        return local_socket.serving(socket_path(), api.forward)


def _listen_for_dashboard(address: str, port: int | None) -> socket | None:
    """Bind the dashboard's own port, if it needs one. If it is taken, the API is still served."""
    try:
        return None if port is None else http.listen(address, port)
    except http.CannotListen as error:
        LOG.warning("The dashboard has no port of its own: set [dashboard] port. %s", error.cause)
        return None


def _exit_on_signals(server: Server) -> None:
    """Make SIGINT and SIGTERM stop the HTTP server, and not the process: there is more to close."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))


def _tune_interpreter() -> None:
    # A garbage collection stops every thread, so let it skip the libraries and come less often.
    gc.freeze()
    gc.set_threshold(20_000)
    # A short request needs the interpreter a dozen times, and waits this long for a busy thread.
    sys.setswitchinterval(0.001)
