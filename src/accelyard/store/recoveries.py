"""The resets and checks of physical cards. Each row adds a card and a cause to one of `work`."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.health.faults import Effect
from accelyard.model.health.recovery import Cause, RecoveryAttempt
from accelyard.model.health.rules import Recovery
from accelyard.model.work import WorkState
from accelyard.store.database import utcnow
from accelyard.store.rows import select_record
from accelyard.store.tables import cards, devices, faults, hosts, recoveries, work

_ALL = (
    select_record(
        RecoveryAttempt,
        recoveries,
        failed_at=sa.case((work.c.state == WorkState.FAILED, work.c.finished_at)),
    )
    .select_from(recoveries.outerjoin(work, work.c.uuid == recoveries.c.work_uuid))
    .order_by(recoveries.c.id)
)
_RECOVERABLE = (
    sa.select(faults.c.card_id)
    .where(faults.c.ended_at.is_(None), faults.c.effect == Effect.WITHDRAWN)
    .where(faults.c.recovery.in_((Recovery.CHECK, Recovery.RESET, Recovery.REBOOT)))
    .distinct()
)


def add(conn: Connection, card_id: int, work_uuid: str, cause: Cause) -> None:
    values = {"card_id": card_id, "work_uuid": work_uuid, "cause": cause, "created_at": utcnow()}
    conn.execute(recoveries.insert(), values)


def of_work(conn: Connection, work_uuid: str) -> RecoveryAttempt | None:
    row = conn.execute(_ALL.where(recoveries.c.work_uuid == work_uuid)).first()
    return _attempt(row) if row else None


def of_cards(conn: Connection, card_ids: Collection[int]) -> dict[int, list[RecoveryAttempt]]:
    """Return the attempts of these cards, by card, the oldest first."""
    by_card: dict[int, list[RecoveryAttempt]] = defaultdict(list)
    for row in conn.execute(_ALL.where(recoveries.c.card_id.in_(list(card_ids)))):
        by_card[row.card_id].append(_attempt(row))
    return by_card


def mark_begun(conn: Connection, attempt_id: int) -> None:
    conn.execute(recoveries.update().where(recoveries.c.id == attempt_id), {"began_at": utcnow()})


def delete(conn: Connection, attempt_id: int) -> None:
    conn.execute(recoveries.delete().where(recoveries.c.id == attempt_id))


def prune(conn: Connection) -> None:
    """Delete the attempts whose work has been deleted."""
    conn.execute(recoveries.delete().where(recoveries.c.work_uuid.not_in(sa.select(work.c.uuid))))


def recoverable_cards(conn: Connection) -> list[int]:
    """Return the cards that are withdrawn for a fault which a check, a reset or a reboot ends."""
    return sorted(conn.scalars(_RECOVERABLE))


def boot_times(conn: Connection, host_ids: Collection[int]) -> dict[int, datetime | None]:
    """Return when each host was last seen to have booted again."""
    statement = sa.select(hosts.c.id, hosts.c.booted_at).where(hosts.c.id.in_(list(host_ids)))
    return {row.id: row.booted_at for row in conn.execute(statement)}


def devices_of_new_cards(conn: Connection, host_id: int, since: datetime) -> list[int]:
    """Return a host's devices whose cards were first seen since then, and have had no attempt."""
    statement = sa.select(devices.c.id).join_from(devices, cards, cards.c.id == devices.c.card_id)
    untried = ~sa.exists().where(recoveries.c.card_id == cards.c.id)
    is_new = (devices.c.host_id == host_id, cards.c.created_at >= since, untried)
    return list(conn.scalars(statement.where(*is_new)))


def _attempt(row: sa.Row[*tuple[Any, ...]]) -> RecoveryAttempt:
    return msgspec.convert(row, RecoveryAttempt, from_attributes=True)
