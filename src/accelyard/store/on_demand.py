"""Read the cards that are cut on demand."""

from collections.abc import Collection
from datetime import datetime

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.hardware.layouts import CardLayouts
from accelyard.model.hardware.mig import MigProfile
from accelyard.model.work import WorkKind, WorkState
from accelyard.store.batches.prepared import Lookup
from accelyard.store.rows import MANY, in_chunks
from accelyard.store.tables import holds, layouts, work

_OF_HOSTS = Lookup(
    sa.select(*layouts.c["host_id", "address", "card"]).where(layouts.c.on_demand),
    layouts.c.host_id,
)
_USED_SINCE = sa.exists().where(
    holds.c.device_uuid == work.c.device_uuid, holds.c.started_at >= work.c.finished_at
)
_UNUSED = sa.select(work.c.device_uuid).where(
    work.c.handle_id.is_(None),
    work.c.device_uuid.in_(MANY),
    work.c.kind == WorkKind.RESHAPE,
    work.c.state == WorkState.DONE,
    ~_USED_SINCE,
)


def profiles(
    conn: Connection, host_ids: Collection[int]
) -> dict[tuple[int, str], tuple[MigProfile, ...]]:
    """Return what each such card of these hosts may be cut into, by its host's id and address."""
    rows = _OF_HOSTS.rows(conn, host_ids) if host_ids else ()
    cards = {(host, address): msgspec.convert(card, CardLayouts) for host, address, card in rows}
    return {place: card.mig_profiles for place, card in cards.items() if card.is_whole_or_mig}


def reshaped_and_unused(conn: Connection, uuids: Collection[str], since: datetime) -> set[str]:
    """Return those of these devices that were reshaped after that time, and not held since."""
    rows = in_chunks(conn, _UNUSED.where(work.c.finished_at > since), uuids)
    return {row.device_uuid for row in rows}
