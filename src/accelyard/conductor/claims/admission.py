"""The rules that a claim must pass as it takes its cards, beyond their being free."""

from collections.abc import Sequence

from sqlalchemy import Connection

from accelyard.conductor.allocation.handle_selection import BindFailed
from accelyard.model.allocation.claims import Claim
from accelyard.model.allocation.needs import facts_of
from accelyard.model.inventory import labels
from accelyard.model.inventory.records import DeployableStatus
from accelyard.store import hosts


def admit(conn: Connection, claim: Claim, cards: Sequence[DeployableStatus]) -> None:
    """Check a claim in the transaction that has just given it these cards.

    The host is locked, and the claim's holds and expiry are written. Raise BindFailed if other
    cards might do, and any other error if none would. Either undoes the transaction.
    """
    _check_still_suitable(conn, claim, cards)


def _check_still_suitable(
    conn: Connection, claim: Claim, cards: Sequence[DeployableStatus]
) -> None:
    if claim.asked_selector:
        host = hosts.get(conn, cards[0].host_id)
        if not labels.selector(claim.asked_selector).matches(host.labels or {}):
            raise BindFailed(f"The labels of {host.name} have changed since it was chosen.")
    if need := claim.need:
        facts = [facts_of(card) for card in cards]
        if not all(map(need.meets, facts)) or len({*map(need.kind_of, facts)}) > 1:
            raise BindFailed("The cards have changed since they were chosen.")
