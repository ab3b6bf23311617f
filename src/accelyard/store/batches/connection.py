"""A connection that holds statements back until an answer is needed, and then sends them all."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from accelyard.store.batches.compiled import Compiled, Params, Rows, Text

# A batch must stay far below the largest packet that MariaDB takes.
MAX_BATCH = 32
# This key of a connection's `info` says that its server may be sent several statements in one text.
TAKES_SEVERAL = "takes several statements"
# A cursor holds on to its last answer, so one that had more rows than this is not kept.
_FEW_ROWS = 100

_COMPILABLE = (sa.Select, sa.CompoundSelect, sa.Update, sa.Delete)
# The first call that ran each statement. One that a second call runs is taken for a constant.
_FIRST_CALLS = WeakKeyDictionary[sa.ClauseElement, object]()
_compiled = lru_cache(maxsize=1024)(Compiled)


@dataclass(slots=True)
class Step:
    """A statement on its way to the database, and then its answer."""

    sql: str
    values: list[Any]
    query: Text | None = None
    # What to raise if this write finds no row.
    if_no_row: type[Exception] | None = None
    rows: Rows | None = None
    rowcount: int = 0

    def take_answer(self, cursor: Any) -> None:
        if self.query:
            self.rows = self.query.fetch(cursor)
            return
        self.rowcount = cursor.rowcount
        if self.if_no_row and not self.rowcount:
            raise self.if_no_row


class _Result(sa.engine.IteratorResult[*tuple[Any, ...]]):
    rowcount: int


class BatchingConnection(sa.Connection):
    """The database sees every statement in the order in which it was given, however it was given.

    Only the moment differs, so the error of a write that was held back comes from a later call.
    """

    def __init__(self, engine: sa.Engine) -> None:
        super().__init__(engine)
        self._waiting: list[Step] = []
        self._read_ahead: list[Step] = []
        # Whether anything has gone to the database since `forget`.
        self.has_sent = False
        self._call = object()

    def defer(self, step: Step) -> None:
        """Hold a write back."""
        self._read_ahead.clear()
        self._add(step)

    def read_ahead(self, step: Step) -> None:
        """Send a query with the next batch. Its rows are kept until the next write."""
        self._read_ahead.append(step)
        self._add(step)

    def read(self, step: Step) -> Rows:
        for place, early in enumerate(self._read_ahead):
            if early.query is step.query and early.values == step.values:
                step = self._read_ahead.pop(place)
                break
        else:
            self._add(step)
        if step.rows is None:
            self.flush()
        assert step.rows is not None
        return step.rows

    def flush(self) -> None:
        """Send whatever was held back."""
        if not self._waiting:
            return
        steps, self._waiting, self.has_sent = self._waiting, [], True
        try:
            if self.info.get(TAKES_SEVERAL):
                self._send_together(steps)
            else:
                self._send_in_turn(steps)
        except BaseException as error:
            self._read_ahead.clear()
            if isinstance(error, Exception) and not isinstance(
                error, self.dialect.loaded_dbapi.Error
            ):
                raise
            # This wraps the error, and closes the connections that it shows to be useless.
            self._handle_dbapi_exception(error, None, None, None, None)

    def forget(self) -> None:
        """Drop whatever was held back or read ahead."""
        self._waiting, self._read_ahead, self.has_sent = [], [], False
        self._call = object()

    def _add(self, step: Step) -> None:
        if len(self._waiting) == MAX_BATCH:
            self.flush()
        self._waiting.append(step)

    def _send_together(self, steps: list[Step]) -> None:
        """MariaDB runs them in order, and stops at the first that fails."""
        sql = "; ".join([step.sql for step in steps])
        # Closing the cursor reads the answers that are left.
        with closing(self.connection.cursor()) as cursor:
            self._send(cursor, sql, [value for step in steps for value in step.values])
            for step in steps:
                step.take_answer(cursor)
                cursor.nextset()

    def _send_in_turn(self, steps: list[Step]) -> None:
        """SQLite has no round trips, and psycopg's pipeline costs more CPU than it saves."""
        # psycopg's cursor keeps its converters for as long as it runs the same statement.
        cursors = self.info.setdefault(Step, {})
        for step in steps:
            if (cursor := cursors.get(step.sql)) is None:
                cursor = cursors[step.sql] = self.connection.cursor()
            self._send(cursor, step.sql, step.values)
            step.take_answer(cursor)
            if len(step.rows or ()) > _FEW_ROWS:
                del cursors[step.sql]

    def _send(self, cursor: Any, sql: str, values: list[Any]) -> None:
        for listener in self.dispatch.before_cursor_execute if self.engine._has_events else ():
            listener(self, cursor, sql, values, None, False)
        cursor.execute(sql, values)

    def _execute_clauseelement(self, elem: Any, many: Sequence[Params], options: Any) -> Any:
        """Send a constant statement straight to the driver, which costs half as much."""
        params = many[0] if many else {}
        is_plain = isinstance(elem, _COMPILABLE) and not options and len(many) <= 1
        is_constant = is_plain and _FIRST_CALLS.setdefault(elem, self._call) is not self._call
        if not (is_constant and (text := _compiled(elem).text(self.dialect, params))):
            return super()._execute_clauseelement(elem, many, options)
        self.defer(step := Step(text.sql, text.values(params), text if text.is_query else None))
        self.flush()
        result = _Result(text.columns, iter(step.rows or ()))
        result.rowcount = step.rowcount
        return result

    def _execute_context(self, *args: Any, **kwargs: Any) -> Any:
        """Every statement that SQLAlchemy runs comes through here, and may be a write."""
        self.flush()
        self._read_ahead.clear()
        self.has_sent = True
        return super()._execute_context(*args, **kwargs)
