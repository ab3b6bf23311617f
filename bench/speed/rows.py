"""The measurements, which are the same for every system."""

import itertools
import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, partial

import sqlalchemy as sa

from accelyard.store.database import Database, utcnow
from accelyard.store.tables import deployables
from cybench import api
from cybench.client import Client, UnexpectedReply
from cybench.cycle import one_cycle
from cybench.measure import Meter
from rig import databases, hardware
from rig.timing import Figures, Timer, cost, medians, wait_until
from speed.cloud import Cloud
from speed.inside import Inside, Scenario
from speed.systems import System

# The last few report for the first time in each run. Together they have 808 deployables.
HOSTS = [hardware.host_name(number) for number in range(101)]
CACHED_HOSTS, NEW_HOSTS = HOSTS[:-5], HOSTS[-5:]
CLIENTS = 16
CROWD_ARQS = 400
REPORT_PERIOD_S = 60


class Rows:
    def __init__(self, cloud: Cloud, system: System, timer: Timer) -> None:
        self._cloud, self._system, self._timer = cloud, system, timer
        self._admin, self._tenant = cloud.client("admin"), cloud.client("alpha-member")
        self._crowded = False

    def first_report(self) -> Figures:
        rounds = []
        for count, host in enumerate(NEW_HOSTS, len(CACHED_HOSTS) + 1):
            self._cloud.add_compute_node(host)
            mark, meter = self._cloud.mark(), Meter(self._timer.pids)
            self._system.report(host)
            wait_until(partial(self._cloud.placement_calls, mark), "a call to Placement")
            self._cloud.await_quiet()
            used = cost(meter, 1)
            if not self._cloud.offers_hosts(count):
                self._cloud.await_hosts(count)
                used = cost(meter, 1)
            rounds.append({"placement_calls": self._cloud.placement_calls(mark), **used})
        return medians(rounds)

    def memory(self) -> Figures:
        """After a few cycles, so that whatever a server loads on first use is counted."""
        for _ in range(5):
            one_cycle(self._tenant, self._profile, self._targets[0])
        time.sleep(1)
        resident = Meter(self._timer.pids).finish(1)["server_rss_mb"]
        return {"mb": sum(resident[name] for name in self._system.own), "mb_by_server": resident}

    def cycle(self, *, admin: bool = False, clients: int = 1, crowded: bool = False) -> Figures:
        """Each client has a host of its own, so no bind should be refused."""
        caller = self._admin if admin else self._tenant
        targets = self._targets[:: hardware.CARDS][:clients]
        cycles = [partial(one_cycle, caller, self._profile, target) for target in targets]
        if not self._crowded:
            self._binding(1, cycles[0])  # To warm up.
        if crowded and not self._crowded:
            self._binding(CROWD_ARQS, self._crowd)
            self._crowded = True
        return self._timer.measure(cycles, self._cloud.nova.events)

    def unchanged_report(self) -> Figures:
        hosts, sent = itertools.cycle(HOSTS), itertools.count()

        def report() -> None:
            self._system.report(next(hosts))
            next(sent)

        before = databases.mariadb_statements(self._cloud.lab)
        figures = self._timer.measure([report])
        if self._system.on_mariadb:
            statements = databases.mariadb_statements(self._cloud.lab) - before
            figures["queries"] = round(statements / next(sent), 1)
        return figures

    def list_deployables(self) -> Figures:
        listed = len(self._admin.get("/deployables")["deployables"])
        if listed != len(HOSTS) * hardware.CARDS:
            raise UnexpectedReply(f"{listed} deployables are listed")
        return self._timer.measure([partial(_list, self._admin)])

    def list_afresh(self) -> Figures:
        """Accelyard keeps no answer to a call with a filter."""
        ordered = "?filters.field=sort_dir&filters.value=asc"
        return self._timer.measure([partial(_list, self._admin, ordered)])

    def list_after_change(self) -> Figures:
        """The change, which is one statement on a host's cards, counts with the list."""
        assert self._system.url
        listed = self._admin.get("/deployables")["deployables"]
        cards = itertools.cycle(
            [each["uuid"] for each in listed[start : start + hardware.CARDS]]
            for start in range(0, len(listed), hardware.CARDS)
        )
        with closing(Database(self._system.url)) as db:

            def change_and_list() -> None:
                db.write(_touch, next(cards))
                _list(self._admin)

            return self._timer.measure([change_and_list])

    def idle_minute(self) -> Figures:
        """Every host reports once. This one includes periodic work, which a median leaves out."""
        meter = Meter(self._timer.pids)
        for count, host in enumerate(HOSTS, 1):
            self._system.report(host)
            time.sleep(max(0, count * REPORT_PERIOD_S / len(HOSTS) - meter.elapsed()))
        return medians([cost(meter, 1)])

    def rate_with_workers(self) -> Figures:
        """With a process for each core. The first round warms them up."""
        with self._inside.workers(count := len(os.sched_getaffinity(0))):
            return {**self.cycle(clients=CLIENTS), "workers": count}

    def profile(self) -> Figures:
        return self._inside.profile()

    def floor(self) -> Figures:
        return self._inside.floor()

    @cached_property
    def _inside(self) -> Inside:
        assert self._system.url
        cycle = partial(one_cycle, profile=self._profile, target=self._targets[0])
        for host in HOSTS:  # Or they might go silent meanwhile.
            self._system.report(host)
        scenarios: dict[str, Scenario] = {
            "cycle": ("alpha-member", cycle, 1),
            "list": ("admin", _list, 0),
        }
        return Inside(self._cloud, self._system.url, self._timer, scenarios)

    @cached_property
    def _targets(self) -> Sequence[api.Target]:
        return api.free_targets(self._admin, "host")

    @cached_property
    def _profile(self) -> str:
        return _new_profile(self._admin, 1)

    def _crowd(self) -> None:
        """Give the tenant VMs that each hold all the cards of a host that no client uses."""
        profile, taken = _new_profile(self._admin, hardware.CARDS), self._targets[-CROWD_ARQS:]
        for _, cards in itertools.groupby(taken, lambda target: target.hostname):
            arqs = dict(zip(api.create_arqs(self._tenant, profile), cards, strict=True))
            api.bind(self._tenant, api.new_uuid(), arqs).expect(202)

    def _binding(self, count: int, bind: Callable[[], None]) -> None:
        expected = self._cloud.nova.events() + count
        bind()
        wait_until(lambda: self._cloud.nova.events() >= expected, "Nova to hear of every bind")


