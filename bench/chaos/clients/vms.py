"""Boot and delete VMs as Nova does, and race while doing so."""

import random
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

from chaos.calls import Calls
from chaos.hardware import FPGAS, GPUS, RESHAPED, Hardware
from chaos.history import RecordedCall
from chaos.stack import PROJECTS
from cybench.api import new_uuid

# Name -> the class of each group.
PROFILES = {
    "PGPU": ["PGPU"],
    "FPGA": ["FPGA"],
    "both": ["PGPU", "FPGA"],
    "CUSTOM_NIC": ["CUSTOM_NIC"],
}
# VMs that a tenant keeps while it goes on to the next.
KEPT = 2
# VMs are quick, so they wait whenever the other kinds have less than this share of the operations.
SHARING = 0.35
# Down to this share a few go on, so that some boot in any outage.
LEAST_SHARING = 0.338
# About so many operations follow the last fault, to bind every handle once.
INSPECTION = 300


class _Kept(NamedTuple):
    read: Callable[[], object]
    end: Callable[[], object]


class Tenant:
    def __init__(
        self,
        calls: Calls,
        hardware: Hardware,
        rng: random.Random,
        pool: Executor,
        stop: threading.Event,
    ) -> None:
        self._hardware = hardware
        self._calls = calls
        self._rng = rng
        self._pool = pool
        self._stop = stop
        self._project = rng.choice(PROJECTS)
        self._kept: deque[_Kept] = deque()

    def run(self) -> None:
        """Work until stopped. Whatever the tenant holds at that time stays held."""
        steps = {
            self._boot: 85,
            self._bind_twice: 5,
            self._bind_on_two_hosts: 5,
            self._bind_and_delete: 5,
        }
        while not self._stop.is_set():
            counts = self._calls.history.counts
            share = LEAST_SHARING if self._rng.random() < 0.05 else SHARING
            if counts.sharing < share * (counts.operations + INSPECTION):
                self._stop.wait(0.05)
                continue
            self._rng.choices(list(steps), list(steps.values()))[0]()
            if self._kept and self._rng.random() < 0.2:  # A lost change may show only later.
                self._kept[0].read()
            if len(self._kept) > KEPT:
                self._kept.popleft().end()

    def _boot(self) -> None:
        instance, cards = new_uuid(), self._requests()
        if cards:
            bind = self._calls.bind(self._project, instance, cards)
            self._follow(instance, list(cards), sure=bind.acknowledged)

    def _bind_twice(self) -> None:
        instance, cards = new_uuid(), self._requests()
        if cards:
            bind = partial(self._calls.bind, self._project, instance, cards)
            self._together(bind, bind)
            self._follow(instance, list(cards), sure=False)

    def _bind_on_two_hosts(self) -> None:
        instance, binds, made = new_uuid(), [], []
        for card in self._rng.sample(FPGAS, 2):
            for arq in self._calls.create(self._project, "FPGA"):
                binds.append(partial(self._calls.bind, self._project, instance, {arq: card.name}))
                made.append(arq)
        if made:
            self._together(*binds)
            self._follow(instance, made, sure=False)

    def _bind_and_delete(self) -> None:
        if cards := self._requests():
            bind = partial(self._calls.bind, self._project, new_uuid(), cards)
            self._together(bind, partial(self._calls.delete, self._project, list(cards)))
            self._end_instance(None, list(cards))

    def _profile(self) -> str:
        return self._rng.choices(list(PROFILES), (24, 66, 5, 5))[0]

    def _requests(self) -> dict[str, str]:
        """Create ARQs, and choose a card for each.

        Nobody asks Placement, so many of the cards turn out to be taken.
        """
        profile, gpu = self._profile(), self._rng.choice(GPUS)
        fpga = next(card for card in FPGAS if card.host == gpu.host)
        targets = {"PGPU": gpu.name, "FPGA": fpga.name}
        if profile == "CUSTOM_NIC":  # Or the card that can be cut into MIG instances, when whole.
            card = self._rng.choice(RESHAPED)
            pieces = [handle for handle in self._hardware.pieces(card) if "/" not in handle]
            profile = card.resource_class
            targets[profile] = self._rng.choice(pieces).replace(" ", "_") if pieces else gpu.name
        arqs = self._calls.create(self._project, profile)
        return {arq: targets[kind] for arq, kind in zip(arqs, PROFILES[profile], strict=False)}

    def _follow(self, instance: str, arqs: list[str], *, sure: bool) -> None:
        read = partial(self._calls.read_instance, self._project, instance, arqs)
        read()
        self._kept.append(
            _Kept(read, partial(self._end_instance, instance if sure else None, arqs))
        )

    def _end_instance(self, bound_to: str | None, arqs: list[str]) -> None:
        read = partial(self._calls.read_request, self._project, arqs[0])
        # Only if no bind is still on its way, which would take a card again.
        if bound_to and self._rng.random() < 0.1:
            self._calls.unbind(self._project, arqs)
            read()
            bound_to = None
        self._retry_until_answered(partial(self._calls.delete, self._project, arqs, bound_to))
        read()

    def _retry_until_answered(self, call: Callable[[], RecordedCall]) -> None:
        while ((made := call()).unknown or made.status == 429) and not self._stop.is_set():
            pass

    def _together(
        self, first: Callable[[], RecordedCall], *others: Callable[[], RecordedCall]
    ) -> None:
        sent = [self._pool.submit(other) for other in others]
        first()
        for request in sent:
            request.result()
