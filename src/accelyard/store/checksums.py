"""Learn which of a query's rows have changed, without fetching them.

A checksum is of the rows themselves. So it holds whoever changed them, be it another replica, a
restore or an operator's own SQL, and no writer has to remember to raise a counter.
"""

from collections import defaultdict
from collections.abc import Hashable
from hashlib import sha256
from typing import Any

import sqlalchemy as sa
from sqlalchemy import func

from accelyard.store.batches.prepared import Prepared

_Query = sa.Select[*tuple[Any, ...]]
_Ids = sa.ColumnElement[int]
# A part has 32 ids.
_PART_BITS = 5


class Checksums:
    """Of the rows of some queries, in one statement. The rows' order does not count.

    Each query comes with its column of ids, by which the rows are split into parts. None may have
    an outer join, in which any column can be NULL.
    """

    def __init__(self, *queries: tuple[_Query, _Ids]) -> None:
        self._queries = queries
        self._statements: dict[tuple[str, bool], Prepared] = {}

    def read(self, conn: sa.Connection, ids: range | None) -> dict[range, Hashable]:
        """Return the ids and the checksum of each part that has rows, in order."""
        key = (conn.dialect.name, bool(ids))
        if key not in self._statements:
            self._statements[key] = self._prepare(*key)
        bounds = {"first": ids[0], "last": ids[-1]} if ids else {}
        sums: dict[int, set[tuple[int, bytes]]] = defaultdict(set)
        for place, part, total in self._statements[key].rows(conn, bounds):
            sums[part].add((place, sha256(str(total).encode()).digest()))
        return {
            range(part << _PART_BITS, (part + 1) << _PART_BITS): frozenset(sums[part])
            for part in sorted(sums)
        }

    def _prepare(self, dialect: str, is_bounded: bool) -> Prepared:
        grouped = []
        for place, (query, ids) in enumerate(self._queries):
            part = ids.op(">>")(sa.literal_column(str(_PART_BITS)))
            which = sa.literal_column(str(place), sa.Integer).label("place")
            columns = (which, part, _summed(query, dialect))
            sums = query.with_only_columns(*columns, maintain_column_froms=True).order_by(None)
            if is_bounded:
                sums = sums.where(ids.between(sa.bindparam("first"), sa.bindparam("last")))
            grouped.append(sums.group_by(part))
        return Prepared(sa.select(sa.union_all(*grouped).subquery()))


def _summed(query: _Query, dialect: str) -> sa.ColumnElement[Any]:
    columns = query.selected_columns
    text: sa.ColumnElement[Any]
    if dialect == "postgresql":
        text = sa.cast(func.row(*columns), sa.Text)
        return func.sum(func.hashtextextended(text, sa.literal_column("0")))
    if dialect == "mysql":
        # No stored text has a NUL. This costs half as much as JSON, but skips a NULL.
        nulls = [column.is_(None) for column in columns if getattr(column, "nullable", True)]
        text = func.concat_ws(sa.literal_column("0x00"), *nulls, *columns)
        # A CRC is linear, so like changes to two rows could cancel out. That of its digits is not.
        return func.sum(func.crc32(func.crc32(text)))
    # SQLite has no hash function, but its text has no network to cross.
    return func.group_concat(func.json_array(*columns))
