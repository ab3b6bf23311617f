"""Settle holders that wait for device work. A holder's handles all become ready, or all fail.

They already have their handles, so nobody can take those meanwhile.
"""

from datetime import datetime, timedelta
from typing import NamedTuple, assert_never

from sqlalchemy import Connection

from accelyard.conductor.allocation.handle_selection import private_image_message
from accelyard.conductor.allocation.release import release, request_open_check
from accelyard.model.allocation.arqs import ArqState
from accelyard.model.allocation.claims import ClaimState
from accelyard.model.allocation.holds import Hold, HolderKind
from accelyard.model.events import Action
from accelyard.model.hardware.cyborg_names import CYBORG_DRIVER
from accelyard.model.inventory.conditions import public_reason
from accelyard.model.inventory.records import Presence
from accelyard.openstack.nova import bound_event
from accelyard.store import (
    arqs,
    claims,
    current_holds,
    deployables,
    events,
    holds,
    hosts,
    outbox,
    work,
)
from accelyard.store.database import utcnow
from accelyard.store.lending import lenders

_GONE = (Presence.MISSING, Presence.REPLACED, Presence.CONFLICT)


class BindRules(NamedTuple):
    tell_nova: bool
    # Ask Placement whose instance it is, when an admin binds.
    verify_owner: bool
    # How long a bind may wait, and how long programming may take to begin.
    timeout: timedelta
    # Cyborg agents can be called.
    cyborg_agents: bool = False


class Verdict(NamedTuple):
    failure: str | None = None
    waiting: bool = False
    # The handles are ready, but their host has yet to open them to the claim's owner.
    still_closed: bool = False


def judge(conn: Connection, waiting: list[Hold], rules: BindRules) -> Verdict:
    """Decide whether a holder's handles are all ready, may yet become so, or never will."""
    targets = deployables.by_id(conn, {hold.deployable_id for hold in waiting})
    availability = work.handle_availability(conn, targets.values())
    verdict = Verdict()
    for hold in waiting:
        offer = targets[hold.deployable_id]
        state = availability[offer.deployable_id]
        (handle,) = (handle for handle in state.handles if handle.id == hold.handle_id)
        unavailability = (
            offer.unavailability
            if offer.fence or offer.fault or offer.withheld or offer.presence in _GONE
            else None
        )
        needed = (handle, *state.handles) if offer.whole else (handle,)
        if blocking_error := unavailability or next(
            filter(None, map(state.blocking_error, needed)), None
        ):
            # A Cyborg agent's error is about this holder's own mediated device, so it may be shown.
            own_error = offer.driver == CYBORG_DRIVER and handle.error
            return Verdict(f"{offer.name}: {own_error or public_reason(*blocking_error)}")
        if pending := state.pending_work(offer, handle):
            if utcnow() - hold.started_at > rules.timeout:
                seconds = rules.timeout.total_seconds()
                reason = public_reason(*pending)
                return Verdict(f"{offer.name} was not ready in {seconds:g} s: {reason}")
            verdict = Verdict(waiting=True)
        elif offer.hides_image_from(hold.project_id) and not hold.needs_programming:
            return Verdict(private_image_message(offer))
    return verdict if verdict.waiting else _judge_access(conn, waiting, rules)


def _judge_access(conn: Connection, waiting: list[Hold], rules: BindRules) -> Verdict:
    """Keep a claim from becoming active until its host has opened the cards to its owner."""
    hold = next((hold for hold in waiting if hold.kind is HolderKind.CLAIM), None)
    host = hosts.get(conn, hold.host_id) if hold else None
    if not (hold and host) or host.open_to is None or hold.consumer_uuid in host.open_to:
        return Verdict()
    if host.enforcement_failed or utcnow() - hold.started_at > rules.timeout:
        return Verdict(f"{host.name} could not open the cards to the claim's owner")
    return Verdict(still_closed=True)


def holds_of(conn: Connection, consumer_uuid: str) -> list[Hold]:
    """Return the holds with which an instance or a claim is waiting."""
    return [hold for hold in current_holds.of_consumer(conn, consumer_uuid) if hold.waiting]


def resolve(
    conn: Connection, consumer_uuid: str, rules: BindRules, failure: str | None = None
) -> None:
    """End the wait of an instance or a claim, unless its handles may yet become ready."""
    waiting = holds_of(conn, consumer_uuid)
    if not waiting:
        return
    hosts.lock(conn, *(hold.host_id for hold in waiting))
    verdict = Verdict(failure=failure) if failure else judge(conn, waiting, rules)
    for hold in waiting if verdict.still_closed else ():
        request_open_check(conn, hold.host_id, hold.handle_id)
    if verdict.waiting or verdict.still_closed:
        return
    now = utcnow()
    # The holds come first: if another transaction has changed one, this one starts again.
    if verdict.failure:
        release(conn, waiting, now)
    else:
        for hold in waiting:
            holds.mark_ready(conn, hold)
    match kind := waiting[0].kind:
        case HolderKind.ARQ:
            _resolve_requests(conn, consumer_uuid, verdict.failure, now, rules)
        case HolderKind.CLAIM:
            _resolve_claim(conn, consumer_uuid, verdict.failure, now)
        case HolderKind.LOAN:
            _resolve_claim(conn, consumer_uuid, verdict.failure, now)
            lenders.wake(conn, waiting[0].host_id)
        case _:
            assert_never(kind)


def _resolve_requests(
    conn: Connection, instance_uuid: str, failure: str | None, now: datetime, rules: BindRules
) -> None:
    rows = arqs.rows_of_instance(conn, instance_uuid)
    rows = [row for row in rows if row.state == ArqState.BIND_STARTED]
    for row in rows:
        if failure:
            state = ArqState.BIND_FAILED
            arqs.update(conn, row, state=state, handle_id=None, failure=failure, updated_at=now)
            events.record(conn, None, Action.ARQ_BIND_FAILED, row.uuid, failure, row.project_id)
        else:
            arqs.update(conn, row, state=ArqState.BOUND, updated_at=now)
    if rules.tell_nova:
        nova_events = [bound_event(instance_uuid, row.uuid, bound=not failure) for row in rows]
        outbox.add(conn, nova_events, now)


def _resolve_claim(conn: Connection, uuid: str, failure: str | None, now: datetime) -> None:
    claim = claims.get(conn, uuid)
    assert claim
    if failure:
        claims.end(conn, claim, ClaimState.FAILED, failure, now)
        if not claim.loan_uuid:  # The loans' job records that, under the loan.
            events.record(conn, None, Action.CLAIM_FAILED, uuid, failure, claim.project_id)
    # One that is still being placed may yet have to give its cards back. Its creator confirms it.
    elif claim.state == ClaimState.WAITING:
        claims.update(conn, claim, state=ClaimState.ACTIVE)
