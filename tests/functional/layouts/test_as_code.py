"""`export` and `apply`, by API, command and page, on simulated cards."""

import sqlalchemy as sa
import yaml

from accelyard.model.errors import Unavailable
from accelyard.simulation import cards, mig
from accelyard.simulation.machine import H100, T4
from tests.support.hardware import address
from tests.support.layouts import CARD, layout, refusal
from tests.support.pages import Visitor
from tests.support.partitions import ask, cut_host

FLEET = f"""\
version: 1

profiles:
  one-gpu:
    description: Any card
    groups:
      - resources:PGPU: 1

quotas:
  - default: true
    cards: 2
    longest: 3d
  - project: alpha
    cards: unlimited
  - project: alpha
    model: h100
    cards: 0.5

hosts:
  a:
    labels:
      cooled: 'no'
      rack: '010'
    cards:
      '{CARD}':
        mig: [3g.40gb, 3g.40gb]
      '{address(2)}':
        on_demand: true
"""
MIG_PARTED = """\
version: v1
mig-configs:
  none:
    - {devices: all, mig-enabled: false}
  mixed:
    - devices: all
      mig-enabled: true
      mig-devices: {"7g.80gb": 1}
    - devices: [2]
      device-filter: ["0x20B010DE", "0x233010DE"]
      mig-enabled: true
      mig-devices: {"3g.40gb": 2}
    - devices: all
      device-filter: 0x20B010DE
      mig-enabled: false
  first:
    - {devices: [0], mig-enabled: true, mig-devices: {7g.80gb: 1}}
"""


def send(cloud, text, *, dry_run=False, by=None, **more):
    path = f"/api/v1/apply?dry_run={str(dry_run).lower()}"
    return (by or cloud.admin).call("POST", path, {"text": text, **more})


def changes(response):
    assert response.status_code == 200, response.text
    return [(c["action"], c["name"], c["state"]) for c in response.json()["changes"]]


def exported(cloud, query=""):
    return cloud.admin.get(f"/api/v1/export{query}")["text"].partition("\n")[2]


def test_a_file_is_applied_once_is_exported_as_it_was_and_prunes_only_when_told(cloud):
    host = cut_host(cloud, [], [])
    empty = exported(cloud)
    assert len(changes(send(cloud, FLEET, dry_run=True))) == 7
    assert exported(cloud) == empty
    assert send(cloud, FLEET, by=cloud.user("member")).status_code == 403

    assert {state for _, _, state in changes(send(cloud, FLEET))} == {"done"}
    assert changes(send(cloud, FLEET)) == []
    host.work()
    assert [made.profile for made in mig.Gpu(host.machine, CARD).layout] == ["3g.40gb"] * 2
    assert yaml.safe_load(exported(cloud)) == yaml.safe_load(FLEET)
    assert changes(send(cloud, exported(cloud), prune=True)) == []

    # A profile that differs keeps its UUID, and what the entry leaves out.
    before = cloud.admin.get("/api/v1/profiles/one-gpu")
    two = "profiles: {one-gpu: {groups: [{Resources:pgpu: 2}]}}"
    assert changes(send(cloud, two)) == [("change", "one-gpu", "done")]
    after = cloud.admin.get("/api/v1/profiles/one-gpu")
    assert (after["uuid"], after["description"]) == (before["uuid"], "Any card")
    assert changes(send(cloud, two)) == []

    typo = "quotas: [{project: Alpha, cards: 1}]"
    assert "Did you mean 'alpha'?" in refusal(send(cloud, typo))[1]
    assert changes(send(cloud, typo.replace("}", ", new_project: yes}"), dry_run=True))

    less = """
quotas:
  - {default: true, cards: 2}
  - {project: alpha, model: H100, cards: 0.5}
hosts: {A: {labels: {cooled: no}}}
"""
    assert changes(send(cloud, less)) == []
    assert changes(send(cloud, less, prune=True)) == [
        ("change", "default", "done"),
        ("delete", "alpha", "done"),
        ("delete", "a", "done"),
        ("delete", f"a:{CARD}", "done"),
        ("delete", f"a:{address(2)}", "done"),
    ]
    left = yaml.safe_load(exported(cloud))
    assert list(left["profiles"]) == ["one-gpu"]
    assert [quota["cards"] for quota in left["quotas"]] == [2, 0.5]
    assert left["hosts"] == {"a": {"labels": {"cooled": "no"}}}
    assert "mig: [3g.40gb, 3g.40gb]" in exported(cloud, "?all_cards=true")


def test_a_layout_that_a_file_could_say_only_in_part_is_not_exported(cloud):
    host = cut_host(cloud, ["3g.40gb"], [])
    host.machine.enable_virtual_functions(CARD, H100, 1)
    host.report()

    assert layout(cloud, host)["current_name"] == "MIG 3g.40gb and 1 VF"
    listed = yaml.safe_load(exported(cloud, "?all_cards=true"))["hosts"]["a"]["cards"]
    assert listed == {address(2): {"whole": True}}


