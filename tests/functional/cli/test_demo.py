"""What `serve --demo` makes up, and where it must make up nothing."""

import json
import re
from collections import defaultdict
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
import requests

from accelyard.cli.local_database import operator
from accelyard.conductor.inventory import enrolment
from accelyard.demo import loans, scenario
from tests.support.commands import Commands
from tests.support.openapi import mismatches
from tests.support.waiting import wait_for

CLAIMED = "demo-train-3:0000:1a:00.0"


class Demo:
    def __init__(self, commands, folder, *options, pace=0):
        options = ("--demo-pace", pace, "--port", 0, "--state-dir", folder, *options)
        self.server = commands.start("serve", "--demo", *options)
        self._url = self.server.wait_for_line(r"ready at (\S+)\n", seconds=180)[1]
        token = (folder / "admin-token").read_text().strip()
        self.environment = {"ACCELYARD_URL": self._url, "ACCELYARD_TOKEN": token}
        self._headers = {"X-Auth-Token": token, "X-Service-Token": token}

    def call(self, method, path, **query):
        url = self._url + path
        response = requests.request(method, url, params=query, headers=self._headers, timeout=60)
        assert response.ok, response.text
        return response.content and response.json()

    def get(self, path, **query):
        return self.call("GET", f"/api/v1/{path}", **query)

    def every(self, name, **query):
        items, url = [], f"{self._url}/api/v1/{name}"
        while url:
            page = requests.get(url, query, headers=self._headers, timeout=60).json()
            items += page[name]
            url, query = page["next"], {}
        return items


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with closing(Commands(folder)) as commands:
        yield Demo(commands, folder / "state")


def busy(card):
    return card["telemetry"].get("utilization_percent")


def moments(items, key):
    return [datetime.fromisoformat(item[key]) for item in items]


def test_readings_agree_with_who_holds_what(demo):
    cards = [
        card for card in demo.every("devices") if card["vendor"] in ("10de", "nvidia", "hygon")
    ]
    whole_to_a_vm = [c for c in cards if c["slots"] == 1 and kinds(c) == {"arq"}]
    held = [card for card in cards if card["holders"] and card not in whole_to_a_vm]

    assert {busy(card) for card in whole_to_a_vm} == {None}
    assert {busy(card) for card in cards if not card["holders"]} == {0}
    assert sum(busy(card) < 5 for card in held) == 4
    assert set().union(*map(kinds, held)) == {"arq", "claim", "loan", "pod"}
    assert {card["source"] for card in held if card["platform"] == "kubernetes"} == {"hami", "dra"}
    shared = next(card for card in held if len(card["holders"]) == 3 and kinds(card) == {"pod"})
    assert sum(map(busy, shared["holders"])) == pytest.approx(busy(shared), abs=3)
    (pool,) = demo.every("pools")
    assert sum(busy(card) > 0 for card in pool["cards"]) == pool["allocated"] == 3


def kinds(card):
    return {holder["kind"] for holder in card["holders"]}


def test_its_only_troubles_are_the_intended_ones(demo):
    def up_to_date():
        cards = demo.every("devices")
        return all(card["state"] != "stale" for card in cards) and cards

    # A cluster is stale for a moment if the machine stalls for as long as a lease.
    ailing = [c for c in wait_for(up_to_date, 120) if c["state"] not in ("available", "allocated")]
    findings = [f for f in demo.get("doctor", last="true")["findings"] if "stale" not in f["kind"]]

    assert sorted(card["state"] for card in ailing) == [
        *["draining"] * 4,
        "quarantined",
        "unhealthy",
        "unhealthy",
    ]
    assert all(card["reason"] for card in ailing)
    assert {f["kind"]: f["fixable"] for f in findings} == {
        "device_error": False,
        "overdue_claim": False,
        "never_bound": True,
        "version_drift": False,
    }
    assert [cluster["problems"] for cluster in demo.every("clusters")] == [[], []]


