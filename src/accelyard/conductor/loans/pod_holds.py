"""Record which pod has a lent card, for usage.

The agent's word is taken, since it prepares the claims. Such a hold has the cluster and the
namespace, as any pod's has, and also the loan's project, whose idle hours it shortens.
"""

from collections.abc import Sequence

from sqlalchemy import Connection

from accelyard.model.kubernetes.clusters import Share
from accelyard.model.lending.protocol import PodClaim, device_name
from accelyard.model.loans.records import LentCard
from accelyard.store import holds
from accelyard.store.database import utcnow

_UID_LENGTH = 36


def follow(conn: Connection, card: LentCard, cluster: str, seen: Sequence[PodClaim]) -> None:
    """End and begin holds as the card's prepared claim changes."""
    before, after = _share(card, card.pod_claims), _share(card, seen)
    if before != after:
        end(conn, card)
        if after:
            holds.begin_on_lent(conn, card.claim_uuid, card.handle_uuid, cluster, after, utcnow())


def end(conn: Connection, card: LentCard) -> None:
    holds.end_on_lent(conn, card.device_uuid, card.handle_uuid, utcnow())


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
