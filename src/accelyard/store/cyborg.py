"""Read a Cyborg database. Nothing here writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.cyborg import rows
from accelyard.model.errors import BadConfiguration, Unavailable
from accelyard.store.database import parse_url, shown
from accelyard.store.engines import connect_args
from accelyard.store.watchdog import LIMIT_S, Watchdog, watched

R = TypeVar("R", bound=rows.Row)

ARQS = "extended_accelerator_requests"
_COUNTED_TABLES = ("devices", "deployables", "attach_handles", "device_profiles", ARQS)


@contextmanager
def reading(url: str, option: str, limit_s: float = LIMIT_S) -> Iterator[Connection]:
    """Open a snapshot of a database, through a connection that can neither change nor create it."""
    parsed = parse_url(url, option)
    name, dialect = shown(parsed), parsed.get_backend_name()
    begin = "START TRANSACTION READ ONLY"
    options: dict[str, object] = {
        "isolation_level": "REPEATABLE READ",
        "connect_args": connect_args(parsed),
    }
    if dialect == "sqlite":
        begin, options = "BEGIN", {}
        parsed = parsed.set(database=Path(str(parsed.database)).absolute().as_uri())
        parsed = parsed.update_query_dict({"mode": "ro", "uri": "true"})
    elif dialect == "postgresql":
        begin = "SET TRANSACTION READ ONLY"
    try:
        engine = sa.create_engine(parsed, poolclass=sa.NullPool, **options)
        Watchdog(engine, limit_s)
        with watched(conn := engine.connect()), conn:
            conn.exec_driver_sql(begin)
            yield conn
    except (sa.exc.SQLAlchemyError, TypeError, ValueError, OSError) as error:
        # The last three are how the drivers refuse an option in the URL, or a file that it names.
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        raise Unavailable(f"Cannot read the database {name}: {cause}") from None


def row_counts(conn: Connection) -> dict[str, int]:
    """Count the rows in each of Cyborg's main tables, leaving out the empty ones."""
    present = sa.inspect(conn).get_table_names()
    counts = {
        table: conn.scalar(sa.select(sa.func.count()).select_from(sa.table(table)))
        for table in _COUNTED_TABLES
        if table in present and ARQS in present
    }
    return {table: count for table, count in counts.items() if count}


def snapshot(conn: Connection) -> rows.Snapshot:
    return rows.Snapshot(
        requests=_rows(conn, ARQS, rows.RequestRow),
        devices=_rows(conn, "devices", rows.DeviceRow),
        control_paths=_rows(conn, "controlpath_ids", rows.ControlPathRow),
        deployables=_rows(conn, "deployables", rows.DeployableRow),
        attributes=_rows(conn, "attributes", rows.AttributeRow),
        handles=_rows(conn, "attach_handles", rows.HandleRow),
        profiles=_rows(conn, "device_profiles", rows.ProfileRow),
    )


def fingerprint(conn: Connection) -> str | None:
    """Return the fingerprint of Cyborg's ARQs, or None if its tables have been dropped."""
    if not sa.inspect(conn).has_table(ARQS):
        return None
    return rows.fingerprint(_rows(conn, ARQS, rows.RequestRow))


def _rows(conn: Connection, table: str, kind: type[R]) -> list[R]:
    if not sa.inspect(conn).has_table(table):
        raise BadConfiguration(f"That is not a Cyborg database: it has no table {table}.")
    present = {column["name"] for column in sa.inspect(conn).get_columns(table)}
    fields = msgspec.structs.fields(kind)
    for field in fields:
        if field.required and field.name not in present:
            raise BadConfiguration(
                f"Cyborg's table {table} has no column {field.name}: run cyborg-dbsync upgrade."
            )
    columns = (
        sa.column(field.name) if field.name in present else sa.null().label(field.name)
        for field in fields
    )
    records = []
    for row in conn.execute(sa.select(*columns).select_from(sa.table(table)).order_by("id")):
        try:
            records.append(msgspec.convert(tuple(row), kind, strict=False))
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at `$[")
            raise BadConfiguration(
                f"Row {row.id} of Cyborg's table {table} cannot be read. "
                f"Its {fields[int(place.rstrip(']`'))].name}: {cause}."
            ) from None
    return records
