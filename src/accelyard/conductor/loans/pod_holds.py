"""Record which pod has a lent card, for usage.

The agent's word is taken, since it prepares the claims. Such a hold has the cluster and the
namespace, as any pod's has, and also the loan's project, whose idle hours it shortens.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from sqlalchemy import Connection

from accelyard.model.kubernetes.clusters import Share
from accelyard.model.lending.protocol import CardStatus, PodClaim, device_name
from accelyard.model.loans.records import LentCard
from accelyard.store import holds
from accelyard.store.database import utcnow
from accelyard.store.lending import lent_cards

_UID_LENGTH = 36


def follow(conn: Connection, card: LentCard, cluster: str, seen: CardStatus) -> None:
    """End and begin holds as the card's prepared claim changes, at the times that the agent gives.

    No hold begins before the last has ended, so a use that is reported twice is billed once.
    """
    holder, after = _share(card, card.pod_claims), _share(card, seen.claims)
    if holder == after and not seen.uses:
        return
    now = utcnow()
    billed = min(lent_cards.billed_until(conn, card) or now, now)

    def moment(seconds: float) -> datetime:
        possible = min(max(seconds, 0), now.replace(tzinfo=UTC).timestamp())
        return max(datetime.fromtimestamp(possible, UTC).replace(tzinfo=None), billed)

    def hand_to(share: Share | None, at: datetime) -> None:
        end(conn, card, at)
        if share:
            holds.begin_on_lent(conn, card.claim_uuid, card.handle_uuid, cluster, share, at)

    for use in seen.uses:
        if (ended := moment(use.ended)) > billed:
            if not _is_same_claim(holder, share := _share(card, [use.claim])):
                hand_to(share, min(moment(use.began), ended))
            end(conn, card, ended)
            holder, billed = None, ended
    if holder != after:
        began = None if _is_same_claim(holder, after) else seen.prepared_at
        hand_to(after, moment(began) if began else now)


def end(conn: Connection, card: LentCard, at: datetime) -> None:
    holds.end_on_lent(conn, card.device_uuid, card.handle_uuid, at)


def _is_same_claim(one: Share | None, other: Share | None) -> bool:
    return bool(one and other and (one.namespace, one.claim) == (other.namespace, other.claim))


def _share(card: LentCard, claims: Sequence[PodClaim]) -> Share | None:
    """Return the prepared claim's share. Pods that share a claim are all in its namespace."""
    if not (claim := next((claim for claim in claims if claim.prepared), None)):
        return None
    pod = claim.pods[0] if len(claim.pods) == 1 else None
    return Share(
        target=device_name(card.handle_key),
        holder=(pod or claim).uid[:_UID_LENGTH],
        namespace=claim.namespace,
        pod=pod.name if pod else None,
        claim=claim.name,
    )
