"""The job that looks after loans. Nothing here ends a hold that an agent knows of."""

from collections import defaultdict

from sqlalchemy import Connection

from accelyard.conductor.claims.lifecycle import ABANDONED_AFTER
from accelyard.conductor.loans import create, recall
from accelyard.conductor.notify.outbox import tell
from accelyard.model.events import Action
from accelyard.model.loans import states
from accelyard.model.loans.records import Recall
from accelyard.model.notices import NoticeKind
from accelyard.store import claims, events, hosts
from accelyard.store.database import Database, utcnow
from accelyard.store.lending import lenders, lent_cards, loans


def step(db: Database) -> None:
    if not db.read(loans.any_open):
        return
    now = utcnow()
    for loan in db.read(loans.abandoned, now - ABANDONED_AFTER):
        db.write(create.give_up, None, loan.uuid, "the server stopped while it was choosing cards")
    for host_id in {card.host_id for card in db.read(lent_cards.without_hold)}:
        db.write(_drop_lost_cards, host_id)
    for loan in db.read(loans.expired, now):
        db.write(recall.recall, None, loan.uuid, Recall(evict=loan.evict_at_end), "its time is up")
    _recall_for_work(db)
    for loan in db.read(loans.emptied):
        db.write(recall.end_if_empty, loan.uuid)
    # A drain, a quarantine or a fault changes what is wanted of a lent card.
    if changed := db.read(lenders.changed):
        db.write(lenders.wake, *changed)


def _recall_for_work(db: Database) -> None:
    """A host is not drained, nor a card reset, while a loan holds it. Running pods may finish."""
    devices = defaultdict(list)
    for loan_uuid, device_uuid, drains in db.read(lent_cards.draining_or_faulty):
        why = "the host is being drained" if drains else "a card has a fault"
        devices[loan_uuid, why].append(device_uuid)
    for (loan_uuid, why), cards in devices.items():
        db.write(_recall_and_tell, loan_uuid, cards, why)


def _recall_and_tell(conn: Connection, uuid: str, devices: list[str], why: str) -> None:
    cards = recall.recall(conn, None, uuid, Recall(cards=devices), why)
    if cards and (loan := loans.get(conn, uuid)) and loan.created_by:
        text = f"Loan {uuid} to {loan.cluster} loses {recall.named(cards)}: {why}."
        tell(conn, NoticeKind.LOAN_TROUBLE, text, host=cards[0].host_name)


def _drop_lost_cards(conn: Connection, host_id: int) -> None:
    """Note the cards that failed their cleaning or check, or that were back before a restore."""
    hosts.lock(conn, host_id)
    lost = (card for card in lent_cards.on_host(conn, host_id) if not card.deployable_id)
    for cards in recall.together(lost):
        loan, claim = loans.get(conn, cards[0].loan_uuid), claims.get(conn, cards[0].claim_uuid)
        failure = claim.reason if claim else None
        for card in cards:
            recalled_at = states.lost(card, failure, utcnow()).recalled_at
            recall.mark_gone(conn, card, failure=failure, recalled_at=recalled_at)
        if loan and failure:
            text = f"{recall.named(cards)} could not be lent to {loan.cluster}: {failure}"
            events.record(conn, None, Action.LOAN_FAILED, loan.uuid, text, loan.project_id)
            tell(conn, NoticeKind.LOAN_TROUBLE, f"{text.rstrip('.')}.", host=cards[0].host_name)
