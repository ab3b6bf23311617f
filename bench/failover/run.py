"""One failover: start a cloud, load it, lose the database's active server, and look at the rest."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from chaos.stack import ACCELYARD, START_S, answers
from cybench import api
from cybench.client import Client
from failover import clusters, nova
from failover.clients import ARQS, CLAIMS, PROFILE, Tenant
from failover.clusters import Cluster, PrimaryAndStandby
from failover.record import Record
from oslab import processes
from oslab.layout import ADDRESS, Lab

REPLICAS = (0, 1)
TENANTS = 6
# Each replica has an agent, whose host has one fake card of this many handles.
HANDLES = 16
GRACE_S = 30
# The load lasts this long before the fault, and after the database is back.
BEFORE_S, AFTER_S = 8, GRACE_S + 5
EVENTS_S = 30


@dataclass(frozen=True)
class Scenario:
    start: Callable[[Lab], Cluster]
    fault: signal.Signals
    promote_after_s: float = 0
    # A standby is this far behind at the fault, so the checker must object.
    behind_s: float = 0


def run(scenario: Scenario, folder: Path, port_base: int) -> Record:
    record = Record(handles=HANDLES * len(REPLICAS))
    with (
        nova.listening(record.events) as nova_url,
        _new_lab(folder, port_base) as lab,
        closing(scenario.start(lab)) as cluster,
    ):
        urls = _start_cloud(lab, cluster.url, nova_url)
        token = (lab.data / "state/admin-token").read_text().strip()
        clients = [Client(url, token=token, service_token=token, timeout=90) for url in urls]
        cyborg = Client(f"{urls[0]}/v2", token=token, service_token=token)
        targets = _prepare(lab, cyborg)
        stop = threading.Event()
        with ThreadPoolExecutor(TENANTS) as pool:
            tenants = [
                pool.submit(Tenant(record, n % 2, clients[n % 2], targets, seed=n).run, stop)
                for n in range(TENANTS)
            ]
            try:
                _fail_over(scenario, cluster, record)
            finally:
                stop.set()
            for tenant in tenants:
                tenant.result()
        _inspect(clients[0], cyborg, targets, record)
    return record


@contextmanager
def _new_lab(folder: Path, port_base: int) -> Iterator[Lab]:
    """Whatever is started in it is stopped at the end."""
    for port in range(port_base, port_base + clusters.PORTS + len(REPLICAS)):
        processes.require_free_port(port)
    lab = Lab(folder, Path(sys.prefix), port_base)
    for directory in (folder, lab.etc, lab.data, lab.logs, lab.run):
        directory.mkdir(exist_ok=True)
        directory.chmod(0o755)  # The databases may run as another user.
    try:
        yield lab
    finally:
        names = processes.names(lab)  # PostgreSQL waits for its clients, so they go first.
        processes.stop(lab, [name for name in names if name.startswith(("host", "replica"))])
        processes.stop(lab, names, grace=20)


def _fail_over(scenario: Scenario, cluster: Cluster, record: Record) -> None:
    time.sleep(BEFORE_S)
    if scenario.behind_s and isinstance(cluster, PrimaryAndStandby):
        cluster.let_standby_fall_behind(scenario.behind_s)
    cluster.lose(scenario.fault)
    record.fault_at = time.monotonic()
    time.sleep(scenario.promote_after_s)
    cluster.promote()
    cluster.await_survivor()
    record.database_back_at = time.monotonic()
    time.sleep(AFTER_S)


def _start_cloud(lab: Lab, database_url: str, nova_url: str) -> list[str]:
    """Start the replicas, each with a state folder and an agent of its own."""
    (config := lab.etc / "server.conf").write_text(
        f"[database]\nconnection = {database_url}\n[conductor]\nhost_grace_period = {GRACE_S}\n"
        f"[nova]\nauth_type = none\nendpoint_override = {nova_url}\n"
    )
    ports = [lab.port_base + clusters.PORTS + number for number in REPLICAS]
    urls = [f"http://{ADDRESS}:{port}" for port in ports]
    for number, state in enumerate(("state", "state1")):
        name, url = f"replica{number}", urls[number]
        processes.start(lab, name, [
            ACCELYARD, "serve", "--config-file", config, "--port", str(ports[number]),
            "--state-dir", lab.data / state,
        ])  # fmt: skip
        processes.wait(lab, name, partial(answers, url, "/healthz"), START_S)
        host = f"host{number}"
        (own := lab.etc / f"{host}.conf").write_text(
            f"[DEFAULT]\nhost = {host}\nperiodic_interval = 2\n"
            "[agent]\nenabled_drivers = fake_driver\n"
        )
        (root := lab.data / f"{host}-root").mkdir()
        processes.start(lab, host, [
            ACCELYARD, "agent", "--config-file", own, "--server", url, "--root", root,
            "--join-token-file", lab.data / "state/join-token", "--state-dir", lab.data / host,
        ])  # fmt: skip
    return urls


def _prepare(lab: Lab, cyborg: Client) -> list[api.Target]:
    profile = {"name": PROFILE, "groups": [{"resources:FPGA": "1"}]}
    cyborg.call("POST", "/device_profiles", [profile]).expect(201)
    processes.wait(lab, "host1", lambda: len(cyborg.get("/devices")["devices"]) == len(REPLICAS))
    return api.free_targets(cyborg, "")


def _inspect(admin: Client, cyborg: Client, targets: list[api.Target], record: Record) -> None:
    bound = {holder.uuid for holder in record.holders if not holder.is_claim and any(holder.reads)}
    deadline = time.monotonic() + EVENTS_S
    while bound - set(record.events) and time.monotonic() < deadline:
        time.sleep(0.2)
    # Also those whose creation got no answer, which no client knows of.
    left = {arq["uuid"]: ARQS for arq in admin.get(ARQS)["arqs"]}
    for claim in _listed(admin, "claims"):
        if claim["state"] in ("active", "placing"):
            left[claim["uuid"]] = CLAIMS
    record.still_there = list(left)
    for uuid, path in left.items():
        admin.call("DELETE", f"{path}/{uuid}")
    for target in targets * (HANDLES + 1):
        (arq,) = api.create_arqs(cyborg, PROFILE)
        record.bindable += api.bind(cyborg, api.new_uuid(), {arq: target}).status == 202
    for event in _listed(admin, "events"):
        record.restores += event["action"] == "database.restore"
        if event["action"] == "host.withdraw":
            record.withdrawn_hosts.append(event["subject"])


def _listed(admin: Client, name: str) -> Iterator[Any]:
    path = f"/api/v1/{name}?limit=1000"
    while path:
        page = admin.get(path)
        yield from page[name]
        path = page["next"] and "/api/v1/" + page["next"].partition("/api/v1/")[2]
