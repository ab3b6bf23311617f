"""Who holds what, and who did lately, as the queue's pass needs to know it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.holds import CLAIMING
from accelyard.store.rows import MANY, in_chunks
from accelyard.store.tables import claims, handles, holds


class Holder(NamedTuple):
    """A claim that holds cards."""

    project_id: str
    user_id: str
    started_at: datetime
    expires_at: datetime | None
    release_on_expiry: bool


# The share of a card, and the claim that has it, which is None for a VM.
Holding = tuple[float, Holder | None]
# A project, a user, so many cards, a start and an end.
Past = tuple[str, str, float, datetime, datetime]

_SHARE = sa.func.coalesce(holds.c.fraction, 1.0)
_HOLDINGS = (
    sa.select(handles.c.deployable_id, _SHARE, *claims.c["project_id", "user_id"])
    .add_columns(sa.func.coalesce(claims.c.started_at, claims.c.created_at))
    .add_columns(*claims.c["expires_at", "release_on_expiry"])
    .join_from(holds, handles)
    .outerjoin(claims, claims.c.uuid == holds.c.instance_uuid)
    .where(handles.c.deployable_id.in_(MANY))
)
_SPAN = holds.c["project_id", "user_id", "started_at", "ended_at"]
_PAST = (
    sa.select(*holds.c["project_id", "user_id"], sa.func.sum(_SHARE))
    .add_columns(*holds.c["started_at", "ended_at"])
    .where(holds.c.kind.in_(CLAIMING))
    .where(holds.c.ended_at > sa.bindparam("since"), holds.c.ended_at <= sa.bindparam("until"))
    .group_by(*_SPAN)
)


def current(conn: Connection, deployable_ids: Collection[int]) -> dict[int, list[Holding]]:
    """Return the holds on each of these deployables."""
    held = defaultdict(list)
    for deployable_id, share, *claim in in_chunks(conn, _HOLDINGS, deployable_ids):
        held[deployable_id].append((share, None if claim[0] is None else Holder(*claim)))
    return held


def ended(conn: Connection, since: datetime, until: datetime) -> Sequence[Past]:
    """Return the holds of claims that ended after one time and not after another."""
    return conn.execute(_PAST, {"since": since, "until": until}).all()
