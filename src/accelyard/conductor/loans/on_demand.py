"""The job that lends cards to one cluster's waiting pods, and recalls those that lie idle."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.loans import recall, stock
from accelyard.conductor.loans.service import Loans
from accelyard.conductor.loans.stock import Stock
from accelyard.conductor.periodic import Job, JobName
from accelyard.model.allocation.needs import Need, facts_of
from accelyard.model.errors import AccelyardError
from accelyard.model.hardware import plain_names
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.loans import on_demand, states
from accelyard.model.loans.on_demand import (
    Card,
    Demand,
    Group,
    PendingPod,
    Plan,
    Side,
    WaitingPod,
)
from accelyard.model.loans.records import CardState, LentCard, NewLoan, Recall, account_of
from accelyard.model.quotas.limits import OverQuota
from accelyard.model.reservations.drawing import Tenure
from accelyard.store import clusters
from accelyard.store.database import Database, utcnow
from accelyard.store.lending import lent_cards, loans

INTERVAL_S = 5
# A refused loan is not asked for again at once, since it would most likely be refused again.
REST_S = 120
# After this long, a pod that still waits is offered the nodes that it has passed over again.
FORGET_S = 3600
PODS_NAMED = 5
_UNREADABLE = "its selectors are not of a form that lending on demand can follow"
_SPARE = (CardState.WAITING, CardState.LENDING, CardState.IDLE, CardState.CLEANING)


class _Cards(NamedTuple):
    stock: Stock
    lent: list[LentCard]
    # When each loan that was made on demand began.
    began: dict[str, datetime]


class OnDemand:
    """What it remembers only spares needless loans, so another replica may begin afresh."""

    def __init__(
        self, db: Database, service: Loans, cluster: str, demand: Demand, *, placement: bool
    ) -> None:
        self._db, self._loans, self._placement = db, service, placement
        self._cluster, self._demand = cluster, demand
        # By the pods' UIDs: since when each has waited, and the hosts that it has passed over.
        self._seen: dict[str, tuple[float, frozenset[str]]] = {}
        # Until when, and why, no loan is asked for. It is by host, or by model for a quota.
        self._resting: dict[str, tuple[float, str]] = {}
        self.job = Job(
            name=JobName.ON_DEMAND, subject=cluster, step=self._step, interval=INTERVAL_S
        )

    def _step(self, _force: bool) -> None:
        # The cards are read first, so that a pod that has just taken one is not lent a second.
        cards = self._db.read(_read, self._cluster, self._placement)
        hosts = {lender.node: lender.host_name for lender in cards.stock.lenders.values()}
        try:
            pending = self._demand.pending_pods(hosts)
        except AccelyardError as error:
            self._say([f"It is paused, since the cluster cannot be read. {error}"])
            raise
        now = time.monotonic()
        self._resting = {key: rest for key, rest in self._resting.items() if rest[0] > now}
        known = {uid: seen for uid, seen in self._seen.items() if now - seen[0] < FORGET_S}
        seen = {pod.uid: known.get(pod.uid, (now, frozenset())) for pod in pending}
        pods = [
            WaitingPod(
                uid=pod.uid,
                requests=pod.requests,
                hosts=frozenset(hosts[node] for node in pod.nodes),
                waited_s=now - seen[pod.uid][0],
                tried=seen[pod.uid][1],
            )
            for pod in pending
            if pod.requests
        ]
        groups = [*self._free_groups(cards), *_lent_groups(cards)]
        plan = on_demand.plan(self._demand.policy, groups, pods)
        self._seen = {uid: (seen[uid][0], tried) for uid, tried in plan.tried.items()}
        self._lend(plan.lend)
        self._recall(plan.recall, cards.lent)
        self._say([*_waiting(pending, plan), *sorted({why for _, why in self._resting.values()})])

    def _free_groups(self, cards: _Cards) -> Iterator[Group]:
        """One that cannot be lent just now has no spare cards, but counts in the home reserve."""
        # A loan on demand has no end, so any reservation of another project bars it.
        tenure = Tenure(project_id=account_of(self._cluster), start=utcnow(), end=None)
        stuck = {card.host_id for card in cards.lent if card.failure and not card.published_at}
        for bundle in cards.stock.bundles:
            if bundle.is_free and bundle.meets(Need()) and not bundle.is_barred(tenure):
                lender = cards.stock.lenders[bundle.host_id]
                is_resting = self._resting.keys() & {lender.host_name, *bundle.models}
                is_out = lender.problem or is_resting or bundle.host_id in stuck
                yield Group(
                    key=bundle.cards[0].offer.device_uuid,
                    host=lender.host_name,
                    side=Side.FREE,
                    size=bundle.size,
                    spare=() if is_out else tuple(_card(card.offer) for card in bundle.cards),
                )

    def _lend(self, groups: Sequence[Group]) -> None:
        """Make a loan of each group, so that a quota refuses only those that go beyond it."""
        for group in groups:
            models = sorted({card.attributes["model"] for card in group.spare})
            if self._resting.keys() & {group.host, *models}:
                continue
            new = NewLoan(cluster=self._cluster, count=group.size, host=group.host, models=models)
            try:
                self._loans.create(None, new)
            except AccelyardError as error:
                keys = models if isinstance(error, OverQuota) else [group.host]
                self._resting |= dict.fromkeys(keys, (time.monotonic() + REST_S, str(error)))

    def _recall(self, groups: Sequence[Group], lent: Sequence[LentCard]) -> None:
        keys, names = {group.key for group in groups}, defaultdict(list)
        for card in lent:
            if card.claim_uuid in keys:
                names[card.loan_uuid].append(card.name)
        for loan, cards in names.items():
            self._loans.recall(None, loan, Recall(cards=cards), "no pod is using them")

    def _say(self, notes: list[str]) -> None:
        policy = self._demand.policy
        summary = (
            f"Cards are lent on demand. {policy.home_reserve} are kept free at home, and "
            f"{policy.cluster_reserve} idle in the cluster."
        )
        lines = [summary, *notes]
        if self._db.read(clusters.on_demand).get(self._cluster) != lines:
            self._db.write(clusters.set_on_demand, self._cluster, lines)


def _read(conn: Connection, cluster: str, placement: bool) -> _Cards:
    open_loans = loans.page(conn, 0, None, ended_too=False, cluster=cluster)
    lent = lent_cards.of_loans(conn, [loan.uuid for loan in open_loans])
    return _Cards(
        stock=stock.read(conn, cluster, placement),
        lent=[card for card in lent if not card.ended_at],
        began={loan.uuid: loan.created_at for loan in open_loans if not loan.created_by},
    )


def _lent_groups(cards: _Cards) -> Iterator[Group]:
    now, bundles = utcnow(), cards.stock.bundles
    offers = {card.offer.deployable_id: card.offer for each in bundles for card in each.cards}
    for together in recall.together(cards.lent):
        first = together[0]
        lender = cards.stock.lenders.get(first.host_id)
        if not lender or lender.silent_since:
            continue
        spare = [c for c in together if states.card_state(c) in _SPARE and not c.failure]
        its = (offers.get(card.deployable_id or 0) for card in spare if not lender.problem)
        began = cards.began.get(first.loan_uuid)
        is_unused = began and not any(card.pod_claims for card in together)
        last_used = max(card.idle_since or card.changed_at for card in together)
        offered_at = max((card.idle_since or now for card in spare), default=now)
        yield Group(
            key=first.claim_uuid,
            host=first.host_name,
            side=Side.RETURNING if first.recalled_at else Side.LENT,
            size=len(together),
            spare=tuple(_card(offer) for offer in its if offer and not offer.part),
            offered_s=(now - offered_at).total_seconds(),
            stayed_s=(now - (began or now)).total_seconds(),
            unused_s=(now - last_used).total_seconds() if is_unused else None,
        )


def _card(offer: DeployableStatus) -> Card:
    facts = facts_of(offer)
    names = {"model": facts.model, "shortModel": plain_names.short(facts.model)}
    return Card(
        {"type": offer.device_type.lower(), "vendor": facts.vendor, **names}, facts.memory_mib
    )


def _waiting(pending: Sequence[PendingPod], plan: Plan) -> list[str]:
    reasons = {uid: unmet.value for uid, unmet in plan.unmet.items()}
    reasons |= {pod.uid: _UNREADABLE for pod in pending if not pod.requests}
    lines = [f"{p.name} gets no loan: {reasons[p.uid]}." for p in pending if p.uid in reasons]
    more = len(lines) - PODS_NAMED
    return lines[:PODS_NAMED] + [f"{more} more pods get none."] * (more > 0)
