"""Make the queue of a restored database safe."""

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.claims import HOLDING, ClaimState
from accelyard.store.database import utcnow
from accelyard.store.queue.waiters import uptime_now
from accelyard.store.tables import claims, waiters

_REASON = "the database was restored, and it may have had its turn since the backup"
_QUEUED = sa.select(claims.c.uuid).filter_by(state=ClaimState.QUEUED)


def make_safe(conn: Connection, former: Connection | None) -> list[str]:
    """Serve no waiter twice, and take no claim in use for one whose client has gone."""
    holding = sa.select(claims.c.id).where(claims.c.state.in_(HOLDING))
    conn.execute(waiters.update().where(waiters.c.claim_id.in_(holding)).values(told=True))
    attended = waiters.update().where(waiters.c.heard_uptime.is_not(None))
    conn.execute(attended.values(heard_uptime=uptime_now(conn)))
    untold = sa.select(waiters.c.claim_id).where(~waiters.c.told)
    placing = sa.select(claims.c.uuid).where(
        claims.c.state == ClaimState.PLACING, claims.c.host_name.is_(None), claims.c.id.in_(untold)
    )
    doubtful = {*conn.scalars(_QUEUED), *conn.scalars(placing)}
    doubtful -= set(former.scalars(_QUEUED)) if former else set()
    failed = claims.update().values(state=ClaimState.FAILED, reason=_REASON, ended_at=utcnow())
    for uuid in doubtful:
        conn.execute(failed.filter_by(uuid=uuid))
    return [f"Claim {uuid} has left the queue: {_REASON}." for uuid in sorted(doubtful)]
