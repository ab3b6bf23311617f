"""Real processes, with their own clocks and threads."""

import json
import re
import subprocess
import sys
from contextlib import closing

import pytest
import requests
import trustme

from accelyard.cli.commands import index
from accelyard.simulation.machine import T4, Machine
from tests.support.neighbours import PlacementFront
from tests.support.waiting import free_port, wait_for

FAKE_AGENT = "[DEFAULT]\nhost = n1\nperiodic_interval = 1\n[agent]\nenabled_drivers = fake_driver\n"


@pytest.fixture
def options(database_url, tmp_path):
    (tmp_path / "server.conf").write_text(f"[database]\nconnection = {database_url}\n")
    return ["--config-file", tmp_path / "server.conf", "--state-dir", tmp_path / "state"]


def configured(folder, name, text):
    (folder / name).write_text(text)
    return ["--config-file", folder / name]


def get(url, token, **more):
    return requests.get(url, headers={"X-Auth-Token": token.strip()}, timeout=10, **more)


def states(server, folder, **more):
    url = f"{server.url}/api/v1/devices?limit=1000"
    devices = get(url, (folder / "state/admin-token").read_text(), **more).json()["devices"]
    return [device["state"] for device in devices]


def test_tokens_are_private_hashed_and_revocable(commands, options, tmp_path):
    server = commands.start("serve", "--port", 0, *options)
    url = f"{server.url}/v2/accelerator_requests"
    files = [tmp_path / "state" / name for name in ("admin-token", "join-token")]
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600] * 2

    token = commands.output("token", "create", "=ci", "--role", "Reader", *options)
    assert get(url, token).status_code == 200
    assert get(f"{server.url}/v2/devices", token).status_code == 403
    assert "3,'=ci,user,'=ci,reader,active" in commands.output(
        "token", "list", "--format", "csv", *options
    )
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("test.sqlite*"))
    assert token.strip().encode() not in stored + server.output.encode()

    commands.output("token", "revoke", "=ci", *options)
    assert get(url, token).status_code == 401
    assert "No active token" in commands.error("token", "revoke", "=ci", *options)
    assert "not a role" in commands.error("token", "create", "x", "--role", "boss", *options)
    assert server.stop() == 0


def test_an_agent_waits_for_its_server_and_enrols_once(commands, options, tmp_path):
    port = free_port()
    joining = [
        *("agent", "--server", f"http://127.0.0.1:{port}/v2/", "--state-dir", tmp_path / "agent"),
        *configured(tmp_path, "agent.conf", FAKE_AGENT),
    ]
    agent = commands.start(*joining, "--join-token-file", tmp_path / "state/join-token")
    agent.wait_for_line("Cannot reach")
    server = commands.start("serve", "--port", port, *options)
    wait_for(lambda: states(server, tmp_path) == ["available"])

    assert agent.stop() == 0
    commands.start(*joining).wait_for_line("Reported")  # Once enrolled, it needs no join token.
    assert "n1" in commands.output("enrolment", "list", *options)
    assert server.stop() == 0


def test_another_replica_takes_over_the_background_work(commands, options, tmp_path):
    with closing(PlacementFront(None)) as placement:
        text = f"[placement]\nauth_type = none\nendpoint_override = {placement.url}\n"
        options += configured(tmp_path, "more.conf", FAKE_AGENT + text)
        first = commands.start("serve", "--port", 0, "--with-agent", *options)
        first.wait_for_line("Waiting for Nova")
        assert commands.start("serve", "--port", 0, *options).url
        first.stop()

        placement.add_provider("n1")

        wait_for(lambda: (placement.provider("n1_FakeDevice") or {}).get("inventories"))
        assert placement.inventories("n1_FakeDevice") == {"FPGA": (16, 0)}


def test_tls_for_clients_and_agents(commands, options, tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = f"[api]\nenable_ssl_api = true\n[ssl]\ncert_file = {pem}\nkey_file = {pem}"
    server = commands.start("serve", "--port", 0, *options, *configured(tmp_path, "tls.conf", tls))
    link = get(f"{server.url}/v2", "", verify=ca).json()["links"][0]["href"]
    assert link.startswith("https://127.0.0.1:")
    joining = [
        *("agent", "--server", server.url, "--join-token-file", tmp_path / "state/join-token"),
        *("--state-dir", tmp_path / "agent"),
    ]

    wary = commands.start(*joining, *configured(tmp_path, "wary.conf", FAKE_AGENT))
    wary.wait_for_line("certificate verify failed")
    commands.start(*joining, *configured(tmp_path, "agent.conf", f"{FAKE_AGENT}ca_file = {ca}"))

    wait_for(lambda: states(server, tmp_path, verify=ca) == ["available"])


def test_the_uniform_demo_is_whole_once_healthy_and_keeps_its_port(commands, options, tmp_path):
    server = commands.start("serve", "--port", 0, "--demo", "--demo-hosts", 3, *options)

    assert get(f"{server.url}/healthz", "").status_code == 200
    assert states(server, tmp_path) == ["available"] * 24
    port = server.url.rpartition(":")[2]
    assert "already in use" in commands.error("serve", "--port", port, *options)

    commands.output("enrolment", "revoke", "host0000", *options)
    server.stop()
    server = commands.start("serve", "--port", 0, "--demo-hosts", 4, *options)
    assert states(server, tmp_path) == ["missing"] * 8 + ["available"] * 24
    commands.output("enrolment", "reset", "host0000", *options)
    wait_for(lambda: states(server, tmp_path) == ["available"] * 32)


def test_discover_prints_three_formats_and_fails_if_a_driver_does(commands, tmp_path):
    Machine(tmp_path / "root").plug("0000:3b:00.0", T4)
    asking = (
        "discover",
        "--root",
        tmp_path / "root",
        *configured(tmp_path, "c", "[DEFAULT]\nhost=n1"),
    )

    (device,) = json.loads(commands.output(*asking, "--format", "json"))
    traits = ["OWNER_CYBORG", "CUSTOM_NVIDIA_1EB8"]
    wanted = {"name": "n1_0000:3b:00.0", "resource_class": "PGPU", "traits": traits, "total": 1}
    assert device["deployables"][0].items() >= wanted.items()
    assert "[Tesla T4],PGPU,1,OWNER_CYBORG" in commands.output(*asking, "--format", "csv")
    assert re.search(r"0000:3b:00.0  +Tesla T4 +PGPU", commands.output(*asking))
    assert "no sysfs" in commands.error("discover", "--root", tmp_path)


def test_an_agent_says_what_it_lacks(commands):
    assert "--server" in commands.error("agent")
    assert "must be a URL" in commands.error("agent", "--server", "localhost:6666")


@pytest.mark.parametrize(
    ("words", "unused"),
    [(["--help"], "accelyard.client"), (["device", "list"], "accelyard.cli.commands.host")],
)
def test_help_and_a_client_load_no_more_than_they_need(words, unused):
    code = (
        "import atexit, sys, accelyard.cli.start as start;"
        "atexit.register(lambda: print(*sys.modules)); start.main()"
    )
    ran = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)

    loaded = set(ran.stdout.split())
    assert "accelyard.cli.commands.device" in loaded
    assert not {"sqlalchemy", "starlette", "oslo_config", "msgspec", "pydantic", unused} & loaded


def test_the_index_names_every_command_of_each_module():
    found = {module: " ".join(index.commands_of(module)) for module in index.MODULES}

    assert found == index.MODULES
