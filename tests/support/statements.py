"""Watch what goes to the database."""

from contextlib import contextmanager

import sqlalchemy as sa


@contextmanager
def sent_to_the_driver():
    """Gives a list that gets the statements of each round trip."""
    sent = []

    def note(_conn, _cursor, sql, *_):
        if "accelyard_tokens" not in sql:  # With Keystone, no token is looked up here.
            sent.append([part for part in sql.split("; ") if not part.startswith("SET LOCAL")])

    with _listening(note):
        yield sent


def just_before(statement, act):
    """Calls `act` with the driver's cursor before each statement that starts with this text."""
    return _listening(lambda _conn, cursor, sql, *_: sql.startswith(statement) and act(cursor))


@contextmanager
def _listening(listener):
    sa.event.listen(sa.Engine, "before_cursor_execute", listener)
    try:
        yield
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", listener)
