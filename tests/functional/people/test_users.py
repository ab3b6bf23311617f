"""The list of users: who gets in, whose claims they may end, and what a removal ends."""

import json
import os
import pwd
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from accelyard.auth import local
from accelyard.conductor.inventory import enrolment
from accelyard.conductor.notify.outbox import tell
from accelyard.model.notices import Holders, NoticeKind
from tests.support.cloud import CLAIMS, User, all_at_once
from tests.support.commands import PROGRAM
from tests.support.pages import Visitor
from tests.support.people import browser_of, serve_socket, unix_user
from tests.support.receivers import SmtpServer

USERS, WHOAMI = "/api/v1/users", "/api/v1/whoami"
CLASS = [
    {"name": "student01", "project_id": "vision", "email": "student01@example.org"},
    {"name": "student02", "project_id": "Vision"},
    {"name": "student03", "project_id": "vision", "role": "manager"},
    {"name": "student04", "project_id": "speech", "role": "manager"},
]


@pytest.fixture
def make_lab(make_cloud, tmp_path):
    def make(config=""):
        rules = (f"accelyard:claim:{verb}: role:member" for verb in ("create", "update", "delete"))
        (tmp_path / "policy.yaml").write_text("\n".join(rules))
        cloud = make_cloud(config, alone=True)
        cloud.add_host("a", gpus=3)
        return cloud

    return make


def import_list(cloud, users, query=""):
    answer = cloud.admin.call("POST", f"/api/v1/user_import{query}", {"users": users})
    if answer.status_code != 200:
        return answer.json()["error"]["message"]
    return [user["outcome"] for user in answer.json()["users"]]


def logged_in(cloud, name, **more):
    return User(cloud, cloud.admin.call("POST", f"{USERS}/{name}/tokens", more).json()["token"])


def test_an_import_is_all_or_nothing_and_a_second_changes_nothing(make_lab):
    lab = make_lab()
    assert import_list(lab, CLASS, "?dry_run=true") == ["added"] * 4
    assert "no project for student05" in import_list(lab, [*CLASS, {"name": "student05"}])
    assert "admin's or a service's" in import_list(lab, [*CLASS, {**CLASS[0], "name": "admin"}])
    assert "makes no admin" in import_list(lab, [{**CLASS[0], "role": "admin"}])
    assert lab.admin.get(USERS)["users"] == []

    both = all_at_once(*[lambda: import_list(lab, CLASS)] * 2)
    assert sorted(both) == [["added"] * 4, ["unchanged"] * 4]
    assert len(lab.admin.get("/api/v1/events?action=user")["events"]) == 4

    lab.admin.call("PATCH", f"{USERS}/student03", {"role": "admin"})
    lab.admin.call("DELETE", f"{USERS}/student04")
    newer = [{"name": "student01", "full_name": "First"}, *CLASS[1:]]
    assert import_list(lab, newer) == ["changed", "unchanged", "unchanged", "stays_removed"]
    listed = lab.admin.get(USERS)["users"]
    assert [(user["project_id"], user["role"], user["email"]) for user in listed] == [
        ("vision", "member", "student01@example.org"),
        ("vision", "member", None),
        ("vision", "admin", None),
    ]


