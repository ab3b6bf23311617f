"""A database server that is frozen, or has lost its power, neither answers nor hangs up."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from accelyard.model.errors import AccelyardError, Unavailable
from accelyard.store import cyborg
from accelyard.store.admin import revisions
from accelyard.store.admin.schema import open_database
from accelyard.store.database import Database
from tests.support.cloud import Cloud
from tests.support.relay import Relay
from tests.support.waiting import wait_for

on_servers = pytest.mark.only_on("postgresql", "mariadb")


@pytest.fixture
def relay(database_url):
    with closing(Relay(sa.make_url(database_url).port)) as relay:
        yield relay


@pytest.fixture
def url(database_url, relay):
    """With it, a server counts as silent after 4 s."""
    url = sa.make_url(database_url).set(port=relay.port)
    return url.update_query_dict({"connect_timeout": "2"}).render_as_string()


def pause(conn, seconds):
    name = "pg_sleep" if conn.dialect.name == "postgresql" else "sleep"
    conn.exec_driver_sql(f"SELECT {name}({seconds})").all()
    return "done"


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("mysql", "serve --port 0"),
        ("mysql", "db upgrade"),
        ("mysql", "config check"),
        ("mysql", "import-cyborg"),
        ("postgresql", "serve --port 0"),
    ],
)
def test_a_command_gives_up_on_a_database_that_never_greets(commands, tmp_path, kind, command):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{kind}://u:hunter2@127.0.0.1:{silent.getsockname()[1]}/d?connect_timeout=1"
        (file := tmp_path / "silent.conf").write_text(f"[database]\nconnection = {url}\n")

        done = commands.run(*command.split(), "--config-file", file, "--state-dir", tmp_path)

    said = " ".join((done.stdout + done.stderr).split())
    assert done.returncode != 0
    assert "did not answer within 1 s" in said
    assert "hunter2" not in said


@on_servers
def test_calls_get_503_from_a_silent_database_and_go_on_when_it_is_back(url, relay, tmp_path):
    def add_profile(name):
        profile = {"name": name, "groups": [{"resources:PGPU": "1"}]}
        return cloud.admin.call("POST", "/v2/device_profiles", [profile])

    with closing(Cloud(tmp_path, url, None, None, "")) as cloud:
        callers = [cloud.user("admin") for _ in range(40)]
        relay.cut()  # On an old connection, COMMIT may be a prepared statement.
        relay.repair()
        relay.freeze_at(b"(?<!AUTO)COMMIT(?!TED)")

        refusal = add_profile("saved")

        assert (refusal.status_code, "read back to check" in refusal.text) == (503, True)
        with ThreadPoolExecutor(len(callers)) as pool:
            answers = pool.map(lambda caller: caller.call("GET", "/healthz"), callers)
            assert {answer.status_code for answer in answers} == {503}

        relay.repair()
        wait_for(lambda: cloud.admin.call("GET", "/healthz").status_code == 200)

        assert add_profile("saved").status_code == 409
        assert add_profile("new").status_code == 201


@on_servers
def test_a_slow_call_is_waited_for_up_to_its_limit_and_is_not_repeated(url, caplog):
    with closing(open_database(url)) as db:
        assert db.write(pause, 6) == "done"

        with db.time_limit(1), pytest.raises(Unavailable):
            db.write(pause, 5)

        assert "has not finished a call in 1 s" in caplog.text
        db.ping()


@on_servers
@pytest.mark.empty_database
def test_a_migration_ends_with_an_error_if_the_database_goes_silent(url, relay):
    relay.freeze_at(b"CREATE TABLE accelyard_hosts")

    with pytest.raises(AccelyardError, match=r"Cannot open the database .* did not answer"):
        open_database(url)


@on_servers
@pytest.mark.parametrize("connect", [revisions.looking_at, lambda url: cyborg.reading(url, "url")])
def test_a_command_that_only_reads_ends_too(url, relay, connect):
    relay.freeze_at(b"sleep")

    with pytest.raises(AccelyardError, match="has not answered for 4 s"), connect(url) as conn:
        pause(conn, 0)


@pytest.mark.only_on("postgresql")
def test_a_silent_host_in_the_url_is_waited_for_only_once(database_url):
    live = sa.make_url(database_url)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"host=127.0.0.1:{silent.getsockname()[1]}&host=127.0.0.1:{live.port}"
        url = f"postgresql://test@/{live.database}?{hosts}&connect_timeout=2"
        with closing(Database(url)) as db:
            assert db.read(lambda _: db.read(pause, 0)) == "done"  # That takes two connections.

        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
