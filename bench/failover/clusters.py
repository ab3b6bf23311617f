"""Replicated databases on loopback, and the ways in which their active server is lost."""

import os
import shutil
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from chaos import galera
from chaos.databases import Database, Postgresql
from oslab import LabError, processes
from oslab.layout import ADDRESS, Lab

# From the port base on. Galera's two nodes have the first ten.
PROXY, ARBITER, PRIMARY, STANDBY = range(10, 14)
PORTS = 14
HAPROXY = """\
global
    maxconn 200
defaults
    mode tcp
    timeout connect 3s
    timeout check 3s
    timeout client 1h
    timeout server 1h
listen database
    bind {address}:{port}
    option {check}
    default-server check inter 1s fall 2 rise 2 {closing}
    server first {address}:{first}
    server second {address}:{second} backup
"""


class Cluster:
    """`url` leads to the active server, and after its loss to the survivor."""

    active: Database
    survivor: Database
    url: str

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self._lost: list[int] = []

    def lose(self, number: signal.Signals) -> None:
        """Send SIGKILL or SIGSTOP to the active server, and to all its processes."""
        if not (leader := processes.pid(self.lab, self.active.name)):
            raise LabError(f"{self.active.name} has ended by itself")
        os.kill(leader, signal.SIGSTOP)  # So that it starts no more of them.
        self._lost = [*_children(leader), leader]
        _signal(self._lost, signal.SIGSTOP)
        if number == signal.SIGKILL:
            self.close()

    def promote(self) -> None:
        """Do what a failover manager would. Galera needs none."""

    def await_survivor(self) -> None:
        """Wait until the surviving server commits a write."""

        def commits() -> bool:
            with suppress(sa.exc.DBAPIError):
                self.survivor.run("INSERT INTO probe VALUES (1)", database="accelyard")
                return True
            return False

        processes.wait(self.lab, self.survivor.name, commits)

    def close(self) -> None:
        _signal(self._lost, signal.SIGKILL)
        self._lost = []

    def _create_database(self) -> None:
        self.active.run("CREATE DATABASE accelyard")
        self.active.run("CREATE TABLE probe (n INT)", database="accelyard")

    def _behind_haproxy(self, check: str, *, closes_sessions: bool) -> str:
        first, second = (sa.make_url(db.url("accelyard")) for db in (self.active, self.survivor))
        port = self.lab.port_base + PROXY
        (config := self.lab.etc / "haproxy.cfg").write_text(
            HAPROXY.format(
                address=ADDRESS,
                port=port,
                check=check,
                closing="on-marked-down shutdown-sessions" if closes_sessions else "",
                first=first.port,
                second=second.port,
            )
        )
        processes.start(self.lab, "haproxy", [_program("haproxy", "haproxy"), "-db", "-f", config])
        url = first.set(port=port).render_as_string()
        Database(self.lab, "haproxy", url).wait()
        return url


class Galera(Cluster):
    """Two nodes and an arbiter, with Galera's default timeouts."""

    def __init__(self, lab: Lab, *, closes_sessions: bool = True) -> None:
        super().__init__(lab)
        garbd = _program("garbd", "galera-arbitrator-4")
        first, second = (galera.start_node(lab, number) for number in galera.NODES)
        self.active, self.survivor = first, second
        nodes = ",".join(f"{ADDRESS}:{galera.port_of(lab, 'group', n)}" for n in galera.NODES)
        processes.start(lab, "arbiter", [
            garbd, "--group=my_wsrep_cluster", f"--address=gcomm://{nodes}",
            f"--options=gmcast.listen_addr=tcp://{ADDRESS}:{lab.port_base + ARBITER}",
        ])  # fmt: skip
        processes.wait(
            lab, "arbiter", lambda: galera.status_of(second)["wsrep_cluster_size"] == "3"
        )
        self._create_database()
        self.url = self._behind_haproxy("mysql-check user haproxy", closes_sessions=closes_sessions)


class PrimaryAndStandby(Cluster):
    def __init__(self, lab: Lab, *, haproxy: bool = False, synchronous: bool = True) -> None:
        super().__init__(lab)
        ports = lab.port_base + PRIMARY, lab.port_base + STANDBY
        self.active = Postgresql(lab, "primary", ports[0])
        self._create_database()
        self.survivor = _start_standby(lab, self.active, ports[1])
        if synchronous:
            self.active.run(
                "ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()"
            )
        state = "sync" if synchronous else "async"
        ready = f"SELECT 1 FROM pg_stat_replication WHERE sync_state = '{state}'"
        processes.wait(lab, "standby", lambda: self.active.run(ready))
        user = sa.make_url(self.active.url("accelyard")).username
        if haproxy:
            self.url = self._behind_haproxy(f"pgsql-check user {user}", closes_sessions=True)
        else:
            hosts = "&".join(f"host={ADDRESS}:{port}" for port in ports)
            self.url = f"postgresql://{user}@/accelyard?{hosts}"

    def let_standby_fall_behind(self, seconds: float) -> None:
        """Stop the primary's process that sends the log."""
        ((sender,),) = self.active.run("SELECT pid FROM pg_stat_replication")
        self._lost = [int(str(sender))]
        _signal(self._lost, signal.SIGSTOP)
        time.sleep(seconds)

    def promote(self) -> None:
        self.survivor.run("SELECT pg_promote(wait => false)")


def _start_standby(lab: Lab, primary: Database, port: int) -> Database:
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1]
    url = sa.make_url(primary.url("postgres"))
    (data := lab.data / "standby").mkdir(0o700)
    user = []
    if os.geteuid() == 0:
        shutil.chown(data, "nobody")
        user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    processes.run(lab, "standby-install", [
        *user, programs / "pg_basebackup", "-D", data, "-R", "--checkpoint=fast", "--no-sync",
        "-h", ADDRESS, "-p", str(url.port), "-U", str(url.username),
    ])  # fmt: skip
    listen = ["-h", ADDRESS, "-p", str(port), "-k", ""]
    processes.start(lab, "standby", [*user, programs / "postgres", "-D", data, *listen])
    standby = Database(lab, "standby", url.set(port=port).render_as_string())
    standby.wait()
    return standby


def _program(name: str, package: str) -> str:
    if not (path := shutil.which(name, path=processes.environment()["PATH"])):
        raise LabError(f"install Debian's {package} first")
    return path


def _children(parent: int) -> list[int]:
    """PostgreSQL's processes leave its process group, so they are found by their parent."""
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                children.append(int(stat.parent.name))
    return children


def _signal(pids: Sequence[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
