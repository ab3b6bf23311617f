"""Each caller has a rate and a share of the threads. Nova has neither."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from accelyard.agent.link import HttpLink
from accelyard.auth import local
from accelyard.auth.attempts import MAX_FAILURES, Attempts, TooManyFailures
from accelyard.client import transport
from accelyard.client.login import Login
from accelyard.model.errors import TooManyCalls, Unauthenticated, Unavailable
from accelyard.store.tables import tokens
from accelyard.web import rates
from accelyard.web.rates import budgets
from accelyard.workers.memory import SharedMemory
from tests.support.cloud import ARQS, PROFILES, User, fault
from tests.support.loopback import LoopbackServer
from tests.support.metrics import scrape
from tests.support.pages import Visitor

WHOAMI = "/api/v1/whoami"
UUID = "0" * 32


@pytest.fixture
def still_time(monkeypatch):
    """Budgets are earned back only when the test says so, and refusals come at once."""
    time = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(budgets, "time", SimpleNamespace(monotonic=lambda: time.now))
    monkeypatch.setattr(rates, "REFUSAL_S", 0)
    return time


def member(cloud, name):
    token = cloud.service.db.write(local.create, None, name, project_id="alpha", roles=["member"])
    return User(cloud, token)


def first_refusal(call):
    return next(answer for _ in range(200) if (answer := call()).status_code == 429)


def test_a_loop_is_refused_everywhere_while_others_and_nova_go_on(make_cloud, still_time):
    cloud = make_cloud("[api]\ncalls_per_second = 10")
    host = cloud.add_host(gpus=1)
    looper, other = member(cloud, "user"), member(cloud, "bob")
    browser = Visitor(cloud.url, token=looper.headers["X-Auth-Token"])
    still_time.now += 100

    refusal = first_refusal(lambda: looper.call("GET", WHOAMI))
    assert refusal.json()["error"]["code"] == "too_many_calls"
    # Neither another API, nor a new token, nor a browser gets the user any more.
    cyborgs = member(cloud, "user").call("POST", ARQS, {"device_profile_name": "PGPU"})
    assert cyborgs.status_code == 429 and "'user' has called more" in fault(cyborgs)
    page = browser.open("devices")
    assert page.status == 429 and "Too many requests" in page.text
    assert all(int(each.headers["Retry-After"]) > 0 for each in (refusal, cyborgs, page))

    assert other.call("GET", WHOAMI).status_code == 200
    arq = cloud.boot(host)  # Nova acts for the same user.
    assert arq["state"] == "Bound"
    cloud.release(arq)
    assert looper.call("DELETE", "/api/v1/claims/abcdef").status_code == 404
    assert scrape(cloud)["accelyard_limited_calls_total", "refused"] == 3

    still_time.now += int(refusal.headers["Retry-After"])
    assert looper.call("GET", WHOAMI).status_code == 200

    # A refusal looks no token up, so it does not even notice that this one has gone.
    first_refusal(lambda: looper.call("GET", WHOAMI))
    cloud.service.db.write(lambda conn: conn.execute(tokens.delete().filter_by(name="user")))
    assert looper.call("GET", WHOAMI).status_code == 429
    still_time.now += 100
    assert looper.call("GET", WHOAMI).status_code == 401


def test_bad_tokens_are_only_answered_late_and_cost_their_address_nothing(make_cloud, still_time):
    cloud = make_cloud("[api]\ncalls_per_second = 1", alone=True)
    statuses = {User(cloud, f"bad{n}").call("GET", WHOAMI).status_code for n in range(15)}

    assert statuses == {401}
    assert member(cloud, "bob").call("GET", WHOAMI).status_code == 200
    assert scrape(cloud)["accelyard_limited_calls_total", "delayed"] >= 4


@pytest.mark.only_on("sqlite")
def test_a_members_slow_calls_leave_threads_for_nova(make_cloud, still_time, monkeypatch):
    monkeypatch.setattr(rates, "MAX_WAITING", 10)
    cloud = make_cloud(alone=True)
    looper = member(cloud, "user")
    looper.get(WHOAMI)
    locked, unlock = threading.Event(), threading.Event()

    def stall(_conn):
        locked.set()
        unlock.wait(120)

    with ThreadPoolExecutor(14) as pool:
        pool.submit(cloud.service.db.write, stall)
        locked.wait()
        try:
            calls = [pool.submit(looper.call, "DELETE", f"{ARQS}/{UUID}") for _ in range(13)]
            # Two have a thread each, and ten wait for those.
            assert next(as_completed(calls, 60)).result().status_code == 429
            # This one needs a thread of the same pool, and no lock.
            assert cloud.admin.call("POST", PROFILES, "nonsense").status_code == 400
        finally:
            unlock.set()
    assert sorted(call.result().status_code for call in calls) == [404] * 12 + [429]


def test_a_budget_is_not_lost_among_very_many_others(still_time):
    table = budgets.Budgets()
    table.spend("looper", budgets.BURST_S + 5)
    others = [("user", f"user{number}") for number in range(20_000)]
    for key in others:
        table.spend(key, 1)

    assert 5 <= table.overdrawn_s("looper") < 7
    assert sum(table.overdrawn_s(key) > 0 for key in others) <= 1


def test_wrong_passwords_count_together_in_all_workers():
    attempts = Attempts(memory := SharedMemory(2))
    for number in range(MAX_FAILURES):
        memory.worker = number % 2
        with attempts.counted("alice"):
            pass
        with pytest.raises(Unauthenticated), attempts.counted("alice"):
            raise Unauthenticated

    with pytest.raises(TooManyFailures), attempts.counted("alice"):
        pass
    with attempts.counted("bob"):
        pass


@pytest.fixture
def busy_server():
    """It refuses twice, as Accelyard or a proxy in front of it would, and then answers."""
    statuses = iter((429, 429, 200))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(next(statuses))
            self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(json.dumps({"error": {"message": "Too many."}}).encode())

        def log_message(self, *_):
            pass

    server = LoopbackServer(Handler)
    yield server
    server.close()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_client_waits_as_long_as_it_is_told_and_tries_again(busy_server, monkeypatch, host):
    monkeypatch.setattr(transport.time, "sleep", (pauses := []).append)
    client = transport.Transport(Login(busy_server.url.replace("127.0.0.1", host), lambda: "t"))

    with pytest.raises(Unavailable, match="Too many"):
        client.call("GET", "/whoami", timeout=5)
    assert client.call("GET", "/whoami")
    assert len(pauses) == 1 and 7 <= pauses[0] < 9


def test_the_agent_learns_how_long_to_wait(busy_server, tmp_path):
    link = HttpLink("a", tmp_path, server_url=lambda: busy_server.url, enrolment_token=str)
    with pytest.raises(TooManyCalls) as refusal:
        link.access()
    link.close()
    assert refusal.value.retry_after_s == 7
