"""The demo's loan, and stand-ins for its pods and for the DRA driver of the hosts that lend."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection

from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.claims import steps as claim_steps
from accelyard.conductor.loans import agents, create, stock
from accelyard.demo.scenario import made_up_uuid
from accelyard.model.caller import Caller
from accelyard.model.lending.protocol import (
    DRIVER,
    CardOrder,
    CardStatus,
    ClaimPod,
    Lending,
    PodClaim,
    Step,
    device_name,
)
from accelyard.model.loans.on_demand import Demand, PendingPod, Policy, Request
from accelyard.model.loans.records import LentCard, NewLoan
from accelyard.store import hosts
from accelyard.store.database import Database, utcnow
from accelyard.store.lending import lent_cards

CLUSTER = "demo-research"
# The first has the demo's loan. The second shows that a host with NVSwitches lends all or none.
HOSTS = ("demo-dual-1", "demo-train-1")
# A pod runs on for this long after its card is recalled.
POD_ENDS_AFTER = timedelta(minutes=1)


def _claim(namespace: str, pod: str) -> PodClaim:
    pods, name = (ClaimPod(name=pod, uid=made_up_uuid(pod)),), f"{pod}-gpu"
    return PodClaim(
        uid=made_up_uuid(name), namespace=namespace, name=name, pods=pods, prepared=True
    )


_CLAIM, _JOB = _claim("speech", "distil-0"), _claim("vision", "evaluate-0")
_JOB_CARDS = 2


class Job:
    """A pod that comes again and again, and needs one more card than the demo's loan has idle."""

    def __init__(self, pace: int) -> None:
        """It runs for six paces, and is away for twelve. With 0, it never comes."""
        self._pace = pace
        self._comes_at = time.monotonic() + pace
        self._ends_at: float | None = None
        self._lock = threading.Lock()

    def demand(self) -> Demand:
        step = self._pace or 20
        policy = Policy(home_reserve=1, cluster_reserve=0, idle_s=3 * step, least_stay_s=6 * step)
        return Demand(policy, self._pending)

    def schedule(self, has: set[str], idle: list[str]) -> set[str]:
        """Return the cards that it has from now on. All are named by their orders' UUIDs."""
        with self._lock:
            now = time.monotonic()
            if has and now < (self._ends_at or 0):
                return has
            if has or self._ends_at:
                self._comes_at, self._ends_at = now + 12 * self._pace, None
            elif self._waits() and len(idle) >= _JOB_CARDS:
                self._ends_at = now + 6 * self._pace
                return set(idle[:_JOB_CARDS])
            return set()

    def _waits(self) -> bool:
        return bool(self._pace) and not self._ends_at and time.monotonic() >= self._comes_at

    def _pending(self, nodes: Collection[str]) -> list[PendingPod]:
        """The other pod asks for a model that no host has, to show how that is told."""
        pods = [("ranking/sweep-0", 1, "b200")]
        pods += [("vision/evaluate-0", _JOB_CARDS, "l40s")] * self._waits()
        return [
            PendingPod(
                uid=name,
                name=name,
                requests=(Request(count, (("shortModel", frozenset({model})),)),),
                nodes=frozenset(nodes),
            )
            for name, count, model in pods
        ]


class SimulatedDriver:
    """It keeps no journal, and reads its cards from the database, so it outlives a restart."""

    def __init__(self, db: Database, host: str, job: Job) -> None:
        self._db = db
        self._host = host
        self._job = job if host == HOSTS[0] else None
        self._jobs_cards: set[str] = set()

    def status(self) -> Lending:
        cards, withheld = self._db.read(_cards_on, self._host), self._db.read(_withheld, self._host)
        if self._job:
            kept = {card.uuid for card in cards if not _is_over(card)}
            offered = (c for c in cards if not (c.recalled_at or c.uuid in withheld))
            idle = [card.uuid for card in offered if card.idle_since]
            has = self._jobs_cards if self._jobs_cards <= kept else set()
            self._jobs_cards = self._job.schedule(has, idle)
        statuses = []
        for card in cards:
            own = tuple(claim for claim in card.pod_claims if claim != _JOB)
            claims = (_JOB,) if card.uuid in self._jobs_cards else own
            statuses.append(_status(card, claims, withheld=card.uuid in withheld))
        return _lending(self._host, statuses)

    def follow(self, orders: Sequence[CardOrder] | None) -> None:
        pass

    def objects(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield its slice and its claims, as the cluster's API server would list them."""
        cards, node = self.status().cards, self._host
        devices = [{"name": device_name(c.handle_key)} for c in cards if c.step is Step.LENT]
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
        yield "resourceslices", {"metadata": {"name": node, "uid": node}, "spec": spec}
        given = {"request": "gpu", "driver": DRIVER, "pool": node}
        for claim in (_CLAIM, _JOB) if node == HOSTS[0] else ():
            its = (card for card in cards if claim in card.claims)
            results = [given | {"device": device_name(card.handle_key)} for card in its]
            metadata = {"name": claim.name, "namespace": claim.namespace, "uid": claim.uid}
            status = {"allocation": {"devices": {"results": results}}}
            yield "resourceclaims", {"metadata": metadata, "status": status}


def seed(
    conn: Connection,
    by: Caller,
    rules: BindRules,
    backdated: Callable[[float], AbstractContextManager[None]],
) -> None:
    """Lend two cards, of which a pod has one. This skips the choice, which takes several writes."""
    name = HOSTS[0]
    if not (host := hosts.by_name(conn, name)):
        return
    with backdated(50):
        new = NewLoan(cluster=CLUSTER, count=2, models=["l40s"], duration="5d")
        loan, _ = create.begin(conn, by, new)
        for bundle in stock.read(conn, CLUSTER, False, [host.id]).bundles[: new.count]:
            claim = create.add_claim(conn, loan, bundle, placement=False)
            offers = [card.offer for card in bundle.cards]
            claim_steps.hold_cards(conn, claim, claim.need or loan.need, offers, rules, {})
        create.start(conn, by, loan.uuid)
        first, *others = _cards_on(conn, name)
    with backdated(31):
        statuses = [_status(first, (_CLAIM,)), *map(_status, others)]
        agents.take_report(conn, host.id, _lending(name, statuses))


def _cards_on(conn: Connection, name: str) -> list[LentCard]:
    cards = lent_cards.on_host(conn, host.id) if (host := hosts.by_name(conn, name)) else []
    return [card for card in cards if not card.waiting]


def _withheld(conn: Connection, name: str) -> set[str]:
    orders = agents.orders(conn, host.id) if (host := hosts.by_name(conn, name)) else ()
    return {order.uuid for order in orders if order.withheld or order.fault}


def _is_over(card: LentCard) -> bool:
    """Return whether the card's recall has ended the pod that had it."""
    return bool(card.recalled_at and (card.evict or utcnow() - card.recalled_at > POD_ENDS_AFTER))


def _lending(host: str, cards: Sequence[CardStatus]) -> Lending:
    return Lending(cluster=CLUSTER, node=host, registered=True, cards=tuple(cards))


def _status(
    card: LentCard, claims: tuple[PodClaim, ...] = (), *, withheld: bool = False
) -> CardStatus:
    step = Step.UNPUBLISHED if withheld else Step.LENT
    if card.recalled_at:
        claims = () if _is_over(card) else claims
        step = Step.RECALLING if claims else Step.RETURNED
    return CardStatus(
        uuid=card.uuid,
        loan_uuid=card.loan_uuid,
        address=card.address,
        handle_key=card.handle_key,
        step=step,
        claims=claims,
    )
