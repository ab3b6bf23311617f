import json
import logging
import socket
from contextlib import closing

import pytest
import trustme
from typer.testing import CliRunner

from accelyard.cli.main import app
from accelyard.config.files import Config
from accelyard.config.settings import ServerSettings
from accelyard.model.errors import BadConfiguration
from accelyard.server.app import Service
from accelyard.store.admin.schema import VERSION_TABLE, open_database
from accelyard.store.database import Database
from tests.support.web import Web

SECRET = "hunter2"
CYBORG = """\
[DEFAULT]
host = n1
use_syslog = true
[api]
port = 7000
api_workers = 4
[database]
max_pool_size = 20
[agent]
enabled_drivers = fake_driver
[oslo_concurrency]
lock_path = /var/lock/cyborg
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Gives the exit status, and each subject's result and detail."""
    monkeypatch.setattr(logging.getLogger(), "handlers", [])

    def run(text, *options):
        (file := tmp_path / "checked.conf").write_bytes(text.encode())
        where = ["--config-file", str(file), "--state-dir", str(tmp_path / "state")]
        argv = ["config", "check", *where, "--format", "json", "--timeout", "120", *options]
        done = CliRunner().invoke(app, argv, catch_exceptions=False)
        assert SECRET not in done.output
        rows = json.loads(done.stdout)
        return done.exit_code, {row["subject"]: f"{row['result']}: {row['detail']}" for row in rows}

    yield run
    logging.captureWarnings(False)


