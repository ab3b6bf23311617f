"""A server with every agent connected: idle, and through a restart."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from cybench import api
from cybench.client import UnexpectedReply
from cybench.cycle import one_cycle
from cybench.measure import Meter, latency_summary
from oslab import processes
from rig import folders, servers
from rig.timing import Figures
from scale.agents import PERIOD_S, AgentGroup
from scale.fleet import PROFILE, Deployment

TIMEOUT_S = 3 * PERIOD_S
CYCLE_GAP_S = 0.1


def idle(deployment: Deployment, agents: AgentGroup) -> Figures:
    """Measure an idle server for a whole period, which has every report, poll and periodic job."""
    before, meter = agents.counts.copy(), Meter(folders.pid_folder(deployment.lab))
    time.sleep(PERIOD_S)
    used = meter.finish(1)
    return {
        "cores": round(sum(used["server_cpu_s"].values()) / used["wall_s"], 3),
        "mb": used["server_rss_mb"]["accelyard"],
        **{name: count - before[name] for name, count in agents.counts.items()},
        **used,
    }


def restart(deployment: Deployment, agents: AgentGroup) -> Figures:
    """Restart the server, and time its recovery from the SIGTERM.

    A time is None if that had not happened by the timeout.
    """
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        cycling = pool.submit(_keep_cycling, deployment, stop)
        try:
            time.sleep(1)
            began = time.monotonic()
            processes.stop(deployment.lab, ["accelyard"], grace=30)
            gone = time.monotonic()
            processes.restart(deployment.lab, "accelyard")
            servers.await_accelyard(deployment.lab, deployment.url)
            ready = time.monotonic()
            polling = pool.submit(seconds_until, lambda: agents.all_polling(gone), began)
            reported_s = seconds_until(lambda: agents.all_reported(gone), began)
            polling_s = polling.result()
        finally:
            stop.set()
    cycles = cycling.result()
    after = [seconds for start, seconds in cycles if start > ready and seconds is not None]
    return {
        "stopped_s": round(gone - began, 1),
        "ready_s": round(ready - began, 1),
        "all_polling_s": polling_s,
        "all_reported_s": reported_s,
        "cycles_after": len(after),
        "failed_cycles_after": sum(start > ready and took is None for start, took in cycles),
        "slowest_cycle_ms": round(1000 * max(after, default=0), 1),
        **latency_summary(after),
        "agents_failures": dict(agents.causes.most_common(8)),
    }


def seconds_until(done: Callable[[], bool], began: float) -> float | None:
    while not done():
        if time.monotonic() - began > TIMEOUT_S:
            return None
        time.sleep(0.2)
    return round(time.monotonic() - began, 1)


def _keep_cycling(
    deployment: Deployment, stop: threading.Event
) -> list[tuple[float, float | None]]:
    """When each cycle began, and how long it took unless it failed."""
    cycles: list[tuple[float, float | None]] = []
    tenant, instance, broken = deployment.tenant(), api.new_uuid(), False
    while not stop.wait(CYCLE_GAP_S):
        began = time.monotonic()
        try:
            if broken:  # As Nova would: the cycle that the restart cut off may hold the card.
                tenant.call("DELETE", f"{api.ARQS}?instance={instance}").expect(204)
            instance, broken = api.new_uuid(), False
            one_cycle(tenant, PROFILE, deployment.free, instance)
            cycles.append((began, time.monotonic() - began))
        except UnexpectedReply:
            broken = True
            cycles.append((began, None))
    return cycles
