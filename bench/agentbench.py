"""What an agent costs its host, and how soon it hears of work. Prints one JSON object.

Usage: python bench/agentbench.py ROOT, where ROOT is an unpacked sysfs capture.
`make bench` uses `idle_with_cards`.
"""

import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import cycle
from pathlib import Path

from accelyard.agent.discovery import Discovery
from accelyard.agent.link import HttpLink
from accelyard.agent.loop import Agent
from accelyard.cli.client import Client
from accelyard.cli.device_work import image_name
from accelyard.config.files import Config
from accelyard.config.secret_files import read_secret
from accelyard.config.settings import AgentSettings
from accelyard.drivers.plugins.registry import BUILT_IN
from accelyard.model.work import Poll, Result
from accelyard.simulation import cards, faults, images
from accelyard.simulation.machine import H100, Machine
from accelyard.simulation.tools import Toolbox, nvidia_smi

RUNS = 50
IDLE_S = 10
ADDRESSES = [f"0000:{bus:02x}:00.0" for bus in range(1, 9)]
FATAL = ("xid.79", "aer.fatal")
# With the default interval, this has two or three reports in it.
WINDOW_S = 120
CONFIG = f"""\
[DEFAULT]
host = captured
periodic_interval = 1
[agent]
enabled_drivers = {", ".join(name for name in BUILT_IN if name != "fake_driver")}
[nvme]
device_spec = {{"vendor_id": "8086"}}
"""


def spread(seconds: list[float]) -> dict[str, float]:
    figures = {"first": seconds[0], "median": statistics.median(seconds), "most": max(seconds)}
    return {name: round(1000 * value, 1) for name, value in figures.items()}


def discovery_cpu(root: Path, file: Path) -> dict[str, object]:
    config, spent = Config([file]), []
    discovery = Discovery(AgentSettings.read(config), config, root)
    for _ in range(RUNS):
        began = time.process_time()
        result = discovery.run()
        spent.append(time.process_time() - began)
    return {
        "functions": len(result.occupants or ()),
        "devices": sum(len(driver.devices) for driver in result.drivers),
        "discovery_cpu_ms": spread(spent),
    }


def idle_memory(root: Path, file: Path, state: Path) -> float:
    """Return an agent's memory in MB, after ten reports and with a long poll waiting."""
    with running_agent(root, file, state) as pid:
        time.sleep(IDLE_S)
        return resident_mb(pid)


def idle_with_cards() -> dict[str, float]:
    """Measure an agent with default settings and simulated GPUs, with all that it starts.

    It searches this machine's real processes for the cards' users. Its nvidia-smi prints a file.
    Afterwards, time how soon each card's fault withdraws it.
    """
    with tempfile.TemporaryDirectory() as scratch:
        machine = Machine((state := Path(scratch)) / "root")
        for address in ADDRESSES:
            cards.nvidia(machine, address, H100)
            faults.add_link(machine, address)
        faults.log(machine, "Linux version 6.12")
        (machine.root / "proc").symlink_to("/proc")
        Toolbox(machine.root).install("nvidia-smi")
        nvidia_smi.prepare(Toolbox(machine.root), {})
        (file := state / "agent.conf").write_text("[DEFAULT]\nhost = idle\n")
        with running_server(state), running_agent(machine.root, file, state) as pid:
            time.sleep(IDLE_S)
            before, began = cpu_seconds(pid), time.monotonic()
            time.sleep(WINDOW_S)
            share = (cpu_seconds(pid) - before) / (time.monotonic() - began)
            figures = {
                "mb": resident_mb(pid),
                "percent_of_core": round(100 * share, 3),
                "processes": len(list(Path("/proc").glob("[0-9]*"))),
            }
            waits = list(withdrawal_times(machine, Client(state)))
            return figures | {
                "withdrawal_median_s": round(statistics.median(waits), 2),
                "withdrawal_most_s": round(max(waits), 2),
            }


def withdrawal_times(machine: Machine, client: Client) -> Iterator[float]:
    """Give each card a fatal fault in turn, and time it until the API shows the card withdrawn."""
    for address, rule in zip(ADDRESSES, cycle(FATAL)):
        time.sleep(random.uniform(0, 4))  # Anywhere in the agent's cycle, or just after a fault.
        began = time.monotonic()
        faults.cause(machine, address, rule)
        while client.get(f"/devices/idle:{address}")["state"] != "unhealthy":
            if time.monotonic() - began > 60:
                sys.exit(f"{rule} did not withdraw {address}.")
            time.sleep(0.05)
        yield time.monotonic() - began


def resident_mb(pid: int) -> float:
    kib = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    return round(int(kib) * 1024 / 1e6, 1)


def cpu_seconds(pid: int) -> float:
    """Return the user and system time of a process, and of the children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def wake_times(state: Path) -> dict[str, float]:
    """Time how long a waiting long poll takes to get the work that an operator asks for."""
    machine, client, waits = Machine(state / "root"), Client(state), []
    cards.intel_fpga(machine, "0000:01:00.0")
    (file := state / "image.gbs").write_bytes(images.gbs())
    link = HttpLink(
        "fpga",
        state,
        server_url=lambda: read_secret(state / "server-url"),
        enrolment_token=lambda: read_secret(state / "join-token"),
    )
    Agent(Discovery(AgentSettings("fpga"), Config(), machine.root), link.send).report()
    body = {"image": image_name(client, str(file))}
    with ThreadPoolExecutor() as pool:
        for _ in range(RUNS):
            waiting_poll = pool.submit(link.poll, Poll([], 10))
            time.sleep(random.uniform(0.2, 0.3))  # Anywhere in the server's cycle.
            began = time.monotonic()
            client.call("POST", "/devices/fpga:0000:01:00.0/program", body)
            (order,) = waiting_poll.result()
            waits.append(time.monotonic() - began)
            link.finish(order.uuid, Result())
    return spread(waits)


@contextmanager
def running(log: Path, ready: str, *arguments: str | Path) -> Iterator[int]:
    argv = [Path(sys.executable).with_name("accelyard"), *arguments]
    with log.open("w") as file, subprocess.Popen(argv, stdout=file, stderr=file) as process:
        try:
            deadline = time.monotonic() + 60
            while ready not in log.read_text():
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield process.pid
        finally:
            process.terminate()


def running_server(state: Path) -> AbstractContextManager[int]:
    return running(state / "server.log", "ready at", "serve", "--port", "0", "--state-dir", state)


def running_agent(root: Path, file: Path, state: Path) -> AbstractContextManager[int]:
    url = read_secret(state / "server-url")
    joining = ("--server", url, "--join-token-file", state / "join-token")
    options = ("--config-file", file, "--root", root, "--state-dir", state)
    return running(state / "agent.log", "Reported", "agent", *joining, *options)


def main(root: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch)
        (file := state / "agent.conf").write_text(CONFIG)
        figures = discovery_cpu(root, file)
        with running_server(state):
            figures["idle_agent_rss_mb"] = idle_memory(root, file, state)
            figures["wake_ms"] = wake_times(state)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
