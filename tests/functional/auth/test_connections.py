"""What a connection may cost before it has shown a token."""

import resource
import socket
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlsplit

import pytest
import requests

from tests.support.commands import Commands
from tests.support.waiting import wait_for

START = b"GET /healthz HTTP/1.1\r\nHost: a\r\n"
CHUNKED = b"POST /v2/device_profiles HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"


def serve(commands, folder, text):
    (file := folder / "a.conf").write_text(f"[api]\n{text}")
    return commands.start("serve", "--port", 0, "--config-file", file, "--state-dir", folder).url


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with closing(Commands(folder := tmp_path_factory.mktemp("server"))) as commands:
        yield serve(commands, folder, "header_timeout = 2")


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), 30)


def is_closed(sock, more=b""):
    """Whether the server has closed it. Whatever it answered is thrown away."""
    sock.settimeout(0.1)
    try:
        sock.sendall(more)
        return not sock.recv(4096)
    except TimeoutError:
        return False
    except ConnectionError:
        return True


@pytest.mark.parametrize(
    "head",
    [
        START + b"X-A: " + b"a" * (1 << 20) + b"\r\n",
        START + b"X-A: a\r\n" * 10_000,
        b"GET /healthz?" + b"a" * (1 << 20) + b" HTTP/1.1\r\n",
    ],
    ids=["one-header", "many-headers", "url"],
)
def test_a_head_that_is_too_large_gets_431(url, head):
    with connect(url) as sock:
        sock.sendall(head + b"\r\n")
        assert sock.recv(12) == b"HTTP/1.1 431"


def test_large_heads_and_bodies_within_the_limits_share_a_connection(url):
    with requests.Session() as session:
        for _ in range(3):
            assert session.get(f"{url}/healthz", headers={"X-A": "a" * 60_000}).status_code == 200
            assert session.post(f"{url}/v2/device_profiles", b" " * 300_000).status_code == 401


@pytest.mark.parametrize(("sent", "served"), [(10, True), (500, False)])
def test_only_a_few_requests_may_wait_on_one_connection(url, sent, served):
    answers = b""
    with connect(url) as sock, suppress(ConnectionError):
        sock.sendall((START + b"\r\n") * (sent - 1) + START + b"Connection: close\r\n\r\n")
        while more := sock.recv(1 << 16):
            answers += more
    assert (answers.count(b"HTTP/1.1 ") == sent) == served


def test_a_client_that_never_finishes_is_dropped_however_it_dawdles(url):
    unread_body = b"POST /nowhere HTTP/1.1\r\nHost: a\r\nContent-Length: 999999\r\n\r\n"
    ways = {
        "silent": (b"", b""),
        "half a header": (START + b"X-A: ", b"a"),
        "after a request": (START + b"\r\n" + START, b"X-A: a\r\n"),
        "empty lines": (START + b"\r\n", b"\r\n"),
        "a body that was refused": (unread_body, b"a"),
        "a trailer": (CHUNKED + b"0\r\nX-A: ", b"a" * 8192),
    }
    with ExitStack() as stack:
        still_open = {way: stack.enter_context(connect(url)) for way in ways}
        idle = stack.enter_context(connect(url))
        idle.sendall(START + b"\r\n")
        for way, sock in still_open.items():
            sock.sendall(ways[way][0])

        def all_closed():
            for way in [w for w, sock in still_open.items() if is_closed(sock, ways[w][1])]:
                del still_open[way]
            return not still_open

        with suppress(AssertionError):
            wait_for(all_closed, 30)
        assert list(still_open) == []
        assert not (is_closed(idle) or is_closed(idle))


def test_past_the_cap_stalled_connections_make_room_and_then_newcomers_get_503(commands, tmp_path):
    url = serve(commands, tmp_path, "max_connections = 3\nheader_timeout = 600")
    with ExitStack() as stack:
        stalled = [stack.enter_context(connect(url)) for _ in range(3)]

        def status():
            (sock := stack.enter_context(connect(url))).sendall(START + b"\r\n")
            return sock.recv(12)[-3:]

        assert [status() for _ in range(6)] == [b"200"] * 3 + [b"503"] * 3
        assert all(map(is_closed, stalled))


def test_a_server_that_has_run_out_of_files_serves_on_and_accepts_again(commands, tmp_path):
    server = commands.start("serve", "--port", 0, "--state-dir", tmp_path)
    page = b"GET /v2 HTTP/1.1\r\nHost: a\r\n\r\n"
    with connect(server.url) as earlier:
        earlier.sendall(page)
        assert earlier.recv(1 << 16).startswith(b"HTTP/1.1 200")
        usual = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
        with connect(server.url) as later:
            later.sendall(page)
            wait_for(lambda: "No connection can be accepted" in server.output)
            earlier.sendall(page)
            assert earlier.recv(12) == b"HTTP/1.1 200"

            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, usual)

            assert later.recv(12) == b"HTTP/1.1 200"
