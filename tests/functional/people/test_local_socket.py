"""An agent vouches for its host's Unix users, for that host's cards only."""

import os
import pwd
import socket
from contextlib import ExitStack, closing

import pytest

from accelyard.agent.link import HttpLink
from accelyard.agent.sharing import local_socket, user_limits
from accelyard.api.routes import ROUTES
from accelyard.model.people.local_calls import HEADER, LOCAL_CALLS, UnixUser
from tests.support.cloud import CLAIMS
from tests.support.people import (
    browser_of,
    call_socket,
    connect,
    list_user,
    serve_socket,
    socket_file,
    unix_user,
)
from tests.support.reservations import RESERVATIONS, made, refusal, reserve
from tests.support.waiting import wait_for

ME = pwd.getpwuid(os.getuid()).pw_name
WHOAMI = "/api/v1/whoami"


@pytest.fixture
def lab(make_cloud, tmp_path):
    """Everyone passes every rule of claims, and of hosts, so only the socket's own limits hold."""
    rules = ("claim:create", "claim:update", "claim:delete", "host:get_all", "host:drain")
    (tmp_path / "policy.yaml").write_text("\n".join(f'accelyard:{rule}: "@"' for rule in rules))
    cloud = make_cloud()
    cloud.add_host("a", gpus=3), cloud.add_host("b", gpus=3)
    cloud.add_profile("PGPU", {"resources:PGPU": "1"})
    cloud.settle()
    return cloud


def test_a_unix_user_claims_through_the_socket_as_who_the_kernel_says(lab):
    told = []
    with serve_socket(lab.hosts["b"], [lambda *args: told.append(args)]) as path:
        status, answer = call_socket(path, "GET", WHOAMI)
        assert status == 403
        assert f"accelyard user add {ME} --project" in answer["error"]["message"]

        list_user(lab, ME, role="admin")
        list_user(lab, "student01", "beta")
        own_headers = {HEADER: UnixUser(name="student01").as_header(), **lab.admin.headers}
        assert call_socket(path, "GET", WHOAMI, headers=own_headers)[1] == {
            "name": ME,
            "project_id": "alpha",
            "roles": ["member", "reader"],
            "host": "b",
        }
        status, claim = call_socket(path, "POST", CLAIMS, {"profile": "PGPU"})
        assert (status, claim["host"], claim["user_id"]) == (201, "b", ME)
        ((peer, uuid),) = told
        assert (peer.pid, peer.uid, uuid) == (os.getpid(), os.getuid(), claim["uuid"])

        for target in ("/api/v1/hosts", f"{CLAIMS}/../hosts", f"{CLAIMS}/%2e%2e%2fhosts", "/"):
            assert call_socket(path, "GET", target)[0] in (403, 404), target
        assert call_socket(path, "POST", CLAIMS, {"profile": "x" * 20_000})[0] == 413
        with connect(path) as raw:
            raw.sendall(b"\xff\x00 nonsense\r\n\r\n")
            assert raw.recv(12) == b"HTTP/1.1 400"

        lab.close()
        assert call_socket(path, "GET", WHOAMI)[0] == 503


def test_a_hosts_word_counts_for_its_own_cards_and_never_for_an_admin(lab):
    a, b = lab.hosts["a"], lab.hosts["b"]
    list_user(lab, "student01")
    list_user(lab, "lead01", role="manager")
    on_a, on_b = (unix_user(lab, host, "student01") for host in (a, b))
    there = lab.claim(by=on_b).json()["uuid"]
    here = lab.claim(by=on_a).json()["uuid"]

    for user in (on_a, unix_user(lab, a, "lead01")):
        assert [claim["uuid"] for claim in user.get(f"{CLAIMS}?all=true")["claims"]] == [here]
        assert lab.claim(by=user, host="b").status_code == 403
        assert lab.claim(by=user, project_id="beta").status_code == 403
        for name in (there, there[:8]):
            assert user.call("DELETE", f"{CLAIMS}/{name}").status_code == 404
    for route in ROUTES:
        if route.access != "public" and (route.method, route.path) not in LOCAL_CALLS:
            assert on_a.call(route.method, route.path).status_code == 403, route.path
    assert on_a.call("GET", f"{CLAIMS}?selector=a=b").status_code == 403
    assert unix_user(lab, a, "admin", "alpha").call("GET", WHOAMI).status_code == 403

    # The list comes before any group, and a group counts only if it is a project for people.
    list_user(lab, "student02", "beta")
    assert unix_user(lab, a, "student01", "beta").get(WHOAMI)["project_id"] == "alpha"
    assert unix_user(lab, a, "guest", "admin", "beta").get(WHOAMI)["project_id"] == "beta"
    # A user's own token cannot vouch.
    lab.admin.headers[HEADER] = UnixUser(name="student01").as_header()
    assert lab.admin.call("GET", WHOAMI).status_code == 401


