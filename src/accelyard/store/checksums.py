"""Learn whether a query's rows have changed, without fetching them.

The checksum is of the rows themselves. So it holds whoever changed them, be it another replica, a
restore or an operator's own SQL, and no writer has to remember to raise a counter.
"""

from collections.abc import Hashable
from hashlib import sha256
from typing import Any

import sqlalchemy as sa
from sqlalchemy import func

from accelyard.store.batches.prepared import Prepared

_Query = sa.Select[*tuple[Any, ...]]


class Checksum:
    """Of the rows of some queries, in one statement. The rows' order does not count."""

    def __init__(self, *queries: _Query) -> None:
        self._queries = queries
        self._by_dialect: dict[str, Prepared] = {}

    def read(self, conn: sa.Connection) -> Hashable:
        dialect = conn.dialect.name
        if dialect not in self._by_dialect:
            sums = (_summed(query, dialect) for query in self._queries)
            self._by_dialect[dialect] = Prepared(sa.select(*sums))
        (row,) = self._by_dialect[dialect].rows(conn, {})
        return tuple(sha256(str(part).encode()).digest() for part in row)


def _summed(query: _Query, dialect: str) -> sa.ScalarSelect[Any]:
    columns = query.selected_columns
    total: sa.ColumnElement[Any]
    if dialect == "postgresql":
        text = sa.cast(func.row(*columns), sa.Text)
        total = func.sum(func.hashtextextended(text, sa.literal_column("0")))
    elif dialect == "mysql":
        # A CRC is linear, so like changes to two rows could cancel out. That of its digits is not.
        total = func.sum(func.crc32(func.crc32(func.json_array(*columns))))
    else:  # SQLite has no hash function, but its text has no network to cross.
        total = func.group_concat(func.json_array(*columns))
    return (
        query.with_only_columns(total, maintain_column_froms=True).order_by(None).scalar_subquery()
    )
