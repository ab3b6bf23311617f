"""Forget hardware that has long been missing: its provider first, then its rows."""

from datetime import datetime, timedelta

from sqlalchemy import Connection

from accelyard.model.records import Offer
from accelyard.openstack.placement import Placement
from accelyard.store import history, hosts, offers
from accelyard.store.database import Database, utcnow


def retire_missing(db: Database, placement: Placement | None, retention: float) -> None:
    cutoff = utcnow() - timedelta(seconds=retention)
    for offer in db.read(offers.forgettable, cutoff):
        if placement is None or placement.delete_provider(offer.provider_uuid):
            db.write(_forget, offer, cutoff)


def _forget(conn: Connection, offer: Offer, cutoff: datetime) -> None:
    # If the card has just come back, this gets its provider made again.
    hosts.mark_changed(conn, offer.host_id)
    if offers.forgettable(conn, cutoff, only=offer.deployable_id):
        offers.forget(conn, offer)
        history.record(conn, None, "deployable.forget", offer.name)
