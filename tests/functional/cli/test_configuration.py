import re

import pytest

from accelyard.config.files import Config
from accelyard.config.settings import AgentSettings, ServerSettings, database_url
from tests.support.waiting import closed_port

CLEAN = """\
[DEFAULT]
host = n1
state_path = /var/lib/cyborg
transport_url = rabbit://no-longer-needed
[api]
host_ip = ::1
port = 7000
[database]
connection = sqlite:///$state_path/cyborg.sqlite
[agent]
enabled_drivers = fake_driver,pci_driver
[pci]
passthrough_whitelist = [{"vendor_id": "10de"},
    {"vendor_id": "10ee"}]
passthrough_whitelist = {"vendor_id": "8086"}
"""


def read(folder, *texts):
    files = [folder / f"{n}.conf" for n in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text.encode())
    config = Config(files)
    entries = ["".join(entry.split()) for entry in config.repeated("pci", "passthrough_whitelist")]
    return (
        ServerSettings.read(config),
        AgentSettings.read(config),
        database_url(config, folder),
        entries,
    )


def test_options_mean_what_they_do_in_cyborg(tmp_path):
    server, agent, url, entries = read(tmp_path, CLEAN, "[DEFAULT]\nhost = n2")

    assert (server.address, server.port, server.keystone) == ("::1", 7000, False)
    assert (agent.host, agent.drivers) == ("n2", ("fake_driver", "pci_driver"))
    assert url == "sqlite:////var/lib/cyborg/cyborg.sqlite"
    assert entries == ['[{"vendor_id":"10de"},{"vendor_id":"10ee"}]', '{"vendor_id":"8086"}']


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", " \t\n  "),
        re.sub(r"\n(?! )", "\n\n", CLEAN),
        CLEAN.replace("\n[", "\n   # a note\n["),
        CLEAN.replace("[DEFAULT]", "[default]")
        .replace("[api]", "[ API ]")
        .replace("port =", "Port="),
        CLEAN.replace("fake_driver,pci_driver", "Fake_Driver , pci_driver,"),
    ],
    ids=["crlf", "bom", "spaces", "empty-lines", "comments", "case", "list"],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"[api]\nport = lots", "[api] port"),
        (b"[api]\nport = 70000", "65535"),
        (b"[api]\n\nhunter2", "line 3"),
        (b"\xff\xfe[\x00", "not UTF-8"),
        (b"[api]\nenable_ssl_api = true", "cert_file"),
        (b"[database]\nconnection = oracle://u:hunter2@127.0.0.1/d", "must be a sqlite"),
        (
            b"[database]\nconnection = mysql://u:hunter2@127.0.0.1:PORT/d",
            "Cannot open the database",
        ),
        (b"[database]\nconnection = mysql://u:hunter2@127.0.0.1:PORT/d?x=1", "'x'"),
        (b"[database]\nconnection = postgresql://u:a$hunter2@127.0.0.1/d", "write '$$'"),
        (b"[placement]\nauth_type = passwort", "passwort"),
        (b"[placement]\nauth_type = password\npassword = hunter2", "auth_url"),
        (b"[keystone_authtoken]\nauth_type = passwort", "passwort"),
        (b"[keystone_authtoken]\nauth_section = login", "[login], which has no auth_type"),
        (b"[keystone_authtoken]\nauth_url = http://127.0.0.1:PORT", "no auth_type"),
        (b"[database]\nconnection = mysql://u:a@hunter2@127.0.0.1/d", "%40"),
        (b"[database]\nconnection = sqlite:///$state_path/db", "which is not set"),
        (b"[oslo_policy]\npolicy_file = bad.conf", "policy file"),
    ],
)
def test_a_mistake_stops_the_server_with_its_cause_and_no_secret(commands, tmp_path, text, cause):
    (file := tmp_path / "bad.conf").write_bytes(text.replace(b"PORT", b"%d" % closed_port()))

    error = commands.error("serve", "--config-file", file, "--port", 0, "--state-dir", tmp_path)

    assert error.splitlines()[-1].startswith("error: ")
    assert cause in error.splitlines()[-1]
    assert "hunter2" not in error


def test_a_missing_file_is_named(commands):
    assert "nowhere.conf: No such file" in commands.error("serve", "--config-file", "nowhere.conf")