def _list(admin: Client, query: str = "") -> None:
    admin.call("GET", f"/deployables{query}").expect(200)


def _touch(conn: sa.Connection, uuids: list[str]) -> None:
    conn.execute(
        deployables.update().where(deployables.c.uuid.in_(uuids)), {"updated_at": utcnow()}
    )


def _new_profile(admin: Client, cards: int) -> str:
    name, groups = f"bench-{cards}", [{f"resources:{hardware.RESOURCE_CLASS}": "1"}] * cards
    admin.call("POST", "/device_profiles", [{"name": name, "groups": groups}]).expect(201)
    return name


# In the order of running: the first completes the fleet, the crowded ones leave ARQs bound, and
# the last three stop the server.
ROWS: dict[str, Callable[[Rows], Figures]] = {
    "first": Rows.first_report,
    "memory": Rows.memory,
    "cycle": Rows.cycle,
    "cycle-admin": partial(Rows.cycle, admin=True),
    "rate": partial(Rows.cycle, clients=CLIENTS),
    "unchanged": Rows.unchanged_report,
    "list": Rows.list_deployables,
    "list-changed": Rows.list_after_change,
    "list-afresh": Rows.list_afresh,
    "idle": Rows.idle_minute,
    "crowded": partial(Rows.cycle, crowded=True),
    "crowded-admin": partial(Rows.cycle, crowded=True, admin=True),
    "workers": Rows.rate_with_workers,
    "profile": Rows.profile,
    "floor": Rows.floor,
}
ACCELYARDS_OWN = ("list-changed", "list-afresh", "workers", "profile", "floor")