def test_a_user_who_holds_connections_open_is_refused_more_until_they_close():
    def forward(call, user):
        return local_socket.Answer(200, b"{}")

    with socket_file() as path, local_socket.serving(path, forward):
        with local_socket.serving(path, None):  # A second agent leaves the socket alone.
            assert call_socket(path, "GET", WHOAMI)[0] == 200
        with ExitStack() as held:
            for _ in range(user_limits.MAX_CONNECTIONS + 1):
                held.enter_context(connect(path))
            assert wait_for(lambda: call_socket(path, "GET", WHOAMI)[0] == 429)
        assert wait_for(lambda: call_socket(path, "GET", WHOAMI)[0] == 200)


def test_users_who_call_too_much_leave_room_for_another():
    limits = user_limits.UserLimits()
    for greedy in range(20):
        while not limits.enter(greedy):
            pass
    while not (why := limits.enter("hasty")):
        limits.leave("hasty")

    assert "times a second" in why
    assert limits.enter("modest") is None


def test_a_server_with_an_agent_vouches_for_its_own_machines_users(commands, tmp_path, monkeypatch):
    config = tmp_path / "server.conf"
    config.write_text("[DEFAULT]\nhost = own\n[agent]\nenabled_drivers = fake_driver")
    state = ("--state-dir", tmp_path / "state")
    with socket_file() as path:
        monkeypatch.setenv("ACCELYARD_SOCKET", str(path))
        commands.start("serve", "--with-agent", "--port", "0", "--config-file", config, *state)
        wait_for(lambda: path.exists() and call_socket(path, "GET", WHOAMI)[0] == 403, 120)

        assert "is in no project" in call_socket(path, "GET", WHOAMI)[1]["error"]["message"]
        assert path.stat().st_mode & 0o777 == 0o666


def test_the_agent_hangs_up_on_the_server_when_a_client_that_waits_has_gone(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server, socket_file() as path:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        link = HttpLink("a", tmp_path, server_url=lambda: url, enrolment_token=str)
        with closing(link), local_socket.serving(path, link.forward):
            with connect(path) as client:
                client.sendall(f"POST {CLAIMS}/abcdef/wait HTTP/1.0\r\n\r\n".encode())
                upstream, _ = server.accept()
            upstream.settimeout(60)
            with upstream, upstream.makefile("rb") as until_closed:
                assert until_closed.read().startswith(b"POST /api/v1/claims/abcdef/wait")


def test_a_unix_user_reserves_on_their_own_host_and_others_see_those_cards_as_reserved(lab):
    list_user(lab, "student01"), list_user(lab, "student02", "beta")
    on_a, on_b = (unix_user(lab, lab.hosts[name], "student01") for name in "ab")
    other = unix_user(lab, lab.hosts["a"], "student02")

    assert "reserve only on b" in refusal(reserve(on_b, host="a"), 403)
    assert "only 3 such cards" in refusal(reserve(on_b, 4))
    reservation = made(reserve(on_b, 2, start="now"))
    assert reservation["hosts"] == ["b"]
    lab.settle()

    def free(user):
        rows = user.get("/api/v1/free_cards")["free_cards"]
        return [(row["host"], row["free"], row["reserved"]) for row in rows]

    assert free(other) == [("a", 3, 0), ("b", 1, 2)] and free(on_a)[1] == ("b", 3, 0)
    assert [len(user.get(RESERVATIONS)["reservations"]) for user in (on_a, other)] == [1, 0]
    path = f"{RESERVATIONS}/{reservation['uuid']}"
    assert "not for a alone" in refusal(on_a.call("DELETE", path), 403)
    assert made(on_b.call("DELETE", path))["state"] == "deleted"

    made(lab.claim(by=on_a)), made(lab.claim(by=on_b))
    home = browser_of(lab, on_a).read("home")
    assert [row[2] for row in home.rows("Your claims")] == ["a"]
