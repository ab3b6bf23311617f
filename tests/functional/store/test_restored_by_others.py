"""PostgreSQL, MariaDB and MySQL are restored with their own tools."""

from contextlib import closing

import pytest
from typer.testing import CliRunner

from accelyard.cli.main import app
from accelyard.store import hosts
from accelyard.store.database import Database
from accelyard.store.watchdog import Watchdog
from tests.support.cloud import CLAIMS
from tests.support.statements import just_before


def test_a_database_that_is_marked_as_restored_does_nothing_that_it_had_planned(make_cloud):
    cloud = make_cloud(alone=True)
    host = cloud.add_host(gpus=2, config="[cleaning_PGPU]\nsteps = reset")
    cloud.release(cloud.boot(host, 1))
    waiting = cloud.boot(host, 1)
    claim = cloud.claim(duration="1h", release_on_expiry=True).json()["uuid"]
    argv = ["db", "mark-restored", "--config-file", str(cloud.config_file)]

    said = CliRunner().invoke(app, argv, catch_exceptions=False).stdout

    assert f"Claim {claim} may have been extended" in said
    assert not cloud.admin.get(f"{CLAIMS}/{claim}")["release_on_expiry"]
    assert (waiting["state"], cloud.state(waiting["uuid"])) == ("BindStarted", "BindFailed")
    assert [(device["state"], device["work"]) for device in cloud.devices()] == [
        ("withheld", [])
    ] * 2


@pytest.mark.only_on("postgresql")
@pytest.mark.parametrize("by", ["the command", "a server"])
def test_making_a_large_fleet_safe_may_take_longer_than_a_call(
    make_cloud, database_url, monkeypatch, by
):
    cloud = make_cloud(alone=True)
    cloud.service.db.write(hosts.advance_uptime, 100)
    cloud._stop()
    monkeypatch.setattr(Watchdog.__init__, "__defaults__", (1,))
    paused = []

    def take_long(cursor):
        paused.append(cursor.execute("SELECT pg_sleep(3)"))

    with just_before("DELETE FROM accelyard_sessions", take_long):
        if by == "the command":
            argv = ["db", "mark-restored", "--config-file", str(cloud.config_file)]
            assert CliRunner().invoke(app, argv).exit_code == 0
        else:
            with closing(Database(database_url)) as db:
                db.write(hosts.advance_uptime, -50)
        cloud.start()

    assert len(paused) == 1
