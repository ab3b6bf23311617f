"""The servers' CPU for an operation, apart from the fleet's own; and what a long list delays."""

import statistics
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import msgspec

from accelyard.model.protocol import REPORT_PATH, Report
from accelyard.model.work import POLL_PATH
from cybench import api
from cybench.client import Client, UnexpectedReply
from cybench.cycle import one_cycle
from cybench.measure import Meter, latency_summary
from rig import folders
from rig.timing import Figures, Timer, wait_until
from scale import hosts
from scale.fleet import PROFILE, Deployment, credential

OPERATIONS = {
    "cycle": "Nova's cycle",
    "checked": "Cycle with the host's check",
    "claim": "Claim and release",
    "page": "Page of devices",
}
PAGE = 200
LISTS = ("/devices", "/deployables", api.ARQS)
PROBE_GAP_S = 0.01
# Work that an operation sets off after its answer is given this long, and is charged to it.
AFTERMATH_S = 0.3


def measure(deployment: Deployment, timer: Timer, names: list[str]) -> Figures:
    admin, tenant = deployment.admin("/api/v1"), deployment.tenant()
    operations: dict[str, Callable[[], object]] = {
        "cycle": partial(one_cycle, tenant, PROFILE, deployment.free),
        "checked": _CheckedCycle(deployment),
        "claim": partial(_claim, admin),
        "page": partial(_page, admin),
    }
    figures = {}
    for name in names:
        events = deployment.nova.events if name in ("cycle", "checked") else None
        figures[name] = _beside_background(timer, operations[name], events)
        folders.say(f"{deployment.hosts} hosts: {name}, {figures[name]['cpu_ms']:.1f} ms of CPU")
    return figures


def _beside_background(
    timer: Timer, operation: Callable[[], object], events: Callable[[], int] | None
) -> Figures:
    """Alternate rounds of the operation with rounds in which only the fleet calls.

    The fleet's work comes in bursts, so short rounds give both kinds their share of each. With
    `events`, each operation must cause one.
    """
    latencies: list[float] = []
    busy, quiet = Counter[str](), Counter[str]()
    # Each round's CPU less the fleet's own, in ms, and its operations.
    by_round: list[tuple[float, int]] = []
    others: list[float] = []
    for _ in range(timer.rounds + 1):
        took, meter = _repeat(timer, operation, events)
        loaded, meter = meter.finish(1), Meter(timer.pids)
        time.sleep(timer.seconds)
        idle = meter.finish(1)
        if not others:  # The first round warms the server up.
            others.append(idle["cores_used_by_others"])
            continue
        latencies += took
        others.append(loaded["cores_used_by_others"])
        busy.update({**loaded["server_cpu_s"], "wall": loaded["wall_s"]})
        quiet.update({**idle["server_cpu_s"], "wall": idle["wall_s"]})
        background = idle["server_cpu_ms_per_op"] * loaded["wall_s"] / idle["wall_s"]
        by_round.append((loaded["server_cpu_ms_per_op"] - background, len(took)))
    busy_s, quiet_s, count = busy.pop("wall"), quiet.pop("wall"), len(latencies)
    own = {name: 1000 * (busy[name] - quiet[name] * busy_s / quiet_s) / count for name in busy}
    excess = [used - sum(own.values()) * operations for used, operations in by_round]
    # Paced work slows down under load, which must not pass for a saving.
    own = {name: max(used, 0) for name, used in own.items()}
    return {
        "operations": count,
        **latency_summary(latencies),
        "cpu_ms": sum(own.values()),
        "standard_error_ms": statistics.stdev(excess) * len(excess) ** 0.5 / count,
        "cpu_ms_by_server": own,
        "cpu_ms_with_background": 1000 * busy.total() / count,
        "background_cores": {name: used / quiet_s for name, used in quiet.items()},
        "cores_used_by_others": statistics.median(others),
    }


def _repeat(
    timer: Timer, operation: Callable[[], object], events: Callable[[], int] | None
) -> tuple[list[float], Meter]:
    took: list[float] = []
    before, meter = events() if events else 0, Meter(timer.pids)
    while meter.elapsed() < timer.seconds:
        began = time.perf_counter()
        operation()
        took.append(time.perf_counter() - began)
    if events:
        wait_until(lambda: events() >= before + len(took), "Nova to hear of every bind")
    time.sleep(AFTERMATH_S)
    return took, meter


class _CheckedCycle:
    """Nova's cycle for a VM that its host has seen running, and the agent's calls that this causes.

    The agent reports that the card is open, learns of the check after the release, and answers it.
    """

    def __init__(self, deployment: Deployment) -> None:
        self._tenant, self._card = deployment.tenant(), deployment.checked
        self._agent = Client(deployment.url, token=credential(self._card.hostname))
        self._free = hosts.inventory(deployment.checked_host)
        self._open = hosts.inventory(deployment.checked_host, [hosts.LAST_CARD])

    def __call__(self) -> None:
        tenant, instance = self._tenant, api.new_uuid()
        tenant.get(f"/device_profiles?name={PROFILE}")
        (arq,) = api.create_arqs(tenant, PROFILE)
        api.bind(tenant, instance, {arq: self._card}).expect(202)
        api.wait_until_bound(tenant, instance)
        api.instance_arqs(tenant, instance)
        self._report(Report(self._open.digest(), self._open, checks=()))
        tenant.call("DELETE", f"{api.ARQS}?instance={instance}").expect(204)
        if not (orders := self._agent.call("POST", POLL_PATH, {"known": []}).expect(200).json()):
            raise UnexpectedReply("the host was asked for no check")
        checks = tuple(order["uuid"] for order in orders)
        self._report(Report(self._free.digest(), self._free, checks=checks))

    def _report(self, report: Report) -> None:
        self._agent.call("POST", REPORT_PATH, msgspec.json.encode(report)).expect(200)


def _claim(admin: Client) -> None:
    """The server chooses the host."""
    claim = admin.call("POST", "/claims", {"profile": PROFILE}).expect(201).json()
    admin.call("DELETE", f"/claims/{claim['uuid']}").expect(200)


def _page(admin: Client) -> None:
    if len(admin.get(f"/devices?limit={PAGE}")["devices"]) != PAGE:
        raise UnexpectedReply(f"a page has fewer than {PAGE} devices")


def stalls(deployment: Deployment, rounds: int = 3) -> Figures:
    """The delay of Nova's read by instance: alone, and while each full v2 list is being made."""
    admin, tenant = deployment.admin("/v2"), deployment.tenant()
    path = f"{api.ARQS}?instance={api.new_uuid()}"

    def probe() -> float:
        time.sleep(PROBE_GAP_S)
        return tenant.call("GET", path).expect(200).seconds

    def lists(name: str) -> list[float]:
        # Not decoded, which would hold this process's probes up.
        return [admin.call("GET", name).expect(200).seconds for _ in range(rounds)]

    figures: dict[str, Any] = {"alone": _spread([probe() for _ in range(100)])}
    with ThreadPoolExecutor(1) as pool:
        for name in LISTS:
            listing, delays = pool.submit(lists, name), [probe()]
            while not listing.done():
                delays.append(probe())
            took = latency_summary(listing.result())["p50_ms"]
            figures[name] = {**_spread(delays), "list_ms": took}
    return figures


def _spread(seconds: list[float]) -> Figures:
    most = round(1000 * max(seconds), 2)
    return {**latency_summary(seconds), "most_ms": most, "probes": len(seconds)}
