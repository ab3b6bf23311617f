"""Claim, queue, reserve, reshape and lend, on the cards that VMs are being bound to."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from chaos.calls import PATHS, Calls, card_of, holder_seen
from chaos.hardware import CARDS, GPUS, HOSTS, MIG_CARD, NICS, Hardware
from chaos.history import Card, HolderState, Kind, Program
from chaos.neighbours import cluster
from chaos.stack import PROJECTS
from cybench.api import new_uuid
from cybench.client import UnexpectedReply

NIC_LAYOUTS = ("whole", "2", "4")
MIG_LAYOUTS = ("whole", "3g.40gb,3g.40gb", "3g.40gb,2g.20gb,2g.20gb")
# How long a client waits for its cards before it gives them up.
PATIENCE_S = 4
SWEEP_S = 5


class Sharer:
    """Repeats one kind of step until stopped. Whatever it holds at that time stays held."""

    def __init__(
        self,
        calls: Calls,
        hardware: Hardware,
        pods: cluster.Cluster,
        rng: random.Random,
        stop: threading.Event,
        attended: set[str],
    ) -> None:
        """`attended` has the holders that some client is going to end."""
        self._calls = calls
        self._hardware = hardware
        self._pods = pods
        self._rng = rng
        self._stop = stop
        self._attended = attended
        self._forgotten: set[str] = set()

    def repeat(self, step: Callable[["Sharer"], None]) -> None:
        while not self._stop.is_set():
            step(self)

    def claim(self) -> None:
        wish = self._wish()
        with self._holder("claim", self._rng.choice(PROJECTS), **wish) as made:
            if made and (what := self._ready("claim", made)).holding:
                for hours in range(2, self._rng.randint(3, 4)) if "duration" in wish else ():
                    self._calls.extend("claim", what.holder, f"{hours}h")
                self._use("claim", what)

    def queue(self) -> None:
        """Ask for several cards of one host, which often means a wait."""
        wish = {"models": ["a100"], "count": self._rng.randint(1, 3), "queue": True}
        wish |= {"host": self._rng.choice(HOSTS), **self._duration()}
        with self._holder("queue", self._rng.choice(PROJECTS), **wish) as made:
            if made and (what := self._ready("queue", made)).holding:
                self._use("queue", what)
        # While anybody waits, every claim plans the whole queue, and costs twice as much.
        self._stop.wait(self._rng.uniform(0, 3))

    def reserve(self) -> None:
        project, model = self._rng.choice(PROJECTS), self._rng.choices(("a100", "h100"), (9, 1))[0]
        is_whole = self._hardware.layout(MIG_CARD) == "whole"
        wish = {"models": [model if is_whole else "a100"], "count": 1}
        with self._holder("reservation", project, start="now", duration="1h", **wish) as made:
            if made:
                if self._rng.random() < 0.5:
                    with self._holder("claim", project, **wish) as claim:
                        if claim:
                            self._ready("claim", claim)
                self._stop.wait(self._rng.uniform(0.1, 0.6))
                self._calls.read("reservation", made.holder)
        self._stop.wait(self._rng.uniform(0, 1))

    def lend(self) -> None:
        """Lend, run a pod, and often recall before the pod has ended."""
        models = self._rng.choice([["a100"]] * 9 + [self._mig_models() or ["a100"]])
        count = self._rng.choice((1, 1, 2)) if models == ["a100"] else 1
        wish = {"cluster": cluster.NAME, "models": models, "count": count}
        project = self._rng.choice(PROJECTS)
        with ExitStack() as pod, self._holder("loan", project, **wish) as made:
            if not made:
                return
            self._until(lambda: self._pods.published(made.holder))
            self._calls.read("loan", made.holder)
            for host, device in self._pods.published(made.holder):
                pod.enter_context(self._pods.pod(made.holder, host, device))
            if self._rng.random() < 0.5:
                pod.close()
            else:
                self._end("loan", made.holder)
                self._stop.wait(self._rng.uniform(0.2, 1.5))
                self._calls.read("loan", made.holder)
                pod.close()

    def reshape_nic(self) -> None:
        self._reshape(self._rng.choice(NICS), NIC_LAYOUTS)
        self._stop.wait(self._rng.uniform(0, 4))

    def reshape_mig(self) -> None:
        self._reshape(MIG_CARD, MIG_LAYOUTS)
        self._stop.wait(self._rng.uniform(5, 15))  # Its simulated tool is costly.

    def sweep(self) -> None:
        """End what calls have made after their callers gave up, which would fill the quotas."""
        self._stop.wait(SWEEP_S)
        earlier, self._forgotten = self._forgotten, set()
        for kind in ("claim", "reservation", "loan"):
            with suppress(UnexpectedReply):
                for view in self._calls.get(PATHS[kind])[f"{kind}s"]:
                    what = holder_seen(kind, view)
                    if what.holder not in self._attended and what.state != "recalling":
                        self._forgotten.add(what.holder)
                        if what.holder in earlier and not self._stop.is_set():
                            self._calls.read(kind, what.holder)
                            self._calls.end(kind, what.holder)

    def _wish(self) -> dict[str, object]:
        gpus = {"models": ["a100"], "count": self._rng.choice((1, 1, 1, 2))}
        parts = {"models": models} if (models := self._mig_models()) else gpus
        wishes = [gpus, parts, *({"profile": name} for name in ("FPGA", "CUSTOM_NIC", "both"))]
        return {**self._rng.choices(wishes, (35, 10, 40, 10, 5))[0], **self._duration()}

    def _mig_models(self) -> list[str]:
        """Name something that the MIG card has now, if it has anything."""
        layout = self._hardware.layout(MIG_CARD).replace("whole", "h100")
        return [self._rng.choice(layout.split(","))] if layout else []

    def _duration(self) -> dict[str, object]:
        return {"duration": "1h"} if self._rng.random() < 0.8 else {}

    @contextmanager
    def _holder(self, kind: Kind, project: str, **wish: object) -> Iterator[HolderState | None]:
        """Make a claim, a reservation or a loan, and end it afterwards."""
        key = new_uuid()
        call = self._calls.take(kind, project, key, **wish)
        # Some callers give up, and leave others to tidy up after them.
        while call.unknown and self._rng.random() < 0.8 and not self._stop.is_set():
            call = self._calls.take(kind, project, key, **wish)
        if not call.seen:
            self._stop.wait(self._rng.uniform(0.1, 0.5))  # At once, it would be refused again.
            yield None
            return
        self._attended.add(uuid := call.seen[0].holder)
        yield call.seen[0]
        if not self._stop.is_set():
            self._end(kind, uuid)
            if kind == "loan":
                self._until(lambda: any(w.over for w in self._calls.read(kind, uuid).seen), 0.5)
            else:
                self._calls.read(kind, uuid)

    def _end(self, kind: Kind, uuid: str) -> None:
        while uuid in self._attended:
            call = self._calls.end(kind, uuid)
            if self._stop.is_set() or not (call.unknown or call.status == 429):
                self._attended.discard(uuid)

    def _ready(self, kind: Kind, what: HolderState) -> HolderState:
        """Read a claim, from whichever replica, and wait until it has its cards."""
        if what.holding:
            return next(iter(self._calls.read(kind, what.holder).seen), what)
        deadline = time.monotonic() + PATIENCE_S
        while not (what.holding or what.over or self._stop.is_set()):
            if (left := deadline - time.monotonic()) < 0:
                break
            what = next(iter(self._calls.wait(kind, what.holder, what.state, left).seen), what)
        return what

    def _use(self, kind: Kind, what: HolderState) -> None:
        """Keep the cards for a moment. Now and then, leave a program on one after the release."""
        card = CARDS[card_of(what.handles[0])]
        if card not in GPUS or self._rng.random() > 0.03:
            self._stop.wait(self._rng.uniform(0, 0.1))
            return
        with self._hardware.program(card) as is_open:
            start = time.time()
            self._end(kind, what.holder)
            self._stop.wait(self._rng.uniform(0, 1))
            self._calls.look(card.name)
            if is_open:
                self._calls.history.add(Program(card.name, start, time.time(), what.holder))

    def _reshape(self, card: Card, layouts: tuple[str, ...]) -> None:
        now = self._hardware.layout(card)
        layout = self._rng.choice([other for other in layouts if other != now])
        if self._calls.reshape(card.name, layout, when_idle=self._rng.random() < 0.7).acknowledged:
            self._until(lambda: self._hardware.layout(card) == layout)
            self._until(lambda: self._calls.read_layout(card.name) == "applied", 0.5)

    def _until(self, done: Callable[[], object], pause: float = 0.05) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not (self._stop.wait(pause) or done() or time.monotonic() > deadline):
            pass


# One client for each.
STEPS = (
    *[Sharer.claim] * 6,
    *[Sharer.queue] * 2,
    Sharer.reserve,
    Sharer.lend,
    Sharer.reshape_nic,
    Sharer.reshape_mig,
    Sharer.sweep,
)
