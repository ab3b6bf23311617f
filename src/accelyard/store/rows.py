"""Select rows straight into records."""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa
from msgspec import Struct, convert

from accelyard.model.errors import Invalid, quoted
from accelyard.model.inventory.records import ListQuery

# An expanding parameter, for `column.in_(MANY)`.
MANY: sa.BindParameter[Any] = sa.bindparam("many", expanding=True)
_CHUNK = 5000


def in_chunks(conn: sa.Connection, statement: sa.Executable, values: Iterable[Any]) -> list[Any]:
    """Run a statement that has `MANY`, for more values than a database takes at once."""
    ordered = sorted(values)
    chunks = (ordered[start : start + _CHUNK] for start in range(0, len(ordered), _CHUNK))
    return [row for chunk in chunks for row in conn.execute(statement, {"many": chunk})]


class _Decoded(sa.TypeDecorator[Any]):
    impl = sa.JSON
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind

    def process_result_value(self, value: object, dialect: sa.Dialect) -> Any:
        return None if value is None else convert(value, self.kind)


def as_type(column: sa.Column[Any], kind: Any) -> sa.ColumnElement[Any]:
    """Select a JSON column as a struct, or as any other type that msgspec knows."""
    return sa.type_coerce(column, _Decoded(kind))


def select_record(
    record: type[Struct], table: sa.Table, **others: Any
) -> sa.Select[*tuple[Any, ...]]:
    """Select a column for each field of `record`, in order.

    It comes from `others` if the field is named there, and else from the table's column of that
    name.
    """
    return sa.select(
        *(
            others[name].label(name) if name in others else table.c[name]
            for name in record.__struct_fields__
        )
    )


def apply_query(
    statement: sa.Select[*tuple[Any, ...]], query: ListQuery, columns: Mapping[str, Any]
) -> sa.Select[*tuple[Any, ...]]:
    """Filter, sort and cut a list. Only the given columns can be named."""
    if query.sort_key not in columns:
        raise Invalid(
            f"sort_key must be one of {', '.join(columns)}, not {quoted(query.sort_key)}."
        )
    for name, value in query.equal:
        statement = statement.where(columns[name] == value)
    order = (columns[query.sort_key], columns["id"])
    direction = sa.desc if query.descending else sa.asc
    return statement.order_by(*map(direction, order)).limit(query.limit)
