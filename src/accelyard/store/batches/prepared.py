"""Statements that are compiled once, and go straight to the driver.

They are for what runs in every call of Nova's. Rows are plain sequences, without names.
"""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from accelyard.store.batches.compiled import Compiled, Params, Rows
from accelyard.store.batches.connection import BatchingConnection, Step
from accelyard.store.rows import MANY

# As many cards as a VM commonly has.
_FEW = 8


class Prepared:
    def __init__(self, statement: sa.ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[tuple[object, ...], Compiled] = {}

    def rows(self, conn: sa.Connection, params: Params) -> Rows:
        return _batching(conn).read(self._step(conn, params))

    def read_ahead(self, conn: sa.Connection, params: Params) -> None:
        """Let the same call of `rows` share the round trip of whatever is read before it."""
        _batching(conn).read_ahead(self._step(conn, params))

    def defer(
        self, conn: sa.Connection, params: Params, *, if_no_row: type[Exception] | None = None
    ) -> None:
        """Write just before the next statement that needs an answer, or else before the commit."""
        _batching(conn).defer(self._step(conn, params, if_no_row))

    def run(self, conn: sa.Connection, params: Params) -> None:
        """Write now."""
        self.defer(conn, params)
        _batching(conn).flush()

    def _step(
        self, conn: sa.Connection, params: Params, if_no_row: type[Exception] | None = None
    ) -> Step:
        dialect = conn.dialect
        key = (dialect.driver, dialect.server_version_info, *params)
        if (compiled := self._compiled.get(key)) is None:
            compiled = self._compiled[key] = Compiled(self._statement, dialect, params)
        query = compiled if compiled.is_query else None
        return Step(compiled.sql, compiled.values(params), query, if_no_row)


class Lookup:
    """A query for the rows whose column has one of some values.

    Each short length of list has a prepared statement of its own.
    """

    def __init__(self, statement: sa.Select[*tuple[Any, ...]], column: sa.Column[Any]) -> None:
        self._statement, self._column = statement, column
        self._many = statement.where(column.in_(MANY))
        self._by_length: dict[int, Prepared] = {}

    def rows(self, conn: sa.Connection, values: Collection[object]) -> Rows:
        if not 0 < len(values) <= _FEW:
            return conn.execute(self._many, {"many": list(values)}).all()
        prepared, params = self._for(values)
        return prepared.rows(conn, params)

    def read_ahead(self, conn: sa.Connection, values: Collection[object]) -> None:
        if 0 < len(values) <= _FEW:
            prepared, params = self._for(values)
            prepared.read_ahead(conn, params)

    def _for(self, values: Collection[object]) -> tuple[Prepared, Params]:
        params = {f"value{place}": value for place, value in enumerate(values)}
        if (prepared := self._by_length.get(len(params))) is None:
            places = [sa.bindparam(name, type_=self._column.type) for name in params]
            prepared = Prepared(self._statement.where(self._column.in_(places)))
            self._by_length[len(params)] = prepared
        return prepared, params


def _batching(conn: sa.Connection) -> BatchingConnection:
    assert isinstance(conn, BatchingConnection), "it must be a connection of a Database"
    return conn
