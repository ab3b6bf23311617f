"""Who holds what, and who did lately, as the queue's pass needs to know it."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.claims import HOLDING, ClaimState
from accelyard.model.allocation.holds import HolderKind
from accelyard.store.tables import claims, handles, holds

# The deployable's id, the share of a card, and the claim's id, which is None for a VM.
Holding = tuple[int, float, int | None]
# Its id, project and user, its start and its expiry, and whether it is released then.
Holder = tuple[int, str, str, datetime, datetime | None, bool]
# A project, a user, so many cards, a start and an end.
Past = tuple[str, str, float, datetime, datetime]

_SHARE = sa.func.coalesce(holds.c.fraction, 1.0)
_HOLDINGS = (
    sa.select(handles.c.deployable_id, _SHARE, claims.c.id)
    .join_from(holds, handles)
    .outerjoin(claims, claims.c.uuid == holds.c.instance_uuid)
)
_HOLDERS = (
    sa.select(*claims.c["id", "project_id", "user_id"])
    .add_columns(sa.func.coalesce(claims.c.started_at, claims.c.created_at))
    .add_columns(*claims.c["expires_at", "release_on_expiry"])
    .where(claims.c.state.in_((ClaimState.PLACING, *HOLDING)))
)
_SPAN = holds.c["project_id", "user_id", "started_at", "ended_at"]
_PAST = (
    sa.select(*holds.c["project_id", "user_id"], sa.func.sum(_SHARE))
    .add_columns(*holds.c["started_at", "ended_at"])
    .where(holds.c.kind == HolderKind.CLAIM)
    .where(holds.c.ended_at > sa.bindparam("since"), holds.c.ended_at <= sa.bindparam("until"))
    .group_by(*_SPAN)
)


def current(conn: Connection) -> tuple[Sequence[Holding], Sequence[Holder]]:
    """Return every hold on a handle, and the claims that may have some."""
    return conn.execute(_HOLDINGS).all(), conn.execute(_HOLDERS).all()


def ended(conn: Connection, since: datetime, until: datetime) -> Sequence[Past]:
    """Return the holds of claims that ended after one time and not after another."""
    return conn.execute(_PAST, {"since": since, "until": until}).all()
