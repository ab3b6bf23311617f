"""A replica of this release serves while later ones upgrade the schema.

`make test-upgrade` does the same with real processes.
"""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import pytest
import sqlalchemy as sa
from sqlalchemy import Column

from accelyard.conductor.periodic import JobName
from accelyard.model.caller import Caller
from accelyard.model.errors import BadConfiguration
from accelyard.model.protocol import Report
from accelyard.store import hosts, leases, tables
from accelyard.store.admin import backups, online, replicas, restoring, revisions, steps
from accelyard.store.admin.online import Migration
from accelyard.store.admin.schema import open_database
from accelyard.store.admin.steps import AddColumn, AddIndex, AddTable, Drop, Fill, Retire
from accelyard.store.database import Database
from tests.support.fixtures import migrate
from tests.support.receivers import WebhookReceiver
from tests.support.waiting import wait_for

NEXT, AFTER_NEXT = (f"{int(revisions.newest()) + step:04}" for step in (1, 2))


def expansion():
    host = sa.ForeignKey("accelyard_hosts.id", ondelete="CASCADE")
    return Migration(
        NEXT,
        (
            AddColumn("hosts", Column("rack", sa.String(255))),
            AddColumn("hosts", Column("notes", sa.JSON(none_as_null=True))),
            AddColumn("arqs", Column("tries", sa.Integer, nullable=False, server_default="0")),
            AddColumn("holds", Column("billed", sa.Boolean, server_default=sa.false())),
            AddIndex("hosts", ["rack", "name"]),
            AddIndex("holds", ["billed"]),
            steps.DropIndex("holds", "billed"),
            AddTable("racks", Column("host_id", steps.Id, host, index=True)),
            Fill("hosts", "rack", "replace(name, 'a', '7%')"),
            Retire("hosts", "machine"),
            Retire("idle_claims"),
        ),
    )


def contraction():
    return Migration(AFTER_NEXT, (Drop("hosts", "machine"), Drop("idle_claims")))


@pytest.fixture
def upgrade(database_url):
    """Do as a later release's `db upgrade` does."""
    with closing(Database(database_url)) as db:

        def run(*later, **more):
            online.upgrade(db, database_url, [*online.migrations(), *later], **more)
            return db.read(revisions.current)

        run.db = db
        yield run


def cycle(cloud, host):
    arq = cloud.boot(host)
    cloud.release(arq)
    return arq["state"]


def forget_replicas(db):
    """As if all had been frozen for long."""
    db.write(lambda conn: conn.execute(tables.replicas.update(), {"seen_at": datetime(2020, 1, 1)}))


def test_a_replica_outlives_an_expansion_and_stops_a_contraction(make_cloud, upgrade, database_url):
    cloud = make_cloud(alone=True)
    host, first = cloud.add_host(gpus=1), revisions.newest()
    # PostgreSQL prepares a statement at its sixth use.
    assert {cycle(cloud, host) for _ in range(7)} == {"Bound"}

    with pytest.raises(BadConfiguration, match=rf"cannot survive: \S+ \(.* schema {first}\)"):
        upgrade(expansion(), contraction())
    assert upgrade() == first
    assert upgrade(expansion()) == NEXT
    upgrade.db.write(revisions.stamp, first)  # As after a crash before its last statement.
    assert upgrade(expansion()) == NEXT

    assert cycle(cloud, host) == "Bound"
    assert cloud.sql("SELECT rack FROM accelyard_hosts") == [("7%",)]
    cloud.restart()
    assert cycle(cloud, cloud.add_host("b", gpus=1)) == "Bound"
    with pytest.raises(BadConfiguration, match="cannot survive"):
        upgrade(expansion(), contraction())

    stops, presence = [], cloud.service.presence
    presence.stop_serving = lambda: stops.append(True)
    forget_replicas(upgrade.db)
    assert upgrade(expansion(), contraction()) == AFTER_NEXT
    cloud.service.conductor.periodic_jobs.settle(JobName.REPLICA)
    assert stops and upgrade.db.read(replicas.running) == []
    for start in (presence.raise_if_outdated, lambda: open_database(database_url)):
        with pytest.raises(replicas.Outdated, match=f"needs a release with schema {NEXT} or later"):
            start()
    columns = upgrade.db.read(lambda conn: sa.inspect(conn).get_columns("accelyard_hosts"))
    assert {"rack", "machine"} & {column["name"] for column in columns} == {"rack"}


def test_a_replica_that_has_stopped_is_not_waited_for(make_cloud, upgrade):
    cloud = make_cloud(alone=True)
    cloud.close()
    assert upgrade(expansion(), contraction()) == AFTER_NEXT


