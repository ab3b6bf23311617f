"""`serve --workers`. Each call has a new connection, so any worker may get it."""

import multiprocessing
import os
import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import requests
import trustme

from accelyard.conductor.periodic import Job, JobName
from accelyard.server.workers import connect
from accelyard.workers.memory import SharedLock
from accelyard.workers.messages import Inbox
from accelyard.workers.parent import Worker
from tests.support.waiting import wait_for

CLAIMS = "/api/v1/claims"


class Server:
    def __init__(self, commands, folder, config, *options):
        (file := folder / "server.conf").write_text(config)
        self.state = folder / "state"
        self.daemon = commands.start(
            "serve", "--config-file", file, "--state-dir", self.state, "--port", 0, *options
        )
        self.url = self.daemon.url
        self.port = int(self.url.rpartition(":")[2])
        listed = self.daemon.wait_for_line(r"are the processes (\d+), (\d+)\.")
        self.workers = list(map(int, listed.groups()))

    def call(self, method, path, body=None):
        headers = {"X-Auth-Token": (self.state / "admin-token").read_text().strip()}
        answer = requests.request(method, self.url + path, json=body, headers=headers, timeout=60)
        assert answer.ok, answer.text
        return answer

    def claims_counted(self):
        pattern = r'accelyard_bind_seconds_count{kind="claim",result="ok"} (\S+)'
        return {float(re.search(pattern, self.call("GET", "/metrics").text)[1]) for _ in range(8)}

    def replace(self, number):
        os.kill(self.workers[number - 1], signal.SIGKILL)
        again = self.daemon.wait_for_line(rf"Worker {number} runs again, as process (\d+)")
        self.workers[number - 1] = int(again[1])


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def test_workers_act_as_one_server_while_one_dies(commands, tmp_path, database_url):
    config = f"[database]\nconnection = {database_url}"
    server = Server(commands, tmp_path, config, "--workers", 2, "--demo-hosts", 3)

    def claim(**more):
        return server.call("POST", CLAIMS, more).json()

    with ThreadPoolExecutor(4) as pool:
        claims = list(pool.map(lambda _: claim(), range(24)))
    devices = server.call("GET", "/api/v1/devices").json()["devices"]
    assert [len(device["holders"]) for device in devices] == [1] * 24
    assert server.claims_counted() == {24}

    server.replace(1)
    assert server.claims_counted() == {24}
    # The replacement runs the queue, and the embedded agent that confirms a card to be free.
    waiter = claim(queue=True)
    server.call("DELETE", f"{CLAIMS}/{claims[0]['uuid']}")
    wait_for(lambda: server.call("GET", f"{CLAIMS}/{waiter['uuid']}").json()["state"] == "active")

    assert not is_free(server.port)
    assert server.daemon.stop() == 0
    assert all(map(has_ended, server.workers))
    assert server.daemon.output.count("ready at") == 1
    assert server.daemon.output.count("It is replaced") == 1


@pytest.mark.only_on("sqlite")
def test_workers_speak_tls_and_end_with_their_parent(commands, tmp_path):
    authority, pem = trustme.CA(), tmp_path / "tls.pem"
    authority.cert_pem.write_to_path(trusted := tmp_path / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    config = f"[api]\nworkers = 2\nenable_ssl_api = true\n[ssl]\ncert_file = {pem}"
    server = Server(commands, tmp_path, f"{config}\n[dashboard]\nport = 0", "--demo-hosts", 1)
    link = server.daemon.wait_for_line(r"Dashboard: +(\S+)\n")[1]
    cookies = requests.get(link, verify=trusted, allow_redirects=False, timeout=60).cookies

    os.kill(server.workers[0], signal.SIGKILL)
    wait_for(lambda: "It is replaced" in server.daemon.output)
    pages = link.partition("enter")[0]
    page = requests.get(f"{pages}devices", verify=trusted, cookies=cookies, timeout=60)
    assert "host0000" in page.text

    server.daemon.kill()
    wait_for(lambda: has_ended(server.workers[1]))
    wait_for(lambda: is_free(server.port))


@pytest.mark.only_on("sqlite")
def test_a_mistake_that_only_a_worker_meets_is_shown_once(commands, tmp_path):
    (pem := tmp_path / "tls.pem").write_text("not a certificate")
    (file := tmp_path / "a.conf").write_text(f"[api]\nenable_ssl_api=true\n[ssl]\ncert_file={pem}")
    options = ("--config-file", file, "--state-dir", tmp_path / "state", "--port", 0)

    assert commands.error("serve", "--workers", 3, *options).count("error: [ssl]") == 1


def test_a_change_in_one_worker_wakes_the_jobs_and_the_polls_of_another(make_cloud):
    first, second, inboxes = make_cloud(), make_cloud(), [Inbox(), Inbox()]
    jobs = [Job(name=name, step=bool, interval=3600) for name in (JobName.NOVA, JobName.QUEUE)]
    first.service.conductor.periodic_jobs.add(*jobs)
    first.service.conductor.queue.on_change = (polls_look := threading.Event()).set
    host = first.add_host(gpus=1)
    for number, cloud in enumerate((first, second)):
        connect(Worker(number, inboxes, False, None), cloud.service.conductor, print)
    for event in (polls_look, *(job.wake for job in jobs)):
        event.clear()

    second.boot(host)
    assert jobs[0].wake.wait(30)
    second.service.conductor.queue.wake()
    assert jobs[1].wake.wait(30)
    assert polls_look.wait(30)


def test_workers_share_a_lock_on_a_python_that_was_built_for_an_old_c_library(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # conda's has none.
    lock, forking = SharedLock(), multiprocessing.get_context("fork")
    held = forking.Event()

    def hold():
        with lock:
            held.set()
            signal.pause()

    (holder := forking.Process(target=hold, daemon=True)).start()
    assert held.wait(30)
    with ThreadPoolExecutor(1) as pool:
        entered = pool.submit(lock.__enter__)
        try:
            waits = rf"-> POSIX +ADVISORY +WRITE +{os.getpid()} "
            wait_for(lambda: re.search(waits, Path("/proc/locks").read_text()))
        finally:
            holder.kill()
            holder.join()
        entered.result()
