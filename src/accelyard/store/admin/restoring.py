"""Put a backup's contents back into an SQLite database, and keep what they replace."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.caller import Caller
from accelyard.model.errors import BadConfiguration, Conflict, Invalid, Unavailable
from accelyard.store import imports, leases, tables
from accelyard.store.admin import after_restore, carry_over, revisions
from accelyard.store.admin.backups import Unusable, back_up, checked_copy, put_in_place
from accelyard.store.admin.replicas import Outdated
from accelyard.store.admin.revisions import connect_to_file
from accelyard.store.admin.schema import open_database
from accelyard.store.database import Damaged, Database, utcnow

_HEADER = b"SQLite format 3\0"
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
    "that the host {} is draining": "SELECT name_key, name FROM accelyard_hosts "
    "WHERE drain_reason IS NOT NULL",
    "that the credential of the host {} was reset": "SELECT retired_hash, name "
    "FROM accelyard_hosts WHERE retired_hash IS NOT NULL",
    "that the token {} is revoked": "SELECT secret_hash, name FROM accelyard_tokens "
    "WHERE revoked_at IS NOT NULL",
    "that the user {} is removed": "SELECT name, name FROM accelyard_users "
    "WHERE removed_at IS NOT NULL",
    "that the host {} is revoked": "SELECT name_key, name FROM accelyard_hosts "
    "WHERE revoked_at IS NOT NULL",
}


class Restored(NamedTuple):
    # Where the former contents are, if there were any.
    kept: Path | None
    # What was stopped or withheld.
    notes: list[str]


def restore(
    backup: Path, database: Path, by: Caller, *, force: bool, unchanged: bool = False
) -> Restored:
    """Restore a backup, and keep the contents that it replaces in another file.

    With `unchanged`, the operator vouches that no server has run since the backup.
    """
    database = Path(os.path.realpath(database))  # Its journal is beside the file, not a link.
    if os.path.realpath(backup) == str(database):
        raise Invalid(f"{backup} is the database itself.")
    kept = database.with_name(f"{database.name}.replaced-{utcnow():%Y%m%dT%H%M%S.%f}")
    with checked_copy(backup, beside=database) as (copy, revision):
        try:
            with revisions.looking_at(_url(copy)) as conn:
                assert conn
                revisions.usable(conn)
        except Outdated:
            raise Invalid(f"{backup} has schema {revision}, from a newer Accelyard.") from None
        # Rows are copied by this release's tables, which would leave out what a newer one added.
        by_rows = revision <= revisions.newest() and _is_sound_and_current(database)
        _refuse_to_replace_others(database, copy, by_rows=by_rows)
        _open_copy(copy).close()
        existed = os.path.lexists(database)
        name = ascii(backup.name)[1:-1]
        prepare = partial(_prepare_copy, copy, database, by, name, force, unchanged)
        if by_rows:
            with closing(Database(_url(database))) as db:
                notes = db.write(_replace_rows, copy, database, kept, prepare)
        else:
            if existed and not _is_empty(database):
                _require_closed(database)
            notes = prepare()
            _replace_file(copy, database, kept)
    return Restored(kept=kept if existed else None, notes=notes)


def _url(path: Path) -> str:
    return sa.URL.create("sqlite", database=str(path)).render_as_string()


def _open_copy(copy: Path) -> Database:
    """Open and upgrade a copy. The servers that it lists use only the original."""
    with closing(connect_to_file(copy)) as conn, conn:
        for table in _table_names(copy) & {tables.leases.name, tables.replicas.name}:
            conn.execute(f"DELETE FROM {table}")
    return open_database(_url(copy))


def _refuse_to_replace_others(database: Path, copy: Path, *, by_rows: bool) -> None:
    """Raise if the file in the database's place is not our database, whole or damaged."""
    if not database.exists() or _is_empty(database):
        return
    try:
        present = _table_names(database)
    except sqlite3.DatabaseError:
        if database.is_file() and not os.access(database, os.R_OK):
            raise Invalid(f"Cannot read {database}: it is not this user's.") from None
        if database.is_file() and _starts_as_sqlite(database):
            return
        what = "is not an SQLite database"
    else:
        others = present - _table_names(copy)
        others = {name for name in others if not name.startswith(("accelyard_", "sqlite_"))}
        # Where only our rows are replaced, the other tables stay.
        if not others or by_rows:
            return
        what = f"has another program's tables, such as {min(others)}"
    raise Conflict(
        f"Nothing was changed, because {database} {what}. Correct [database] connection. "
        "If that is the right place, move the file away first."
    )


