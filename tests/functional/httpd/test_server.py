"""The HTTP server itself, with a small application, over plain TCP and over TLS."""

import asyncio
import http.client
import itertools
import socket
import ssl
import threading
from contextlib import ExitStack, closing, suppress

import pytest
import trustme
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse

from accelyard.config.settings import Tls
from accelyard.server import http as serving
from accelyard.server.httpd import exchange, limits, stream
from accelyard.server.httpd.server import MAX_THREADS
from accelyard.web import event_loop
from accelyard.web.thread_pools import BoundedExecutor
from tests.support.waiting import wait_for

LARGE = bytes(range(256)) * 40_000


class Site:
    """A running server, whose application has a path for each way of answering."""

    def __init__(self, tls, context):
        self.waiting, self.left, self.resume = [], [], threading.Event()
        self._stopping, self._context = asyncio.Event(), context
        self._slow = BoundedExecutor("slow", threads=2, max_pending=1000)
        self._quick = BoundedExecutor("quick", threads=2, max_pending=1000)
        self._stack = ExitStack()
        listener = serving.listen("127.0.0.1", 0)
        self.address = listener.getsockname()
        self.server = serving.http_server(self._app, tls, self._stopping.set)
        self.thread = threading.Thread(target=self.server.run, args=([listener],))
        self.thread.start()

    def close(self):
        self.resume.set()
        self._stack.close()
        self.server.should_exit = True
        self.thread.join()
        self._slow.close()
        self._quick.close()

    def connect(self):
        sock = socket.create_connection(self.address, 60)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._context:
            sock = self._context.wrap_socket(sock, server_hostname="127.0.0.1")
        return self._stack.enter_context(sock)

    async def _app(self, scope, receive, send):
        try:
            await (await self._answer(Request(scope, receive)))(scope, receive, send)
        except ClientDisconnect:
            self.left.append(scope["path"])

    async def _answer(self, request):
        match request.scope["path"]:
            case "/thread":
                return Response(await self._quick.run(lambda: threading.current_thread().name))
            case "/echo":
                return Response(await request.body(), headers={"x-a": request.headers.get("a", "")})
            case "/stream":
                await event_loop.enter()
                return StreamingResponse(iter([b"a", b"", LARGE]))
            case "/endless":
                await event_loop.enter()
                return StreamingResponse(itertools.repeat(LARGE))
            case "/block":
                self.waiting.append(request)
                await self._slow.run(self.resume.wait)
            case "/poll":
                await event_loop.enter()
                self.waiting.append(request)
                await self._stopping.wait()
            case "/watch":
                await request.body()
                self.waiting.append(request)
                self.left.append(await request.receive())
            case "/split":
                return Response(headers={"location": "a\r\nset-cookie: b"})
        return Response("done")


@pytest.fixture
def plain():
    with closing(Site(None, None)) as site:
        yield site


@pytest.fixture(params=["plain", "tls"])
def site(request, tmp_path):
    tls = context = None
    if request.param == "tls":
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.configure_trust(context)
        pem = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        pem.write_to_path(tmp_path / "server.pem")
        tls = Tls(str(tmp_path / "server.pem"), None, None)
    with closing(Site(tls, context)) as site:
        yield site


def send(sock, path, *headers, method="GET", body=b""):
    lines = "".join(f"{header}\r\n" for header in headers)
    sock.sendall(f"{method} {path} HTTP/1.1\r\nHost: a\r\n{lines}\r\n".encode() + body)
    return sock


def answer(sock, method="GET"):
    with closing(http.client.HTTPResponse(sock, method=method)) as response:
        response.begin()
        return response.status, response.read(), response.headers


def server_threads():
    return sum(thread.name == "http" for thread in threading.enumerate())


def test_the_thread_that_reads_a_request_runs_its_handler(site):
    sock = site.connect()
    answer(send(sock, "/thread"))

    assert answer(send(sock, "/thread"))[1] == b"http"


def test_a_client_that_offers_http_2_is_answered_as_any_other(plain):
    sock, offer = plain.connect(), ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c")
    for body in (b"", b"small", LARGE):
        send(sock, "/echo", *offer, f"Content-Length: {len(body)}", method="POST", body=body)
        assert answer(sock)[:2] == (200, body)


