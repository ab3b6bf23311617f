import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from typer.testing import CliRunner

from accelyard.cli.main import app
from accelyard.model.errors import AccelyardError, Conflict
from accelyard.store import leases
from accelyard.store.admin import revisions
from accelyard.store.database import Database
from tests.support.cloud import Cloud
from tests.support.cyborg import Cyborg
from tests.support.fixtures import migrate
from tests.support.kubernetes_objects import gpu_node
from tests.support.waiting import wait_for

CONTRACT = "UPDATE accelyard_compatibility SET oldest_revision = '9999'"


@pytest.fixture
def db(tmp_path):
    """Runs `accelyard db` on the test's state folder. Gives its output, or its error."""

    def run(*args):
        argv = ["db", *map(str, args), "--state-dir", str(tmp_path)]
        try:
            return CliRunner().invoke(app, argv, catch_exceptions=False).stdout
        except AccelyardError as error:
            return f"error: {error}"

    return run


@pytest.fixture
def file(tmp_path):
    return tmp_path / "accelyard.sqlite"


@pytest.fixture
def running(tmp_path, file):
    """A server on SQLite, whichever database the other tests use."""
    with closing(Cloud(tmp_path, f"sqlite:///{file}", None, None, "")) as cloud:
        yield cloud


def sql(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as conn:
        return conn.execute(statement).fetchall()


def profiles(cloud):
    return [profile["name"] for profile in cloud.admin.get("/api/v1/profiles")["profiles"]]


def kept(file):
    (replaced,) = (path for path in file.parent.glob("*.replaced-*") if path.name[-1].isdigit())
    return replaced


def test_upgrade_says_what_it_did_and_refuses_a_newer_schema(db, database_url, tmp_path):
    (config := tmp_path / "c.conf").write_text(f"[database]\nconnection = {database_url}")
    with closing(Database(database_url)) as raw:
        raw.write(migrate, "0001")
        assert f"from schema 0001 to {revisions.newest()}." in db(
            "upgrade", "--config-file", config
        )
        assert "already" in db("upgrade", "--config-file", config)
        raw.write(lambda c: c.exec_driver_sql("UPDATE accelyard_version SET version_num = '9999'"))
        assert "can still use it" in db("upgrade", "--config-file", config)
        raw.write(lambda c: c.exec_driver_sql(CONTRACT))
    assert "needs a release with schema 9999 or later" in db("upgrade", "--config-file", config)


def test_a_server_serves_a_newer_schema_until_it_is_contracted(db, file, commands, tmp_path):
    assert db("upgrade").startswith("Created schema")
    sql(file, "UPDATE accelyard_version SET version_num = '9999'")
    server = commands.start("serve", "--port", 0, "--state-dir", tmp_path)
    assert server.url

    sql(file, CONTRACT)

    assert server.process.wait(120) != 0
    assert "contracted by a newer Accelyard" in server.output
    assert "newer Accelyard" in commands.error("serve", "--port", 0, "--state-dir", tmp_path)


def test_a_backup_made_during_binds_is_of_one_moment(db, running, tmp_path):
    host, stop, bound = running.add_host(gpus=2), threading.Event(), []
    held = running.boot(host, 2)

    def churn():
        while not stop.is_set():
            bound.append(running.boot(host))
            running.release(bound[-1])

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        try:
            wait_for(lambda: bound or churning.done(), 120)
            said = [db("backup", tmp_path / f"b{n}") for n in range(4)]
        finally:
            stop.set()
        churning.result()

    assert [line.split()[0] for line in said] == ["Copied"] * 4
    for backup in (tmp_path / f"b{n}" for n in range(4)):
        arqs = sql(backup, "SELECT uuid FROM accelyard_arqs WHERE state = 'Bound' ORDER BY 1")
        holds = "SELECT holder_uuid FROM accelyard_holds WHERE ended_at IS NULL ORDER BY 1"
        assert (held["uuid"],) in arqs
        assert (arqs, backup.stat().st_mode & 0o777) == (sql(backup, holds), 0o600)


def test_a_running_server_is_restored_and_what_it_had_is_kept(db, running, file, tmp_path):
    host = running.add_host(gpus=2)
    held = running.boot(host)
    db("backup", backup := tmp_path / "a backup?.sqlite")
    running.add_profile("later", {"resources:PGPU": "1"})

    assert db("restore", backup).startswith("Restored")

    assert (profiles(running), running.arqs()) == (["PGPU"], [held])
    assert running.admin.get("/api/v1/events")["events"][0]["action"] == "database.restore"
    host.report()
    assert running.bind(running.request(), host).status_code == 409
    assert running.boot(host, 2)["state"] == "Bound"
    assert db("restore", kept(file), "--force").startswith("Restored")
    assert sorted(profiles(running)) == ["PGPU", "later"]


def test_a_cluster_is_listed_again_after_a_restore(db, fake_cluster, file, tmp_path):
    config = f"[kubernetes]\nclusters = a\n{fake_cluster.section()}"
    with closing(Cloud(tmp_path, f"sqlite:///{file}", None, None, config)) as cloud:
        db("backup", tmp_path / "backup")
        fake_cluster.seen_by(cloud)
        fake_cluster.api.put(gpu_node("n1", "GPU-0"))
        wait_for(lambda: fake_cluster.tick() or fake_cluster.cards(), 120)

        db("restore", tmp_path / "backup")

        assert fake_cluster.cards() == {}
        assert list(wait_for(lambda: fake_cluster.tick() or fake_cluster.cards(), 120)) == [
            ("n1", "GPU-0")
        ]


def test_a_restore_that_would_forget_something_unsafe_needs_force(db, running, tmp_path):
    host = running.add_host(gpus=2, config="[cleaning_PGPU]\nsteps = reset")
    running.add_host("b", gpus=1)
    db("backup", tmp_path / "backup")
    held = running.boot(host)
    running.release(running.boot(host, 2))
    for revocation in (["token", "revoke", "join"], ["enrolment", "revoke", "b"]):
        CliRunner().invoke(app, [*revocation, "--state-dir", str(tmp_path)], catch_exceptions=False)

    refusal = db("restore", tmp_path / "backup")

    assert f"the hold of {held['instance_uuid']} on a:0000:01:00.0" in refusal
    assert f"{host.deployable(2)} is not clean" in refusal
    assert "token join is revoked" in refusal
    assert "host b is revoked" in refusal
    assert (running.arqs(), list(tmp_path.glob("*.replaced-*"))) == ([held], [])
    assert db("restore", tmp_path / "backup", "--force").startswith("Restored")
    assert running.arqs() == []


def test_a_restore_brings_back_no_leaked_credential_and_no_unfit_card(db, running, file, tmp_path):
    host = running.add_host(gpus=2)
    db("backup", tmp_path / "backup")
    reset = ["enrolment", "reset", "a", "--state-dir", str(tmp_path)]
    CliRunner().invoke(app, reset, catch_exceptions=False)
    path = "/api/v1/devices/a:0000:01:00.0/quarantine"
    assert running.admin.call("POST", path, {"reason": "it smokes"}).ok
    assert running.admin.call("POST", "/api/v1/hosts/a/quarantine", {"reason": "it too"}).ok
    assert running.admin.call("POST", "/api/v1/hosts/a/drain").ok
    sql(file, f"UPDATE accelyard_deployables SET fence = '?' WHERE name = '{host.deployable(2)}'")

    refusal = db("restore", tmp_path / "backup")

    assert "the credential of the host a was reset" in refusal
    assert "a:0000:01:00.0 is out of service" in refusal
    assert "the host a is quarantined" in refusal
    assert "the host a is draining" in refusal
    assert f"{host.deployable(2)} is fenced" in refusal


def test_a_running_server_notices_that_each_host_was_restored(db, running, file, tmp_path):
    running.add_host(gpus=1)
    db("backup", tmp_path / "backup")
    sql(file, "UPDATE accelyard_hosts SET generation = generation + 1, revision = revision + 9")
    changes = "SELECT generation + revision FROM accelyard_hosts"
    before = sql(file, changes)

    db("restore", tmp_path / "backup")

    assert sql(file, changes) > before


def test_an_import_that_is_restored_under_a_running_server_stays_final(db, file, tmp_path):
    cyborg = Cyborg.in_file(tmp_path, f"sqlite:///{file}")
    cyborg.run_import()
    db("backup", tmp_path / "backup")
    with closing(Cloud(tmp_path, f"sqlite:///{file}", None, None, "")) as cloud:
        cloud.service.db.write(leases.take, "background", "a server", 3600)
        assert db("restore", tmp_path / "backup").startswith("Restored")

    with pytest.raises(Conflict, match="has served the import"):
        cyborg.run_import()


@pytest.mark.parametrize("fate", ["lost", "damaged", "newer"])
def test_an_old_backup_replaces_a_database_that_no_server_can_use(db, file, tmp_path, fate):
    with closing(Database(f"sqlite:///{tmp_path / 'old'}")) as old:
        old.write(migrate, "0001")
    sql(tmp_path / "old", "UPDATE accelyard_uptime SET seconds = 7")
    if fate == "damaged":
        file.write_bytes(b"SQLite format 3\0" + b"\xff" * 9000)
    if fate == "newer":
        db("upgrade")
        sql(file, CONTRACT)
        sql(file, "UPDATE accelyard_version SET version_num = '9999'")
    before = file.exists() and file.read_bytes()

    assert db("restore", tmp_path / "old").startswith("Restored")

    assert "already" in db("upgrade")
    assert sql(file, "SELECT seconds FROM accelyard_uptime") == [(7,)]
    assert fate == "lost" or kept(file).read_bytes() == before


def test_the_file_of_another_releases_running_server_is_not_replaced(db, running, file, tmp_path):
    db("backup", tmp_path / "backup")
    running.add_profile("later", {"resources:PGPU": "1"})
    sql(file, "UPDATE accelyard_version SET version_num = '9999'")

    assert "stop its server first" in db("restore", tmp_path / "backup")
    assert profiles(running) == ["later"]


def test_bad_input_is_named_and_changes_nothing(db, file, tmp_path):
    assert "Cannot read" in db("backup", tmp_path / "good")
    assert list(tmp_path.iterdir()) == []
    db("upgrade")
    for name in ("good", "newer"):
        db("backup", tmp_path / name)
    sql(tmp_path / "newer", "UPDATE accelyard_version SET version_num = '9999'")
    sql(tmp_path / "newer", CONTRACT)
    sql(tmp_path / "foreign", "CREATE TABLE devices (id INTEGER)")
    (tmp_path / "cut").write_bytes((tmp_path / "good").read_bytes()[:20000])
    (tmp_path / "text").write_text("-- A dump in SQL\n" * 20)
    (config := tmp_path / "c.conf").write_text("[database]\nconnection = mysql://u:pw@127.0.0.1/d")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    for (command, name, *more), cause in {
        ("backup", "good"): "exists already",
        ("backup", "nowhere/new"): "Cannot write in",
        ("backup", "new", "--config-file", config): "u:***@127.0.0.1/d is not SQLite",
        ("restore", "new"): "Cannot read",
        ("restore", "."): "Cannot read",
        ("restore", "newer"): "from a newer Accelyard",
        ("restore", "foreign"): "none of Accelyard's tables",
        ("restore", "cut"): "is damaged",
        ("restore", "text"): "not an SQLite database",
        ("restore", file.name): "is the database itself",
    }.items():
        assert cause in db(command, tmp_path / name, *more)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
