"""Tie a claim to the processes that it is made for, and end it when they have ended.

The agent on their machine watches them, and has the last word. Only where no agent can see them
does their client's silence count.
"""

from datetime import datetime, timedelta

import msgspec
from sqlalchemy import Connection

from accelyard.conductor.claims import lifecycle
from accelyard.model.allocation.claims import NewClaim
from accelyard.model.inventory.records import AgentHost
from accelyard.model.programs import Program, ProgramFates
from accelyard.model.protocol import Report
from accelyard.store import programs
from accelyard.store.database import Database, utcnow

# Telling the agent costs it a report, which a program that ends sooner is spared.
TELL_AFTER = timedelta(seconds=2)


def columns(conn: Connection, new: NewClaim, now: datetime) -> dict[str, object]:
    """Return what a new claim's row must say of its program."""
    if not (program := new.program):
        return {}
    stored = {"program": msgspec.to_builtins(program)}
    if not (program.can_be_watched and (ids := programs.hosts_on(conn, program.boot_id or ""))):
        return {**stored, "heard_uptime": programs.uptime_now(conn)}
    asked = (new.host or "").strip().lower()
    name = next((name for name in ids if name.lower() == asked), next(iter(ids)))
    return {**stored, "watcher_id": ids[name], "tell_watcher_at": now + TELL_AFTER}


def take_report(
    db: Database, host: AgentHost, report: Report
) -> tuple[dict[str, Program], list[str]]:
    """Act on what an agent says of programs. Return those to watch, and the claims that ended."""
    if (seen := report.inventory) and host.runs_on != seen.runs_on:
        db.write(programs.set_machine, host.id, seen.runs_on)
    watched = db.read(programs.watched_by, host.id) if host.watches_programs else {}
    fates = report.programs or ProgramFates()
    untold = db.read(programs.untold, host.id, utcnow()) if watched and report.checks else []
    if told := set(untold).intersection(report.checks or ()):
        db.write(programs.mark_told, told)
    ended = []
    for uuids, reason in (
        (fates.ended, "its program ended"),
        (fates.rebooted, "its program's host restarted"),
    ):
        for uuid in uuids:
            if watched.pop(uuid, None):
                db.write(lifecycle.end, None, uuid, reason)
                ended.append(uuid)
    for uuid in fates.hidden:
        if watched.pop(uuid, None):
            db.write(programs.mark_heard, uuid)
    return watched, ended


def hear(db: Database, uuid: str) -> None:
    """Note that a claim's client is alive, if no agent can see that."""
    if db.read(programs.needs_hearing, uuid):
        db.write(programs.mark_heard, uuid)