def test_one_connection_carries_every_kind_of_body_and_answer(site):
    sock = site.connect()
    send(sock, "/echo", f"Content-Length: {len(LARGE)}", method="POST", body=LARGE)
    assert answer(sock)[1] == LARGE

    send(sock, "/echo", "Transfer-Encoding: chunked", method="POST")
    for byte in b"2\r\nab\r\n1\r\nc\r\n0\r\nA: trailer\r\n\r\n":
        sock.sendall(bytes([byte]))
    _, body, headers = answer(sock)
    assert (body, headers["x-a"]) == (b"abc", "")

    send(sock, "/echo", "Content-Length: 2", "Expect: 100-continue", method="POST")
    assert sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    sock.sendall(b"ok")
    assert answer(sock)[1] == b"ok"

    assert answer(send(sock, "/", method="HEAD"), "HEAD")[2]["content-length"] == "4"
    assert answer(send(sock, "/stream"))[1] == b"a" + LARGE
    assert answer(send(sock, "/", "Content-Length: 3", method="POST"))[1] == b"done"
    sock.sendall(b"abc")  # The body that nobody read is not taken for a request.
    assert answer(send(sock, "/", "Connection: close"))[1] == b"done"
    assert sock.recv(1) == b""


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"hello\r\n\r\n", 400),
        (b"GET /\xff HTTP/1.1\r\n\r\n", 400),
        (b"CONNECT a:1 HTTP/1.1\r\n\r\n", 400),
        (b"POST /echo HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (b"POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (b"GET /split HTTP/1.1\r\n\r\n", 500),
        (b"GET / HTTP/1.0\r\n\r\n", 200),
        (b"CONNECT / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n", 200),
        (b"POST / HTTP/1.1\r\nContent-Length: 5\r\nExpect: 100-continue\r\n\r\n", 200),
    ],
)
def test_a_connection_ends_with_an_answer_when_what_follows_is_in_doubt(plain, sent, status):
    (sock := plain.connect()).sendall(sent)

    got, _, headers = answer(sock)

    assert (got, headers["connection"], sock.recv(1)) == (status, "close", b"")


def test_idle_connections_and_long_polls_hold_no_thread_and_end_when_the_server_stops(plain):
    before, idle, polls = server_threads(), [], []
    for count in range(1, MAX_THREADS + 10):
        answer(send(sock := plain.connect(), "/"))
        idle.append(sock)
        polls.append(send(plain.connect(), "/poll"))
        wait_for(lambda count=count: len(plain.waiting) == count)
    assert server_threads() - before < MAX_THREADS / 2

    plain.server.should_exit = True

    assert {answer(sock)[2]["connection"] for sock in polls} == {"close"}
    assert {sock.recv(1) for sock in idle} == {b""}


def test_calls_that_block_every_thread_hold_up_no_other_kind_and_finish_before_a_stop(plain):
    blocked = [send(plain.connect(), "/block") for _ in range(MAX_THREADS + 10)]
    wait_for(lambda: len(plain.waiting) == len(blocked))

    assert answer(send(idle := plain.connect(), "/thread"))[1].startswith(b"quick")

    plain.server.should_exit = True
    assert idle.recv(1) == b""
    with pytest.raises(ConnectionError):
        plain.connect()
    plain.resume.set()
    assert {answer(sock)[1] for sock in blocked} == {b"done"}


def test_a_client_that_does_not_read_holds_up_nobody_and_one_that_leaves_is_noticed(site):
    deaf = send(site.connect(), "/stream")
    watched = send(site.connect(), "/watch")
    wait_for(lambda: site.waiting)
    assert answer(send(site.connect(), "/"))[1] == b"done" and not site.left

    watched.close()

    assert wait_for(lambda: site.left) == [{"type": "http.disconnect"}]
    assert answer(deaf)[1] == b"a" + LARGE


@pytest.mark.parametrize("site", ["tls"], indirect=True)
@pytest.mark.parametrize("has_left", [False, True])
def test_no_handshake_is_spent_on_a_client_that_has_left(site, has_left):
    hello, answered = ssl.MemoryBIO(), b""
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, server_hostname="a")
    with pytest.raises(ssl.SSLWantReadError):
        client.do_handshake()
    with socket.create_connection(site.address, 60) as sock:
        # The cork makes the hello and the end arrive together, as after a wait to be accepted.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, has_left)
        sock.sendall(hello.read())
        if has_left:
            sock.shutdown(socket.SHUT_WR)
        with suppress(ConnectionResetError):
            answered = sock.recv(1)
    assert bool(answered) != has_left
    assert answer(send(site.connect(), "/"))[0] == 200


def test_a_client_that_stops_sending_or_reading_or_asking_is_dropped(plain, monkeypatch):
    for module, limit in ((exchange, "BODY_PERIOD_S"), (stream, "WRITE_S")):
        monkeypatch.setattr(module, limit, 0)
    monkeypatch.setattr(limits, "KEEP_ALIVE_S", 0)
    deaf = send(plain.connect(), "/endless")
    mute = send(plain.connect(), "/echo", "Content-Length: 9", method="POST", body=b"a")
    (idle := plain.connect()).sendall(b"GET / HTTP/1.1\r\n\r\n")

    assert mute.recv(1) == b""
    assert idle.makefile("rb").read().endswith(b"done")
    wait_for(lambda: "/endless" in plain.left)
    assert deaf.recv(12) == b"HTTP/1.1 200"
