"""The products under test. Both read the lab's cyborg.conf, and are sent the same cards."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from accelyard.agent.link import HttpLink
from accelyard.model.protocol import Report
from oslab import LabError, processes, services
from rig import databases, hardware, servers
from speed.cloud import Cloud

UPSTREAM = "cyborg"
NAMES = (UPSTREAM, *databases.KINDS)


@dataclass(frozen=True)
class System:
    # Sends a host's report as its agent would, and returns with the server's answer.
    report: Callable[[str], None]
    # The processes that are the product itself.
    own: tuple[str, ...]
    on_mariadb: bool
    # Accelyard's database.
    url: str | None = None


@contextmanager
def running(name: str, cloud: Cloud) -> Iterator[System]:
    with ExitStack() as stack:
        yield _upstream(cloud, stack) if name == UPSTREAM else _accelyard(cloud, name, stack)


def _config_files(cloud: Cloud, url: str, more: str = "") -> list[Path]:
    own = cloud.lab.etc / "product.conf"
    own.write_text(f"[database]\nconnection = {url}\n{more}")
    return [cloud.lab.root / "cyborg.conf", own]


def _accelyard(cloud: Cloud, database: str, stack: ExitStack) -> System:
    lab = cloud.lab
    # The server uses mysqlclient only if that is installed.
    url = databases.start(lab, database).replace("+pymysql", "+mysqldb")
    configs = _config_files(cloud, url, "[DEFAULT]\ntransport_url =\n")
    # A server that upgrades the schema itself keeps Alembic in its memory, until its next start.
    servers.upgrade_database(lab, *configs)
    servers.start_accelyard(lab, *configs)
    (credentials := lab.data / "agents").mkdir(exist_ok=True)

    @cache
    def agent(host: str) -> tuple[HttpLink, str]:
        link = HttpLink(
            host,
            credentials,
            server_url=lambda: lab.accelerator_url,
            enrolment_token=lambda: cloud.service_token,
        )
        return stack.enter_context(closing(link)), hardware.inventory(host).digest()

    def report(host: str) -> None:
        link, digest = agent(host)
        if link.send(Report(digest)).send_inventory:
            link.send(Report(digest, hardware.inventory(host)))

    return System(report, ("accelyard",), database == "mariadb", url)


def _upstream(cloud: Cloud, stack: ExitStack) -> System:
    lab = cloud.lab
    files = _config_files(cloud, databases.start(lab, "mariadb"))
    config = [f"--config-file={file}" for file in files]
    services._rabbitmq(lab)
    processes.run(lab, "cyborg-dbsync", [lab.program("cyborg-dbsync"), *config, "upgrade"])
    processes.wait_for_port(lab, "rabbitmq")
    processes.start(lab, "cyborg-conductor", [lab.program("cyborg-conductor"), *config])
    cloud.start_wsgi("cyborg-api", "accelerator", "cyborg.wsgi.api", *config, workers=2, threads=32)
    script, log = Path(__file__).parents[1] / "upstream/reporter.py", lab.logs / "reporter.log"
    reporter = subprocess.Popen(
        [lab.program("python"), "-I", script, *config],
        env=processes.environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stack.enter_context(log.open("w")),
        bufsize=0,
    )
    stack.enter_context(reporter)
    stack.callback(reporter.kill)
    cloud.await_wsgi("cyborg-api", "accelerator")
    conductor_log = lab.logs / "cyborg-conductor.log"
    processes.wait(lab, "cyborg-conductor", lambda: "RPC server" in conductor_log.read_text())

    def report(host: str) -> None:
        assert reporter.stdin and reporter.stdout
        reporter.stdin.write(msgspec.json.encode([host, hardware.cards(host)]) + b"\n")
        if reporter.stdout.readline() != b"done\n":
            raise LabError(f"the report of {host} failed: see {log}")

    return System(report, ("cyborg-api", "cyborg-conductor"), on_mariadb=True)
