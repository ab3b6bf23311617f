"""Take in what an agent says of its lent cards, and tell it what is wanted of them."""

from collections.abc import Collection, Iterator

import msgspec
from sqlalchemy import Connection

from accelyard.conductor.allocation.release import schedule_cleaning
from accelyard.conductor.loans import pod_holds, recall
from accelyard.conductor.notify.outbox import tell
from accelyard.model.events import Action
from accelyard.model.hardware import Handle
from accelyard.model.inventory.device_state import DeviceState
from accelyard.model.lending.protocol import CardOrder, CardStatus, LateClaim, Lending, Step
from accelyard.model.loans.records import Lender, LentCard, Loan
from accelyard.model.notices import NoticeKind
from accelyard.store import deployables, events, hosts, observations
from accelyard.store.database import utcnow
from accelyard.store.lending import lenders, lent_cards, loans

_GOING_BACK = (Step.RECALLING, Step.CLOSED, Step.RETURNED)
# An agent that reads its orders is not silent, and knows its own devices better than we do.
_NOT_PASSED_ON = (DeviceState.STALE, DeviceState.MISSING, DeviceState.NOT_OFFERED)


def take_report(conn: Connection, host_id: int, seen: Lending | None) -> list[str]:
    """Store a host's lending. Return the claims that have ended because their cards are back.

    Only the step `returned` ends a hold. A card that the report leaves out stays as it is.
    """
    hosts.lock(conn, host_id)
    before = lenders.get(conn, host_id)
    out = {s.uuid for s in seen.cards if s.step is not Step.RETURNED} if seen else set()
    if before and (back := {s.handle_key for s in before.strays if s.uuid not in out}):
        _clean_strays(conn, host_id, back)
    if seen is None:
        lenders.forget(conn, host_id)
        return []
    cards = [card for card in lent_cards.on_host(conn, host_id) if card.deployable_id]
    statuses = {status.uuid: status for status in seen.cards}
    ordered = {card.uuid for card in cards}
    strays = [s for s in seen.cards if s.uuid not in ordered and s.step is not Step.RETURNED]
    if not _is_stored(before, seen, strays):
        lenders.save(conn, host_id, seen, strays)
    for late in seen.late:
        _note_late(conn, hosts.get(conn, host_id).name, seen.cluster, late)
    by_uuid = loans.with_uuids(conn, {card.loan_uuid for card in cards})
    ended: dict[str, str] = {}
    for together in recall.together(cards):
        loan = by_uuid[together[0].loan_uuid]
        heard = [(card, statuses[card.uuid]) for card in together if card.uuid in statuses]
        for card, status in heard:
            _note(conn, loan, card, status)
        steps = [statuses[c.uuid].step if c.uuid in statuses else c.step for c in together]
        if all(step == Step.RETURNED for step in steps):
            recall.take_back(conn, loan, together)
            ended[together[0].claim_uuid] = loan.uuid
        # The agent has begun a recall that a restored database knows nothing of.
        elif any(step in _GOING_BACK for step in steps) and not together[0].recalled_at:
            for card in together:
                lent_cards.update(conn, card, recalled_at=utcnow())
    for uuid in sorted(set(ended.values())):
        recall.end_if_empty(conn, uuid)
    return list(ended)


def is_idle_as_stored(conn: Connection, host_id: int, seen: Lending) -> bool:
    """Return whether the agent tells of no card or claim, and of nothing else that is new."""
    return not (seen.cards or seen.late) and _is_stored(lenders.get(conn, host_id), seen, [])


def _is_stored(lender: Lender | None, seen: Lending, strays: list[CardStatus]) -> bool:
    if lender is None:
        return False
    stored = (lender.cluster, lender.node, lender.registered, lender.failure, list(lender.strays))
    return stored == (seen.cluster, seen.node, seen.registered, seen.failure, strays)


