"""What a loan's stored rows say of it."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import assert_never

from msgspec.structs import replace

from accelyard.model.lending.protocol import Step, device_name
from accelyard.model.loans.records import (
    CardState,
    Lender,
    LentCard,
    LentCardView,
    Loan,
    LoanState,
    LoanView,
    PodView,
)
from accelyard.model.times import utc

GONE = (CardState.RETURNED, CardState.FAILED)
OVER = (LoanState.ENDED, LoanState.FAILED)


def card_state(card: LentCard) -> CardState:
    if card.ended_at:
        return CardState.RETURNED if card.recalled_at else CardState.FAILED
    if card.recalled_at:
        return CardState.RECALLING
    if card.step is None:
        return CardState.WAITING if card.waiting else CardState.LENDING
    if card.pod_claims:
        return CardState.IN_USE
    match step := Step(card.step):
        case Step.MOVING:
            return CardState.LENDING
        case Step.UNPUBLISHED:
            return CardState.WITHHELD if card.published_at else CardState.LENDING
        case Step.LENT:
            return CardState.IDLE
        case Step.CLEANING:
            return CardState.CLEANING
        case Step.RECALLING | Step.CLOSED | Step.RETURNED:
            return CardState.RECALLING
        case _:
            assert_never(step)


def loan_state(loan: Loan, cards: Collection[CardState]) -> LoanState:
    if loan.ended_at:
        return LoanState.FAILED if loan.reason else LoanState.ENDED
    if not loan.started_at:
        return LoanState.PLACING
    if all(state in (CardState.RECALLING, *GONE) for state in cards):
        return LoanState.RECALLING
    on_the_way = CardState.WAITING in cards or CardState.LENDING in cards
    return LoanState.LENDING if on_the_way else LoanState.ACTIVE


def lost(card: LentCard, failure: str | None, now: datetime) -> LentCard:
    """Return a card whose hold has ended: for this failure, or else because it had come back."""
    recalled_at = None if failure else card.recalled_at or now
    return replace(card, ended_at=now, failure=failure, recalled_at=recalled_at, pod_claims=())


def emptied(loan: Loan, cards: Sequence[LentCard], now: datetime) -> Loan:
    """Return a loan that has no card left. It has failed if none of them was ever recalled."""
    failed = cards and not any(card.recalled_at for card in cards)
    return replace(loan, ended_at=now, reason=cards[0].failure if failed else None)


def why_unheard(cluster: str, lender: Lender | None) -> str | None:
    """Say why a host's agent cannot be expected to return a card."""
    if not lender or lender.cluster != cluster:
        return f"its host no longer lends to {cluster}"
    if lender.revoked_at:
        return "its host's enrolment is revoked"
    return "its host has stopped reporting" if lender.silent_since else None


def pods_of(card: LentCard) -> list[PodView]:
    return [
        PodView(namespace=claim.namespace, name=name, claim=claim.name, prepared=claim.prepared)
        for claim in card.pod_claims
        for name in [pod.name for pod in claim.pods] or (None,)
    ]


def card_view(card: LentCard, cluster: str, lender: Lender | None) -> LentCardView:
    of_host = why_unheard(cluster, lender) or (lender and lender.problem)
    return LentCardView(
        device_uuid=card.device_uuid,
        host=card.host_name,
        address=card.address,
        model=card.model,
        slice_name=device_name(card.handle_key),
        state=card_state(card),
        problem=card.failure if card.ended_at else of_host or card.failure,
        pods=pods_of(card),
        evict=card.evict,
        idle_since=utc(card.idle_since),
        recalled_at=utc(card.recalled_at),
        returned_at=utc(card.ended_at),
    )


def view(loan: Loan, cards: Sequence[LentCardView]) -> LoanView:
    held = [card for card in cards if card.state not in GONE]
    recalled = (card for card in held if card.state is CardState.RECALLING)
    return LoanView(
        uuid=loan.uuid,
        state=loan_state(loan, {card.state for card in cards}),
        reason=loan.reason,
        cluster=loan.cluster,
        project_id=loan.project_id,
        created_by=loan.created_by,
        on_demand=loan.created_by is None,
        need=loan.need,
        asked_for=loan.need.summary,
        created_at=utc(loan.created_at),
        expires_at=utc(loan.expires_at),
        evict_at_end=loan.evict_at_end,
        ended_at=utc(loan.ended_at),
        held=len(held),
        in_use=sum(bool(card.pods) for card in held),
        waiting_for=sorted({str(pod) for card in recalled for pod in card.pods}),
        cards=list(cards),
    )