def test_a_card_of_either_platform_has_a_month_of_readings(demo):
    shared = next(card for card in demo.every("devices") if card["host"] == "demo-serve-1")
    for card in (demo.get(f"devices/{CLAIMED}"), shared):
        month = demo.get(f"devices/{card['uuid']}/telemetry", since="30d")
        times = moments(month["points"], "at")
        assert times[-1] - times[0] > timedelta(days=29)
        assert len({point["utilization_percent"] for point in month["points"]}) > 10
    assert len(month["containers"]) > 10


def test_the_past_is_in_order_and_never_gave_out_more_than_a_card(demo):
    changes = defaultdict(list)
    for hold in demo.every("holds", all="true", limit=1000):
        if hold["kind"] == "pod" and hold["host"] in loans.HOSTS:
            continue  # It is inside the hold of a loan.
        card = changes[hold["device_uuid"], hold["local_id"]]
        card += [(hold["since"], hold["fraction"]), (hold["until"] or "never", -hold["fraction"])]
    for (_, name), steps in changes.items():
        held = 0
        for _, change in sorted(steps):
            held += change
            assert held <= (4 if name == "nvidia.com/gpu" else 1) + 1e-6, name

    times = moments(demo.every("events", limit=1000), "at")
    assert all(newer >= older for newer, older in pairwise(times))
    assert times[0] - times[-1] > timedelta(days=30)
    usage = demo.get("usage", until="14d")["usage"]
    assert all(any(row[f"{kind}_hours"] for row in usage) for kind in ("vm", "claim", "pod"))
    lent = [row for row in demo.get("usage")["usage"] if row["lent_idle_hours"]]
    assert [row["busy_hours"] for row in lent] == [None]


def test_an_h100_is_cut_in_two_for_two_claims_and_is_whole_again_afterwards(
    demo, commands, monkeypatch
):
    for name, value in demo.environment.items():
        monkeypatch.setenv(name, value)
    card, half = "demo-train-1:0000:1a:00.0", ("--model", "h100 3g.40gb", "--format", "json")
    commands.output("device", "reshape", card, "--mig", "3g.40gb,3g.40gb")

    claims = [json.loads(commands.output("claim", "create", *half)) for _ in range(2)]
    assert len({claim["cards"][0]["runtime_ids"][0] for claim in claims}) == 2
    assert commands.run("claim", "create", *half).returncode == 5
    shown = demo.get(f"devices/{card}")
    assert {part["holder"] for part in shown["partitions"]} == {claim["uuid"] for claim in claims}
    assert "has a holder" in commands.run("device", "reshape", card, "--whole").stderr

    for claim in claims:
        demo.call("DELETE", f"/api/v1/claims/{claim['uuid']}")
    commands.output("device", "reshape", card, "--whole")
    shown = demo.get(f"devices/{card}")
    assert (shown["state"], shown["slots"], shown["partitions"]) == ("available", 1, [])
    assert [hold["fraction"] for hold in shown["holds"][:2]] == [0.5, 0.5]


def test_linked_gives_linked_cards_or_says_why_not(demo, commands, monkeypatch):
    for name, value in demo.environment.items():
        monkeypatch.setenv(name, value)
    linked = ("claim", "create", "--linked", "--count")

    claim = json.loads(commands.output(*linked, "4", "--near-nic", "--format", "json"))
    demo.call("DELETE", f"/api/v1/claims/{claim['uuid']}")

    (whole,) = demo.get(f"hosts/{claim['host']}")["topology"]["linked_sets"]
    assert len({card["address"] for card in claim["cards"]} & {*whole["cards"]}) == 4
    assert claim["env"]["NCCL_IB_HCA"] == "=mlx5_0,mlx5_1"
    for count, model, reason in (
        ("2", "l40s", "No such cards are known to be linked"),
        ("4", "a100", "in the linked set with most room"),
    ):
        refused = commands.run(*linked, count, "--model", model)
        assert (refused.returncode, reason in refused.stderr) == (5, True), refused.stderr


def test_the_sick_card_has_its_events(demo):
    events = demo.every("events", subject=f"{scenario.SICK.host}:{scenario.SICK.address}")
    at = {event["action"]: event["at"] for event in events}
    (fault,) = demo.every("faults")
    assert at["device.add"] < at["device.fault"] == fault["first_at"]
    assert datetime.fromisoformat(fault["first_at"]) < datetime.now(UTC) - timedelta(hours=13)


