"""The spans of time for which held cards were measured."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import asdict
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.holds import HolderKind
from accelyard.model.use.busy import Span
from accelyard.store.rows import select_record
from accelyard.store.tables import busy_spans, devices, holds


class HeldCard(NamedTuple):
    """A current hold, with the last reading of its card."""

    hold_id: int
    holder_uuid: str
    started_at: datetime
    waiting: bool
    device_uuid: str
    readings: dict[str, float | None] | None
    readings_at: datetime | None


_HELD = (
    sa.select(holds.c.id, sa.func.coalesce(holds.c.instance_uuid, holds.c.holder_uuid))
    .add_columns(*holds.c["started_at", "waiting", "device_uuid"])
    .add_columns(*devices.c["readings", "readings_at"])
    .select_from(holds.outerjoin(devices, devices.c.uuid == holds.c.device_uuid))
    .where(holds.c.ended_at.is_(None), holds.c.within_uuid.is_(None))
    .where(holds.c.kind != HolderKind.LOAN)  # Its card's load is that of the pod on it.
)
_RECENT = (
    select_record(Span, busy_spans)
    .where(busy_spans.c.ended_at >= bindparam("since"))
    .order_by(busy_spans.c.ended_at)
)
_EXTEND = busy_spans.update().where(
    busy_spans.c.hold_id == bindparam("hold"), busy_spans.c.started_at == bindparam("start")
)


def held_cards(conn: Connection, holder_uuid: str | None = None) -> list[HeldCard]:
    statement = _HELD if holder_uuid is None else _HELD.where(holds.c.instance_uuid == holder_uuid)
    return [HeldCard._make(row) for row in conn.execute(statement)]


def last_spans(
    conn: Connection, since: datetime, hold_ids: Sequence[int] | None = None
) -> dict[int, Span]:
    """Return each hold's last span, by the hold's id, if it ended no earlier than `since`."""
    statement = _RECENT if hold_ids is None else _RECENT.where(busy_spans.c.hold_id.in_(hold_ids))
    return {row.hold_id: Span(**row._asdict()) for row in conn.execute(statement, {"since": since})}


def add(conn: Connection, spans: Sequence[Span]) -> None:
    if spans:
        conn.execute(busy_spans.insert(), [asdict(span) for span in spans])


def extend(conn: Connection, spans: Sequence[Span]) -> None:
    rows = [
        {"hold": span.hold_id, "start": span.started_at, "ended_at": span.ended_at}
        | {"busy_share": span.busy_share, "idle_since": span.idle_since}
        for span in spans
    ]
    if rows:
        conn.execute(_EXTEND, rows)
