"""The rules that a claim must pass as it takes its cards, beyond their being free."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.allocation.handle_selection import BindFailed
from accelyard.conductor.reservations import claims as reserved
from accelyard.conductor.reservations import quotas as reserved_quotas
from accelyard.model import times
from accelyard.model.allocation.claims import Claim, NewClaim
from accelyard.model.allocation.needs import facts_of
from accelyard.model.inventory import labels
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.quotas.limits import NeverWithinQuota, OverQuota, Quotas, spoken_length
from accelyard.store import claims, hosts, quotas
from accelyard.store.database import utcnow


def admit(conn: Connection, claim: Claim, cards: Sequence[DeployableStatus]) -> None:
    """Check a claim in the transaction that has just given it these cards.

    The host is locked, and the claim's holds and expiry are written. Raise BindFailed if other
    cards might do, and any other error if none would. Either undoes the transaction.
    """
    _check_still_suitable(conn, claim, cards)
    if applying := quotas.locked(conn, claim.project_id):
        claim = _hold_to_quotas(conn, claim, applying)
        reserved_quotas.check_claim(conn, claim, applying)
    promised = {card.device_uuid for card in cards if card.reserved}
    if reason := reserved.why_not(conn, claim, promised):
        raise BindFailed(reason)


def within_longest(conn: Connection, project_id: str, user_id: str, new: NewClaim) -> NewClaim:
    """Refuse a claim that asks for longer than its quota allows, and end any other in time."""
    if not (longest := quotas.every(conn, project_id).longest(project_id, user_id)):
        return new
    allowed = spoken_length(longest.total_seconds())
    if new.duration and times.duration(new.duration, "A claim's duration") > longest:
        raise NeverWithinQuota(
            f"The quota of project {project_id} lets a claim last {allowed}, not {new.duration}."
        )
    return replace(new, duration=new.duration or allowed, release_on_expiry=True)


def check_extension(applying: Quotas, claim: Claim, until: datetime) -> None:
    """Refuse to let a claim run for longer, from its start, than its quota allows."""
    longest = applying.longest(claim.project_id, claim.user_id)
    if longest and until > (last := (claim.started_at or claim.created_at) + longest):
        left = (last - utcnow()).total_seconds() // 60 * 60
        can_gain = left > 0 and claim.expires_at and claim.expires_at < last - timedelta(minutes=1)
        remedy = f"Ask for {spoken_length(left)} or less." if can_gain else "Make a new claim."
        raise OverQuota(
            f"The quota of project {claim.project_id} lets a claim last "
            f"{spoken_length(longest.total_seconds())}, which for this one is until "
            f"{times.spoken(last)}. {remedy}"
        )


def _hold_to_quotas(conn: Connection, claim: Claim, applying: Quotas) -> Claim:
    """Refuse a claim that is over a quota, and return it with the end that they give it."""
    project_id, user_id = claim.project_id, claim.user_id
    ledger, own = quotas.ledger_beside(conn, applying, project_id, claim.uuid)
    if reason := ledger.why_not(project_id, user_id, own):
        raise OverQuota(reason)
    # The quota may have been set since the claim was made, as while it waited in the queue.
    if longest := applying.longest(project_id, user_id):
        last = utcnow() + longest
        until = min(claim.expires_at or last, last)
        # A loan's end waits for pods, so nobody may count on it.
        return claims.update(conn, claim, expires_at=until, release_on_expiry=not claim.loan_uuid)
    return claim


def _check_still_suitable(
    conn: Connection, claim: Claim, cards: Sequence[DeployableStatus]
) -> None:
    if claim.asked_selector and not cards[0].is_shared:
        host = hosts.get(conn, cards[0].host_id)
        if not labels.selector(claim.asked_selector).matches(host.labels or {}):
            raise BindFailed(f"The labels of {host.name} have changed since it was chosen.")
    if need := claim.need:
        facts = [facts_of(card) for card in cards]
        if not all(map(need.meets, facts)) or len({*map(need.kind_of, facts)}) > 1:
            raise BindFailed("The cards have changed since they were chosen.")
