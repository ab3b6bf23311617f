"""Read a host's topology."""

from sqlalchemy import Connection

from accelyard.model.device_view import Place
from accelyard.model.links.view import TopologyView, view_of
from accelyard.store import topology


def of_host(conn: Connection, place: Place) -> TopologyView | None:
    """Return None unless the host's agent has reported a card's place."""
    known = topology.of_host(conn, place.id) if place.id and place.is_managed else None
    return view_of(known) if known and known.cards else None
