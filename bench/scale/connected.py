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
from scale.agents import PERIOD_S, Crowd
from scale.fleet import PROFILE, Site

PATIENCE_S = 3 * PERIOD_S
CYCLE_GAP_S = 0.1


def idle(site: Site, crowd: Crowd) -> Figures:
    """For one whole period, so that every report, poll and periodic job is in it."""
    before, meter = crowd.counts.copy(), Meter(folders.pid_folder(site.lab))
    time.sleep(PERIOD_S)
    used = meter.finish(1)
    return {
        "cores": round(sum(used["server_cpu_s"].values()) / used["wall_s"], 3),
        "mb": used["server_rss_mb"]["accelyard"],
        **{name: count - before[name] for name, count in crowd.counts.items()},
        **used,
    }


def restart(site: Site, crowd: Crowd) -> Figures:
    """Times are from the SIGTERM. None is for what had not happened when patience ran out."""
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        cycling = pool.submit(_keep_cycling, site, stop)
        try:
            time.sleep(1)
            began = time.monotonic()
            processes.stop(site.lab, ["accelyard"], grace=30)
            gone = time.monotonic()
            processes.restart(site.lab, "accelyard")
            servers.await_accelyard(site.lab)
            ready = time.monotonic()
            polling = pool.submit(seconds_until, lambda: crowd.all_polling(gone), began)
            reported_s = seconds_until(lambda: crowd.all_reported(gone), began)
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
    }


def seconds_until(done: Callable[[], bool], began: float) -> float | None:
    while not done():
        if time.monotonic() - began > PATIENCE_S:
            return None
        time.sleep(0.2)
    return round(time.monotonic() - began, 1)


def _keep_cycling(site: Site, stop: threading.Event) -> list[tuple[float, float | None]]:
    """When each cycle began, and how long it took unless it failed."""
    cycles: list[tuple[float, float | None]] = []
    tenant, instance, broken = site.tenant(), api.new_uuid(), False
    while not stop.wait(CYCLE_GAP_S):
        began = time.monotonic()
        try:
            if broken:  # As Nova would: the cycle that the restart cut off may hold the card.
                tenant.call("DELETE", f"{api.ARQS}?instance={instance}").expect(204)
            instance, broken = api.new_uuid(), False
            one_cycle(tenant, PROFILE, site.free, instance)
            cycles.append((began, time.monotonic() - began))
        except UnexpectedReply:
            broken = True
            cycles.append((began, None))
    return cycles
