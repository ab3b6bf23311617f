"""The holds in the database, as the simulation sees them. Every reading follows from these."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from accelyard.demo import cluster_objects, scenario
from accelyard.demo.load_model import SimulatedHold
from accelyard.store.demo import Row

_IDLE = {
    *(booking.holder for booking in scenario.BOOKINGS if booking.idle),
    *(
        card_share.pod.uid
        for card_share in cluster_objects.CARD_SHARES
        if card_share.pod and card_share.idle
    ),
}


def moment(at: float) -> datetime:
    """Convert Unix seconds to a time as the database stores it, in UTC without a zone."""
    return datetime.fromtimestamp(at, UTC).replace(tzinfo=None)


def seconds(at: datetime) -> float:
    return at.replace(tzinfo=UTC).timestamp()


def simulated_hold(hold: Row) -> SimulatedHold:
    holder, fraction = hold.instance_uuid or hold.holder_uuid, hold.fraction or 0
    end = seconds(hold.ended_at) if hold.ended_at else math.inf
    hidden = hold.kind == "arq" and fraction == 1
    return SimulatedHold(
        holder=holder,
        start=seconds(hold.started_at),
        end=end,
        fraction=fraction,
        idle=holder in _IDLE,
        hidden=hidden,
    )


def by_card(holds: Iterable[Row]) -> dict[tuple[str, str], list[SimulatedHold]]:
    """Group the holds by host name and local id."""
    grouped = defaultdict(list)
    for hold in holds:
        if hold.kind != "loan":  # Only a pod puts a load on a lent card.
            grouped[hold.host_name, hold.address].append(simulated_hold(hold))
    return grouped
