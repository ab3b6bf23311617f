"""What each database's errors mean for the caller."""

from enum import Enum, auto

import sqlalchemy as sa


class Silent(Exception):
    """The server has stopped answering. This stands in for the driver's error."""


class TooSlow(Exception):
    """The server answers others, but has not finished this call. It stands in likewise."""


class Failure(Enum):
    # The transaction lost a race.
    CONFLICT = auto()
    # This server is a standby, or has left its cluster. A new connection may reach another.
    NOT_PRIMARY = auto()
    # Its disk is full, failing or read-only.
    CANNOT_WRITE = auto()
    # A table is corrupt, or a table or a column is gone.
    DAMAGED = auto()
    OTHER = auto()


# SQLite's primary result codes, PostgreSQL's SQLSTATEs, and MariaDB's and MySQL's numbers.
_CODES: dict[Failure, tuple[str | int, ...]] = {
    # Galera reports a conflict as 1213, at COMMIT. 1412 follows another replica's migration.
    Failure.CONFLICT: ("40001", "40P01", 1020, 1213, 1412),
    Failure.NOT_PRIMARY: ("25006", 1047, 1290, 1792, 1836),
    Failure.CANNOT_WRITE: ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "53100", 1021, 1114),
    Failure.DAMAGED: (
        "SQLITE_CORRUPT", "SQLITE_NOTADB",
        "XX001", "XX002", "58P01", "42P01", "42703",
        1034, 1054, 1146, 1194, 1712, 1812, 1877, 1932,
    ),
}  # fmt: skip
_BY_CODE = {code: failure for failure, codes in _CODES.items() for code in codes}


def classify(error: BaseException) -> Failure:
    """Return what a database driver's error means."""
    if name := getattr(error, "sqlite_errorname", None):
        # SQLite has no code of its own for these.
        if str(error).startswith(("no such table", "no such column")):
            return Failure.DAMAGED
        return _BY_CODE.get("_".join(name.split("_")[:2]), Failure.OTHER)
    # PyMySQL has SQLSTATEs too, but its numbers say more.
    numbers = (number for number in error.args[:1] if isinstance(number, int))
    return _BY_CODE.get(next(numbers, getattr(error, "sqlstate", "")), Failure.OTHER)


def drop_pool_after_failover(context: sa.engine.ExceptionContext) -> None:
    """Have SQLAlchemy close every pooled connection if the server is no longer the primary."""
    if classify(context.original_exception) is Failure.NOT_PRIMARY:
        context.is_disconnect = True
