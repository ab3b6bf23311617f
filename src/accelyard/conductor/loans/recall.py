"""Ask for lent cards back, and end their holds once their agents have returned them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from sqlalchemy import Connection

from accelyard.conductor.allocation.release import release
from accelyard.conductor.loans import pod_holds
from accelyard.conductor.notify.outbox import tell
from accelyard.model.allocation.claims import OPEN, ClaimState
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Invalid, NotFound, quoted
from accelyard.model.events import Action
from accelyard.model.hardware import device_address
from accelyard.model.lending.protocol import device_name
from accelyard.model.loans import choice, states
from accelyard.model.loans.records import LentCard, Loan, Recall
from accelyard.model.names import listed
from accelyard.model.notices import Holder, NoticeKind
from accelyard.store import claims, current_holds, events, hosts
from accelyard.store.database import utcnow
from accelyard.store.lending import lenders, lent_cards, loans

CARDS_NAMED = 16
# The cards of one of a loan's claims.
Together = list[LentCard]


def recall(
    conn: Connection, by: Caller | None, uuid: str, asked: Recall, why: str | None = None
) -> list[LentCard]:
    """Recall cards of a loan, and return those that this changes. It cannot be undone."""
    hosts.lock(conn, *(c.host_id for c in lent_cards.of_loans(conn, [uuid]) if not c.ended_at))
    loan = loans.get(conn, uuid)
    assert loan
    if not (loan.started_at or loan.ended_at):
        raise Conflict(f"Loan {uuid} is still being made.")
    chosen = _chosen(lent_cards.of_loans(conn, [uuid]), asked)
    if asked.force:
        _check_unheard(conn, loan, chosen)
    changed = [
        card
        for cards in chosen
        for card in cards
        if not card.recalled_at or (asked.evict and not card.evict) or asked.force
    ]
    if not changed:
        return []
    now = utcnow()
    for card in changed:
        evict = card.evict or asked.evict
        lent_cards.update(conn, card, recalled_at=card.recalled_at or now, evict=evict)
    lenders.wake(conn, *(card.host_id for card in changed))
    how = " by force" if asked.force else " with eviction" if asked.evict else ""
    detail = f"{named(changed)} from {loan.cluster}{how}{f': {why}' if why else ''}"
    events.record(conn, by, Action.LOAN_RECALL, uuid, detail, loan.project_id)
    _tell_of_pods(conn, loan, changed, evict=asked.evict)
    for cards in chosen:
        # An agent is never told of a card whose hold still waits.
        if asked.force or all(card.waiting for card in cards):
            take_back(conn, loan, cards)
    end_if_empty(conn, uuid)
    return changed


def take_back(conn: Connection, loan: Loan, cards: Together) -> None:
    """End the holds of cards that were lent together. Their host is locked."""
    now, claim = utcnow(), claims.get(conn, cards[0].claim_uuid)
    if claim and claim.state in OPEN:
        claims.end(conn, claim, ClaimState.RELEASED, None, now)
        release(conn, current_holds.of_consumer(conn, claim.uuid), now)
    for card in cards:
        mark_gone(conn, card, recalled_at=card.recalled_at or now, failure=None)
    detail = f"{named(cards)} from {loan.cluster}"
    events.record(conn, None, Action.LOAN_RETURN, loan.uuid, detail, loan.project_id)


def mark_gone(conn: Connection, card: LentCard, **values: object) -> None:
    pod_holds.end(conn, card, utcnow())
    lent_cards.update(conn, card, ended_at=utcnow(), pod_claims=[], idle_since=None, **values)


def end_if_empty(conn: Connection, uuid: str) -> None:
    loans.lock(conn, uuid)
    loan, cards = loans.get(conn, uuid), lent_cards.of_loans(conn, [uuid])
    if not loan or loan.ended_at or not all(card.ended_at for card in cards):
        return
    loan = states.emptied(loan, cards, utcnow())
    loans.update(conn, uuid, ended_at=loan.ended_at, reason=loan.reason)
    events.record(conn, None, Action.LOAN_END, uuid, loan.reason, loan.project_id)
    if loan.created_by and not loan.reason:  # Those on demand come and go all day.
        tell(conn, NoticeKind.LOAN_ENDED, f"All cards of loan {uuid} are back from {loan.cluster}.")


def together(cards: Iterable[LentCard]) -> list[Together]:
    by_claim = defaultdict(list)
    for card in cards:
        by_claim[card.claim_uuid].append(card)
    return list(by_claim.values())


def named(cards: Collection[LentCard]) -> str:
    return listed([*dict.fromkeys(card.name for card in cards)], most=CARDS_NAMED)


def _chosen(cards: Sequence[LentCard], asked: Recall) -> list[Together]:
    if asked.cards:
        wanted = {card.claim_uuid for name in asked.cards for card in _called(cards, name)}
        cards = [card for card in cards if card.claim_uuid in wanted]
    if asked.host:
        cards = [card for card in cards if card.host_name.lower() == asked.host.strip().lower()]
        if not cards:
            raise NotFound(f"The loan has no card on {quoted(asked.host)}.")
    held = together(card for card in cards if not card.ended_at)
    if not asked.count:
        return held
    held = [each for each in held if not each[0].recalled_at]
    held.sort(key=lambda each: sum(bool(card.pod_claims) for card in each) / len(each))
    sizes = [len({card.deployable_id for card in each}) for each in held]
    if sum(sizes) < asked.count:
        raise Conflict(f"The loan has only {sum(sizes)} such cards that are not yet recalled.")
    if not (picked := choice.exactly(asked.count, list(zip(held, sizes, strict=True)))):
        raise Conflict(choice.why_not_exactly(asked.count, sizes))
    return picked


def _called(cards: Sequence[LentCard], typed: str) -> list[LentCard]:
    name = typed.strip().lower()
    host, _, address = name.partition(":")
    with suppress(Invalid):
        name = f"{host}:{device_address.normalize(address)}"

    def names(card: LentCard) -> tuple[str, ...]:
        in_slice = f"{card.host_name}:{device_name(card.handle_key)}"  # It tells partitions apart.
        return card.name.lower(), in_slice.lower(), card.device_uuid

    if matching := [card for card in cards if name in names(card)]:
        return matching
    raise NotFound(f"The loan has no card {quoted(typed)}. Give HOST:ADDRESS, or a device's UUID.")


def _check_unheard(conn: Connection, loan: Loan, chosen: Sequence[Together]) -> None:
    for card, *_ in chosen:
        if not states.why_unheard(loan.cluster, lenders.get(conn, card.host_id)):
            raise Conflict(
                f"The agent of {card.host_name} still reports, and returns the cards itself. "
                "To get them sooner, evict their pods. Force is for a host that is gone."
            )


def _tell_of_pods(conn: Connection, loan: Loan, cards: Sequence[LentCard], *, evict: bool) -> None:
    pods = {pod: card for card in cards for pod in states.pods_of(card)}
    fate = "It is being evicted" if evict else "It may finish, and the card goes back after that"
    for pod, card in pods.items():
        project = f"{loan.cluster}/{pod.namespace}"[:255]
        holder = Holder(kind="pod", id=pod.name or pod.claim, project_id=project, user_id=None)
        text = f"Its card {card.name} is recalled from the cluster. {fate}."
        tell(conn, NoticeKind.HELD_CARD_RECALLED, text, host=card.host_name, to=holder)
    if pods and not evict:
        text = f"The recall of loan {loan.uuid} waits for pods in {loan.cluster}: "
        names = listed(sorted(set(map(str, pods))), most=CARDS_NAMED)
        tell(conn, NoticeKind.LOAN_WAITING, f"{text}{names}.")
