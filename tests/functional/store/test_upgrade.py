"""Data that the first release stored.

`schema-0001.json` was made by running commit cd4dce8: its rows, its API's answers for them, and
its agent's report. Never make it again with later code.
"""

import json
from contextlib import closing
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from accelyard.store import tables
from accelyard.store.admin import online
from accelyard.store.admin.schema import VERSION_TABLE, open_database
from accelyard.store.database import Database
from tests.support.cloud import User
from tests.support.fixtures import as_released, load, migrate
from tests.support.upgrades import rule

pytestmark = pytest.mark.empty_database

RELEASED = json.loads(Path(__file__).with_name("schema-0001.json").read_text(encoding="utf-8"))
RETIRED = rule.retired(online.migrations())


def released_rows():
    """Each table with only the columns that it had then."""
    for name, rows in RELEASED["rows"].items():
        if rows:
            today = tables.metadata.tables[name].c
            times = [key for key in rows[0] if isinstance(today[key].type, sa.DateTime)]
            yield (
                sa.table(name, *(sa.column(key, today[key].type) for key in rows[0])),
                [
                    row | {k: datetime.fromisoformat(row[k]) for k in times if row[k]}
                    for row in rows
                ],
            )


def restore(conn):
    migrate(conn, "0001")
    for table, rows in released_rows():
        load(conn, table, rows)


def cut_short(conn):
    """As MariaDB is left by a crash in 0003: only some of its statements are done."""
    migrate(conn, "0002")
    conn.exec_driver_sql("ALTER TABLE accelyard_devices ADD COLUMN id_key VARCHAR(255)")
    conn.exec_driver_sql("CREATE INDEX ix_accelyard_devices_id_key ON accelyard_devices (id_key)")
    conn.exec_driver_sql("ALTER TABLE accelyard_devices ADD COLUMN place_key VARCHAR(255)")
    tables.clusters.create(conn)


def is_in_use(item, _name, kind, *_):
    """What a release has retired stays in the database until a later one drops it."""
    table = item if kind == "table" else item.table
    columns = [item] if kind == "column" else [] if kind == "table" else item.columns
    return not RETIRED & {(table.name, name) for name in (None, *(c.name for c in columns))}


@pytest.fixture
def old_database(database_url):
    with closing(Database(database_url)) as db:
        db.write(restore)
        yield db


@pytest.mark.parametrize("crashed", [False, True])
def test_every_row_is_kept_in_todays_tables(old_database, database_url, crashed):
    def check(conn):
        for table, rows in released_rows():
            assert conn.execute(table.select().order_by(table.c.id)).mappings().all() == rows
        options = {"version_table": VERSION_TABLE, "include_object": is_in_use}
        context = MigrationContext.configure(conn, opts=options)
        assert compare_metadata(context, tables.metadata) == []

    if crashed:
        old_database.write(cut_short)
    with closing(open_database(database_url)) as db:
        db.read(check)


def test_the_api_gives_the_old_answers_to_the_old_token(old_database, make_cloud):
    cloud = make_cloud()
    admin = User(cloud, RELEASED["secrets"]["admin"])
    for path, then in RELEASED["answers"].items():
        text = admin.call("GET", path, version="2.3").text.replace(cloud.url, "")
        (now,) = (value for value in json.loads(text).values() if isinstance(value, list))
        assert as_released(now, then) == then


def test_the_old_agent_and_the_old_holder_carry_on(old_database, make_cloud):
    cloud, host = make_cloud(), SimpleNamespace(name="old")
    providers = [deployable["rp_uuid"] for deployable in RELEASED["answers"]["/v2/deployables"]]
    host.provider = lambda bus: providers[bus - 1]
    waiting, bound = RELEASED["answers"]["/v2/accelerator_requests"]

    agent = User(cloud, RELEASED["secrets"]["agent"])
    assert agent.call("POST", "/api/v1/agent/report", RELEASED["report"]).status_code == 200
    assert [(device["uuid"], device["state"]) for device in cloud.devices()] == [
        (device["uuid"], device["state"]) for device in RELEASED["answers"]["/api/v1/devices"]
    ]

    cloud.add_profile("new", {"resources:PGPU": "1"})
    assert cloud.bind(cloud.request("new"), host).status_code == 409
    cloud.release(bound)
    assert cloud.bind(waiting["uuid"], host).status_code == 202
    assert cloud.device(host)["holders"][0]["uuid"] == waiting["uuid"]


def test_an_event_that_was_still_owed_reaches_nova(old_database, make_cloud):
    cloud = make_cloud()
    cloud.settle()
    assert cloud.nova.events == RELEASED["rows"]["accelyard_outbox"][0]["events"]


def test_old_holds_count_in_usage(old_database, make_cloud):
    (row,) = make_cloud().admin.get("/api/v1/usage?since=2000-01-01&by=host")["usage"]
    assert (row["hours"] > 0, row["unweighted_hours"]) == (True, 0)
