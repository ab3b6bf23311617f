"""A card that both an agent and a cluster offer is one card, and is not ours to give out.

While one of our holders has it, the cluster runs inside that holder. Otherwise the two offers
conflict. Either way the agent's entry is withdrawn, so that no release can open a gap.
"""

from sqlalchemy import Connection

from accelyard.model.twins import AgentCard, ClusterCard, match
from accelyard.store import history, hosts, twins
from accelyard.store.database import Database

_Changes = tuple[dict[AgentCard, str | None], dict[ClusterCard, AgentCard | None]]


def audit(db: Database) -> None:
    """Compare all cards. This also finds what two transactions did at once, blind to each other."""
    host_ids, loose = db.read(_out_of_date)
    for host_id in host_ids:
        db.write(_reconcile, host_id)
    for device_uuid in loose:
        db.write(twins.update, device_uuid, twin_uuid=None)


def reconcile_host(conn: Connection, host_id: int) -> None:
    """Also part of applying a report, so that such a card is never on offer for a moment."""
    if twins.has_clusters(conn):
        _reconcile(conn, host_id)


def _reconcile(conn: Connection, host_id: int) -> None:
    hosts.lock(conn, host_id)
    ours = twins.agent_cards(conn, host_id)
    places, links = _changes(ours, twins.cluster_cards(conn, ours))
    for other, twin in links.items():
        if twin or any(card.uuid == other.twin_uuid for card in ours):  # Else another host's.
            twins.update(conn, other.uuid, twin_uuid=twin.uuid if twin else None)
    if links:
        twins.mark_nested(conn, [other.uuid for other in links])
    if not places:
        return
    hosts.mark_changed(conn, host_id)
    held = twins.holders(conn, [card.uuid for card in places])
    for card, place in places.items():
        twins.update(conn, card.uuid, in_cluster=place)
        action = "unlink" if not place else "link" if card.uuid in held else "conflict"
        detail = f"{card.address}: {place or 'no cluster offers it any more'}"
        history.record(conn, None, f"device.{action}", card.host_name, detail)


def _out_of_date(conn: Connection) -> tuple[list[int], list[str]]:
    """The hosts to reconcile, and the clusters' cards whose twin has been forgotten."""
    if not twins.has_clusters(conn):
        return twins.unsettled_hosts(conn), []
    ours = twins.agent_cards(conn, None)
    places, links = _changes(ours, twins.cluster_cards(conn, None))
    changed = [*places, *filter(None, links.values())]
    loose = [other.uuid for other, twin in links.items() if twin is None]
    return sorted({card.host_id for card in changed}), loose


def _changes(ours: list[AgentCard], theirs: list[ClusterCard]) -> _Changes:
    found = match(ours, theirs)
    places: dict[str, str] = {}
    for other, cards in found.items():
        for card in cards:
            place = f"cluster {other.cluster} also offers it, as {other.local_id} on {other.node}"
            places.setdefault(card.uuid, place)
    links = {}
    for other in theirs:
        cards = found.get(other, [])
        if other.twin_uuid != (cards[0].uuid if cards else None):
            links[other] = cards[0] if cards else None
    return {c: places.get(c.uuid) for c in ours if c.in_cluster != places.get(c.uuid)}, links
