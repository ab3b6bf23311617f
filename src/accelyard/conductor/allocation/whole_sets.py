"""Give a linked set to a VM whole.

Placement cannot be asked for "any four cards of one set". So the provider of a set's first card
offers one unit of a class that stands for the set, and the other cards are all reserved. A group
that asks for that unit gets an ARQ for each card. Nova binds them all to the one provider, and each
is given a card of its own.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import Connection

from accelyard.conductor.allocation.handle_selection import BindFailed
from accelyard.model.allocation.arqs import Binding
from accelyard.model.allocation.claims import HOLDING
from accelyard.model.allocation.holds import CLAIMING, HolderKind
from accelyard.model.allocation.profiles import amounts
from accelyard.model.inventory.handle_availability import HandleAvailability
from accelyard.model.inventory.records import DeployableStatus
from accelyard.store import claims, deployables, holders
from accelyard.store.arqs import ArqRow


def cards_for(
    conn: Connection,
    asked: Sequence[tuple[ArqRow, Binding]],
    targets: Mapping[str, DeployableStatus],
) -> dict[str, DeployableStatus]:
    """Return, by ARQ, the card of each that asks for a whole set. The hosts are locked."""
    by_set = defaultdict(list)
    for row, binding in asked:
        if targets[binding.provider_uuid].whole_set_class in amounts(row.group):
            by_set[binding.instance_uuid, binding.provider_uuid].append(row.uuid)
    cards: dict[str, DeployableStatus] = {}
    for (_, provider_uuid), uuids in by_set.items():
        first = targets[provider_uuid]
        members = _members(first, deployables.on_host(conn, first.host_id))
        if not len(uuids) == len(members) == len(first.whole_set):
            raise BindFailed(
                f"The linked set of {first.device} goes to a VM whole. Of its "
                f"{len(first.whole_set)} cards, {len(members)} can be passed through, "
                f"and {len(uuids)} are asked for."
            )
        cards |= zip(uuids, members, strict=True)
    return cards


def is_withdrawn(
    conn: Connection,
    first: DeployableStatus,
    host: Sequence[DeployableStatus],
    availability: Mapping[int, HandleAvailability],
) -> bool:
    """Return whether Placement must keep from Nova the set that this card stands for."""
    members = _members(first, host)
    states = [(card, availability[card.deployable_id]) for card in members]
    if len(members) < len(first.whole_set) or any(
        card.unavailability or card.reserved or state.reserved(card) for card, state in states
    ):
        return True
    # A VM that has the set has its allocation too. A claim has none.
    return any(state.held for _, state in states) and not _is_one_vms(conn, members)


def prepare_to_split(conn: Connection, host_id: int, sets: Collection[tuple[str, ...]]) -> bool:
    """Prepare to offer these sets card by card. Return False if a VM has one of them whole.

    Their holders have no allocations on the cards. A claim's can be made, but a VM's cannot.
    """
    host = deployables.on_host(conn, host_id) if sets else []
    each = [[card for card in host if card.whole_set == addresses] for addresses in sets]
    if any(_is_one_vms(conn, members) for members in each):
        return False
    holds = holders.on_deployables(conn, [card.deployable_id for cards in each for card in cards])
    for uuid in sorted({hold.instance_uuid or "" for hold in holds if hold.kind in CLAIMING}):
        if (claim := claims.get(conn, uuid)) and claim.state in HOLDING and claim.allocated:
            claims.update(conn, claim, allocated=False)
    return True


def providers_of(conn: Connection, cards: Sequence[DeployableStatus]) -> dict[str, set[str]]:
    """Return the providers that stand for these cards' sets, each with its own card's holders."""
    wanted = {card.whole_set for card in cards}
    return {
        card.provider_uuid: {
            hold.instance_uuid or hold.uuid
            for hold in holders.on_deployables(conn, [card.deployable_id])
        }
        for card in deployables.on_host(conn, cards[0].host_id)
        if card.whole_set_class and card.whole_set in wanted
    }


def _members(first: DeployableStatus, host: Sequence[DeployableStatus]) -> list[DeployableStatus]:
    cards = (card for card in host if card.whole_set == first.whole_set and not card.missing_since)
    return sorted(cards, key=lambda card: card.address)


def _is_one_vms(conn: Connection, members: Sequence[DeployableStatus]) -> bool:
    holds = holders.on_deployables(conn, [card.deployable_id for card in members])
    vms = [hold.instance_uuid for hold in holds if hold.kind == HolderKind.ARQ.value]
    return len(vms) == len(members) and len(set(vms)) == 1
