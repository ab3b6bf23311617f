"""Give the demo's fleet its holders, clusters, readings and history, all of them made up."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from sqlalchemy import Connection

from accelyard.agent.discovery import Discovery
from accelyard.conductor.service import Conductor
from accelyard.demo import clusters, holders, load_model, loans, samples, scenario, use, waiters
from accelyard.demo import history as demo_history
from accelyard.demo.cluster_objects import NAMES, NODES
from accelyard.demo.holds import by_card, moment
from accelyard.demo.passing_claims import PassingClaims
from accelyard.model.errors import AccelyardError
from accelyard.model.readings import Readings
from accelyard.simulation import running
from accelyard.simulation.machine import Machine
from accelyard.store import demo, hosts
from accelyard.store.database import Database

LOG = logging.getLogger(__name__)

# Only the scenario's VMs get guests. A VM that somebody binds by hand has no Nova to start it.
_INSTANCES = {booking.holder for booking in scenario.BOOKINGS if booking.kind == "vm"}


class Demo:
    def __init__(self, db: Database, fleet: Mapping[str, Discovery], pace: int) -> None:
        """A claim begins or ends every `pace` seconds. With 0, none does."""
        job = loans.Job(pace)
        self.lenders = {
            name: loans.SimulatedDriver(db, name, job) for name in loans.HOSTS if name in fleet
        }
        self._api_servers = {name: clusters.ApiServer(name, db) for name in NAMES}
        self.clusters = [
            clusters.source(
                server, db, job.demand() if name == loans.CLUSTER and self.lenders else None
            )
            for name, server in self._api_servers.items()
        ]
        self._db = db
        self._pace = pace
        self._begun = threading.Event()
        self._acting = threading.Lock()
        self._machines = {
            name: Machine(discovery.context.root) for name, discovery in fleet.items()
        }

    def is_seeded(self) -> bool:
        return self._db.read(clusters.seeded_at) is not None

    def can_seed(self) -> bool:
        """Return whether the database may be seeded, which is only if nothing in it may be real."""
        return self._db.read(demo.has_only, list(self._machines)) and self._db.read(demo.is_unused)

    def begin(self, conductor: Conductor, report: Callable[[], object]) -> None:
        """Seed the database if it is new, and run the doctor once.

        Call this after the hosts' first reports, and before the periodic jobs start.
        """
        if conductor.db.write(self._seed):
            self.act()
            report()
        conductor.periodic_jobs.settle()
        conductor.doctor.check(routine=True)
        self._begun.set()

    def keep_going(
        self, conductor: Conductor, report_host: Callable[[str], object], stop: threading.Event
    ) -> None:
        """Let claims and a pod come and go, and have their cards' readings follow at once."""
        claims = PassingClaims(conductor)
        while self._pace and not stop.wait(self._pace):
            try:
                if self._begun.is_set() and self.is_seeded():
                    host = claims.step()
                    self.act()
                    for name in filter(None, (host, *self.lenders)):
                        report_host(name)
            except AccelyardError as error:
                LOG.warning("The demo's claims will go on later. %s", error)

    def act(self) -> None:
        """Make the simulated hosts show their holders' guests and load.

        Call this before each round of reports.
        """
        with self._acting:
            self._act(time.time())

    def _act(self, now: float) -> None:
        holds = self._db.read(demo.holds, moment(now))
        card_holds = by_card(holds)

        def measure(host: str, address: str, model: str) -> Readings:
            visible = [hold for hold in card_holds[host, address] if not hold.hidden]
            return load_model.readings(
                load_model.CHIPS[model], *load_model.uses(address, visible, [now])
            )

        for lender in self.lenders.values():
            self._api_servers[loans.CLUSTER].put(lender.objects())
        use.intrude(self._machines, holds)
        for name, machine in self._machines.items():
            guests = defaultdict(list)
            for hold in holds:
                if hold.host_name == name and hold.instance_uuid in _INSTANCES:
                    attachment = running.Attachment(hold.address, hold.handle_uuid)
                    guests[hold.instance_uuid].append(attachment)
            running.run_guests(machine, guests)
            sick = scenario.SICK.address if name == scenario.SICK.host else ""
            running.show_readings(machine, partial(measure, name), sick)

    def _seed(self, conn: Connection) -> bool:
        """Seed an unused database, and return whether it was unused.

        It is one transaction, so that a crash leaves all of it or none.
        """
        if not demo.has_only(conn, [*self._machines, *(node.name for node in NODES)]):
            return False
        hosts.lock(conn, *hosts.ids(conn))
        if is_new := demo.is_unused(conn):
            holders.seed(conn, seeded := int(time.time()))
            demo_history.seed(conn, seeded)
            waiters.seed(conn, moment(seeded))
            demo.forget_samples(conn)
        if clusters.seeded_at(conn):
            samples.catch_up(conn)
            use.catch_up(conn)
        return is_new
