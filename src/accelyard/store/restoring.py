"""Put a backup's contents back into an SQLite database, and keep what they replace."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Invalid, Unavailable
from accelyard.store import history, hosts, imports, leases, revisions, tables
from accelyard.store.backups import Unusable, back_up, checked_copy, put_in_place
from accelyard.store.database import Database, utcnow
from accelyard.store.revisions import connect_to_file
from accelyard.store.schema import open_database

SHOWN = 20
# What it is unsafe to forget: a card would go to a second holder, or unerased or unfit, or a
# credential would work again. Each query gives a key, and what to call the row.
_UNSAFE_TO_FORGET = {
    "the hold of {} on {}:{}": "SELECT holder_uuid || handle_uuid, "
    "coalesce(instance_uuid, holder_uuid), host_name, address "
    "FROM accelyard_holds WHERE handle_id IS NOT NULL",
    "that {} is not clean": "SELECT h.uuid, d.name FROM accelyard_handles h "
    "JOIN accelyard_deployables d ON d.id = h.deployable_id WHERE h.dirty",
    "that {} is fenced": "SELECT uuid, name FROM accelyard_deployables WHERE fence IS NOT NULL",
    "that {}:{} is out of service": "SELECT d.uuid, h.name, d.address FROM accelyard_devices d "
    "JOIN accelyard_hosts h ON h.id = d.host_id WHERE d.disabled",
    "that the host {} is quarantined": "SELECT name_key, name FROM accelyard_hosts "
    "WHERE quarantine IS NOT NULL",
    "that the credential of the host {} was reset": "SELECT retired_hash, name "
    "FROM accelyard_hosts WHERE retired_hash IS NOT NULL",
    "that the token {} is revoked": "SELECT secret_hash, name FROM accelyard_tokens "
    "WHERE revoked_at IS NOT NULL",
    "that the host {} is revoked": "SELECT name_key, name FROM accelyard_hosts "
    "WHERE revoked_at IS NOT NULL",
}


def restore(backup: Path, database: Path, by: Caller, *, force: bool) -> Path | None:
    """Returns where the former contents are, if there were any."""
    database = Path(os.path.realpath(database))  # Its journal is beside the file, not a link.
    if os.path.realpath(backup) == str(database):
        raise Invalid(f"{backup} is the database itself.")
    kept = database.with_name(f"{database.name}.replaced-{utcnow():%Y%m%dT%H%M%S.%f}")
    with checked_copy(backup, beside=database) as (copy, revision):
        if revision not in revisions.known():
            raise Invalid(f"{backup} has schema {revision}, from a newer Accelyard.")
        open_database(_url(copy)).close()
        existed = os.path.lexists(database)
        if existed and _is_sound_and_current(database):
            with closing(Database(_url(database))) as db:
                db.write(_replace_rows, copy, database, kept, force, by, backup)
        else:
            with closing(Database(_url(copy))) as db:
                db.write(_start_afresh, by, backup)
            _replace_file(copy, database, kept, force)
    return kept if existed else None


def _url(path: Path) -> str:
    return sa.URL.create("sqlite", database=str(path)).render_as_string()


def _is_sound_and_current(database: Path) -> bool:
    try:
        with checked_copy(database, beside=database) as (_, revision):
            return revision == revisions.newest()
    except Unusable:
        return False


def _replace_rows(
    conn: Connection, copy: Path, database: Path, kept: Path, force: bool, by: Caller, backup: Path
) -> None:
    """In one transaction, so a running server sees all or nothing, and no bind slips between."""
    if not force:
        _refuse_to_forget(database, copy)
    if not kept.exists():
        back_up(database, kept)
    host = tables.hosts.c
    changes = conn.scalar(sa.select(sa.func.max(host.generation + host.revision))) or 0
    served = imports.get(conn) if leases.running(conn) else None
    for table in reversed(tables.metadata.sorted_tables):
        conn.execute(table.delete())
    with closing(connect_to_file(copy)) as source:
        for table in tables.metadata.sorted_tables:
            names = ", ".join(f'"{column.name}"' for column in table.columns)
            insert = f"INSERT INTO {table.name} ({names}) VALUES ({','.join('?' * len(table.c))})"
            rows = source.execute(f"SELECT {names} FROM {table.name}")
            while batch := rows.fetchmany(100):  # An image's rows are large.
                conn.exec_driver_sql(insert, batch)
    # A running server knows by these counts what to read again, so none may come round twice.
    conn.execute(tables.hosts.update().values(generation=host.generation + changes))
    if served:  # Or a rerun of the import could wipe what that server hands out next.
        imports.mark_served(conn, served.source_url)
    _start_afresh(conn, by, backup)


def _start_afresh(conn: Connection, by: Caller, backup: Path) -> None:
    """Clusters are listed again, every host is published, and nobody stays signed in."""
    conn.execute(tables.leases.delete())
    conn.execute(tables.sessions.delete())
    agents = sa.select(tables.hosts.c.id).where(tables.hosts.c.cluster_id.is_(None))
    hosts.mark_changed(conn, *conn.scalars(agents))
    history.record(conn, by, "database.restore", ascii(backup.name)[1:-1][:255])


def _replace_file(copy: Path, database: Path, kept: Path, force: bool) -> None:
    """For one that is missing, damaged or of another release. No server may have it open."""
    if os.path.lexists(database):
        _require_closed(database)
        if not force:
            with suppress(sqlite3.DatabaseError):  # What cannot be read is lost already.
                _refuse_to_forget(database, copy)
    for suffix in ("-wal", "-shm", "-journal", ""):  # A journal would be applied to the new file.
        with suppress(FileNotFoundError):
            Path(f"{database}{suffix}").rename(f"{kept}{suffix}")
    put_in_place(copy, database)


def _require_closed(database: Path) -> None:
    try:
        with closing(connect_to_file(database)) as conn:
            conn.execute("PRAGMA locking_mode = EXCLUSIVE")
            conn.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        raise Unavailable(
            f"{database} is damaged or of another release, so stop its server first: {error}."
        ) from None
    except sqlite3.DatabaseError:
        pass  # Too damaged for a server to be using it.


def _refuse_to_forget(database: Path, copy: Path) -> None:
    lost = []
    with closing(connect_to_file(database)) as now, closing(connect_to_file(copy)) as then:
        for text, query in _UNSAFE_TO_FORGET.items():
            with suppress(sqlite3.OperationalError):  # Another release may lack a column.
                kept = {row[0] for row in then.execute(query)}
                lost += [text.format(*row[1:]) for row in now.execute(query) if row[0] not in kept]
    if lost:
        more = [f"and {len(lost) - SHOWN} more"] if lost[SHOWN:] else []
        raise Conflict(
            "Nothing was changed, because the restore would forget:"
            + "".join(f"\n  {line}" for line in (*lost[:SHOWN], *more))
            + "\nTo restore anyway, give --force, and then run: accelyard doctor"
        )