def test_only_the_owner_a_manager_or_an_admin_ends_a_claim_and_a_removal_ends_access(
    make_lab, clock
):
    with closing(SmtpServer()) as smtp:
        lab = make_lab(f"[notify]\nholder_url = {smtp.url}")
        import_list(lab, CLASS)
        owner, mate, manager, stranger = (logged_in(lab, user["name"]) for user in CLASS)
        on_host = unix_user(lab, lab.hosts["a"], "student01", "vision")
        claims = [
            lab.claim(by=by, duration="8h", key=key).json()["uuid"]
            for by, key in ((owner, "train"), (on_host, None))
        ]
        assert "a claim of student01" in lab.claim(by=mate, duration="8h", key="train").text
        lab.service.db.write(tell, NoticeKind.HELD_CARD_FAILED, "It failed.", to=Holders())
        lab.settle()
        assert [message.to for message in smtp.messages] == [["student01@example.org"]]
    first, second = (f"{CLAIMS}/{uuid}" for uuid in claims)

    def extended_by(user):
        return user.call("POST", f"{first}/extend", {"duration": "9h"}).status_code

    everyone = (mate, stranger, owner, on_host, manager, lab.admin)
    assert [*map(extended_by, everyone)] == [403, 404, 200, 200, 200, 200]
    assert "belongs to student01" in mate.call("DELETE", first).text
    assert "Release" not in browser_of(lab, mate).read(f"workloads/{claims[0]}").text
    assert [user["name"] for user in stranger.get(USERS)["users"]] == ["student04"]
    assert stranger.call("GET", f"{USERS}/student01").status_code == 404
    assert manager.call("POST", f"{USERS}/student01/tokens", {}).status_code == 403
    held = [
        card["holders"] for card in manager.get("/api/v1/devices")["devices"] if card["holders"]
    ]
    assert [holders[0]["owner"] for holders in held] == ["student01"] * 2
    assert "student01" not in json.dumps(stranger.get("/api/v1/devices"))
    assert len(browser_of(lab, mate).read("workloads", q="student01").rows("Workloads")) == 2
    (free,) = stranger.get("/api/v1/free_cards")["free_cards"]
    assert (free["host"], free["free"], free["held"]) == ("a", 1, 2)
    assert browser_of(lab, mate).read("free").rows("Free cards")[0][2:4] == ["1", "2"]

    clock.skip(hours=2)
    assert manager.call("DELETE", first).json()["state"] == "released"
    waiter = on_host.call("POST", CLAIMS, {"count": 3, "queue": True}).json()["uuid"]
    assert waiter in json.dumps(on_host.get(CLAIMS))
    older = lab.service.db.write(local.create, None, "student01", project_id="x", roles=["reader"])
    browsers = [browser_of(lab, user) for user in (owner, on_host)]
    assert lab.admin.call("DELETE", f"{USERS}/student01").json()["claims"] == 1
    ways_in = (owner, User(lab, older), on_host)
    assert [user.call("GET", WHOAMI).status_code for user in ways_in] == [401, 401, 403]
    assert all("sign-in" in browser.open("usage").url for browser in browsers)
    assert lab.admin.get(second)["state"] == "active"
    assert lab.admin.get(f"{CLAIMS}/{waiter}")["state"] == "released"
    assert lab.admin.call("DELETE", f"{USERS}/student01?release=true").json()["claims"] == 0
    (used,) = mate.get("/api/v1/usage?by=user")["usage"]
    assert (used["name"], round(used["hours"])) == ("student01", 4)
    assert stranger.get("/api/v1/usage?by=user")["usage"] == []

    assert lab.admin.call("POST", USERS, CLASS[0]).status_code == 201
    assert [user.call("GET", WHOAMI).status_code for user in ways_in] == [401, 401, 200]
    lab.admin.call("PATCH", f"{USERS}/student03", {"project_id": "speech", "role": "reader"})
    assert [manager.get(WHOAMI)[key] for key in ("project_id", "roles")] == ["speech", ["reader"]]
    logged_in(lab, "student03", replace=True)
    assert manager.call("GET", WHOAMI).status_code == 401


