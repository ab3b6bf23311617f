"""A statement as the driver takes it, with the conversions that SQLAlchemy would make."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.compiler import SQLCompiler

Params = Mapping[str, Any]
Rows = Sequence[Sequence[Any]]
_Converters = list[tuple[int, Callable[[Any], Any]]]

# An escaped percent sign, or a named placeholder.
_PLACEHOLDER = re.compile(r"%%|%\((\w+)\)s")


class Compiled:
    """One statement, for one dialect and one set of parameter names."""

    def __init__(self, statement: sa.ClauseElement, dialect: sa.Dialect, params: Params) -> None:
        compiler = statement.compile(dialect=dialect, column_keys=list(params))
        assert isinstance(compiler, SQLCompiler) and not compiler.post_compile_params
        self._dialect = dialect
        # Placeholders go by position, so that statements can be joined.
        self._names = compiler.positiontup or list(
            filter(None, _PLACEHOLDER.findall(str(compiler)))
        )
        self.sql = _PLACEHOLDER.sub(lambda found: "%s" if found[1] else found[0], str(compiler))
        values = compiler.construct_params(dict.fromkeys(params))
        for column in compiler.insert_prefetch:
            assert isinstance(column.default, sa.ColumnDefault) and column.default.is_scalar
            values[column.key] = column.default.arg
        self._constants = {name: value for name, value in values.items() if name not in params}
        self._encoders: _Converters = [
            (place, encode)
            for place, name in enumerate(self._names)
            if (encode := compiler.binds[name].type.dialect_impl(dialect).bind_processor(dialect))
        ]
        columns = statement.selected_columns if isinstance(statement, sa.Select) else ()
        self._types = [column.type.dialect_impl(dialect) for column in columns]
        self._decoders: _Converters | None = None
        self.is_query = bool(self._types)

    def values(self, params: Params) -> list[Any]:
        """Return what the driver takes for the placeholders."""
        given = {**self._constants, **params}
        values = [given[name] for name in self._names]
        for place, encode in self._encoders:
            values[place] = encode(values[place])
        return values

    def fetch(self, cursor: Any) -> Rows:
        """Return the rows of a cursor that has run this query."""
        if self._decoders is None:  # Some depend on the type that the database says a column has.
            self._decoders = [
                (place, decode)
                for place, kind in enumerate(self._types)
                if (decode := kind.result_processor(self._dialect, cursor.description[place][1]))
            ]
        rows = [list(row) for row in cursor.fetchall()]
        for row in rows:
            for place, convert in self._decoders:
                row[place] = convert(row[place])
        return rows
