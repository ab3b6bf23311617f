"""Time Nova's binds alone, and while one member calls in a loop from many connections.

It starts a server of its own on loopback, once with the rate for each caller and once without.
"""

import argparse
import multiprocessing
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from cybench import api
from cybench.client import Client, Reply
from cybench.measure import latency_summary
from rig.timing import wait_until

PROGRAM = Path(sys.executable).with_name("accelyard")
PROFILE = "gpu"
# The pause between one VM and the next.
PAUSE_S = 0.02


@contextmanager
def server(hosts: int, workers: int, config: str) -> Iterator[tuple[str, str, str]]:
    """Yield its URL, the admin's token and a member's."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "conf").write_text(f"[DEFAULT]\nlog_dir = {folder}\n[api]\n{config}")
        where = [f"--config-file={folder}/conf", f"--state-dir={folder}"]
        options = [f"--port={port}", f"--demo-hosts={hosts}", f"--workers={workers}"]
        process = subprocess.Popen([PROGRAM, "serve", *where, *options], stdout=subprocess.DEVNULL)
        try:
            wait_until(lambda: Client(url).call("GET", "/healthz").status == 200, "the server")
            who = ["alice", "--role=member", "--project=lab"]
            member = subprocess.check_output([PROGRAM, "token", "create", *who, *where], text=True)
            yield url, (folder / "admin-token").read_text().strip(), member.strip()
        finally:
            process.terminate()
            process.wait()


def flood(url: str, token: str, kind: str, connections: int, until: float) -> Counter[int]:
    """Call as fast as answers come, whatever they say. Return how many had each status."""
    client = Client(url, token=token)

    def call() -> Reply:
        if kind == "writes":
            return client.call("POST", f"/v2{api.ARQS}", {"device_profile_name": PROFILE})
        return client.call("GET", "/api/v1/whoami" if kind == "cheap" else "/api/v1/free_cards")

    def loop(_: int) -> Counter[int]:
        statuses = Counter[int]()
        while time.monotonic() < until:
            statuses[call().status] += 1
        return statuses

    with ThreadPoolExecutor(connections) as pool:
        return sum(pool.map(loop, range(connections)), Counter())


def time_binds(nova: Client, target: api.Target, until: float) -> str:
    """Time the binds that begin before `until`, on the monotonic clock."""
    latencies = []
    while time.monotonic() < until:
        instance, (arq,) = api.new_uuid(), api.create_arqs(nova, PROFILE)
        is_in_time = time.monotonic() < until
        bind = api.bind(nova, instance, {arq: target}).expect(202)
        latencies += [bind.seconds] if is_in_time else []
        nova.call("DELETE", f"{api.ARQS}?instance={instance}").expect(204)
        time.sleep(PAUSE_S)
    return f"{len(latencies)} binds, {latency_summary(latencies)}" if latencies else "no bind"


def measure(args: argparse.Namespace, config: str) -> None:
    spawn = multiprocessing.get_context("spawn")
    with (
        server(args.hosts, args.workers, config) as (url, admin_token, member_token),
        ProcessPoolExecutor(1, spawn) as flooder,
    ):
        admin = Client(f"{url}/v2", token=admin_token)
        profile = [{"name": PROFILE, "groups": [{"resources:PGPU": "1"}]}]
        admin.call("POST", "/device_profiles", profile).expect(201)
        target = api.free_targets(admin, "host")[0]
        # The VMs are the member's own, so only the service token tells Nova's calls from theirs.
        nova = Client(f"{url}/v2", token=member_token, service_token=admin_token)
        flooder.submit(flood, url, member_token, "cheap", 1, 0).result()  # This starts its process.
        time_binds(nova, target, time.monotonic() + 1)
        print(f"  alone: {time_binds(nova, target, time.monotonic() + args.seconds)}", flush=True)
        for kind in args.floods:
            until = time.monotonic() + args.lead + args.seconds
            statuses = flooder.submit(flood, url, member_token, kind, args.connections, until)
            print(f"  {kind}, at first: {time_binds(nova, target, until - args.seconds)}")
            print(f"  {kind}, then: {time_binds(nova, target, until)}")
            print(f"    the member's answers, by status: {dict(statuses.result())}", flush=True)
            time.sleep(args.rest)


def main() -> None:
    parser = argparse.ArgumentParser(prog="floodbench", description=__doc__)
    kinds = ["cheap", "costly", "writes"]
    parser.add_argument("--floods", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--hosts", type=int, default=100)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--lead", type=float, default=5, help="the seconds that are timed apart")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--rest", type=float, default=10, help="the seconds after each flood")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the server is stopped too.
    for title, config in (("With the rate", ""), ("Without", "calls_per_second = 0")):
        print(title)
        measure(args, config)


if __name__ == "__main__":
    main()
