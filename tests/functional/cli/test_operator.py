"""The commands that are a server's clients."""

import csv
import json
import re
from xml.etree import ElementTree

import pytest
import typer

from accelyard.cli.main import CLIENTS, app
from accelyard.simulation import mediated
from accelyard.simulation.machine import T4
from tests.support.hardware import VGPU, VGPU_TYPE, address
from tests.support.waiting import closed_port

GROUP = {"resources:PGPU": "1", "trait:CUSTOM_NVIDIA_1EB8": "required"}


@pytest.fixture
def cloud(make_cloud, monkeypatch):
    cloud = make_cloud("[conductor]\ndoctor_patience = 0", alone=True)
    monkeypatch.setenv("ACCELYARD_URL", cloud.url)
    monkeypatch.setenv("ACCELYARD_TOKEN", cloud.admin.headers["X-Auth-Token"])
    return cloud


def test_a_json_log_line_has_the_id_of_its_request(commands, tmp_path):
    (config := tmp_path / "json.conf").write_text("[DEFAULT]\nuse_json = true")
    state = ("--state-dir", tmp_path / "state")
    server = commands.start("serve", "--port", 0, "--config-file", config, *state)
    server.wait_for_line("ready at")

    commands.output("profile", "create", "gpu", *state)

    entry = json.loads(server.wait_for_line(r"{.*POST '/api/v1/profiles'.*")[0])
    assert entry["message"].startswith(entry["request_id"])


def test_each_list_comes_as_a_table_json_and_csv_that_is_safe_in_a_spreadsheet(cloud, commands):
    cloud.add_host(gpus=2)
    cloud.claim(project_id="=1+1")
    commands.output("device", "quarantine", "a:2:00.0", "--reason", "@[red]x")
    for command in (
        "device list",
        "host list",
        "profile list",
        "claim list",
        "holds",
        "events",
        "usage",
    ):
        items = json.loads(commands.output(*command.split(), "--format", "json"))
        rows = list(csv.reader(commands.output(*command.split(), "--format", "csv").splitlines()))
        assert len(rows) - 1 == len(items) > 0, command
        assert not any(cell.startswith(("=", "@")) for row in rows for cell in row), command
    assert "@[red]x" in commands.output("device", "list", "--state", "Quarantined")
    assert "@[red]x" in commands.output("host", "show", "a")


def test_a_claim_is_printed_for_libvirt(cloud, commands):
    host = cloud.add_host(config=VGPU)
    for bus in (1, 2):
        host.machine.plug(address(bus), T4)
    mediated.add_type(host.machine, address(1), VGPU_TYPE, "GRID T4-8Q", 2)
    host.report()
    cloud.add_profile("both", {"resources:PGPU": "1"}, {"resources:VGPU": "1"})

    done = commands.run("claim", "create", "both", "--key", "k", "--print", "libvirt")

    whole, share = (
        element.attrib
        for element in ElementTree.fromstring(f"<d>{done.stdout}</d>").iter("address")
    )
    assert whole == {"domain": "0x0000", "bus": "0x02", "slot": "0x00", "function": "0x0"}
    assert f"mdevctl start --uuid {share['uuid']} --parent {address(1)}" in done.stderr
    variables = commands.output("claim", "create", "both", "--key", "k", "--print", "env")
    assert "export CUDA_VISIBLE_DEVICES=''\n" in variables  # Its UUID is unknown.
    uuid = re.search("CLAIM=(.*)", variables)[1]
    assert commands.output("claim", "release", uuid[:8]) == f"Claim {uuid} is released.\n"
    assert "is released" in commands.error("claim", "show", uuid, "--print", "addresses")


def test_a_profile_comes_from_a_file_as_people_save_it(cloud, commands, tmp_path):
    texts = {
        "a.json": json.dumps([{"name": "x", "groups": [GROUP]}], indent="\t"),
        "b.txt": json.dumps(
            {"device_profile": {"groups": [GROUP], "updated_at": None}}, indent="\t"
        ),
        "d.yml": f"- {GROUP}",
        "c.yaml": "\ufeff# One T4\r\n\r\nName: no\r\nuuid: ~\r\nGroups:\r\n- Resources:pgpu: 1 \r\n"
        "  trait:custom_nvidia_1eb8: Required\r\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.encode())
        asked = ("profile", "create", name[0], "--file", tmp_path / name, "--format", "json")
        assert json.loads(commands.output(*asked))["groups"] == [GROUP], name
    for text, cause in {
        "- resources:PGPU: 1\n  resources:pgpu: 2": "'resources:pgpu' is given twice",
        "name: x\ngrups: []": "unknown field `grups`",
        "[" * 9999: "is not a profile",
        "": "it is empty",
    }.items():
        (file := tmp_path / "bad.yaml").write_text(text)
        assert cause in commands.error("profile", "create", "x", "--file", file)


def test_an_error_is_one_line_and_its_kind_is_the_exit_code(cloud, commands, monkeypatch):
    cloud.add_profile("gpu", GROUP)

    def ending(command):
        done = commands.run(*command.split())
        assert done.stderr.count("\n") <= 1, done.stderr
        return done.returncode

    assert ending("doctor") == 0
    cloud.request("gpu")
    assert [ending(command) for command in ("doctor", "doctor --fix", "usage --since then")] == [
        1,
        0,
        2,
    ]
    assert [ending(command) for command in ("host show n9", "claim create gpu")] == [3, 5]
    monkeypatch.setenv("ACCELYARD_TOKEN", cloud.token("reader"))
    assert ending("device list") == 4
    monkeypatch.setenv("ACCELYARD_URL", f"http://127.0.0.1:{closed_port()}")
    assert ending("capacity") == 6


def test_text_that_the_locale_lacks_is_escaped(cloud, commands, monkeypatch):
    cloud.add_host(gpus=1)
    cloud.admin.call("POST", "/api/v1/hosts/a/quarantine", {"reason": "Lüfter"})
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"L\xfcfter" in commands.output("host", "list")


def test_events_are_followed_and_each_is_shown_once(cloud, commands):
    cloud.add_profile("first", GROUP)
    follower = commands.start("events", "--follow", "--action", "profile", "--format", "json")
    for name in ("first", "second", "third"):
        if name != "first":
            cloud.add_profile(name, GROUP)
        follower.wait_for_line(name)
    shown = [json.loads(line)["subject"] for line in follower.output.splitlines()]
    assert shown == ["first", "second", "third"]


def test_every_client_command_has_an_example():
    top = typer.main.get_command(app).commands
    for name in CLIENTS:
        for command in getattr(top[name], "commands", {name: top[name]}).values():
            assert f"accelyard {name}" in command.help.partition("Example: ")[2], command.name


def test_the_list_of_hosts_says_which_is_silent(cloud, commands, clock):
    cloud.add_host("a", gpus=1)
    clock.advance(minutes=11)
    cloud.add_host("b", gpus=1)

    rows = csv.DictReader(commands.output("host", "list", "--format", "csv").splitlines())
    assert {row["name"]: bool(row["silent_since"]) for row in rows} == {"a": True, "b": False}