def test_a_session_on_a_hosts_word_is_worth_no_more_than_that_word(make_lab):
    lab = make_lab()
    a, b = lab.hosts["a"], lab.add_host("b", gpus=1)
    lab.admin.call("POST", USERS, {"name": "staff01", "project_id": "ops", "role": "admin"})
    there = lab.claim(by=unix_user(lab, b, "staff01")).json()["uuid"]
    browser = browser_of(lab, unix_user(lab, a, "staff01"))

    assert [browser.open(page).status for page in ("people", "hosts", "usage")] == [403, 403, 200]
    assert browser.open(f"workloads/{there}/release").status == 404
    assert "only on a" in browser.send("profiles/PGPU/claim", host="b").text
    assert "Claimed" in browser.send("profiles/PGPU/claim").text
    lab.service.db.write(enrolment.revoke, None, "a")
    assert "sign-in" in browser.open("usage").url

    # Someone who came in by a group can be removed too, and the group then no longer helps.
    assert lab.admin.call("POST", USERS, CLASS[0]).status_code == 201
    lab.admin.call("DELETE", f"{CLAIMS}/{there}")
    guest = unix_user(lab, b, "guest01", "vision")
    assert lab.claim(by=guest).status_code == 201
    assert lab.admin.call("DELETE", f"{USERS}/guest01").status_code == 200
    assert "has been removed" in guest.call("GET", WHOAMI).text

    browser = browser_of(lab, unix_user(lab, b, "student01"))
    lab.service.db.write(enrolment.reset, None, "b")
    b.report()
    assert "sign-in" in browser.open("usage").url


def test_an_admin_keeps_the_list_on_the_people_page(make_lab):
    lab = make_lab()
    admin = browser_of(lab, lab.admin)
    file = {"file": ("class.csv", "E-mail;Name\r\nstudent01@example.org;<b>É".encode("utf-16"))}

    assert "gives no project" in admin.send("import-people", files=file).text
    assert "1 added" in admin.send("import-people", files=file, project_id="a", dry_run="on").text
    assert "Nobody is on the list" in admin.read("people").text
    admin.send("import-people", files=file, project_id="vision")
    assert "Did you mean" in admin.send("new-user", name="student02", project_id="vison").text
    admin.send("new-user", name="student02", project_id="vision")
    admin.send("people/student02/change", project_id="vision", role="manager")
    assert [row[:4] for row in admin.read("people").rows("People")] == [
        ["student01 <b>É", "student01@example.org", "vision", "member"],
        ["student02", "none", "vision", "manager"],
    ]

    token = admin.send("people/student02/token").html.partition("<pre>")[2].partition("<")[0]
    manager = Visitor(lab.url, token=token)
    assert "/remove" not in manager.read("people").html
    assert manager.open("people/student01/remove").status == 403
    admin.send("people/student02/remove")
    assert "sign-in" in manager.open("people").url
    assert admin.read("people", state="removed").rows("People")[0][0] == "student02"


@pytest.mark.only_on("sqlite")
def test_the_commands_take_a_user_from_a_class_list_to_a_login(
    make_lab, commands, tmp_path, monkeypatch
):
    lab, me = make_lab(), pwd.getpwuid(os.getuid()).pw_name
    (file := tmp_path / "class.csv").write_text("Username\nstudent01\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def whoami():
        identity = json.loads(commands.output("whoami", "--format", "json"))
        return identity["name"], identity["host"]

    with monkeypatch.context() as admin:
        admin.setenv("ACCELYARD_URL", lab.url)
        admin.setenv("ACCELYARD_TOKEN", lab.admin.headers["X-Auth-Token"])
        assert "added" in commands.output("user", "import", file, "--project", "vision")
        commands.output("user", "add", me, "--project", "vision", "--role", "Manager")
        assert "manager" in commands.output("user", "list")
        token = commands.output("user", "token", "student01")

    with serve_socket(lab.hosts["a"]) as path:
        monkeypatch.setenv("ACCELYARD_SOCKET", str(path))
        assert whoami() == (me, "a")
        assert Visitor(lab.url).read(commands.output("dashboard").strip()).status == 200

        subprocess.run([PROGRAM, "login", lab.url], input=token, text=True, check=True, timeout=120)
        saved = Path(tmp_path / "config/accelyard/login.json")
        assert saved.stat().st_mode & 0o777 == 0o600
        assert whoami() == ("student01", None)
        commands.output("logout", "--revoke")
        assert whoami() == (me, "a")
    assert User(lab, token.strip()).call("GET", WHOAMI).status_code == 401
