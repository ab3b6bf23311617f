import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from accelyard.model.errors import BadConfiguration, Unavailable
from accelyard.store import leases, tables
from accelyard.store.admin.schema import VERSION_TABLE, open_database
from accelyard.store.database import Database, Replay
from tests.support.cloud import all_at_once
from tests.support.waiting import wait_for


@pytest.fixture
def db(database_url):
    with closing(open_database(database_url)) as db:
        yield db


def run(db, *statements):
    db.write(lambda conn: [conn.exec_driver_sql(statement) for statement in statements])


def test_the_migrations_make_exactly_todays_tables(db):
    def differences(conn):
        context = MigrationContext.configure(conn, opts={"version_table": VERSION_TABLE})
        return compare_metadata(context, tables.metadata)

    assert db.read(differences) == []


def test_replicas_may_start_together_on_an_empty_database(database_url, commands, tmp_path):
    (config := tmp_path / "c.conf").write_text(f"[database]\nconnection = {database_url}")
    started = [
        commands.start("serve", "--config-file", config, "--port", 0, "--state-dir", tmp_path / n)
        for n in "abc"
    ]
    assert len({server.wait_for_line(r"ready at (\S+)\n", 300)[1] for server in started}) == 3


def test_another_programs_slow_upgrade_of_sqlite_is_waited_for(tmp_path, caplog):
    file = tmp_path / "a.sqlite"
    with ThreadPoolExecutor() as pool:
        with closing(sqlite3.connect(file, isolation_level=None)) as other:
            other.execute("PRAGMA journal_mode = WAL")
            other.execute("BEGIN IMMEDIATE")
            opening = pool.submit(open_database, f"sqlite:///{file}?timeout=0.1")
            wait_for(lambda: "database is locked" in caplog.text or opening.done(), 120)
        opening.result().close()


def test_a_newer_schema_is_refused_once_it_is_contracted(db, database_url):
    run(db, f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    open_database(database_url).close()
    run(db, "UPDATE accelyard_compatibility SET oldest_revision = '9999'")
    with pytest.raises(BadConfiguration, match="newer Accelyard"):
        open_database(database_url)


def test_cyborgs_data_stops_us_and_its_empty_tables_do_not(database_url):
    cyborg_tables = ["devices", "extended_accelerator_requests"]
    with closing(Database(database_url)) as raw:
        run(raw, *(f"CREATE TABLE {name} (id INTEGER)" for name in cyborg_tables))
        run(raw, "INSERT INTO devices VALUES (1)")
        with pytest.raises(BadConfiguration, match=r"not been imported \(rows: 1 in devices\)"):
            open_database(database_url)
        assert sorted(raw.read(lambda conn: sa.inspect(conn).get_table_names())) == cyborg_tables

        run(raw, "DELETE FROM devices")
        open_database(database_url).close()


def test_the_database_itself_refuses_a_second_holder(make_cloud):
    cloud = make_cloud(alone=True)
    cloud.boot(cloud.add_host(gpus=1))

    def hold_again(conn):
        hold = conn.execute(sa.select(tables.holds)).one()._asdict()
        conn.execute(tables.holds.insert(), {**hold, "id": 100, "handle_id": None})
        with pytest.raises(sa.exc.IntegrityError):
            conn.execute(tables.holds.insert(), {**hold, "id": 101})

    cloud.service.db.read(hold_again)


def test_a_transaction_is_all_or_nothing_and_is_replayed_whole(db):
    failures = [KeyError, Replay]

    def add_one(conn):
        conn.execute(tables.uptime.update().values(seconds=tables.uptime.c.seconds + 1))
        if failures:
            raise failures.pop(0)

    with pytest.raises(KeyError):
        db.write(add_one)
    db.write(add_one)

    assert db.read(lambda conn: conn.scalar(sa.select(tables.uptime.c.seconds))) == 1


def test_a_lock_that_is_never_released_costs_a_short_wait_and_a_503(db, database_url):
    def hold_the_lock(conn):
        leases.take(conn, "job", "frozen", 60)
        with closing(Database(database_url)) as other, pytest.raises(Unavailable):
            other.write(leases.take, "job", "waiting", 60)

    db.write(hold_the_lock)


def test_a_connection_that_was_closed_under_us_is_replaced(db):
    db.read(lambda conn: conn.connection.dbapi_connection.close())
    assert db.write(leases.take, "job", "me", 60)


def test_a_lease_has_one_owner_until_it_ends(db):
    owners = [f"owner{n}" for n in range(6)]
    won = all_at_once(*(lambda o=owner: db.write(leases.take, "job", o, 60) for owner in owners))
    assert won.count(True) == 1
    winner = owners[won.index(True)]

    assert db.write(leases.take, "job", winner, -1)
    assert db.write(leases.take, "job", "heir", 60)
    db.write(leases.give_up, "job", winner)
    assert not db.write(leases.take, "job", winner, 60)
    db.write(leases.give_up, "job", "heir")
    assert db.write(leases.take, "job", winner, 60)
