"""Damage a running cloud behind its back, in one way for each check, which must then object."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from chaos import checker, run
from chaos.calls import card_of
from chaos.hardware import CARDS, FPGAS, GPUS, HOSTS, MIG_CARD
from chaos.history import Card, HolderState, Kind, Program, RecordedCall
from chaos.inspection import attempts
from chaos.neighbours import cluster
from chaos.stack import PROJECTS, START_S
from cybench.api import new_uuid
from oslab import LabError

PROJECT = PROJECTS[0]
# A project with no quota.
UNLIMITED = "gamma"
ALL_OF_A_HOST: dict[str, Any] = {
    "models": ["a100"],
    "host": HOSTS[-1],
    "count": len(GPUS) // len(HOSTS),
}
# What was planted never heals, so there is no use in waiting long for it.
TIMEOUT_S = 5


def plant_and_check(cloud: run.Cloud) -> dict[str, Any]:
    """Check a sound cloud, damage it, and return what each check then catches.

    The same cloud must first pass, or its failing afterwards would show nothing.
    """
    inspection = cloud.inspection
    _boot(cloud, GPUS[0])
    inspection.finish(inspection.settle(time.time()))
    before = checker.check(cloud.history.records, START_S)
    marks = [(check, plant.__name__.strip("_"), plant(cloud)) for check, plant in PLANTS]
    inspection.timeout, inspection.resend_s = TIMEOUT_S, 0
    inspection.finish(inspection.settle(time.time()))
    after = checker.check(cloud.history.records, START_S)
    caught = {
        f"{check}: {name.replace('_', ' ')}": next((v for v in after[check] if mark in v), None)
        for check, name, mark in marks
    }
    wrong = [violation for violations in before.values() for violation in violations]
    wrong += [f"missed by {name}" for name, violation in caught.items() if not violation]
    wrong += [f"nothing was planted for {check}" for check in after.keys() - dict(PLANTS).keys()]
    return {"caught": caught, "violations": len(wrong), "first_violations": wrong[:10]}


def _boot(cloud: run.Cloud, card: Card, instance: str | None = None) -> str:
    for _ in attempts(START_S):
        vm = instance or new_uuid()
        for arq in cloud.calls.create(PROJECT, card.resource_class):
            if cloud.calls.bind(PROJECT, vm, {arq: card.name}).acknowledged:
                _until(partial(cloud.calls.read_request, PROJECT, arq), "Bound")
                return arq
            cloud.calls.delete(PROJECT, [arq])
    raise LabError(f"{card.name} cannot be bound")


def _until(call: Callable[[], RecordedCall], state: str) -> HolderState:
    for _ in attempts(START_S):
        if (made := call()).seen and made.seen[0].state == state:
            return made.seen[0]
    raise LabError(f"{made.kind} {made.action} never showed {state}: {made.seen or made.note}")


def _take(
    cloud: run.Cloud, kind: Kind, state: str, project: str = UNLIMITED, **wish: object
) -> HolderState:
    """Make a claim, a reservation or a loan, and wait until it is in that state."""
    return _until(partial(cloud.calls.take, kind, project, new_uuid(), **wish), state)


def _sql(cloud: run.Cloud, *statements: str) -> None:
    cloud.stack.database.run(*statements, database="accelyard")


def _forget_hold(cloud: run.Cloud, arq: str) -> None:
    _sql(
        cloud,
        f"UPDATE accelyard_arqs SET handle_id = NULL WHERE uuid = '{arq}'",
        f"DELETE FROM accelyard_holds WHERE holder_uuid = '{arq}'",
    )


# Each of these returns a word that the violation must have in it.


def _give_a_card_twice(cloud: run.Cloud) -> str:
    _forget_hold(cloud, _boot(cloud, GPUS[0]))
    return _boot(cloud, GPUS[0])


def _bind_an_instance_twice(cloud: run.Cloud) -> str:
    arq = _boot(cloud, FPGAS[0], instance := new_uuid())
    _sql(cloud, f"UPDATE accelyard_arqs SET instance_uuid = '{new_uuid()}' WHERE uuid = '{arq}'")
    return _boot(cloud, FPGAS[1], instance)


def _lose_a_bind(cloud: run.Cloud) -> str:
    _forget_hold(cloud, arq := _boot(cloud, GPUS[1]))
    _sql(cloud, f"UPDATE accelyard_arqs SET state = 'Initial' WHERE uuid = '{arq}'")
    return arq


def _lose_a_quarantine(cloud: run.Cloud) -> str:
    any(cloud.calls.set_quarantine(GPUS[2].name, on=True).acknowledged for _ in attempts(START_S))
    _sql(cloud, "UPDATE accelyard_devices SET disabled = false, quarantine = NULL")
    _boot(cloud, GPUS[2])
    return GPUS[2].name


def _leak_a_card(cloud: run.Cloud) -> str:
    _sql(cloud, f"DELETE FROM accelyard_arqs WHERE uuid = '{_boot(cloud, GPUS[3])}'")
    return GPUS[3].name


def _drop_an_event(cloud: run.Cloud) -> str:
    nova = cloud.neighbours.nova
    nova.outage = 503
    nova.drops_events_of.add(arq := _boot(cloud, GPUS[4]))
    nova.outage = None
    return arq


def _leave_an_allocation(cloud: run.Cloud) -> str:
    placement, consumer = cloud.stack.placement, new_uuid()
    (provider,) = placement.get(f"/resource_providers?name={FPGAS[2].name}")["resource_providers"]
    body = {"project_id": PROJECT, "user_id": "nobody"}
    wanted = {**body, "allocations": {provider["uuid"]: {"resources": {"FPGA": 1}}}}
    any(placement.call("PUT", f"/allocations/{consumer}", wanted).status == 204
        for _ in attempts(START_S))  # fmt: skip
    return consumer


def _overcharge(cloud: run.Cloud) -> str:
    arq = _boot(cloud, GPUS[-1])
    _sql(cloud, f"UPDATE accelyard_holds SET fraction = 1000 WHERE holder_uuid = '{arq}'")
    return f"host {GPUS[-1].host} is charged"


def _reserve_the_card_of_a_vm(cloud: run.Cloud) -> str:
    _forget_hold(cloud, arq := _boot(cloud, GPUS[-2]))
    made = _take(cloud, "reservation", "reserved", start="now", duration="1h", **ALL_OF_A_HOST)
    cloud.calls.read("reservation", made.holder)
    cloud.calls.end("reservation", made.holder)
    cloud.calls.delete(PROJECT, [arq])
    return f"{arq} and {made.holder}"


def _lend_the_card_of_a_vm(cloud: run.Cloud) -> str:
    _forget_hold(cloud, arq := _boot(cloud, GPUS[-2]))
    made = _take(cloud, "loan", "active", cluster=cluster.NAME, **ALL_OF_A_HOST)
    cloud.calls.delete(PROJECT, [arq])
    cloud.calls.end("loan", made.holder)
    _until(partial(cloud.calls.read, "loan", made.holder), "ended")
    return f"{arq} and {made.holder}"


def _reshape_under_a_vm(cloud: run.Cloud) -> str:
    _forget_hold(cloud, arq := _boot(cloud, MIG_CARD))
    cloud.calls.reshape(MIG_CARD.name, "3g.40gb,3g.40gb", when_idle=True)
    any(cloud.calls.read_layout(MIG_CARD.name) == "applied" for _ in attempts(START_S))
    return f"while {arq} had it"


def _claim_a_piece_of_that_card(cloud: run.Cloud) -> str:
    return _take(cloud, "claim", "active", models=["3g.40gb"]).holder


def _lose_a_quota(cloud: run.Cloud) -> str:
    _sql(cloud, "UPDATE accelyard_quotas SET cards = -1")
    made = _take(cloud, "claim", "active", PROJECT, **ALL_OF_A_HOST)
    cloud.calls.end("claim", made.holder)
    return made.holder


def _lose_a_waiter(cloud: run.Cloud) -> str:
    arq = _boot(cloud, GPUS[-2])
    uuid = _take(cloud, "queue", "queued", queue=True, **ALL_OF_A_HOST).holder
    _sql(cloud, f"UPDATE accelyard_claims SET state = 'released' WHERE uuid = '{uuid}'")
    cloud.calls.read("queue", uuid)
    cloud.calls.delete(PROJECT, [arq])
    return uuid


def _drop_a_notification(cloud: run.Cloud) -> str:
    wish = {"start": "now", "duration": "1h", "count": 1, "models": ["a100"], "host": HOSTS[1]}
    uuid = _take(cloud, "reservation", "reserved", PROJECT, **wish).holder
    cloud.neighbours.webhook.drops_notices_of.add(uuid)
    cloud.calls.end("reservation", uuid)
    return uuid


def _hide_a_program(cloud: run.Cloud) -> str:
    """A program outlives its claim, and then its open files are hidden from the agent."""
    made = _take(cloud, "claim", "active", models=["a100"], host=HOSTS[1])
    card, hardware = CARDS[card_of(made.handles[0])], cloud.stack.hardware
    with hardware.program(card):
        start = time.time()
        cloud.calls.end("claim", made.holder)
        for descriptor in hardware.machines[card.host].root.glob("proc/*/fd/*"):
            descriptor.unlink()
        arq = _boot(cloud, card)
        cloud.history.add(Program(card.name, start, time.time(), made.holder))
    return arq


# In this order, since the first few need all of a host's cards to be free.
PLANTS: list[tuple[str, Callable[[run.Cloud], str]]] = [
    ("one_holder", _reserve_the_card_of_a_vm),
    ("one_holder", _lend_the_card_of_a_vm),
    ("quotas", _lose_a_quota),
    ("waiters", _lose_a_waiter),
    ("reshapes", _reshape_under_a_vm),
    ("one_holder", _claim_a_piece_of_that_card),
    ("notifications", _drop_a_notification),
    ("in_use", _hide_a_program),
    ("one_holder", _give_a_card_twice),
    ("one_bind", _bind_an_instance_twice),
    ("nothing_lost", _lose_a_bind),
    ("quarantine", _lose_a_quarantine),
    ("nothing_stuck", _leak_a_card),
    ("events", _drop_an_event),
    ("placement", _leave_an_allocation),
    ("usage", _overcharge),
]
