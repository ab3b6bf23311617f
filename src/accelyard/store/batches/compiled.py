"""A statement as the driver takes it, with the conversions that SQLAlchemy would make."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.result import SimpleResultMetaData
from sqlalchemy.sql.compiler import SQLCompiler

Params = Mapping[str, Any]
Rows = Sequence[Sequence[Any]]
_Converters = list[tuple[int, Callable[[Any], Any]]]

# A longer list of values is left to SQLAlchemy.
LONGEST_LIST = 64
# A list is filled up to a power of two by repeating its last value, so a statement has few texts.
_PLACES = [0, *(1 << (length - 1).bit_length() for length in range(1, LONGEST_LIST + 1))]


class Compiled:
    """The texts of one statement, which are made as they are needed."""

    def __init__(self, statement: sa.ClauseElement) -> None:
        self._statement = statement
        self._forms: dict[tuple[object, ...], _Form] = {}

    def text(self, dialect: sa.Dialect, params: Params) -> "Text | None":
        """Return the text that has room for these parameters, or None if a list is too long."""
        key = (dialect.driver, dialect.server_version_info, *params)
        if (form := self._forms.get(key)) is None:
            form = self._forms[key] = _Form(self._statement, dialect, params)
        return form.text(params)


class _Form:
    """One statement, for one dialect and one set of parameter names."""

    def __init__(self, statement: sa.ClauseElement, dialect: sa.Dialect, params: Params) -> None:
        compiler = statement.compile(dialect=dialect, column_keys=list(params))
        assert isinstance(compiler, SQLCompiler) and compiler.positional
        self._compiler = compiler
        self._lists = [bind.key for bind in compiler.post_compile_params if bind.key in params]
        self._texts: dict[tuple[int, ...], Text] = {}

    def text(self, params: Params) -> "Text | None":
        places: tuple[int, ...] = ()
        for name in self._lists:
            if (length := len(params[name])) > LONGEST_LIST:
                return None
            places += (_PLACES[length],)
        if (text := self._texts.get(places)) is None:
            lists = dict(zip(self._lists, places, strict=True))
            text = self._texts[places] = Text(self._compiler, params, lists)
        return text


class Text:
    """The SQL of a compiled statement, with so many places for each of its lists."""

    def __init__(self, compiler: SQLCompiler, params: Params, lists: Mapping[str, int]) -> None:
        dialect = self._dialect = compiler.dialect
        blank = dict.fromkeys(params) | {name: [0] * places for name, places in lists.items()}
        expanded = compiler.construct_expanded_state(blank)
        self.sql = expanded.statement
        self._names = expanded.positiontup or []
        self._lists = {name: expanded.parameter_expansion[name] for name in lists if lists[name]}
        values = dict(expanded.parameters)
        for column in compiler.insert_prefetch:
            assert isinstance(column.default, sa.ColumnDefault) and column.default.is_scalar
            values[column.key] = column.default.arg
        self._constants = {name: value for name, value in values.items() if name not in params}
        encoders = {
            name: bind.type.dialect_impl(dialect).bind_processor(dialect)
            for name, bind in compiler.binds.items()
        } | dict(expanded.processors)
        self._encoders: _Converters = [
            (place, encode)
            for place, name in enumerate(self._names)
            if (encode := encoders.get(name))
        ]
        statement = compiler.statement
        columns = statement.selected_columns.items() if isinstance(statement, sa.SelectBase) else []
        self._types = [column.type.dialect_impl(dialect) for _, column in columns]
        self._decoders: _Converters | None = None
        self.columns = SimpleResultMetaData([name for name, _ in columns])
        self.is_query = bool(self._types)

    def values(self, params: Params) -> list[Any]:
        """Return what the driver takes for the placeholders."""
        given = {**self._constants, **params}
        for name, places in self._lists.items():
            members = list(params[name])
            members += members[-1:] * (len(places) - len(members))
            given.update(zip(places, members, strict=True))
        values = list(map(given.__getitem__, self._names))
        for place, encode in self._encoders:
            values[place] = encode(values[place])
        return values

    def fetch(self, cursor: Any) -> Rows:
        """Return the rows of a cursor that has run this query."""
        if self._decoders is None:  # Some depend on the type that the database says a column has.
            kinds = zip(self._types, cursor.description, strict=True)
            self._decoders = [
                (place, decode)
                for place, (kind, described) in enumerate(kinds)
                if (decode := kind.result_processor(self._dialect, described[1]))
            ]
        rows: Rows = cursor.fetchall()
        if not self._decoders:
            return rows
        decoded = list(map(list, rows))
        for row in decoded:
            for place, convert in self._decoders:
                row[place] = convert(row[place])
        return decoded
