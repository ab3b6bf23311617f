"""Who did what, written in the transaction that does it."""

from sqlalchemy import Connection

from accelyard.model.caller import Caller
from accelyard.store.database import utcnow
from accelyard.store.tables import history

_INSERT = history.insert()


def record(
    conn: Connection,
    by: Caller | None,
    action: str,
    subject: str,
    detail: str | None = None,
    owner: str | None = None,
) -> None:
    """With no caller, the service itself acted. It is filed under the `owner`'s project."""
    actor = {"user_id": by and by.user_id, "project_id": owner or (by and by.project_id)}
    conn.execute(
        _INSERT, {**actor, "at": utcnow(), "action": action, "subject": subject, "detail": detail}
    )