def test_every_mistake_is_named_and_nothing_is_changed(cloud):
    host = cut_host(cloud, [], [])
    empty = exported(cloud)
    wrong = FLEET.replace("3d", "soon").replace("3g.", "4g.").replace("on_demand", "on_demant")
    status, message = refusal(send(cloud, wrong + "  b: {}\n"))
    assert status == 400
    assert [line.partition(": ")[0] for line in message.splitlines()[1:]] == [
        "Line 10, quotas[0]",
        f"Line 25, hosts.a.cards.{CARD}",
        f"Line 28, hosts.a.cards.{address(2)}.on_demant",
        "Line 29, hosts.b",
    ]
    assert "at most 1 of 4g.40gb" in message

    assert ask(cloud, count=2).ok
    status, message = refusal(send(cloud, FLEET))
    assert (status, "Line 25" in message, "--when-idle" in message) == (409, True, True)
    assert exported(cloud) == empty
    assert changes(send(cloud, FLEET, when_idle=True))
    assert layout(cloud, host)["state"] == "waiting"
    again = send(cloud, FLEET).json()
    assert (again["changes"], "is waiting" in again["warnings"][0]) == ([], True)


def test_a_failure_halfway_says_what_was_done_and_a_second_run_does_the_rest(cloud):
    cut_host(cloud, [], [])
    labelled = []

    def lose_the_database(_conn, _cursor, statement, *_):
        # The first such write is the rehearsal's.
        if statement.startswith("UPDATE") and " labels=" in statement:
            labelled.append(statement)
            if len(labelled) == 2:
                raise Unavailable("The database cannot be reached.")

    sa.event.listen(sa.Engine, "before_cursor_execute", lose_the_database)
    try:
        response = send(cloud, FLEET)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", lose_the_database)
    states = [state for _, _, state in changes(response)]
    assert states == ["done"] * 4 + ["failed", "planned", "planned"]
    assert response.json()["failure"].startswith("Line 20, hosts.a: The database cannot")
    assert [name for _, name, _ in changes(send(cloud, FLEET))] == [
        "a",
        f"a:{CARD}",
        f"a:{address(2)}",
    ]


def test_mig_parted_counts_all_gpus_and_its_last_matching_rule_stands(cloud):
    host = cut_host(cloud, [], [])
    cut_host(cloud, [], name="b")
    cards.nvidia(host.machine, address(0), T4)
    host.report()
    cloud.admin.call("POST", "/api/v1/hosts/a/labels", {"set": {"rack": "r1"}})
    assert "'none', 'mixed', 'first'" in refusal(send(cloud, MIG_PARTED, hosts=["a"]))[1]
    assert "--host or --selector" in refusal(send(cloud, MIG_PARTED, config="mixed"))[1]
    assert "GPU 0 of a" in refusal(send(cloud, MIG_PARTED, config="first", hosts=["a"]))[1]

    answer = send(cloud, MIG_PARTED, config="mixed", selector="rack=r1").json()
    assert {change["name"]: change["after"] for change in answer["changes"]} == {
        f"a:{CARD}": "MIG 7g.80gb",
        f"a:{address(2)}": "MIG 3g.40gb,3g.40gb",
    }
    assert "GPU 0 of a" in answer["warnings"][0]
    wrapped = yaml.safe_dump({"kind": "ConfigMap", "data": {"config.yaml": MIG_PARTED}})
    assert changes(send(cloud, wrapped, config="mixed", hosts=["A"])) == []
    assert len(changes(send(cloud, MIG_PARTED, config="none", hosts=["a", "b"]))) == 3


def test_the_page_applies_only_the_difference_that_it_showed(cloud):
    cut_host(cloud, [], [])
    admin = Visitor(cloud.url, token=cloud.token("admin"))
    text = FLEET.replace("Any card", "<b>Any</b>") + "# A long file.\n" * 1000
    shown = admin.send("as-code", files={"file": ("fleet.yaml", text.encode("utf-8-sig"))})
    assert (len(shown.rows("The difference")), "<b>Any" in shown.html) == (7, False)
    digest = shown.html.partition('name="digest" value="')[2].partition('"')[0]
    stale = admin.send("as-code", yaml=text.replace("3d", "4d"), digest=digest)
    assert (stale.status, "one-gpu" in exported(cloud)) == (409, False)
    assert "The file is applied" in admin.send("as-code", yaml=text, digest=digest).text
    download = admin.read("fleet.yaml")
    assert "Nothing to change" in admin.send("as-code", yaml=download.html, prune="on").text


def test_the_commands(cloud, commands, monkeypatch, tmp_path):
    monkeypatch.setenv("ACCELYARD_URL", cloud.url)
    monkeypatch.setenv("ACCELYARD_TOKEN", cloud.admin.headers["X-Auth-Token"])
    cut_host(cloud, [], [])
    file = tmp_path / "fleet.yaml"
    file.write_bytes(FLEET.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "MIG 3g.40gb,3g.40gb" in commands.output("apply", "-f", str(file), "--no-wait")
    file.write_text(commands.output("export"))
    assert yaml.safe_load(file.read_text()) == yaml.safe_load(FLEET)
    assert "Nothing to change." in commands.run("apply", "-f", str(file), "--prune").stderr
    file.write_text("quota: []")
    done = commands.run("apply", "-f", str(file))
    assert (done.returncode, "Did you mean quotas?" in done.stderr) == (2, True)
