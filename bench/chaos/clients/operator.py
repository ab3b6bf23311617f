"""Change the fleet under the other clients' feet."""

import random
import threading
import time
from collections import deque

from chaos.calls import Calls
from chaos.hardware import FPGAS, GPUS, Hardware
from chaos.history import Card, Program

# So many operations are made, on average, between two of the operator's acts.
EVERY = 150
LOOKS = 8


def operate(calls: Calls, hardware: Hardware, rng: random.Random, stop: threading.Event) -> None:
    """Keep a card or two quarantined, and one unplugged, held or not. Agents report the latter."""
    quarantined: deque[str] = deque()
    unplugged: Card | None = None
    counts = calls.history.counts
    while not stop.is_set():
        due = counts.operations + rng.randrange(2 * EVERY)
        while counts.operations < due and not stop.wait(0.2):
            pass
        if rng.random() < 0.25:
            if unplugged:
                hardware.plug(unplugged)
                unplugged = None
            else:
                hardware.unplug(unplugged := rng.choice(GPUS))
        elif len(quarantined) > 1:
            if calls.set_quarantine(quarantined[0], on=False).acknowledged:
                quarantined.popleft()
        else:
            quarantined.append(rng.choice([*GPUS, *FPGAS]).name)
            calls.set_quarantine(quarantined[-1], on=True)


def intrude(calls: Calls, hardware: Hardware, rng: random.Random, stop: threading.Event) -> None:
    """Open one card after another with no claim, and keep each open once the service knows."""
    while not stop.is_set():
        card, name = rng.choice(GPUS), f"job{rng.randrange(10**9)}"
        with hardware.program(card, name):
            if any(not stop.wait(0.5) and name in calls.look(card.name) for _ in range(LOOKS)):
                start = time.time()
                stop.wait(rng.uniform(1, 3))
                calls.look(card.name)
                calls.history.add(Program(card.name, start, time.time()))
