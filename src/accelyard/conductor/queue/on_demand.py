"""Tell the planner which cards may change on demand, and ask for the changes that it plans."""

from collections import defaultdict
from collections.abc import Container
from datetime import datetime, timedelta

from sqlalchemy import Connection

from accelyard.conductor.layouts import cards, requests
from accelyard.model.hardware.layouts import Layout
from accelyard.model.layouts.records import LayoutRecord
from accelyard.model.queue.flexible_cards import Change, Shape
from accelyard.store import layouts, on_demand

# What was made for a waiter is not undone for so long, unless it has been used.
FRESH_FOR = timedelta(minutes=1)
# A card whose change has failed is left as it is for so long.
REST_AFTER_FAILURE = timedelta(minutes=10)


def shapes(conn: Connection, now: datetime, but: Container[int]) -> dict[int, dict[str, Shape]]:
    """Return the cards that the queue may change, by host id and address, `but` for those ids."""
    records = [each for each in layouts.on_demand(conn) if _may_change(each, now)]
    uuids = [record.device_uuid for record in records if record.device_uuid]
    fresh = on_demand.reshaped_and_unused(conn, uuids, now - FRESH_FOR)
    by_host: dict[int, dict[str, Shape]] = defaultdict(dict)
    for record in records:
        if record.id not in but:
            layout = record.wanted if record.is_pending and record.wanted else record.card.current
            by_host[record.host_id][record.address] = Shape(
                record_id=record.id,
                instances=layout.mig,
                is_changing=record.is_pending,
                is_fresh=record.device_uuid in fresh,
            )
    return by_host


def ask_for(conn: Connection, change: Change) -> None:
    """Have a card changed, unless the plan is out of date. Raise Conflict if it cannot be now."""
    if record := layouts.get(conn, change.record_id):
        card = cards.locked(conn, record)
        record = card.record
        if record.on_demand and not record.is_pending and record.card.current.mig == change.before:
            requests.ask_for(conn, None, card, Layout(mig=change.after))


def _may_change(record: LayoutRecord, now: datetime) -> bool:
    has_failed = record.failed_at and now < record.failed_at + REST_AFTER_FAILURE
    # An admin's reshape may wait for days, and a lost layout may never come back.
    is_stuck = record.is_pending and (record.failures or (record.requested and record.when_idle))
    is_barred = record.fence or record.card.blocked or not record.is_readable
    return not (has_failed or is_stuck or is_barred)
