"""One round: a new cloud, work under faults, and an inspection."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from chaos.calls import LONG_TIMEOUT_S, SHORT_TIMEOUT_S, Calls
from chaos.clients import operator, sharing, vms
from chaos.faults import Faults
from chaos.hardware import CARDS, GPUS
from chaos.history import Fleet, History
from chaos.inspection import Inspection, attempts
from chaos.neighbours.cluster import Cluster
from chaos.neighbours.nova import Nova
from chaos.neighbours.placement import PlacementStandIn
from chaos.neighbours.webhook import Webhook
from chaos.stack import PORTS, REPLICAS, START_S, Neighbours, Stack, new_lab
from cybench.client import Client
from oslab import LabError

TENANTS = 4
FAULTS_AT_ONCE = 3
# The first is often reached, so that claims race for its last card.
QUOTAS = {"alpha": 4.0, "beta": 8.0}


@dataclass(frozen=True)
class Plan:
    seed: int
    # A round ends with its last fault, which comes when the operations are done or the seconds
    # have passed.
    operations: int
    faults: int
    seconds: float
    call_timeout: float = SHORT_TIMEOUT_S


@dataclass(frozen=True)
class Cloud:
    stack: Stack
    neighbours: Neighbours
    history: History
    calls: Calls
    inspection: Inspection


@contextmanager
def cloud_in(
    folder: Path, kind: str, port_base: int, timeout: float, *, real_placement: bool
) -> Iterator[Cloud]:
    with ExitStack() as stop:
        history = stop.enter_context(closing(History(folder / "history.jsonl")))
        history.add(Fleet(list(CARDS.values()), QUOTAS))
        neighbours = Neighbours(
            nova=stop.enter_context(closing(Nova(history))),
            webhook=stop.enter_context(closing(Webhook(history))),
            cluster=stop.enter_context(closing(Cluster(history))),
            placement=None if real_placement else stop.enter_context(closing(PlacementStandIn())),
        )
        stack = Stack(stop.enter_context(new_lab(folder, port_base, len(PORTS))), kind, neighbours)
        _prepare(stack)
        over = threading.Event()
        stop.enter_context(ThreadPoolExecutor(1)).submit(stack.hardware.watch, history, over)
        stop.callback(over.set)
        calls = Calls(stack, history, LONG_TIMEOUT_S)
        inspection = Inspection(stack, calls, neighbours.webhook, timeout)
        yield Cloud(stack, neighbours, history, calls, inspection)


def run(cloud: Cloud, plan: Plan) -> None:
    rng = random.Random(plan.seed)
    faults = Faults(cloud.stack, cloud.neighbours, cloud.history).deal(random.Random(rng.random()))
    quiet_since = _work(cloud, plan, rng, faults)
    with cloud.stack.hardware.program(rng.choice(GPUS)):  # It must not stay on offer.
        snapshot = cloud.inspection.settle(quiet_since)
    cloud.inspection.finish(snapshot)


def _prepare(stack: Stack) -> None:
    admin = Client(stack.url(REPLICAS[0]), token=stack.admin_token)
    for name, classes in vms.PROFILES.items():
        profile = {"name": name, "groups": [{f"resources:{kind}": "1"} for kind in classes]}
        admin.call("POST", "/v2/device_profiles", [profile]).expect(201)
    for project, cards in QUOTAS.items():
        admin.call("POST", "/api/v1/quotas", {"project_id": project, "cards": cards}).expect(200)
    for _ in attempts(START_S):
        providers = stack.placement.get("/resource_providers")["resource_providers"]
        if CARDS.keys() <= {provider["name"] for provider in providers}:
            return
    raise LabError("the agents' cards did not reach Placement")


def _clients(
    cloud: Cloud, plan: Plan, rng: random.Random, pool: ThreadPoolExecutor, stop: threading.Event
) -> Iterator[Callable[[], None]]:
    calls, hardware = Calls(cloud.stack, cloud.history, plan.call_timeout), cloud.stack.hardware
    attended: set[str] = set()
    for work in (operator.operate, operator.intrude):
        yield partial(work, calls, hardware, random.Random(rng.random()), stop)
    for _ in range(TENANTS):
        yield vms.Tenant(calls, hardware, random.Random(rng.random()), pool, stop).run
    for step in sharing.STEPS:
        own_rng, cluster = random.Random(rng.random()), cloud.neighbours.cluster
        yield partial(
            sharing.Sharer(calls, hardware, cluster, own_rng, stop, attended).repeat, step
        )


def _work(
    cloud: Cloud, plan: Plan, rng: random.Random, faults: Iterator[Callable[[], None]]
) -> float:
    """Run the clients and the faults, and return the time at which the last fault ended."""
    stop, began = threading.Event(), time.monotonic()

    def progress() -> float:
        for client in clients:
            if client.done():
                client.result()
        done = cloud.history.counts.operations / plan.operations
        return max(done, (time.monotonic() - began) / plan.seconds)

    with (
        ThreadPoolExecutor(2 * TENANTS + len(sharing.STEPS) + 2) as pool,
        ThreadPoolExecutor(FAULTS_AT_ONCE) as fault_pool,
    ):
        broken: list[Future[None]] = []
        try:
            clients = [pool.submit(client) for client in _clients(cloud, plan, rng, pool, stop)]
            while (left := plan.faults - len(broken)) > 0:
                # Spread evenly, the faults of a long round would hardly ever overlap.
                together = min(rng.randint(1, FAULTS_AT_ONCE), left)
                while progress() < (len(broken) + together) / plan.faults:
                    time.sleep(0.05)
                broken += [fault_pool.submit(next(faults)) for _ in range(together)]
            for fault in broken:
                fault.result()
        finally:
            stop.set()
            fault_pool.shutdown(cancel_futures=True)
        quiet_since = time.time()
        for client in clients:
            client.result()
    return quiet_since
