"""Statements that are held back and sent together act as if each had been sent at once."""

from contextlib import closing
from datetime import datetime

import pytest
import sqlalchemy as sa

from accelyard.model.errors import Unavailable
from accelyard.store.admin.schema import open_database
from accelyard.store.batches.compiled import LONGEST_LIST
from accelyard.store.batches.connection import MAX_BATCH
from accelyard.store.batches.prepared import Lookup, Prepared
from accelyard.store.database import Damaged, Database, Replay
from accelyard.store.rows import MANY
from accelyard.store.tables import profiles

COLUMNS = sa.select(*profiles.c["name", "description", "groups", "created_at"])
ADD = Prepared(profiles.insert().inline())
DESCRIBE = Prepared(profiles.update().where(profiles.c.name == sa.bindparam("named")))
BY_NAME = Lookup(COLUMNS.order_by(profiles.c.id), profiles.c.name)
WHEN = datetime(2026, 1, 2, 3, 4, 5, 678901)


@pytest.fixture
def db(make_cloud, database_url):
    with closing(Database(database_url)) as db:
        yield db


def add(conn, name, text=None):
    unique = dict.fromkeys(("uuid", "name", "name_key"), name)
    ADD.defer(conn, {**unique, "description": text, "groups": [{"a": text}], "created_at": WHEN})


def names(db):
    return db.read(lambda conn: conn.scalars(COLUMNS.order_by(profiles.c.id)).all())


def test_any_text_comes_back_as_it_was_however_many_statements_go_together(db):
    texts = [None, "", "'; DELETE FROM accelyard_profiles; --", "\\'%s %(name)s %% ?", "é𝄞\r\n"]
    rows = [(f"p{n}", text, [{"a": text}], WHEN) for n, text in enumerate(texts * MAX_BATCH)]

    def add_and_read(conn):
        for name, text, *_ in rows:
            add(conn, name, text)
        return [BY_NAME.rows(conn, [row[0] for row in rows[:count]]) for count in range(11)]

    for count, found in enumerate(db.write(add_and_read)):
        assert list(map(tuple, found)) == rows[:count]
    assert db.read(lambda conn: conn.execute(COLUMNS.order_by(profiles.c.id)).all()) == rows


@pytest.mark.parametrize("held_back", [True, False])
def test_what_was_read_ahead_is_read_again_after_a_write(db, held_back):
    def work(conn):
        add(conn, "a", "old")
        BY_NAME.read_ahead(conn, ["a"])
        assert not BY_NAME.rows(conn, ["b"])
        if held_back:
            DESCRIBE.defer(conn, {"named": "a", "description": "new"})
        else:
            conn.execute(profiles.update().values(description="new"))
        return BY_NAME.rows(conn, ["a"])[0][1]

    assert db.write(work) == "new"


def test_nothing_that_was_held_back_or_read_ahead_outlives_its_call(db, database_url):
    def fail(conn):
        add(conn, "undone")
        raise KeyError

    with pytest.raises(KeyError):
        db.write(fail)
    db.read(BY_NAME.read_ahead, ["a"])
    with closing(open_database(database_url)) as replica:
        replica.write(add, "a")

    assert db.read(BY_NAME.rows, ["a"])
    assert names(db) == ["a"]


@pytest.mark.parametrize(
    "lose",
    [
        lambda conn: add(conn, "taken"),
        lambda conn: DESCRIBE.defer(conn, {"named": "gone", "description": ""}, if_no_row=Replay),
    ],
)
def test_a_lost_race_in_the_middle_of_a_batch_undoes_it_all_and_is_replayed(db, lose):
    db.write(add, "taken")
    attempts = iter("12")

    def work(conn):
        add(conn, f"before {(attempt := next(attempts))}")
        if attempt == "1":
            lose(conn)
        add(conn, f"after {attempt}")

    db.write(work)

    assert names(db) == ["taken", "before 2", "after 2"]


def test_a_write_that_changes_no_value_has_still_found_its_row(db):
    db.write(add, "a", "same")
    db.write(DESCRIBE.defer, {"named": "a", "description": "same"}, if_no_row=Replay)


def test_a_connection_that_is_lost_before_the_commit_costs_only_a_replay(db):
    attempts = iter("12")

    def work(conn):
        assert not BY_NAME.rows(conn, ["a"])
        add(conn, "a")
        if next(attempts) == "1":
            conn.connection.dbapi_connection.close()

    db.write(work)

    assert names(db) == ["a"]


def test_a_batchs_errors_mean_what_a_single_statements_do(db):
    with pytest.raises(Unavailable, match="not available"):
        db.write(Prepared(sa.select(sa.func.no_such_function())).rows, {})
    db.write(lambda conn: conn.exec_driver_sql("ALTER TABLE accelyard_profiles RENAME TO other"))
    with pytest.raises(Damaged):
        db.write(add, "a")


def test_a_statement_gives_the_same_answer_once_it_is_known_to_be_constant(db):
    among = profiles.c.name.in_(MANY)
    wanted = COLUMNS.where(among, profiles.c.name.not_in(["p1", "p2", "p3"])).order_by(
        profiles.c.id
    )
    either = sa.union_all(*[sa.select(profiles.c.name).where(among)] * 2)
    touch = profiles.update().where(among)
    db.write(lambda conn: [add(conn, f"p{n}", "100%") for n in range(LONGEST_LIST + 2)])

    def run(conn, many):
        rows = conn.execute(wanted, {"many": many}).all()
        twice = conn.scalars(either, {"many": many}).all()
        touched = conn.execute(touch, {"many": many, "groups": [{"a": "100%"}]}).rowcount
        return [row._asdict() for row in rows], sorted(twice), touched

    for count in [5, *range(LONGEST_LIST + 3)]:
        many = [f"p{n}" for n in range(count)]
        rest = {"description": "100%", "groups": [{"a": "100%"}], "created_at": WHEN}
        rows = [{"name": name, **rest} for name in many[:1] + many[4:]]
        assert db.write(run, many) == (rows, sorted(many * 2), count)
