import socket
from contextlib import closing

import pytest
import requests

from accelyard.api.routes import ROUTES as API
from accelyard.dashboard import rules
from accelyard.dashboard.routes import PUBLIC, ROUTES
from accelyard.store import tables
from accelyard.store.database import utcnow
from tests.support.cloud import Cloud
from tests.support.pages import Visitor


def paths(method):
    guarded = [route for route in ROUTES if route.access != PUBLIC and method in route.methods]
    return [(route.path.replace("{", "").replace("}", ""), route.access) for route in guarded]


def test_only_signing_in_and_out_and_static_files_are_public_and_every_rule_is_the_apis(cloud):
    public = {route.path for route in ROUTES if route.access == PUBLIC}
    assert public == {"sign-in", "enter", "sign-out", "static/{name:path}"}
    assert {v for k, v in vars(rules).items() if k.isupper()} <= {route.access for route in API}

    anonymous, roleless = Visitor(cloud.url), Visitor(cloud.url, token=cloud.token())
    for path, rule in paths("GET"):
        assert "/ui/sign-in" in anonymous.open(path).url
        assert (page := roleless.open(path)).status == 403 and rule in page.text
    for path, rule in paths("POST"):
        assert "/ui/sign-in" in anonymous.send("sign-in", to=path).url
        assert (page := roleless.send("", to=path)).status == 403 and rule in page.text


def test_a_manager_may_look_and_not_act(cloud):
    manager = Visitor(cloud.url, token=cloud.token("manager"))
    statuses = {path: manager.send("", to=path).status for path, _ in paths("POST")}
    # A manager may end the project's own claims and reservations, and these do not exist.
    allowed = {"workloads/uuid/release": 404, "reservations/uuid/delete": 404}
    assert {path: status for path, status in statuses.items() if status != 403} == allowed
    assert [manager.open(path).status for path in ("map", "events", "doctor")] == [200, 200, 403]


def test_a_button_that_is_pressed_too_late_leads_back_to_its_page(cloud):
    assert Visitor(cloud.url).send("sign-in", to="doctor/check").url.endswith("next=doctor")


@pytest.mark.parametrize("wanted", ["devices?state=free&q=a+b", "//example.invalid/"])
def test_signing_in_leads_to_the_page_that_was_wanted_and_never_to_another_site(cloud, wanted):
    visitor = Visitor(cloud.url)
    form = visitor.open("sign-in", next=wanted) if "//" in wanted else visitor.open(wanted)
    fields = form.hidden() | {"token": f" {cloud.token('admin')}\r\n"}
    answer = visitor.http.post(form.url, fields, allow_redirects=False)

    assert answer.headers["location"] == f"./{wanted}"
    assert {"httponly", "samesite=lax"} <= set(answer.headers["set-cookie"].lower().split("; "))


def test_a_wrong_token_is_refused_with_the_cause(cloud):
    for token in ("nonsense", "é", cloud.join_token):
        page = Visitor(cloud.url).send("sign-in", token=token)
        assert page.status == 403 and "token is not valid" in page.text
    assert "Give a token" in Visitor(cloud.url).send("sign-in").text


def test_a_session_holds_on_every_replica_until_it_is_ended_on_any(cloud, database_url, tmp_path):
    visitor = Visitor(cloud.url, token=(token := cloud.token("admin")))
    (cookie,) = visitor.http.cookies.values()
    stored = str(cloud.sql("SELECT * FROM accelyard_sessions"))
    assert token not in stored and cookie not in stored

    (folder := tmp_path / "second").mkdir()
    with closing(Cloud(folder, database_url, None, None, "")) as second:
        visitor.read(f"{second.url}/ui/hosts")
        visitor.send(f"{second.url}/ui/", to=f"{second.url}/ui/sign-out")
    answer = requests.get(f"{cloud.url}/ui/", cookies={"accelyard": cookie})
    assert "/ui/sign-in" in answer.url


def test_a_session_ends_with_its_token(cloud, admin):
    admin.read()
    cloud.service.db.write(lambda c: c.execute(tables.tokens.update(), {"revoked_at": utcnow()}))
    assert "/ui/sign-in" in admin.open().url


def test_a_session_ends_after_a_day(admin, clock):
    clock.skip(hours=23)
    admin.read()
    clock.skip(hours=2)
    assert "/ui/sign-in" in admin.open().url


def test_a_link_signs_in_once_and_is_no_cookie(cloud):
    link = cloud.service.dashboard.link(cloud.token("admin"), "admin")
    answer = requests.get(f"{cloud.url}/ui/", cookies={"accelyard": link.partition("=")[2]})
    assert "/ui/sign-in" in answer.url

    first = Visitor(cloud.url)
    assert first.read(link).url == first.read(link).url == first.root
    assert "has been used" in Visitor(cloud.url).open(link).text


def test_a_form_from_elsewhere_changes_nothing(cloud, host, admin):
    path, other = "hosts/a/quarantine", Visitor(cloud.url, token=cloud.token("admin"))
    refused = [
        admin.send(path, reason="x", key=""),
        admin.send(path, reason="x", key="é"),
        admin.send(path, reason="x", key=other.open().hidden()["key"]),
        admin.send(path, reason="x", headers={"Sec-Fetch-Site": "same-site"}),
        Visitor(cloud.url).send("sign-in", token=cloud.token("admin"), key=""),
    ]
    assert [(page.status, "another site" in page.text) for page in refused] == [(403, True)] * 5
    admin.read(path, reason="x")
    assert cloud.device(host)["state"] == "available"


def test_pages_allow_nothing_from_elsewhere_and_are_not_kept(admin):
    for page in (admin.read(), admin.open("nowhere")):
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert page.headers["cache-control"] == "no-store"


def test_behind_a_proxy_with_tls_the_cookie_is_secure(cloud):
    answer = requests.get(f"{cloud.url}/ui/sign-in", headers={"X-Forwarded-Proto": "https"})
    assert "secure" in answer.headers["set-cookie"].lower()


def test_the_dashboards_own_port_serves_nothing_else(commands, tmp_path):
    (file := tmp_path / "own.conf").write_text("[dashboard]\nport = 0")
    server = commands.start("serve", "--port", 0, "--config-file", file, "--state-dir", tmp_path)
    pages = server.wait_for_line(r"Dashboard: +(\S+)/ui/\n")[1]

    assert pages != server.url
    assert requests.get(f"{pages}/v2").url == f"{pages}/ui/sign-in"
    assert requests.get(f"{server.url}/ui").url == f"{server.url}/ui/sign-in"


def test_the_api_is_served_though_the_dashboards_port_is_taken(commands, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        (file := tmp_path / "own.conf").write_text(f"[dashboard]\nport = {taken.getsockname()[1]}")
        server = commands.start(
            "serve", "--port", 0, "--config-file", file, "--state-dir", tmp_path
        )
        assert requests.get(f"{server.url}/healthz").ok
    assert "set [dashboard] port" in server.output


def test_signing_out_asks_first_if_nothing_shows_where_the_form_came_from(cloud, admin):
    for headers in ({}, {"Origin": "http://elsewhere.invalid"}, {"Sec-Fetch-Site": "same-site"}):
        asked = admin.send("", to="sign-out", key="old", headers=headers)
        assert "You are still signed in" in asked.text and admin.read()
    admin.send("", to="sign-out", key="old", headers={"Origin": cloud.url})
    assert "/ui/sign-in" in admin.open().url
