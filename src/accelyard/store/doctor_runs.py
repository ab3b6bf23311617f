"""Keep the result of the doctor's last run."""

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.findings import DoctorRun, FindingKind
from accelyard.store.database import utcnow
from accelyard.store.tables import checkups

_KINDS = frozenset(FindingKind)


def save(conn: Connection, run: DoctorRun) -> None:
    """Store the result in place of the one before it."""
    conn.execute(checkups.delete())
    conn.execute(checkups.insert(), {"at": utcnow(), "result": run})


def last(conn: Connection) -> DoctorRun | None:
    # MySQL sorts whole rows, and a long document does not fit its buffer.
    newest = sa.select(checkups.c.id).order_by(checkups.c.at.desc()).limit(1).scalar_subquery()
    result = conn.scalar(sa.select(checkups.c.result).where(checkups.c.id == newest))
    if result:  # A newer replica may have found kinds that this one does not know.
        result["findings"] = [each for each in result["findings"] if each["kind"] in _KINDS]
    return msgspec.convert(result, DoctorRun | None)
