"""The cards of loans, and what their agents last said of them."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.events import Action
from accelyard.model.hardware import Handle
from accelyard.model.lending.protocol import PodClaim
from accelyard.model.loans.records import LentCard
from accelyard.model.names import new_uuid
from accelyard.store.database import utcnow
from accelyard.store.rows import MANY, as_type, in_chunks, select_record
from accelyard.store.tables import deployables, devices, handles, history, holds, hosts, lent_cards

_ITS_HOLD = (
    (holds.c.instance_uuid == lent_cards.c.claim_uuid)
    & (holds.c.handle_uuid == lent_cards.c.handle_uuid)
    & holds.c.handle_id.is_not(None)
)
_ALL = (
    select_record(
        LentCard,
        lent_cards,
        pod_claims=as_type(lent_cards.c.pod_claims, tuple[PodClaim, ...]),
        deployable_id=handles.c.deployable_id,
        waiting=holds.c.waiting,
    )
    .select_from(lent_cards.outerjoin(holds, _ITS_HOLD).outerjoin(handles))
    .order_by(lent_cards.c.id)
)
_OPEN = _ALL.where(lent_cards.c.ended_at.is_(None))
_ON_HOST = _OPEN.where(lent_cards.c.host_id == bindparam("host"))
_OF_LOANS = _ALL.where(lent_cards.c.loan_uuid.in_(MANY))
_WITHOUT_HOLD = _OPEN.where(holds.c.id.is_(None))
_TO_RECALL = (
    sa.select(*lent_cards.c["loan_uuid", "device_uuid"], hosts.c.drain_reason.is_not(None))
    .select_from(
        lent_cards.join(holds, _ITS_HOLD).join(handles).join(deployables).join(devices).join(hosts)
    )
    .where(lent_cards.c.ended_at.is_(None), lent_cards.c.recalled_at.is_(None))
    .where(
        hosts.c.drain_reason.is_not(None)
        | devices.c.fault.is_not(None)
        | deployables.c.fence.is_not(None)
    )
    .order_by(lent_cards.c.id)
)
_HELD = (
    sa.select(*holds.c["host_name", "device_uuid", "address", "model", "handle_uuid"])
    .add_columns(devices.c.host_id, *handles.c["type", "info"])
    .select_from(holds.join(handles).join(deployables).join(devices))
    .where(holds.c.instance_uuid == bindparam("claim"))
    .order_by(holds.c.id)
)
_INSERT = lent_cards.insert()
_UPDATE = lent_cards.update().where(lent_cards.c.id == bindparam("row"))
_LAST_CHANGE = sa.select(sa.func.max(sa.func.coalesce(holds.c.ended_at, holds.c.started_at))).where(
    holds.c.device_uuid == bindparam("device"), holds.c.handle_uuid == bindparam("handle")
)


def add_for(conn: Connection, loan_uuid: str, claim_uuid: str) -> None:
    """Add a card for each hold of one of a loan's claims."""
    for row in conn.execute(_HELD, {"claim": claim_uuid}).all():
        values = row._asdict()
        key = Handle(type=values.pop("type"), info=values.pop("info")).key
        owners = {"loan_uuid": loan_uuid, "claim_uuid": claim_uuid}
        new = {"uuid": new_uuid(), "handle_key": key, "pod_claims": [], "changed_at": utcnow()}
        conn.execute(_INSERT, values | owners | new)


def update(conn: Connection, card: LentCard, **values: Any) -> None:
    """Change a card. Its host is locked."""
    conn.execute(_UPDATE, values | {"row": card.id, "changed_at": utcnow()})


def of_loans(conn: Connection, uuids: Collection[str]) -> list[LentCard]:
    """Return the cards of these loans, those that have gone back too."""
    return [LentCard(*row) for row in in_chunks(conn, _OF_LOANS, uuids)]


def on_host(conn: Connection, host_id: int) -> list[LentCard]:
    return [LentCard(*row) for row in conn.execute(_ON_HOST, {"host": host_id})]


def every(conn: Connection) -> list[LentCard]:
    """Return all the cards that are out on loan."""
    return [LentCard(*row) for row in conn.execute(_OPEN)]


def without_hold(conn: Connection) -> list[LentCard]:
    """Return the cards that count as lent although their holds have ended."""
    return [LentCard(*row) for row in conn.execute(_WITHOUT_HOLD)]


def draining_or_faulty(conn: Connection) -> list[tuple[str, str, bool]]:
    """Return the loan, the device and whether its host drains, for each that is not recalled."""
    return [(row[0], row[1], bool(row[2])) for row in conn.execute(_TO_RECALL)]


def billed_until(conn: Connection, card: LentCard) -> datetime | None:
    """Return when a hold on the card's handle last began or ended, be it a pod's or the loan's."""
    handle = {"device": card.device_uuid, "handle": card.handle_uuid}
    moment: datetime | None = conn.scalar(_LAST_CHANGE, handle)
    return moment


def is_known_as_late(conn: Connection, host_name: str, detail: str) -> bool:
    known = sa.select(history.c.id).filter_by(subject=host_name, action=Action.LOAN_LATE)
    return conn.scalar(known.filter_by(detail=detail).limit(1)) is not None


def changed_since(conn: Connection, since: datetime) -> set[tuple[int, str]]:
    """Return the host's id and the handle's key of each card that has changed, or gone back."""
    recent = lent_cards.c.ended_at.is_(None) | (lent_cards.c.ended_at > since)
    statement = sa.select(*lent_cards.c["host_id", "handle_key"])
    rows = conn.execute(statement.where(recent, lent_cards.c.changed_at > since))
    return {(row.host_id, row.handle_key) for row in rows}
