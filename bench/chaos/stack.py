"""Start the processes of a run on loopback, signal them, and stop them."""

import base64
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from chaos import hardware
from chaos.databases import Database, Mariadb, Postgresql
from cybench.client import Client
from cybench.measure import tree_cpu_seconds
from oslab import LabError, install, processes
from oslab.layout import ADDRESS, Lab, default_cache

if TYPE_CHECKING:
    from chaos.neighbours.cluster import Cluster
    from chaos.neighbours.nova import Nova
    from chaos.neighbours.placement import PlacementStandIn
    from chaos.neighbours.webhook import Webhook

ACCELYARD = Path(sys.executable).with_name("accelyard")
REPLICAS = ("replica1", "replica2", "replica3")
PROJECTS = ("alpha", "beta")
# Each listens on the port base plus its position here.
PORTS = (*REPLICAS, "placement", "mariadb", "postgresql")
GRACE_S = 8
START_S = 240


@dataclass(frozen=True)
class Neighbours:
    nova: "Nova"
    webhook: "Webhook"
    cluster: "Cluster"
    # None if Placement is the real one.
    placement: "PlacementStandIn | None"


@contextmanager
def new_lab(folder: Path, port_base: int, ports: int) -> Iterator[Lab]:
    """Whatever is started in it is stopped at the end."""
    for port in range(port_base, port_base + ports):
        processes.require_free_port(port)
    lab = Lab(folder, install.virtual_environment(default_cache()), port_base)
    for directory in (folder, lab.etc, lab.data, lab.logs, lab.run):
        directory.mkdir(exist_ok=True)
        directory.chmod(0o755)  # PostgreSQL may run as another user.
    try:
        yield lab
    finally:
        stop_all(lab)


def stop_all(lab: Lab) -> None:
    for name in processes.names(lab):
        send(lab, name, signal.SIGCONT)
    # PostgreSQL takes SIGTERM to mean that it should wait for its clients.
    processes.stop(lab, [name for name in processes.names(lab) if name != "postgresql"])
    processes.stop(lab, processes.names(lab), grace=30)


def send(lab: Lab, name: str, number: signal.Signals) -> None:
    if leader := processes.pid(lab, name):
        with suppress(ProcessLookupError):
            os.killpg(leader, number)


def answers(url: str, path: str) -> bool:
    return Client(url, timeout=10).call("GET", path).status == 200


