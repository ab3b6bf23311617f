"""A database's rows as JSON that any of the three can load, whatever the tables become later."""

import base64
from datetime import datetime

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

# Name -> the column's type, and how a value is written and read.
_KINDS = {
    "time": (sa.DateTime(), datetime.isoformat, datetime.fromisoformat),
    "bytes": (sa.LargeBinary(), lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "json": (sa.JSON(none_as_null=True), None, None),
    "flag": (sa.Boolean(), None, None),
    "plain": (sa.types.NullType(), None, None),
}


def migrate(conn, revision):
    conn.exec_driver_sql("SELECT 1")  # Or Alembic sees no transaction, and commits one of its own.
    config = Config(attributes={"connection": conn})
    config.set_main_option("script_location", "accelyard.store:migrations")
    command.upgrade(config, revision)


def dump(conn, table):
    kinds = {column.name: _kind(column) for column in table.columns}
    rows = conn.execute(table.select().order_by(table.c.id))
    return {"columns": kinds, "rows": [_converted(kinds, row, 1) for row in rows]}


def undump(name, dumped):
    """The table, with only the columns that it had then, and its rows."""
    kinds = dumped["columns"]
    table = sa.table(name, *(sa.column(key, _KINDS[kind][0]) for key, kind in kinds.items()))
    return table, [
        dict(zip(kinds, _converted(kinds, row, 2), strict=True)) for row in dumped["rows"]
    ]


def load(conn, table, rows):
    conn.execute(table.delete())
    conn.execute(table.insert(), rows)
    if conn.dialect.name == "postgresql":  # Its sequences take no notice of given ids.
        sequence = sa.func.pg_get_serial_sequence(table.name, "id")
        conn.execute(sa.select(sa.func.setval(sequence, rows[-1]["id"])))


def as_released(now, then):
    """Without the fields that have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: as_released(now[key], value) for key, value in then.items()}
    if isinstance(then, list):
        return [as_released(*pair) for pair in zip(now, then, strict=True)]
    return now


def _kind(column):
    matches = (name for name, (kind, *_) in _KINDS.items() if isinstance(column.type, type(kind)))
    return next(matches, "plain")


def _converted(kinds, row, way):
    converters = (_KINDS[kind][way] for kind in kinds.values())
    return [
        convert(value) if convert and value is not None else value
        for convert, value in zip(converters, row, strict=True)
    ]
