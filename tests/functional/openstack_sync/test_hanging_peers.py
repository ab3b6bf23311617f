"""A peer that hangs holds up only the requests that need it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest
import requests

from accelyard.api.request import AUTH_THREADS
from accelyard.conductor.reporting import device_series
from accelyard.config.files import Config
from accelyard.dashboard import app as dashboard
from accelyard.openstack.nova import Nova
from accelyard.openstack.placement import Placement
from tests.support.cloud import PROFILES, new_uuid
from tests.support.fake_cluster import StreamingServer
from tests.support.fake_keystone import FakeKeystone
from tests.support.hardware import card
from tests.support.kubernetes_objects import gpu_node
from tests.support.pages import Visitor
from tests.support.synced_cluster import SyncedCluster
from tests.support.waiting import wait_for

# With this, one caller can fill a whole pool of threads.
NO_RATE = "[api]\ncalls_per_second = 0\n"


@contextmanager
def hanging(peer, senders):
    """Send the requests, and go on once each is waiting for the peer."""
    calls, resume, answer = [], threading.Event(), peer.answer
    gave_up = threading.Event()

    def hang(*args):
        calls.append(args)
        if not resume.wait(100):
            gave_up.set()
        return answer(*args)

    peer.answer = hang
    with ThreadPoolExecutor(len(senders)) as pool:
        waiting = [pool.submit(send) for send in senders]
        try:
            wait_for(lambda: len(calls) >= len(senders))
            yield
            assert not gave_up.is_set() and not any(request.done() for request in waiting)
        finally:
            resume.set()
    for request in waiting:
        request.result()


@pytest.mark.parametrize("method", ["read", "write"])
def test_a_client_refuses_to_call_its_peer_inside_a_transaction(cloud, method):
    config, instance = Config([cloud.config_file]), new_uuid()
    placement, nova = Placement(config), Nova(config)
    in_database = getattr(cloud.service.db, method)

    for call in (placement.project_of, nova.instance):
        with pytest.raises(RuntimeError, match="inside a database transaction"):
            in_database(lambda _conn, call=call: call(instance))

    assert cloud.placement.calls == []
    assert placement.project_of(instance) is None


@pytest.mark.only_on("sqlite")
def test_one_clusters_prometheus_does_not_hold_up_anothers(make_cloud, tmp_path):
    def ask_about(cluster):
        path = f"/api/v1/devices/{cluster.card(f'GPU-{cluster.name}')['uuid']}/telemetry"
        return lambda: cloud.admin.get(path)

    with (
        closing(SyncedCluster(tmp_path, "a")) as slow,
        closing(SyncedCluster(tmp_path, "b")) as sound,
    ):
        sections = slow.section("prometheus_timeout = 120") + sound.section()
        cloud = make_cloud(f"[kubernetes]\nclusters = a, b\n{sections}", alone=True)
        for cluster in (slow, sound):
            cluster.api.put(gpu_node("n", f"GPU-{cluster.name}"))
            cluster.seen_by(cloud)
        for cluster in (slow, sound):
            cluster.wait_for_state("ok")
        sound.prometheus.queries.clear()

        questions = [ask_about(slow)] * device_series.THREADS
        with hanging(slow.prometheus, questions):
            ask_about(sound)()
            assert sound.prometheus.queries


@pytest.mark.only_on("sqlite")
def test_keystone_does_not_hold_up_an_agents_large_report(make_cloud):
    with closing(FakeKeystone()) as keystone:
        cloud = make_cloud(f"{NO_RATE}{keystone.config}http_connect_timeout = 120\n", alone=True)
        host = cloud.add_host()
        host.send(card("a"))
        users = [
            partial(requests.get, cloud.url + PROFILES, headers={"X-Auth-Token": f"t{number}"})
            for number in range(AUTH_THREADS)
        ]

        with hanging(keystone, users):
            host.send(*(card("a", bus) for bus in range(1, 101)))

        assert len(cloud.devices()) == 100


@pytest.mark.only_on("sqlite")
def test_placement_does_not_hold_up_the_pages_that_do_not_need_it(make_cloud):
    with closing(StreamingServer()) as placement:
        placement.answer = lambda *_: (503, b"")
        login = f"auth_type = none\nendpoint_override = {placement.url}\ntimeout = 120"
        cloud = make_cloud(f"{NO_RATE}[placement]\n{login}", alone=True)
        host = cloud.add_host(gpus=1)
        admin = Visitor(cloud.url, token=cloud.token("admin"))
        check_now = partial(admin.send, "doctor", to="doctor/check")

        with hanging(placement, [check_now] * dashboard.THREADS):
            assert [row[0] for row in admin.read("hosts").rows("Hosts")] == [host.name]
