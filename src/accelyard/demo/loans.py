"""The demo's loan, and a stand-in for the DRA driver of the hosts that lend."""

from collections.abc import Callable, Iterator, Sequence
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
from accelyard.model.loans.records import LentCard, NewLoan
from accelyard.store import hosts
from accelyard.store.database import Database, utcnow
from accelyard.store.lending import lent_cards

CLUSTER = "demo-research"
# The first has the demo's loan. The second shows that a host with NVSwitches lends all or none.
HOSTS = ("demo-dual-1", "demo-train-1")
# A pod runs on for this long after its card is recalled.
POD_ENDS_AFTER = timedelta(minutes=1)
_POD = ClaimPod(name="distil-0", uid=made_up_uuid("distil-0"))
_CLAIM = PodClaim(
    uid=made_up_uuid("distil-0-gpu"),
    namespace="speech",
    name="distil-0-gpu",
    pods=(_POD,),
    prepared=True,
)


class SimulatedDriver:
    """It keeps no journal, and reads its cards from the database, so it outlives a restart."""

    def __init__(self, db: Database, host: str) -> None:
        self._db = db
        self._host = host

    def status(self) -> Lending:
        return _lending(self._host, [*map(_status, self._db.read(_cards_on, self._host))])

    def follow(self, orders: Sequence[CardOrder] | None) -> None:
        pass

    def objects(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield its slice and its claims, as the cluster's API server would list them."""
        cards, node = self.status().cards, self._host
        devices = [{"name": device_name(c.handle_key)} for c in cards if c.step is Step.LENT]
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
        yield "resourceslices", {"metadata": {"name": node, "uid": node}, "spec": spec}
        if node == HOSTS[0]:
            given = {"request": "gpu", "driver": DRIVER, "pool": node}
            results = [given | {"device": device_name(c.handle_key)} for c in cards if c.claims]
            metadata = {"name": _CLAIM.name, "namespace": _CLAIM.namespace, "uid": _CLAIM.uid}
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


def _lending(host: str, cards: Sequence[CardStatus]) -> Lending:
    return Lending(cluster=CLUSTER, node=host, registered=True, cards=tuple(cards))


def _status(card: LentCard, claims: tuple[PodClaim, ...] = ()) -> CardStatus:
    step, claims = Step.LENT, claims or card.pod_claims
    if card.recalled_at:
        claims = () if card.evict or utcnow() - card.recalled_at > POD_ENDS_AFTER else claims
        step = Step.RECALLING if claims else Step.RETURNED
    return CardStatus(
        uuid=card.uuid,
        loan_uuid=card.loan_uuid,
        address=card.address,
        handle_key=card.handle_key,
        step=step,
        claims=claims,
    )
