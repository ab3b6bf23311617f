"""Statements that can share a round trip: writes that are held back, and queries sent early.

Rows are plain sequences, without names.
"""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from accelyard.store.batches.compiled import LONGEST_LIST, Compiled, Params, Rows
from accelyard.store.batches.connection import BatchingConnection, Step
from accelyard.store.rows import MANY


class Prepared:
    def __init__(self, statement: sa.ClauseElement) -> None:
        self._compiled = Compiled(statement)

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
        text = self._compiled.text(conn.dialect, params)
        assert text, "a list that may be long needs a Lookup"
        return Step(text.sql, text.values(params), text if text.is_query else None, if_no_row)


class Lookup:
    """A query for the rows whose column has one of some values."""

    def __init__(self, statement: sa.Select[*tuple[Any, ...]], column: sa.Column[Any]) -> None:
        self._statement = statement.where(column.in_(MANY))
        self._prepared = Prepared(self._statement)

    def rows(self, conn: sa.Connection, values: Collection[object]) -> Rows:
        params = {"many": list(values)}
        if len(values) > LONGEST_LIST:
            return conn.execute(self._statement, params).all()
        return self._prepared.rows(conn, params) if values else []

    def read_ahead(self, conn: sa.Connection, values: Collection[object]) -> None:
        if 0 < len(values) <= LONGEST_LIST:
            self._prepared.read_ahead(conn, {"many": list(values)})


def _batching(conn: sa.Connection) -> BatchingConnection:
    assert isinstance(conn, BatchingConnection), "it must be a connection of a Database"
    return conn