def test_every_answer_has_only_the_fields_that_the_openapi_document_lists(demo):
    document = demo.get("openapi.json")
    # A device of each kind on each host, so that every platform and kind of holder is among them.
    devices = {(card["host"], card["type"]): card["uuid"] for card in demo.every("devices")}
    real = {
        "device": list(devices.values()),
        "host": [host["name"] for host in demo.every("hosts")],
        "name": [profile["name"] for profile in demo.every("profiles")],
        "claim": [claim["uuid"] for claim in demo.every("claims")],
        "reservation": [reservation["uuid"] for reservation in demo.every("reservations")],
        "loan": [loan["uuid"] for loan in demo.every("loans")],
        "user": [user["name"] for user in demo.every("users")],
    }
    routes = {path for path, methods in document["paths"].items() if "get" in methods}
    # The demo has no device work, and the routes of agents take no token.
    routes = {path for path in routes if not path.startswith(("/api/v1/work/", "/api/v1/agent/"))}

    for route in sorted(routes):
        part = re.search(r"{(\w+)}", route)
        paths = [route.replace(part[0], value) for value in real[part[1]]] if part else [route]
        if route.endswith("/layout"):  # Not every card can be reshaped.
            paths = [route.format(device=card["device"]) for card in demo.every("layouts")]
        assert paths, route
        for path in paths:
            parameters = document["paths"][route]["get"].get("parameters", ())
            query = {"limit": 1000} if any(p["name"] == "limit" for p in parameters) else {}
            assert mismatches(document, route, demo.call("GET", path, **query)) == [], path


def test_a_restart_adds_nothing_and_brings_back_nothing(commands, tmp_path, database_url):
    (config := tmp_path / "c.conf").write_text(f"[database]\nconnection = {database_url}")
    demo = Demo(commands, tmp_path, "--config-file", config)
    passed_through = "devices/demo-train-2:0000:1a:00.0"
    instance = demo.get(passed_through)["holders"][0]["instance_uuid"]
    demo.call("DELETE", "/v2/accelerator_requests", instance=instance)
    demo.call("DELETE", f"/api/v1/claims/{demo.get(f'devices/{CLAIMED}')['holders'][0]['uuid']}")
    before = demo.every("holds", all="true", limit=1000)

    demo.server.kill()
    demo = Demo(commands, tmp_path, "--config-file", config)

    assert demo.every("holds", all="true", limit=1000) == before
    assert len(demo.every("events", action="demo.seed")) == 1
    for path in (passed_through, f"devices/{CLAIMED}"):
        wait_for(lambda path=path: busy(demo.get(path)) == 0, 120)
        assert demo.get(path)["state"] == "available"


@pytest.mark.parametrize("real", ["host", "profile", "state folder"])
def test_the_demo_refuses_a_real_database(make_cloud, commands, real):
    cloud = make_cloud(alone=True)
    if real == "host":
        cloud.add_host("host0001", gpus=1)  # Named as the demo's are, and with no credential.
        cloud.service.db.write(enrolment.reset, operator(), "host0001")
    elif real == "profile":
        cloud.add_profile("mine", {"resources:PGPU": "1"})
    before = cloud.devices()
    folder = cloud.folder if real == "state folder" else cloud.folder / "new"
    where = ("--config-file", cloud.config_file, "--state-dir", folder, "--port", 0)

    server = commands.start("serve", "--demo", *where)

    assert "Leave out --demo" in server.wait_for_line("real server's.*|ready at")[0]
    assert cloud.devices() == before


def test_nothing_is_made_up_beside_real_peers(make_cloud, commands):
    cloud = make_cloud()
    (folder := cloud.folder / "new").mkdir()
    (folder / "admin-token").write_text((cloud.folder / "admin-token").read_text())
    (folder / "simulation").mkdir()

    demo = Demo(commands, folder, "--config-file", cloud.config_file)

    assert "adds no holders, clusters or history" in demo.server.output
    assert demo.get(f"devices/{CLAIMED}")["state"] == "available"
    assert demo.every("holds", all="true") == demo.every("clusters") == []
    assert demo.every("events", until="1d") == []