@pytest.fixture
def down():
    """A login at a port that refuses connections, and that no other test can take meanwhile."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield f"u:{SECRET}@127.0.0.1:{sock.getsockname()[1]}"


def having(result, outcomes):
    return {subject for subject, text in outcomes.items() if text.startswith(result)}


def test_a_cyborg_conf_passes_with_its_leftovers_listed_and_nothing_is_made(check, tmp_path):
    status, outcomes = check(CYBORG, "--strict")

    assert (status, having("ok", outcomes)) == (0, {"files", "listener", "drivers", "database"})
    assert having("note: No longer needed", outcomes) == {
        "[DEFAULT] use_syslog",
        "[api] api_workers",
        "[database] max_pool_size",
        "[oslo_concurrency] lock_path",
    }
    assert [path.name for path in tmp_path.iterdir()] == ["checked.conf"]


def test_a_file_as_people_save_it_gives_the_same_results(check):
    saved = "\ufeff" + CYBORG.replace("[api]", "[ API ]").replace("api_workers", "  Api_Workers")
    assert check(saved.replace("\n", " \r\n")) == check(CYBORG)


def test_options_that_nothing_reads_are_warnings_with_a_hint(check):
    text = (
        f"[placement]\nauth_section = login\nregoin_name = a\n[login]\nauth_type = none\n"
        f"pasword = {SECRET}\n[kubernetes_west]\ntimeout = 5\n[pci]\npassthrough_whitelist = {{}}\n"
        "[oslo_messaging_rabbit]\nssl = true\nsssl = true\n"
    )
    status, outcomes = check(text, "--offline")

    expected = {
        "[placement] regoin_name": "Did you mean region_name?",
        "[login] pasword": "Unknown",
        "[kubernetes_west] timeout": "No effect",
        "[pci] passthrough_whitelist": "No effect",
        "[oslo_messaging_rabbit] sssl": "Did you mean ssl?",
    }
    assert (status, having("warning", outcomes)) == (0, set(expected))
    assert [subject for subject, hint in expected.items() if hint not in outcomes[subject]] == []
    assert check(text, "--offline", "--strict")[0] == 1


def test_one_mistake_does_not_hide_the_others(check, tmp_path):
    text = (
        f"[DEFAULT]\nlog_dir = {tmp_path}/no\ntransport_url = rabit://u:{SECRET}@127.0.0.1\n"
        f"[api]\nport = lots\n[database]\nconnection = oracle://u:{SECRET}@127.0.0.1/d\n"
        "[nova]\nauth_type = passwort\n[kubernetes]\nclusters = a b\n[agent]\nenabled_drivers = gpu"
    )
    status, outcomes = check(text)

    wrong = {"log", "broker", "server", "database", "nova", "kubernetes", "drivers"}
    assert (status, having("error", outcomes)) == (1, wrong)
    assert "[api] port" in outcomes["server"]
    assert having("error", check(text, "--only", "server")[1]) == wrong - {"drivers"}


@pytest.mark.parametrize(
    ("text", "subject", "cause"),
    [
        (f"[api]\n\n{SECRET}", "files", "line 3"),
        ("[fpga]\nblank_images = a\0b", "files", "NUL byte"),
        (f"[oslo_policy]\npolicy_file = ${SECRET}", "policy", "write '$$'"),
    ],
)
def test_odd_text_is_refused_with_its_cause(check, text, subject, cause):
    status, outcomes = check(text)
    assert (status, cause in outcomes[subject]) == (1, True)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        (f"conn_pool_ttl = ${SECRET}", "write '$$'"),
        # The library reads these two only when it connects.
        (f"ssl_ca_file = ${SECRET}", "ssl_ca_file: a '$' names no option"),
        ("heartbeat_rate = often", "[oslo_messaging_rabbit] heartbeat_rate"),
    ],
)
def test_a_bad_option_of_the_broker_stops_the_server_as_it_fails_the_check(
    check, down, tmp_path, option, cause
):
    text = f"[DEFAULT]\ntransport_url = rabbit://{down}/\n[oslo_messaging_rabbit]\n{option}"
    status, outcomes = check(text, "--offline")
    assert (status, cause in outcomes["broker"]) == (1, True)

    config = Config([tmp_path / "checked.conf"])
    with pytest.raises(BadConfiguration) as caught:
        Service(config, ServerSettings.read(config), tmp_path)
    assert (cause in str(caught.value), SECRET in str(caught.value)) == (True, False)


def test_a_key_that_is_not_the_certificates_is_found(check, tmp_path):
    for name in ("ours", "other"):
        issued = trustme.CA().issue_cert("127.0.0.1")
        issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    text = f"[api]\nenable_ssl_api = true\n[ssl]\ncert_file = {tmp_path}/ours\n"

    assert check(text)[1]["listener"].startswith("ok: HTTPS")
    assert (
        "cannot use the certificate" in check(f"{text}key_file = {tmp_path}/other")[1]["listener"]
    )


def test_each_peer_is_tried_and_its_refusal_is_shown(check, cloud, fake_cluster):
    text = f"{cloud.config_file.read_text()}[kubernetes]\nclusters = a\n{fake_cluster.section()}"
    peers = {"database", "placement", "nova", "cluster a", "prometheus of a", "server"}
    status, outcomes = check(text, "--server", f"{cloud.url}/v2")
    assert (status, peers - having("ok", outcomes), cloud.placement.writes()) == (0, set(), [])

    cloud.placement.fail(status=403)
    cloud.nova.listing = 403
    fake_cluster.api.token = "another"
    status, outcomes = check(text)
    assert (status, having("error", outcomes)) == (1, {"placement", "nova", "cluster a"})
    assert "answered 403" in outcomes["placement"]
    assert "credentials were refused" in outcomes["cluster a"]


def test_peers_that_are_down_are_errors_without_their_passwords(check, down):
    text = (
        f"[DEFAULT]\ntransport_url = rabbit://{down}/\n[database]\nconnection = mysql://{down}/d\n"
        f"[keystone_authtoken]\nauth_type = password\nauth_url = http://{down}/v3\nusername = u\n"
        f"password = {SECRET}\nuser_domain_id = default\n"
        f"[nova]\nauth_type = none\nendpoint_override = http://{down}\n"
    )
    status, outcomes = check(text, "--server", f"http://{down}")

    assert (status, having("error", outcomes)) == (
        1,
        {"broker", "database", "keystone", "nova", "server"},
    )
    assert having("warning", outcomes) == {"placement", "glance"}
    assert check(text, "--offline")[0] == 0


def test_a_peer_that_is_silent_or_is_something_else_is_an_error(check):
    text = "[placement]\nauth_type = none\ntimeout = 600\nendpoint_override = "
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert check(text + url, "--timeout", "1")[1]["placement"] == "error: No answer in 1 s."
    with closing(Web()) as web:
        nobody = "/resource_providers?uuid=00000000-0000-4000-8000-000000000000"
        web.pages[nobody] = (200, {}, b"{}")
        said = check(text + web.url)[1]["placement"]
        assert said.startswith(f"error: The answer to GET {nobody} is not that of a placement")


def test_the_schema_is_told_and_left_as_it_is(check, database_url):
    def said():
        return check(f"[database]\nconnection = {database_url}")[1]["database"]

    with closing(Database(database_url)) as db:

        def run(*statements):
            db.write(lambda conn: [conn.exec_driver_sql(statement) for statement in statements])

        run(
            *(
                f"CREATE TABLE {t} (id INTEGER)"
                for t in ("devices", "extended_accelerator_requests")
            )
        )
        assert "has no schema yet" in said()
        run("INSERT INTO devices VALUES (1)")
        assert "has not been imported" in said()
        run("DELETE FROM devices")
        open_database(database_url).close()
        assert "the newest" in said()
        run(f"UPDATE {VERSION_TABLE} SET version_num = '0002'")
        assert "has schema 0002, which the server will upgrade" in said()
        run(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
        assert "from a newer release. This one can still use it" in said()
        run("UPDATE accelyard_compatibility SET oldest_revision = '9999'")
        assert said().startswith("error: The database has been contracted by a newer Accelyard")


def test_the_command_prints_a_table_and_nothing_of_the_libraries(commands, tmp_path, down):
    (file := tmp_path / "a.conf").write_text(f"[DEFAULT]\ntransport_url = rabbit://{down}/")

    done = commands.run("config", "check", "--config-file", file, "--timeout", 45)

    assert (done.returncode, done.stderr) == (1, "Errors: 1. Warnings: 0.\n")
    assert ["error", "broker"] in [line.split()[:2] for line in done.stdout.splitlines()]