@pytest.mark.only_on("postgresql", "mariadb", "mysql")
def test_an_upgrade_that_waits_for_a_lock_lets_binds_through(make_cloud, upgrade, database_url):
    cloud = make_cloud(alone=True)
    host = cloud.add_host(gpus=1)
    engine = sa.create_engine(database_url, poolclass=sa.NullPool)
    with ThreadPoolExecutor(2) as pool, engine.connect() as dump:
        dump.execute(sa.select(tables.hosts.c.id))
        with pytest.raises(BadConfiguration, match="kept a table locked"):
            upgrade(expansion(), wait_s=0)

        both = [pool.submit(upgrade, expansion()) for _ in range(2)]
        assert {cycle(cloud, host) for _ in range(10)} == {"Bound"}
        assert not any(each.done() for each in both)
        dump.rollback()
        wait_for(lambda: cycle(cloud, host) == "Bound" and all(each.done() for each in both), 120)
        assert [each.result() for each in both] == [NEXT, NEXT]


@pytest.mark.empty_database
def test_a_server_from_before_the_baseline_must_be_stopped(database_url):
    with closing(Database(database_url)) as db, ThreadPoolExecutor(1) as pool:
        db.write(migrate, "0001")
        db.write(leases.take, "background", "old", 600)
        opening = pool.submit(open_database, database_url)
        wait_for(lambda: db.write(leases.renew, "background", "old", 600) and opening.done(), 60)
        with pytest.raises(BadConfiguration, match="Stop every server"):
            opening.result()
        assert db.read(revisions.current) == "0001"


@pytest.mark.only_on("sqlite")
def test_a_backup_of_an_expanded_schema_is_restored_whole(make_cloud, upgrade, tmp_path):
    cloud = make_cloud(alone=True)
    arq = cloud.boot(cloud.add_host(gpus=1))
    file, by = tmp_path / "test.sqlite", Caller(user_id="u", project_id="", roles=frozenset())
    backups.back_up(file, tmp_path / "before")
    cloud.restart()
    running = upgrade.db.read(replicas.running)
    restoring.restore(tmp_path / "before", file, by, force=False)
    assert upgrade.db.read(replicas.running) == running

    upgrade(expansion())
    upgrade.db.close()
    assert backups.back_up(file, tmp_path / "after") == NEXT
    with cloud.outage():
        for name in ("before", "after"):
            restoring.restore(tmp_path / name, file, by, force=False)
    assert cloud.arq(arq["uuid"]) == arq
    with closing(sqlite3.connect(file)) as conn:
        assert conn.execute("SELECT rack FROM accelyard_hosts").fetchall() == [("7%",)]


def test_a_replica_passes_over_what_only_a_newer_one_knows(make_cloud):
    with closing(WebhookReceiver()) as hook:
        cloud = make_cloud(f"[notify]\n{hook.config}", alone=True)
        cloud.add_host(gpus=1)
        db, long_ago = cloud.service.db, datetime(2020, 1, 1)
        run = cloud.admin.get("/api/v1/doctor")
        run["findings"] = [{"kind": "new", "subject": "a", "problem": "p", "remedy": "r"}]
        now = db.read(leases.now)
        notice = {"kind": "new", "at": now.isoformat(), "text": "Something new."}

        def write_as_a_newer_replica(conn):
            receiver = conn.scalar(sa.select(tables.receivers.c.name))
            common = {"receiver": receiver, "project_id": "", "user_id": "", "created_at": now}
            conn.execute(tables.notices.insert(), common | {"kind": "new", "notice": notice})
            digest = {"counts": {"new": 1}, "notices": [notice]}
            message = {"uuid": "u", "state": "sending", "attempts": 0, "due_at": long_ago}
            conn.execute(tables.messages.insert(), common | message | {"digest": digest})
            conn.execute(tables.checkups.update(), {"result": run})
            conn.execute(tables.history.insert(), {"at": now, "action": "a.new", "subject": "a"})

        cloud.settle()
        db.write(write_as_a_newer_replica)
        assert cloud.admin.call("POST", "/api/v1/hosts/a/drain", {"reason": "r"}).ok
        cloud.settle()
        cloud.settle()

    (sent,) = cloud.admin.get("/api/v1/notifications?limit=1")["notifications"]
    assert sent["state"] == "sent"
    assert cloud.sql("SELECT kind FROM accelyard_notices") == [("new",)]
    assert cloud.sql("SELECT state FROM accelyard_messages WHERE uuid = 'u'") == [("sending",)]
    assert cloud.admin.get("/api/v1/doctor?last=true")["findings"] == []
    assert "a.new" in [event["action"] for event in cloud.admin.get("/api/v1/events")["events"]]


def test_an_inventory_that_another_release_has_taken_is_asked_for_again(make_cloud):
    cloud = make_cloud(alone=True)
    host = cloud.add_host(gpus=1)
    inventory = host.discovery.run()
    host.link.send(Report(inventory.digest(), inventory))
    assert not host.link.send(Report(inventory.digest())).send_inventory

    db = cloud.service.db
    db.write(hosts.update, db.read(hosts.by_name, "a").id, digest=inventory.digest())

    assert host.link.send(Report(inventory.digest())).send_inventory