class Stack:
    """A real Placement is on MariaDB, as in most clouds. Accelyard shares it, or has PostgreSQL."""

    def __init__(self, lab: Lab, kind: str, neighbours: Neighbours) -> None:
        self.lab = lab
        self._neighbours = neighbours
        self._cpu_of_killed: Counter[str] = Counter()
        self.hardware = hardware.Hardware(lab.data / "hosts")
        self.placement = Client(self.url("placement"), token="admin", api_version="placement 1.26")
        self._state = lab.data / "state"
        with ThreadPoolExecutor() as pool:
            apart = kind == "postgresql"
            own = pool.submit(Postgresql, lab, kind, self._port(kind)) if apart else None
            starting = []
            if not (own and neighbours.placement):
                mariadb = Mariadb(lab, "mariadb", self._port("mariadb"))
                if not neighbours.placement:
                    starting.append(pool.submit(self._start_placement, mariadb))
            self.database: Database = own.result() if own else mariadb
            self.database.run("CREATE DATABASE accelyard")
            self._start_replica(REPLICAS[0])  # It writes the tokens that all share.
            self.admin_token = (self._state / "admin-token").read_text().strip()
            tokens = pool.map(self._make_token, PROJECTS)
            starting += [pool.submit(self._start_replica, name) for name in REPLICAS[1:]]
            self.tokens = dict(zip(PROJECTS, tokens, strict=True))
            for started in starting:
                started.result()
        for host, replica in zip(hardware.HOSTS, REPLICAS, strict=True):
            self.placement.call("POST", "/resource_providers", {"name": host}).expect(200)
            self._start_agent(host, replica)

    def url(self, name: str) -> str:
        if name == "placement" and self._neighbours.placement:
            return self._neighbours.placement.url
        return f"http://{ADDRESS}:{self._port(name)}"

    def cpu_seconds(self) -> dict[str, float]:
        """Return the CPU time of each kind of process, with its children and its earlier starts."""
        total: Counter[str] = Counter()
        for name in processes.names(self.lab):
            kind = "replicas" if name in REPLICAS else "agents" if name in hardware.HOSTS else name
            total[kind] += self._cpu_of_killed[name] + self._cpu_ms(name)
        return {kind: round(ms / 1000, 1) for kind, ms in total.items()}

    def kill(self, name: str) -> None:
        self._cpu_of_killed[name] += self._cpu_ms(name)
        send(self.lab, name, self.database.CRASH if name == self.database.name else signal.SIGKILL)
        deadline = time.monotonic() + START_S
        while processes.pid(self.lab, name) and time.monotonic() < deadline:
            time.sleep(0.05)

    def revive(self, name: str) -> None:
        """As a service manager would: a replica exits if it finds no database at its start."""
        deadline = time.monotonic() + START_S
        while True:
            processes.restart(self.lab, name)
            try:
                return self._wait(name)
            except LabError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(1)

    def _cpu_ms(self, name: str) -> int:
        return round(1000 * tree_cpu_seconds(pid)) if (pid := processes.pid(self.lab, name)) else 0

    def _port(self, name: str) -> int:
        return self.lab.port_base + PORTS.index(name)

    def _wait(self, name: str) -> None:
        if name == self.database.name:
            self.database.wait()
        elif name in PORTS:
            path = "/" if name == "placement" else "/healthz"
            processes.wait(self.lab, name, lambda: answers(self.url(name), path), START_S)

    def _start_placement(self, mariadb: Mariadb) -> None:
        lab = self.lab
        mariadb.run("CREATE DATABASE placement CHARSET utf8")
        (lab.etc / "placement.conf").write_text(
            "[api]\nauth_strategy = noauth2\n"
            f"[placement_database]\nconnection = {mariadb.url('placement')}\n"
            "sync_on_startup = true\nretry_interval = 1\nmax_retries = -1\n"
        )
        processes.start(lab, "placement", [
            lab.program("gunicorn"), f"--bind={ADDRESS}:{self._port('placement')}", "--threads=4",
            "--timeout=0", "--keep-alive=0", "--no-control-socket", "placement.wsgi.api",
        ], {"OS_PLACEMENT_CONFIG_DIR": str(lab.etc)})  # fmt: skip
        processes.wait(lab, "placement", lambda: answers(self.url("placement"), "/"), START_S)

    def _start_replica(self, name: str) -> None:
        nova_url, key = self._neighbours.nova.url, base64.b64encode(bytes(32)).decode()
        (config := self.lab.etc / f"{name}.conf").write_text(
            f"[database]\nconnection = {self.database.url('accelyard')}\n"
            f"[conductor]\nhost_grace_period = {GRACE_S}\n"
            f"[nova]\nauth_type = none\nendpoint_override = {nova_url}/{name}\n"
            f"[placement]\nauth_type = admin_token\ntoken = admin\n"
            f"endpoint = {self.url('placement')}\n"
            f"[notify]\nwebhook_url = {self._neighbours.webhook.url}\n"
            f"webhook_secret = whsec_{key}\nquiet_period = 0\ndigest_interval = 1\n"
        )
        options = ["--config-file", str(config), "--state-dir", str(self._state)]
        options += ["--workers", "2"] if name == REPLICAS[-1] else []
        processes.start(
            self.lab, name, [ACCELYARD, "serve", *options, "--port", str(self._port(name))]
        )
        self._wait(name)

    def _make_token(self, project: str) -> str:
        command = [str(ACCELYARD), "token", "create", project, "--role", "member"]
        command += ["--project", project, "--config-file", str(self.lab.etc / "replica1.conf")]
        environment = processes.environment({"HOME": str(self.lab.data)})
        return subprocess.check_output(command, env=environment, text=True).strip()

    def _start_agent(self, host: str, replica: str) -> None:
        (config := self.lab.etc / f"{host}.conf").write_text(
            f"[DEFAULT]\nhost = {host}\nperiodic_interval = 2\n"
            f"[agent]\nenabled_drivers = {hardware.DRIVERS}\n"
            f"{self._neighbours.cluster.options(host, self.lab.etc)}"
        )
        processes.start(self.lab, host, [
            ACCELYARD, "agent", "--config-file", config, "--server", self.url(replica),
            "--join-token-file", self._state / "join-token", "--state-dir", self.lab.data / host,
            "--root", self.hardware.machines[host].root,
        ])  # fmt: skip