def _is_empty(path: Path) -> bool:
    """Return whether the file is empty. Opening such a file would delete its journal."""
    return path.is_file() and path.stat().st_size == 0


def _table_names(path: Path) -> set[str]:
    with closing(connect_to_file(path)) as conn:
        return {row[0] for row in conn.execute("SELECT name FROM sqlite_master WHERE type='table'")}


def _starts_as_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER


def _is_sound_and_current(database: Path) -> bool:
    if not database.is_file() or _is_empty(database):
        return False
    try:
        with checked_copy(database, beside=database) as (copy, revision):
            whole = _table_names(copy) >= set(tables.metadata.tables)
            return whole and revision == revisions.newest()
    except Unusable:
        return False


def _prepare_copy(
    copy: Path, database: Path, by: Caller, name: str, force: bool, unchanged: bool
) -> list[str]:
    """Make the backup's copy safe to serve, using what the database can still tell."""
    with _readable_copy(database) as former, closing(Database(_url(copy))) as db:

        def prepare(conn: Connection, former_conn: Connection | None) -> list[str]:
            # The operator's word counts only if the database does not contradict it.
            moved_on = former_conn and carry_over.last_moment(former_conn) > carry_over.last_moment(
                conn
            )
            vouched = unchanged and not moved_on
            notes = [] if vouched else after_restore.make_safe(conn, former_conn, by)
            after_restore.start_afresh(conn, by, name)
            return notes

        if not force and os.path.lexists(database) and not _is_empty(database):
            with suppress(sqlite3.DatabaseError):  # What cannot be read is lost already.
                _refuse_to_forget(database, copy)
        if former:
            return former.read(lambda former_conn: db.write(prepare, former_conn))
        return db.write(prepare, None)


@contextmanager
def _readable_copy(database: Path) -> Iterator[Database | None]:
    """Yield a copy with today's schema, or None if the database is lost, damaged or newer."""
    with ExitStack() as stack:
        readable = None
        if database.is_file() and not _is_empty(database):
            with suppress(Unusable, BadConfiguration, Damaged):
                copy, _ = stack.enter_context(checked_copy(database, beside=database))
                opened = stack.enter_context(closing(_open_copy(copy)))
                opened.ping()
                readable = opened
        yield readable


def _replace_rows(
    conn: Connection, copy: Path, database: Path, kept: Path, prepare: Callable[[], list[str]]
) -> list[str]:
    """Replace every row with the backup's.

    This is one transaction, so a running server sees all or nothing, and no bind comes in between.
    """
    notes = prepare()
    if not kept.exists():
        back_up(database, kept)
    host = tables.hosts.c
    changes = conn.scalar(sa.select(sa.func.max(host.generation + host.revision))) or 0
    is_served = imports.get(conn) and leases.running(conn)
    # The servers that run now still do.
    replaced = [table for table in tables.metadata.sorted_tables if table is not tables.replicas]
    for table in reversed(replaced):
        conn.execute(table.delete())
    with closing(connect_to_file(copy)) as source:
        for table in replaced:
            names = ", ".join(f'"{column.name}"' for column in table.columns)
            insert = f"INSERT INTO {table.name} ({names}) VALUES ({','.join('?' * len(table.c))})"
            rows = source.execute(f"SELECT {names} FROM {table.name}")
            while batch := rows.fetchmany(100):  # An image's rows are large.
                conn.exec_driver_sql(insert, batch)
    # A running server knows by these counts what to read again, so none may come round twice.
    conn.execute(tables.hosts.update().values(generation=host.generation + changes))
    if is_served:
        # Otherwise a rerun of the import could wipe what that server hands out next.
        imports.mark_served(conn)
    return notes


def _replace_file(copy: Path, database: Path, kept: Path) -> None:
    """Replace a database that is missing, damaged or of another release.

    No server may have it open.
    """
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
    """Raise Conflict if the database records something unsafe to forget that the backup lacks."""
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
            + "\nTo restore anyway, give --force. Devices whose holds or work are forgotten are "
            + "then withheld. Afterwards run: accelyard doctor"
        )
