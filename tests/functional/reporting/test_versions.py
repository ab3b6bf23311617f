"""Which release each replica and agent runs, as each front end shows it."""

import json

from msgspec.structs import replace

from accelyard.model.protocol import Report
from accelyard.model.upgrades.versions import own_version
from accelyard.store.admin import replicas, revisions
from tests.support.metrics import scrape
from tests.support.pages import Visitor


def test_an_operator_sees_how_far_an_upgrade_has_come(make_cloud, commands, monkeypatch):
    cloud = make_cloud(alone=True)
    token, db = cloud.admin.headers["X-Auth-Token"], cloud.service.db
    monkeypatch.setenv("ACCELYARD_URL", cloud.url)
    monkeypatch.setenv("ACCELYARD_TOKEN", token)
    cloud.add_host("a", gpus=1)
    older = cloud.add_host("b", gpus=1)
    inventory = replace(older.discovery.run(), agent_version="0.0.9")
    older.link.send(Report(inventory.digest(), inventory))
    (ours,) = db.read(replicas.running)
    newer = replace(ours, uuid="newer", host_name="~ctl", pid=7, version="9.0", revision="9999")
    db.write(replicas.note_running, newer)

    listed = json.loads(commands.output("versions", "--format", "json"))
    assert [(row["program"], row["name"], row["version"], row["schema"]) for row in listed] == [
        ("server", ours.name, own_version(), revisions.newest()),
        ("server", "~ctl/7", "9.0", "9999"),
        ("agent", "a", own_version(), None),
        ("agent", "b", "0.0.9", None),
    ]
    first = cloud.admin.get("/api/v1/versions?limit=3")
    rest = cloud.admin.get(first["next"].removeprefix(cloud.url))
    assert (first["versions"] + rest["versions"], rest["next"]) == (listed, None)
    assert first["schemas"]["current"] == revisions.newest()
    assert cloud.user("manager").call("GET", "/api/v1/versions").status_code == 403

    metrics = scrape(cloud)
    assert metrics["accelyard_programs", "agent", "0.0.9"] == 1
    assert metrics["accelyard_programs", "server", "9.0"] == 1

    page = Visitor(cloud.url, token=token).read("versions")
    assert page.rows("Servers")[1][:3] == ["~ctl/7", "9.0", "9999"]
    assert page.rows("Agents")[0][:2] == ["b", "0.0.9"]

    run = cloud.admin.get("/api/v1/doctor")
    problems = {finding["subject"]: finding["problem"] for finding in run["findings"]}
    assert run["clean"] and "9.0 with schema 9999 on 1 worker (~ctl)" in problems["servers"]
    assert "0.0.9 on 1 host (b)" in problems["agents"]
