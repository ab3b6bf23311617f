"""Keep a restored database from giving out a card that a cluster still has."""

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.names import new_uuid
from accelyard.store import tables as t

_FREE_HANDLES = (
    sa.select(t.handles.c.id)
    .select_from(t.handles.join(t.deployables).join(t.devices).join(t.hosts).outerjoin(t.holds))
    .where(t.holds.c.id.is_(None), t.handles.c.check_uuid.is_(None), t.hosts.c.sees_guests)
)
_LENDING = sa.select(t.hosts.c.name_key).join(t.lenders)


def make_safe(conn: Connection, former: Connection | None) -> None:
    """Keep the recalls that `former` knows of, and have each lending host say what it has lent."""
    names = {*conn.scalars(_LENDING), *(former.scalars(_LENDING) if former else ())}
    for name in sorted(names):
        for handle_id in conn.scalars(_FREE_HANDLES.where(t.hosts.c.name_key == name)).all():
            conn.execute(t.handles.update().filter_by(id=handle_id).values(check_uuid=new_uuid()))
    if former:
        recalled = sa.select(*t.lent_cards.c["uuid", "recalled_at", "evict"])
        lent = set(conn.scalars(sa.select(t.lent_cards.c.uuid).filter_by(ended_at=None)))
        for uuid, at, evict in former.execute(
            recalled.where(t.lent_cards.c.recalled_at.is_not(None))
        ):
            if uuid in lent:
                card = t.lent_cards.update().filter_by(uuid=uuid)
                conn.execute(card.values(recalled_at=at, evict=evict))
