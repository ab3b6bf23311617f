"""Data that each release since the first stored, in every table. `make_fixture.py` wrote it."""

import json
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import ANY

import pytest
import sqlalchemy as sa

from accelyard.store.admin import online, revisions
from accelyard.store.admin.schema import VERSION_TABLE, open_database
from accelyard.store.database import Database
from accelyard.store.tables import compatibility
from tests.support.cloud import User
from tests.support.fixtures import as_released, load, migrate, undump

pytestmark = pytest.mark.empty_database

# The first has another form, and test_upgrade.py.
FIXTURES = sorted(Path(__file__).parent.glob("schema-*.json"))[1:]
assert FIXTURES


@pytest.fixture(params=FIXTURES, ids=lambda path: path.stem)
def released(request, database_url):
    released = json.loads(request.param.read_text(encoding="utf-8"))

    def restore(conn):
        assert set(sa.inspect(conn).get_table_names()) == {VERSION_TABLE, *released["tables"]}
        for name, dumped in released["tables"].items():
            load(conn, *undump(name, dumped))

    with closing(Database(database_url)) as db:
        db.write(migrate, min(released["revision"], revisions.BASELINE))
        if later := [m for m in online.migrations() if m.revision <= released["revision"]]:
            online.upgrade(db, database_url, later)
        db.write(restore)
    return released


def without_requests_of_claims(dumped):
    """Claims once had hidden requests. test_upgraded_claims.py shows that they do without."""
    if "by_claim" not in dumped["columns"]:
        return dumped
    at = list(dumped["columns"]).index("by_claim")
    return {
        "columns": {name: kind for name, kind in dumped["columns"].items() if name != "by_claim"},
        "rows": [row[:at] + row[at + 1 :] for row in dumped["rows"] if not row[at]],
    }


def test_every_row_is_kept(released, database_url):
    def check(conn):
        for name, dumped in released["tables"].items():
            table, rows = undump(name, without_requests_of_claims(dumped))
            stored = conn.execute(table.select().order_by(table.c.id)).mappings().all()
            if name == compatibility.name:  # An upgrade locks this row by raising its generation.
                rows = [{**row, "generation": ANY} for row in rows]
            assert stored == rows

    with closing(open_database(database_url)) as db:
        db.read(check)


def test_the_api_gives_the_old_answers_to_the_old_token(released, make_cloud):
    cloud = make_cloud()
    admin = User(cloud, released["secrets"]["admin"])
    for path, then in released["answers"].items():
        now = json.loads(admin.call("GET", path, version="2.3").text.replace(cloud.url, ""))
        assert as_released(now, then) == then

    # These change with the time of day, and their stored documents must still be understood.
    assert {device["platform"] for device in cloud.devices()} == {"agent", "nova", "kubernetes"}
    assert [pool["allocated"] for pool in admin.get("/api/v1/pools")["pools"]] == [1]
    loans = {"loan"} if "accelyard_loans" in released["tables"] else set()
    kinds = {hold["kind"] for hold in admin.get("/api/v1/holds")["holds"]}
    assert kinds == {"arq", "claim", "pod"} | loans
    for path in ("loans", "reservations?all=true", "layouts", "users", "quotas") if loans else ():
        assert admin.get(f"/api/v1/{path}")[path.partition("?")[0]]
    assert admin.get("/api/v1/doctor?last=true")["findings"]


def test_the_old_agent_and_the_old_holders_carry_on(released, make_cloud):
    cloud, held = make_cloud(), released["held"]
    providers = {1: held["device_rp_uuid"], 3: released["free_provider"]}
    host = SimpleNamespace(name="old", provider=providers.get)

    agent = User(cloud, released["secrets"]["agent"])
    assert agent.call("POST", "/api/v1/agent/report", released["report"]).status_code == 200
    cloud.add_profile("new", {"resources:PGPU": "1"})
    assert cloud.bind(cloud.request("new"), host, 1).status_code == 409
    assert cloud.boot(host, 3, profile="new")["state"] == "Bound"
    cloud.release(held)
    assert cloud.boot(host, 1, profile="new")["state"] == "Bound"

    cloud.settle()
    assert cloud.nova.statuses[released["owed"]] == "completed"
