"""The faults. Each breaks something, waits, and returns once that is up again."""

import itertools
import random
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from chaos.hardware import HOSTS
from chaos.history import Fault, History
from chaos.neighbours.service import HANG_UP, Service
from chaos.stack import GRACE_S, REPLICAS, Neighbours, Stack, send

# The lease runs for 10 s, and the other replicas try for it every 3.
PAST_THE_LEASE_S = 15
# Replicas wait 15 s for Placement.
PAST_THE_TIMEOUT_S = 17


class Faults:
    def __init__(self, stack: Stack, neighbours: Neighbours, history: History) -> None:
        self._stack = stack
        self._neighbours = neighbours
        self._nova = neighbours.nova
        self._history = history
        # Faults overlap, but not on one victim.
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def deal(self, rng: random.Random) -> Iterator[Callable[[], None]]:
        """Yield faults without end, in shuffled sets.

        Little gets done in a long pause, so only the first set and every third have those.
        """
        nova, webhook = self._neighbours.nova, self._neighbours.webhook
        for number in itertools.count():
            outage = rng.choice((HANG_UP, 503))
            kinds: list[Callable[[], None]] = [
                partial(self._kill, "kill replica", rng.choice(REPLICAS), rng.uniform(0, 2)),
                partial(self._kill_lease_holder, rng.uniform(0, 2)),
                partial(self._kill, "kill agent", rng.choice(HOSTS), rng.uniform(0, 2 * GRACE_S)),
                partial(self._kill, "crash database", self._stack.database.name, rng.random()),
                partial(self._kill_placement, rng.uniform(0, 4)),
                partial(self._take_away, "Nova", nova, outage, rng.uniform(2, 10)),
                partial(self._take_away, "the webhook", webhook, outage, rng.uniform(2, 4)),
                partial(self._take_kubernetes_away, rng.uniform(1, 4)),
            ]
            if number % 3 == 0:
                kinds += [self._pause_lease_holder, self._pause_placement]
            rng.shuffle(kinds)
            yield from kinds

    @contextmanager
    def _fault(self, kind: str, victim: str) -> Iterator[Fault]:
        with self._turns[victim]:
            fault = Fault(kind=kind, victim=victim, start=time.time(), end=0)
            yield fault
            fault.end = time.time()
            self._history.add(fault)

    def _kill(self, kind: str, victim: str, seconds: float) -> None:
        with self._fault(kind, victim):
            self._stack.kill(victim)
            time.sleep(seconds)
            self._stack.revive(victim)

    def _kill_lease_holder(self, seconds: float) -> None:
        self._kill("kill lease holder", self._lease_holder(), seconds)

    def _pause_lease_holder(self) -> None:
        with self._fault("pause lease holder", victim := self._lease_holder()) as fault:
            with self._paused(victim):
                time.sleep(PAST_THE_LEASE_S)
                successor = self._nova.last_caller
            if successor not in (None, victim):
                fault.note = f"{successor} took over"

    def _kill_placement(self, seconds: float) -> None:
        if stand_in := self._neighbours.placement:
            self._take_away("Placement", stand_in, HANG_UP, 1 + seconds)
        else:
            self._kill("kill Placement", "placement", seconds)

    def _pause_placement(self) -> None:
        with self._fault("pause Placement", "placement"):
            if stand_in := self._neighbours.placement:
                stand_in.running.clear()
                time.sleep(PAST_THE_TIMEOUT_S)
                stand_in.running.set()
            else:
                with self._paused("placement"):
                    time.sleep(PAST_THE_TIMEOUT_S)

    def _take_away(self, name: str, service: Service, status: int, seconds: float) -> None:
        with self._fault(f"take {name} away", name.lower()):
            service.outage = status
            time.sleep(seconds)
            service.outage = None

    def _take_kubernetes_away(self, seconds: float) -> None:
        with self._fault("take Kubernetes away", "kubernetes"):
            self._neighbours.cluster.set_outage(503)
            time.sleep(seconds)
            self._neighbours.cluster.set_outage(None)

    @contextmanager
    def _paused(self, victim: str) -> Iterator[None]:
        send(self._stack.lab, victim, signal.SIGSTOP)
        try:
            yield
        finally:
            send(self._stack.lab, victim, signal.SIGCONT)

    def _lease_holder(self) -> str:
        """Return the replica that calls Nova next, since only the lease holder does.

        If none calls, there may be no lease holder, and the last one is returned.
        """
        last, self._nova.last_caller = self._nova.last_caller, None
        deadline = time.monotonic() + PAST_THE_LEASE_S
        while not self._nova.last_caller and time.monotonic() < deadline:
            time.sleep(0.05)
        return self._nova.last_caller or last or REPLICAS[0]
