"""The types and kinds of column that all tables are made of."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import Column, Table
from sqlalchemy.dialects import mysql

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Uuid = sa.String(36)
Name = sa.String(255)
Hash = sa.String(64)
# Always UTC, stored without a zone.
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")

# None is SQL's NULL, not JSON's.
Document = sa.JSON(none_as_null=True)


def table(name: str, *items: Any) -> Table:
    # The prefix lets our tables share a database with Cyborg's.
    return Table(
        f"accelyard_{name}",
        metadata,
        Column("id", Id, primary_key=True),
        *items,
        sqlite_autoincrement=True,
    )


def required(name: str, kind: Any, *items: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, *items, nullable=False, **options)


def flag(name: str) -> Column[Any]:
    return required(name, sa.Boolean, server_default=sa.false())


def timestamps() -> list[Column[Any]]:
    return [required("created_at", Time), Column("updated_at", Time)]