def _clean_strays(conn: Connection, host_id: int, handle_keys: Collection[str]) -> None:
    """Clean the cards that pods have had without a loan. No hold ends, which would see to that."""
    for handle in observations.handles_on(conn, host_id):
        is_due = not (handle.dirty or handle.missing or (handle.held and not handle.waiting))
        if is_due and Handle(type=handle.type, info=handle.info).key in handle_keys:
            offer = deployables.get(conn, handle.deployable_id)
            if offer.cleaning and not offer.withheld:
                schedule_cleaning(conn, offer, handle.id)


def _note_late(conn: Connection, host: str, cluster: str, late: LateClaim) -> None:
    """Record it once, and once more if it gets stuck, which admins are told of."""
    claim, fate = late.claim, late.stuck or "Its pods that have not started are evicted."
    text = (
        f"In {cluster}, the ResourceClaim {claim.namespace}/{claim.name} ({claim.uid}) was "
        f"allocated {host}:{late.device}, which is no longer lent. {fate}"
    )
    if not lent_cards.is_known_as_late(conn, host, text):
        events.record(conn, None, Action.LOAN_LATE, host, text)
        if late.stuck:
            tell(conn, NoticeKind.LOAN_TROUBLE, text, host=host)


def orders(conn: Connection, host_id: int) -> tuple[CardOrder, ...]:
    """Return an order for each of the host's lent cards that is ready."""
    return tuple(_orders(conn, host_id))


def _orders(conn: Connection, host_id: int) -> Iterator[CardOrder]:
    ready = [(card, card.deployable_id) for card in lent_cards.on_host(conn, host_id)]
    cards = {card: key for card, key in ready if key and not card.waiting}
    offers = deployables.by_id(conn, set(cards.values())) if cards else {}
    by_uuid = loans.with_uuids(conn, {card.loan_uuid for card in cards})
    for card, deployable_id in cards.items():
        offer = offers[deployable_id]
        out = offer.unavailability
        unhealthy = offer.healthy is False and (offer.health_reason or "it is not healthy")
        by_operator = offer.disabled or offer.host_quarantine or offer.host_drain
        yield CardOrder(
            uuid=card.uuid,
            loan_uuid=card.loan_uuid,
            cluster=by_uuid[card.loan_uuid].cluster,
            address=card.address,
            handle_key=card.handle_key,
            handle_uuid=card.handle_uuid,
            recall=bool(card.recalled_at),
            evict=card.evict,
            withheld=bool(
                by_operator or offer.withheld or (out and out.state not in _NOT_PASSED_ON)
            ),
            linked_set=offer.links.linked_set if offer.links else None,
            pcie_switch=offer.links.pcie_switch if offer.links else None,
            near_nic=bool(offer.links and offer.links.nics),
            fault=offer.fault or offer.fence or unhealthy or None,
            acknowledged=card.step is not None,
        )


def _note(conn: Connection, loan: Loan, card: LentCard, status: CardStatus) -> None:
    if card.step == Step.RETURNED:  # A report that was overtaken must not undo the last step.
        return
    pod_holds.follow(conn, card, loan.cluster, status)
    stored = (card.step, card.failure, card.pod_claims)
    if stored == (status.step, status.failure, status.claims) and not status.uses:
        return
    now, is_published = utcnow(), status.step is Step.LENT
    idle_since = now if status.uses else card.idle_since or now
    lent_cards.update(
        conn,
        card,
        step=status.step,
        failure=status.failure,
        pod_claims=msgspec.to_builtins(status.claims),
        idle_since=idle_since if is_published and not status.claims else None,
        published_at=card.published_at or (now if is_published else None),
    )
    if status.failure and not card.failure:
        text = f"{card.name}, lent to {loan.cluster}, is held up: {status.failure.rstrip('.')}."
        tell(conn, NoticeKind.LOAN_TROUBLE, text, host=card.host_name, device_uuid=card.device_uuid)
