"""cybench's races, on two replicas that each write to a Galera node of their own."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from chaos.databases import Mariadb
from chaos.stack import ACCELYARD, START_S, answers, new_lab
from cybench import api, race
from cybench.client import Client, Reply
from oslab import LabError, processes
from oslab.layout import ADDRESS, Lab

PROVIDER = Path("/usr/lib/galera/libgalera_smm.so")
NODES = (0, 1)
# Each node has one of each, from the port base on.
PORTS = ("replica", "mariadb", "group", "incremental", "snapshot")
BINDS = 64
FAULTS = ("doubly_assigned", "unresolved", "undeletable", "leaked_before", "leaked")


class Alternating(Client):
    """Sends each call to the next replica, so that rivals meet only at COMMIT."""

    def __init__(self, urls: list[str], token: str) -> None:
        clients = [Client(f"{url}/v2", token=token, service_token=token) for url in urls]
        self._clients = itertools.cycle(clients)

    def call(self, method: str, path: str, body: object = None) -> Reply:
        return next(self._clients).call(method, path, body)


def run_races(folder: Path, port_base: int) -> dict[str, Any]:
    if not PROVIDER.exists():
        raise LabError("install Debian's galera-4 first")
    with new_lab(folder, port_base, len(PORTS) * len(NODES)) as lab:
        nodes = [start_node(lab, number) for number in NODES]
        nodes[0].run("CREATE DATABASE accelyard")
        urls = [_start_replica(lab, number, node) for number, node in enumerate(nodes)]
        client = Alternating(urls, (lab.data / "state/admin-token").read_text().strip())
        races = [race.run(client, "", mode, BINDS) for mode in race.MODES]
        double_binds = _bind_on_two_hosts(client)
        status = [status_of(node) for node in nodes]
    conflicts = ("wsrep_local_cert_failures", "wsrep_local_bf_aborts")
    errors = sum(
        count
        for result in races
        for name, count in result["statuses"].items()
        if not 200 <= int(name.split()[1]) < 500
    )
    return {
        "cluster_size": int(status[0]["wsrep_cluster_size"]),
        "conflicts_between_nodes": sum(
            int(counters[name]) for counters in status for name in conflicts
        ),
        "races": races,
        "servers_not_bound_once": double_binds,
        "violations": errors
        + double_binds
        + sum(result[name] for result in races for name in FAULTS),
    }


def _bind_on_two_hosts(client: Client) -> int:
    """Bind each of BINDS VMs on two hosts at once, and count those that got both or neither."""
    targets, twice = api.free_targets(client, ""), 0
    with (
        api.temporary_profile(client, targets[0].resource_class) as profile,
        ThreadPoolExecutor() as pool,
    ):
        for _ in range(BINDS):
            instance = api.new_uuid()
            wanted = {api.create_arqs(client, profile)[0]: target for target in targets}
            binds = [{arq: target} for arq, target in wanted.items()]
            replies = pool.map(partial(api.bind, client, instance), binds)
            twice += sum(reply.status == 202 for reply in replies) != 1
            api.delete_arq(client, ",".join(wanted)).expect(204)
    return twice


def port_of(lab: Lab, name: str, number: int) -> int:
    return lab.port_base + number * len(PORTS) + PORTS.index(name)


def start_node(lab: Lab, number: int) -> Mariadb:
    group, incremental, snapshot = (f"{ADDRESS}:{port_of(lab, name, number)}" for name in PORTS[2:])
    first = f"{ADDRESS}:{port_of(lab, 'group', 0)}" if number else ""
    provider = f"gmcast.listen_addr=tcp://{group};ist.recv_addr={incremental};gcache.size=16M"
    node = Mariadb(lab, f"node{number}", port_of(lab, "mariadb", number), [
        "--wsrep-on=ON", f"--wsrep-provider={PROVIDER}", f"--wsrep-provider-options={provider}",
        f"--wsrep-cluster-address=gcomm://{first}", f"--wsrep-node-address={group}",
        "--binlog-format=ROW", "--innodb-autoinc-lock-mode=2",
        "--wsrep-sst-method=rsync", f"--wsrep-sst-receive-address={snapshot}",
    ])  # fmt: skip
    processes.wait(lab, node.name, lambda: status_of(node)["wsrep_local_state_comment"] == "Synced")
    return node


def status_of(node: Mariadb) -> dict[str, str]:
    return {str(name): str(value) for name, value in node.run("SHOW STATUS")}


def _start_replica(lab: Lab, number: int, node: Mariadb) -> str:
    """Each is also the agent of a host with one fake card of 16 handles."""
    name, port = f"replica{number}", port_of(lab, "replica", number)
    (config := lab.etc / f"{name}.conf").write_text(
        f"[DEFAULT]\nhost = host{number}\n[agent]\nenabled_drivers = fake_driver\n"
        f"[database]\nconnection = {node.url('accelyard')}\n"
    )
    processes.start(lab, name, [
        ACCELYARD, "serve", "--with-agent", "--config-file", config, "--port", str(port),
        "--state-dir", lab.data / "state",
    ])  # fmt: skip
    url = f"http://{ADDRESS}:{port}"
    processes.wait(lab, name, lambda: answers(url, "/healthz"), START_S)
    return url
