"""Calls to another service, against servers that answer with the very bytes that a test gives."""

import gzip
import socket
import ssl
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler
from queue import SimpleQueue

import pytest
import trustme

from accelyard.config.files import Config
from accelyard.model.errors import Unavailable
from accelyard.openstack.peer import Peer, Refused
from tests.support.fake_keystone import FakeKeystone
from tests.support.loopback import LoopbackServer

OK = b"HTTP/1.1 200 OK\r\n"


def sized(body=b"[1]", start=OK):
    return b"%bContent-Length: %d\r\n\r\n%b" % (start, len(body), body)


class Scripted:
    """Gives its answers in turn, and then `sized()`. It hangs up after one that is in a tuple."""

    def __init__(self, tls=None):
        self.answers, self.calls, self.connections = [], [], 0
        self.hung_up = SimpleQueue()
        scripted = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def setup(self):
                scripted.connections += 1
                if tls:
                    self.request = tls.wrap_socket(self.request, server_side=True)
                super().setup()

            def handle(self):
                with closing(self.request), suppress(OSError):
                    super().handle()

            def do_PUT(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                scripted.calls.append((self.path, self.headers, body))
                answer = scripted.answers.pop(0) if scripted.answers else sized()
                self.close_connection = isinstance(answer, tuple)
                self.wfile.write(answer[0] if self.close_connection else answer)
                if self.close_connection:
                    self.request.shutdown(socket.SHUT_RDWR)
                    scripted.hung_up.put(None)

        self._server = LoopbackServer(Handler)
        self._server.handle_error = lambda *_: None  # Some handshakes are meant to fail.
        self.url = self._server.url.replace("http", "https" if tls else "http")
        self.close = self._server.close


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda tls=None: stack.enter_context(closing(Scripted(tls)))


@pytest.fixture
def peer_of(tmp_path):
    def peer_of(server, options="auth_type = none\n"):
        override = f"endpoint_override = {server.url}\n" if server else ""
        (file := tmp_path / "a.conf").write_text(f"[peer]\n{override}{options}")
        return Peer(Config([file]), "peer", "accelerator", "2.0")

    return peer_of


@pytest.mark.parametrize(
    ("answer", "connections"),
    [
        (sized(), 1),
        (sized(b"[1" + b" " * 300_000 + b"]"), 1),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\n[\r\n2\r\n1]\r\n0\r\n\r\n", 1),
        (sized(gzip.compress(b"[1]"), OK + b"Content-Encoding: gzip\r\n"), 1),
        (b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + sized(), 1),
        (sized(start=b"HTTP/1.1 307 Elsewhere\r\nLocation: URL/b\r\n"), 1),
        (sized(start=OK + b"Connection: close\r\n"), 2),
        (sized() + sized(b"[2]"), 2),
        ((sized(),), 2),
        ((b"HTTP/1.0 200 OK\r\n\r\n[1]",), 2),
    ],
    ids=range(10),
)
def test_an_answer_is_read_however_it_is_framed_and_never_taken_for_the_next(
    serve, peer_of, answer, connections
):
    peer, hangs_up = peer_of(server := serve()), isinstance(answer, tuple)
    server.answers.append(answer if hangs_up else answer.replace(b"URL", server.url.encode()))

    assert peer.call("PUT", "/a b\r\n?c=%2F", {"d": "é"}) == [1]
    if hangs_up:
        server.hung_up.get(timeout=60)
    assert peer.call("PUT", "/") == [1]

    path, headers, body = server.calls[0]
    assert (path, body) == ("/a%20b%0D%0A?c=%2F", b'{"d": "\\u00e9"}')
    assert headers["Host"] == server.url.removeprefix("http://")
    assert headers["OpenStack-API-Version"] == "accelerator 2.0"
    assert server.connections == connections


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"SSH-2.0\r\n",
        OK,
        OK + b"Content-Length: 9\r\n\r\n[1]",
        OK + b"Transfer-Encoding: chunked\r\n\r\n3\r\n[1]\r\n",
        sized(start=OK + b"Content-Encoding: gzip\r\n"),
        sized(b"<html>"),
    ],
    ids=range(7),
)
def test_a_broken_answer_counts_as_none_and_the_call_is_not_repeated(serve, peer_of, answer):
    peer = peer_of(server := serve())
    server.answers.append((answer,))
    with pytest.raises(Unavailable, match="Cannot reach the accelerator service"):
        peer.call("PUT", "/")
    assert len(server.calls) == 1


def test_a_service_that_says_nothing_is_given_up_on(serve, peer_of):
    peer = peer_of(server := serve(), "auth_type = none\ntimeout = 1\n")
    server.answers.append(b"")
    with pytest.raises(Unavailable, match="timed out"):
        peer.call("PUT", "/")


def test_tls_follows_the_sections_options(serve, peer_of, tmp_path):
    authority, asking = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(asking)
    authority.configure_trust(asking)
    asking.verify_mode = ssl.CERT_REQUIRED
    misnamed = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("another.example").configure_cert(misnamed)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("us").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "own")
    trusting, known = f"auth_type = none\ncafile = {ca}\n", f"certfile = {own}\nkeyfile = {own}\n"

    peer = peer_of(server := serve(asking), trusting + known)
    assert [peer.call("PUT", "/"), peer.call("PUT", "/"), server.connections] == [[1], [1], 1]
    assert peer_of(serve(misnamed), "auth_type = none\ninsecure = true\n").call("PUT", "/") == [1]
    for tls, options, why in [
        (asking, "auth_type = none\n" + known, "certificate verify failed"),
        (asking, trusting, "Cannot reach"),
        (misnamed, trusting, "mismatch"),
    ]:
        with pytest.raises(Unavailable, match=why):
            peer_of(server := serve(tls), options).call("PUT", "/")
        assert not server.calls


def test_a_revoked_token_is_replaced_once_and_its_catalog_with_it(serve, peer_of):
    old, new, refusal = serve(), serve(), sized(b"", b"HTTP/1.1 401 No\r\n")
    endpoint = ["internal", "One", old.url]
    with closing(FakeKeystone(endpoint)) as keystone:
        peer = peer_of(None, keystone.config.partition("\n")[2])
        assert peer.call("PUT", "/") == [1]

        endpoint[2], old.answers = new.url, [refusal]
        assert peer.call("PUT", "/") == [1]
        assert (len(old.calls), len(new.calls)) == (2, 1)

        new.answers = [refusal, refusal]
        with pytest.raises(Refused, match="answered 401"):
            peer.call("PUT", "/")
        assert [headers["X-Auth-Token"] for _, headers, _ in new.calls] == ["token"] * 3
