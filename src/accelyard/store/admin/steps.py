"""All that a migration may do while replicas serve. CONTRIBUTING.md gives the rule.

A step yields only the statements that are still needed, so it can be begun again after a lock that
it did not get, or after a crash. None holds a lock on a table for longer than a moment.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlalchemy.dialects import mysql
from sqlalchemy.schema import CreateColumn, CreateIndex, CreateTable

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")
FILL_ROWS = 500

Statements = Iterator[str]


class AddTable:
    """Make a table, with its `id`. A foreign key must not keep an older replica from deleting."""

    def __init__(self, table: str, *items: sa.schema.SchemaItem) -> None:
        self.table = table
        metadata = sa.MetaData(
            naming_convention={
                kind: f"{kind}_%(table_name)s" + ("" if kind == "pk" else "_%(column_0_name)s")
                for kind in ("pk", "fk", "uq", "ix")
            }
        )
        self._made = sa.Table(
            _full(table),
            metadata,
            sa.Column("id", Id, primary_key=True),
            *items,
            sqlite_autoincrement=True,
            mysql_engine="InnoDB",
            mysql_charset="utf8mb4",
            mysql_collate="utf8mb4_bin",
        )
        for key in self._made.foreign_keys:
            if key.ondelete not in ("CASCADE", "SET NULL"):
                raise ValueError(f"{table}.{key.parent.name} needs ondelete CASCADE or SET NULL.")
            if (parent := key.target_fullname.partition(".")[0]) not in metadata.tables:
                sa.Table(parent, metadata, sa.Column("id", Id))

    def statements(self, conn: Connection) -> Statements:
        if not sa.inspect(conn).has_table(self._made.name):
            yield str(CreateTable(self._made).compile(conn))
        present = _indexes(conn, self.table)
        for index in self._made.indexes:
            if index.name not in present:
                yield str(CreateIndex(index).compile(conn))


@dataclass(frozen=True)
class AddColumn:
    """Add a column that an older replica can leave out of its rows, and rewrite no row."""

    table: str
    column: sa.Column[Any]

    def __post_init__(self) -> None:
        column, name = self.column, f"{self.table}.{self.column.name}"
        default = getattr(column.server_default, "arg", column.server_default)
        if default is None and not column.nullable:
            raise ValueError(f"{name} must be nullable, or have a server_default.")
        if not isinstance(default, str | sa.True_ | sa.False_ | None):
            raise ValueError(f"The default of {name} must be a constant, or rows are rewritten.")
        if column.foreign_keys or column.constraints or column.unique or column.index:
            raise ValueError(f"{name} may have no constraint. For an index, use AddIndex.")

    def statements(self, conn: Connection) -> Statements:
        if self.column.name not in _columns(conn, self.table):
            if self.column.table is None:  # A column is compiled only as part of a table.
                sa.Table(_full(self.table), sa.MetaData(), self.column)
            yield _alter(conn, self.table, f"ADD COLUMN {CreateColumn(self.column).compile(conn)}")


@dataclass(frozen=True)
class AddIndex:
    """Build an index while rows are written. It is never unique: old code may repeat values."""

    table: str
    columns: Sequence[str]

    def statements(self, conn: Connection) -> Statements:
        name = _index_name(self.table, self.columns[0])
        columns = ", ".join(_quoted(conn, column) for column in self.columns)
        index = f"{name} ON {_full(self.table)} ({columns})"
        if conn.dialect.name == "postgresql":
            # A build that was cut short leaves an index that is not valid.
            if not conn.scalar(_IS_VALID_INDEX, {"name": name}):
                yield f"DROP INDEX CONCURRENTLY IF EXISTS {name}"
                yield f"CREATE INDEX CONCURRENTLY {index}"
        elif name not in _indexes(conn, self.table):
            yield f"CREATE INDEX {index}{_online(conn)}"


@dataclass(frozen=True)
class DropIndex:
    """Drop the plain index that begins with a column."""

    table: str
    column: str

    def statements(self, conn: Connection) -> Statements:
        name = _index_name(self.table, self.column)
        if (index := _indexes(conn, self.table).get(name)) and not index["unique"]:
            yield _drop_index(conn, self.table, name)


@dataclass(frozen=True)
class Fill:
    """Set a new column to an SQL expression where it is NULL, a few rows at a time.

    Older replicas go on writing NULL, so the next release must fill it again before relying on it.
    """

    table: str
    column: str
    value: str

    def statements(self, conn: Connection) -> Statements:
        table, column = _full(self.table), _quoted(conn, self.column)
        first = f"SELECT id FROM {table} WHERE {column} IS NULL AND id > {{}} ORDER BY id"
        ids: Sequence[int] = [0]
        while ids := conn.scalars(sa.text(f"{first.format(ids[-1])} LIMIT {FILL_ROWS}")).all():
            chosen = f"id IN ({', '.join(map(str, ids))}) AND {column} IS NULL"
            update = sa.text(f"UPDATE {table} SET {column} = {self.value} WHERE {chosen}")
            yield str(update.compile(conn))


class _ChangesNoTable:
    def statements(self, conn: Connection) -> Statements:
        return iter(())


@dataclass(frozen=True)
class Retire(_ChangesNoTable):
    """Say that this release no longer names a table, or one column, so a later one may drop it."""

    table: str
    column: str | None = None


@dataclass(frozen=True)
class LearnValue(_ChangesNoTable):
    """Say that this release can read a new member of a stored enum, so a later one may write it."""

    enum: str
    value: str


@dataclass(frozen=True)
class Drop:
    """Drop a table, or one column, that an earlier release has retired. This contracts."""

    table: str
    column: str | None = None

    @property
    def prepared_by(self) -> Retire:
        return Retire(self.table, self.column)

    def statements(self, conn: Connection) -> Statements:
        if self.column is None:
            yield f"DROP TABLE IF EXISTS {_full(self.table)}"
        elif self.column in _columns(conn, self.table):
            for name, index in _indexes(conn, self.table).items():
                if self.column in index["column_names"]:
                    yield _drop_index(conn, self.table, name)
            yield _alter(conn, self.table, f"DROP COLUMN {_quoted(conn, self.column)}")


@dataclass(frozen=True)
class WriteValue(_ChangesNoTable):
    """Begin to store a value that an earlier release has learnt. This contracts."""

    enum: str
    value: str

    @property
    def prepared_by(self) -> LearnValue:
        return LearnValue(self.enum, self.value)


Expansion = AddTable | AddColumn | AddIndex | DropIndex | Fill | Retire | LearnValue
Contraction = Drop | WriteValue
Step = Expansion | Contraction

_IS_VALID_INDEX = sa.text("SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(:name)")


def _full(table: str) -> str:
    return f"accelyard_{table}"


def _index_name(table: str, first_column: str) -> str:
    return f"ix_{_full(table)}_{first_column}"


def _quoted(conn: Connection, name: str) -> str:
    return conn.dialect.identifier_preparer.quote(name)


def _columns(conn: Connection, table: str) -> set[str]:
    return {column["name"] for column in sa.inspect(conn).get_columns(_full(table))}


def _indexes(conn: Connection, table: str) -> dict[str, sa.engine.interfaces.ReflectedIndex]:
    return {str(index["name"]): index for index in sa.inspect(conn).get_indexes(_full(table))}


def _alter(conn: Connection, table: str, change: str) -> str:
    # With this MariaDB fails, where it would otherwise copy the table.
    instant = ", ALGORITHM=INSTANT" if conn.dialect.name == "mysql" else ""
    return f"ALTER TABLE {_full(table)} {change}{instant}"


def _online(conn: Connection) -> str:
    return " ALGORITHM=INPLACE LOCK=NONE" if conn.dialect.name == "mysql" else ""


def _drop_index(conn: Connection, table: str, name: str) -> str:
    return {
        "postgresql": f"DROP INDEX CONCURRENTLY {name}",
        "mysql": f"ALTER TABLE {_full(table)} DROP INDEX {name}, ALGORITHM=INPLACE, LOCK=NONE",
        "sqlite": f"DROP INDEX {name}",
    }[conn.dialect.name]
