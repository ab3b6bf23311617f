"""The marks of the claims that are idle."""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.claims import ClaimState
from accelyard.model.times import utc
from accelyard.model.use.idle import IdleClaim, IdleMark
from accelyard.store.claims import NO_LOAN
from accelyard.store.rows import MANY, in_chunks
from accelyard.store.tables import claims, holds, idle_claims

_IS_ACTIVE = (claims.c.state == ClaimState.ACTIVE) & NO_LOAN
_MARKS = sa.select(*idle_claims.c["claim_uuid", "since", "ends_at"])
_LISTED = (
    sa.select(*claims.c["id", "uuid", "user_id", "project_id", "host_name"])
    .add_columns(*idle_claims.c["since", "ends_at"])
    .select_from(idle_claims.join(claims, claims.c.uuid == idle_claims.c.claim_uuid))
    .where(_IS_ACTIVE)
    .order_by(claims.c.id)
)
_CARDS = (
    sa.select(*holds.c["instance_uuid", "address"])
    .where(holds.c.instance_uuid.in_(MANY))
    .distinct()
    .order_by(holds.c.address)
)


def active_claims(conn: Connection) -> list[str]:
    return list(conn.scalars(sa.select(claims.c.uuid).where(_IS_ACTIVE)))


def marks(conn: Connection, uuids: Collection[str] | None = None) -> dict[str, IdleMark]:
    statement = _MARKS if uuids is None else _MARKS.where(idle_claims.c.claim_uuid.in_(uuids))
    return {uuid: IdleMark(since, ends_at) for uuid, since, ends_at in conn.execute(statement)}


def set_mark(conn: Connection, uuid: str, mark: IdleMark | None) -> None:
    conn.execute(idle_claims.delete().filter_by(claim_uuid=uuid))
    if mark:
        row = {"claim_uuid": uuid, "since": mark.since, "ends_at": mark.ends_at}
        conn.execute(idle_claims.insert(), row)


def page(
    conn: Connection, after: int, limit: int | None, **equal: str | None
) -> list[tuple[int, IdleClaim]]:
    """Return the idle claims that have these values, each with its id. None stands for any."""
    rules = [claims.c[name] == value for name, value in equal.items() if value is not None]
    rows = conn.execute(_LISTED.where(claims.c.id > after, *rules).limit(limit)).all()
    cards = defaultdict(list)
    for uuid, address in in_chunks(conn, _CARDS, (row.uuid for row in rows)):
        cards[uuid].append(address)
    return [
        (
            row.id,
            IdleClaim(
                uuid=row.uuid,
                user_id=row.user_id,
                project_id=row.project_id,
                host=row.host_name,
                cards=cards[row.uuid],
                idle_since=utc(row.since),
                ends_at=utc(row.ends_at),
            ),
        )
        for row in rows
    ]
