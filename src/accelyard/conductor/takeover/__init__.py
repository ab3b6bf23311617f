"""Take over a Cyborg database: import it, and serve it only if Cyborg has since stood still."""

import logging
from collections.abc import Callable
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from accelyard.conductor.takeover.hardware import Hardware
from accelyard.conductor.takeover.plan import Plan
from accelyard.conductor.takeover.profiles import add_profiles
from accelyard.conductor.takeover.requests import add_requests
from accelyard.model.caller import Caller
from accelyard.model.cyborg_rows import Snapshot, fingerprint
from accelyard.model.errors import BadConfiguration, Conflict, NotFound, Unavailable
from accelyard.store import cyborg, history, imports, leases
from accelyard.store.database import Database, parse_url, shown, utcnow
from accelyard.store.imports import Import

LOG = logging.getLogger(__name__)


def make_plan(found: Snapshot) -> Plan:
    """It touches nothing."""
    plan = Plan(utcnow(), fingerprint(found.requests))
    hardware = Hardware(plan, found)
    add_requests(plan, found, hardware, add_profiles(plan, found, hardware))
    return plan


def check_target(conn: Connection) -> bool:
    """True if there is an earlier import to replace."""
    earlier = imports.get(conn)
    if earlier and earlier.served_at:
        raise Conflict(
            f"Accelyard has served the import of {_stamp(earlier.imported_at)}, so Cyborg's rows "
            "are out of date. Nothing was changed. To begin again, import into an empty database."
        )
    if not earlier and (used := imports.tables_in_use(conn)):
        raise Conflict(
            f"Accelyard's database already has {', '.join(used)} of its own, so nothing was "
            "changed. Import into an empty database."
        )
    return earlier is not None


def save(
    conn: Connection,
    caller: Caller,
    plan: Plan,
    source_url: str,
    progress: Callable[[str, int, int], None],
    *,
    beside_ours: bool,
) -> None:
    imports.lock(conn)
    check_target(conn)
    if leases.running(conn):
        raise Conflict("An Accelyard server is running on this database: stop it first.")
    source = shown(parse_url(source_url))
    record = Import(source, None if beside_ours else source_url, plan.fingerprint, plan.now)
    imports.replace(conn, record, plan.rows, progress)
    history.record(conn, caller, "cyborg.import", source[:255], plan.summary())


def begin_serving(db: Database) -> None:
    """Raises if Cyborg's requests have changed since the import. From here on it is final."""
    while record := db.read(imports.get):
        _check_unchanged(db, record)
        if record.served_at or db.write(_mark_served, record):
            return


def sign_of_cyborg(db: Database) -> str | None:
    """What shows that Cyborg has run again, beside a server that was already serving."""
    try:
        if record := db.read(imports.get):
            _check_unchanged(db, record)
    except BadConfiguration:
        return "Its accelerator requests have changed since the import, so it is running too."
    return None


def changed_holds(conn: Connection) -> list[dict[str, Any]]:
    """What Cyborg's tables, which are as they were at the import, would be wrong about."""
    if imports.get(conn) is None:
        raise NotFound("Nothing has been imported from Cyborg into this database.")
    return [
        {
            "change": "ended" if row.imported else "came and went" if row.ended_at else "began",
            "kind": row.kind,
            "holder": row.holder_uuid,
            "server": row.instance_uuid if row.kind == "arq" else None,
            "project": row.project_id,
            "device": f"{row.host_name}:{row.address}",
            "handle": row.handle_uuid,
            "started_at": _stamp(row.started_at),
            "ended_at": row.ended_at and _stamp(row.ended_at),
        }
        for row in imports.changed_holds(conn)
    ]


def _stamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def _check_unchanged(db: Database, record: Import) -> None:
    # Tables beside ours count even if the import was from a copy of them.
    seen = [db.read(cyborg.fingerprint)] if db.read(cyborg.row_counts) else []
    if record.source_url:
        try:
            with cyborg.reading(record.source_url, "--from") as conn:
                seen.append(cyborg.fingerprint(conn))
        except Unavailable as error:
            if not record.served_at:
                raise BadConfiguration(
                    f"{error}. The first start must see that Cyborg has not run since the import."
                ) from None
            LOG.debug("Cyborg's database has gone: %s", error)
    if set(seen) <= {None, record.fingerprint}:
        return
    remedy = "Stop cyborg-api and cyborg-conductor, and run again: accelyard import-cyborg"
    if record.served_at:
        remedy = (
            "If Cyborg is in charge again, import into an empty database. "
            "If what it did does not matter, drop its tables."
        )
    raise BadConfiguration(
        f"Cyborg's accelerator requests have changed since the import of "
        f"{_stamp(record.imported_at)}, so Cyborg was still running. Starting could hand out cards "
        f"that are in use. {remedy}"
    )


def _mark_served(conn: Connection, checked: Import) -> bool:
    """False if another import or server came between. A password is kept no longer than this."""
    imports.lock(conn)
    if imports.get(conn) != checked:
        return False
    url = checked.source_url
    imports.mark_served(conn, url if url and url.startswith("sqlite") else None)
    return True
