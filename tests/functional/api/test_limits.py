"""Too many requests, and a disk that is full."""

import resource
import selectors
import socket
import threading
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
import requests

from tests.support.cloud import PROFILES, Cloud
from tests.support.waiting import wait_for

MAX_PENDING_WRITES = 512


@pytest.fixture
def cloud(tmp_path):
    """Always on SQLite, where one writer keeps all the others waiting."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4 * MAX_PENDING_WRITES), limits[1]))
    with closing(Cloud(tmp_path, f"sqlite:///{tmp_path}/test.sqlite", None, None, "")) as cloud:
        yield cloud


def test_past_its_limit_a_kind_of_request_is_refused_and_others_go_on(cloud):
    locked, unlock = threading.Event(), threading.Event()
    writer = threading.Thread(
        target=cloud.service.db.write, args=(lambda _: (locked.set(), unlock.wait(120)),)
    )
    writer.start()
    locked.wait()
    token = cloud.admin.headers["X-Auth-Token"]
    request = (
        "DELETE /v2/device_profiles/none HTTP/1.1\r\nHost: x\r\n"
        f"X-Auth-Token: {token}\r\nX-Service-Token: {token}\r\n\r\n"
    )
    cloud.admin.get(PROFILES)  # From now on it is known as Nova, which may fill the whole queue.
    with ExitStack() as stack:
        stack.callback(writer.join)
        stack.callback(unlock.set)
        address = ("127.0.0.1", urlsplit(cloud.url).port)
        callers = [
            stack.enter_context(socket.create_connection(address, 120))
            for _ in range(MAX_PENDING_WRITES + 8)
        ]
        for caller in callers:
            caller.sendall(request.encode())
        refusal = wait_for(lambda: _first_answer(callers))
        assert refusal.startswith(b"HTTP/1.1 503") and b"retry-after: 1" in refusal.lower()
        assert cloud.admin.get(PROFILES) == {"device_profiles": []}

        unlock.set()
        statuses = [caller.recv(12)[-3:] for caller in callers]
    assert set(statuses) == {b"404", b"503"} and statuses.count(b"404") >= MAX_PENDING_WRITES
    cloud.add_profile("gpu", {"resources:PGPU": "1"})


def _first_answer(callers):
    with selectors.DefaultSelector() as selector:
        for caller in callers:
            selector.register(caller, selectors.EVENT_READ)
        return next((key.fileobj.recv(500, socket.MSG_PEEK) for key, _ in selector.select(1)), None)


def test_a_full_disk_gives_503_and_the_server_recovers_by_itself(commands, tmp_path):
    server = commands.start("serve", "--port", 0, "--state-dir", tmp_path)
    url = server.url + PROFILES
    headers = {"X-Auth-Token": (tmp_path / "admin-token").read_text().strip()}

    def create(name):
        body = [{"name": name, "groups": [{"resources:PGPU": "1"}]}]
        return requests.post(url, json=body, headers=headers).status_code

    def let_files_grow_to(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    assert create("before") == 201
    let_files_grow_to((tmp_path / "accelyard.sqlite-wal").stat().st_size)
    assert create("during") == 503
    assert requests.get(url, headers=headers).status_code == 200

    let_files_grow_to(resource.RLIM_INFINITY)
    assert create("after") == 201
    listed = requests.get(url, headers=headers).json()["device_profiles"]
    assert [profile["name"] for profile in listed] == ["before", "after"]
