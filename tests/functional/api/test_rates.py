"""Each caller has a rate and a share of the threads. Nova has neither."""

import json
from http.server import BaseHTTPRequestHandler

import pytest

from accelyard.agent.link import HttpLink
from accelyard.client import transport
from accelyard.client.login import Login
from accelyard.model.errors import TooManyCalls, Unavailable
from tests.support.loopback import LoopbackServer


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
