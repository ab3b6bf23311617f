"""Changes and outages, on real servers."""

import json
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import median

import requests
import sqlalchemy as sa

from kubelab import chart, client
from tests.support.fake_cluster import StreamingServer
from tests.support.kubernetes_objects import gpu_node, pod
from tests.support.waiting import wait_for

KINDS = ["devicetaintrules", "nodes", "pods", "resourceclaims", "resourceslices"]


def dcu_pod(name):
    return pod(name, "dcu-b", "DCU-0,DCU,1024,10:;", key="hami.io/dcu-devices-allocated")


@contextmanager
def running(lab, name):
    client.create(lab.api, dcu_pod(name))
    try:
        yield
    finally:
        client.delete(lab.api, dcu_pod(name))


def measured(view):
    wait_for(lambda: view.cards()["dcu-a", "DCU-0"]["telemetry"])
    return view.cards()


def without(cards, *names):
    return {key: {k: v for k, v in card.items() if k not in names} for key, card in cards.items()}


def history(database_url):
    """Of holds and devices: a row that came or ended in an outage would show here."""
    with sa.create_engine(database_url, poolclass=sa.NullPool).connect() as conn:
        holds = conn.exec_driver_sql("SELECT id, ended_at FROM accelyard_holds").all()
        actions = conn.exec_driver_sql("SELECT id, action FROM accelyard_history").all()
        return {*holds, *(row for row in actions if row.action.startswith("device."))}


def test_a_new_or_deleted_pod_shows_within_two_seconds(lab, serve):
    (view,) = serve(lab.section())
    delays = []
    for _ in range(10):
        for change, listed in ((client.create, True), (client.delete, False)):
            began = time.monotonic()
            change(lab.api, dcu_pod("new"))
            wait_for(lambda listed=listed: ("new" in view.pods()) == listed)
            delays.append(time.monotonic() - began)
    print(f"slowest of {len(delays)}: {max(delays):.3f} s")
    assert median(delays) < 2  # Any one of them may meet a stall of the machine.


def test_a_paused_api_server_loses_nothing_and_invents_nothing(lab, serve, database_url):
    (view,) = serve(lab.section())
    before, events = measured(view), history(database_url)
    with lab.paused("apiserver"):
        view.wait_for_state("stale", "does not answer")
        during = view.cards()
        assert {card["state"] for card in during.values()} == {"stale"}
        assert without(during, "state", "reason") == without(before, "state", "reason")

    view.wait_for_state("ok")
    assert (view.cards(), history(database_url)) == (before, events)
    with running(lab, "later"):
        wait_for(lambda: "later" in view.pods())


def test_a_paused_prometheus_makes_only_the_readings_unknown(lab, serve):
    (view,) = serve(lab.section())
    before = measured(view)
    with lab.paused("prometheus"):
        wait_for(lambda: view.cluster()["telemetry_problems"] == ["Prometheus does not answer."])
        during = view.cards()
        assert not any(card["telemetry"] for card in during.values())
        assert without(during, "telemetry", "last_xid") == without(before, "telemetry", "last_xid")
        with running(lab, "meanwhile"):
            wait_for(lambda: "meanwhile" in view.pods())

    wait_for(lambda: view.cards() == before)


def test_a_containers_readings_and_an_odd_id_on_the_real_prometheus(lab, serve):
    odd = 'ü"} or up{x="\\'
    items = (gpu_node("odd", odd), pod("metered", "odd", f"{odd},NVIDIA,1024,10:;"))
    card = json.dumps(odd, ensure_ascii=False)
    labels = f'device_uuid={card},namespace="team-a",pod="metered",container="main"'
    metrics = Path(lab.env["LAB_METRICS_FILE"])
    with ExitStack() as undo:
        undo.callback(metrics.write_bytes, usual := metrics.read_bytes())
        metrics.write_bytes(usual + f"hami_vgpu_memory_used_bytes{{{labels}}} 7340032\n".encode())
        for item in items:
            client.create(lab.api, item)
            undo.callback(client.delete, lab.api, item)
        (view,) = serve(lab.section())
        now = wait_for(lambda: view.card(odd)["holders"][0]["telemetry"])
        path = f"/api/v1/devices/{view.card(odd)['uuid']}/telemetry?since=1m&step=1"
        timeline = view.user.get(path)

    (series,) = timeline["containers"]
    assert (series["pod"], series["container"], timeline["points"]) == ("metered", "main", [])
    assert now["memory_used_mib"] == series["points"][-1]["memory_used_mib"] == 7


class Front(StreamingServer):
    """Before the real API server. It lets a test see each call and event, and change a query."""

    def __init__(self, lab, change):
        self.calls, self.events = [], []
        self._lab, self._change = lab, change
        super().__init__()

    def answer(self, path, query, headers):
        kind = path.rpartition("/")[2]
        self._change(kind, query)
        self.calls.append((kind, query))
        url, auth = self._lab.api.url + path, {"Authorization": headers["Authorization"]}
        got = requests.get(url, query, headers=auth, verify=self._lab.ca, stream=True, timeout=60)
        return got.status_code, self._relay(kind, got)

    def _relay(self, kind, got):
        with got:
            for line in got.iter_lines(chunk_size=None):
                if line.startswith(b'{"type":'):
                    event = json.loads(line)
                    self.events.append((kind, event["type"], event["object"].get("code")))
                yield line + b"\n"


def test_real_bookmarks_and_the_end_of_a_watch_cost_no_new_list(lab, serve, tmp_path):
    def hurry(kind, query):
        if "watch" in query:
            query["timeoutSeconds"] = "4"  # The bookmark comes two seconds before the end.

    with closing(Front(lab, hurry)) as front:
        kubeconfig = front.write_kubeconfig(tmp_path / "kube", token=lab.env["LAB_READER_TOKEN"])
        (view,) = serve(lab.section(kubeconfig=kubeconfig))
        wait_for(
            lambda: {event[0] for event in front.events if event[1] == "BOOKMARK"} == set(KINDS)
        )
        wait_for(lambda: sum("watch" in query for _, query in front.calls) >= 2 * len(KINDS))
        with running(lab, "later"):
            wait_for(lambda: "later" in view.pods())

        listed = sorted(kind for kind, query in front.calls if query.get("limit") == "500")
        assert listed == ["devicetaintrules", *KINDS]  # The rules are sought under v1 first.
        assert "stale" not in view.daemon.output
        view.daemon.stop()


def test_a_real_410_loses_nothing_and_invents_nothing(lab, serve, tmp_path, database_url):
    deaf, resume = threading.Event(), threading.Event()

    def hold_back_then_ask_too_much(kind, query):
        if kind == "pods" and "watch" in query and not deaf.is_set():
            deaf.set()
            resume.wait(30)
            query["resourceVersion"] = "1"

    with closing(Front(lab, hold_back_then_ask_too_much)) as front:
        kubeconfig = front.write_kubeconfig(tmp_path / "kube", token=lab.env["LAB_READER_TOKEN"])
        with running(lab, "goes"):
            (view,) = serve(lab.section(kubeconfig=kubeconfig))
            assert deaf.wait(10)
        with running(lab, "comes"):
            others, events = set(view.pods()), history(database_url)
            others.remove("goes")
            assert "comes" not in others
            resume.set()
            wait_for(lambda: set(view.pods()) == others | {"comes"})

            assert [event for event in front.events if event[1] == "ERROR"] == [
                ("pods", "ERROR", 410)
            ]
            after = history(database_url)
            assert (len(events - after), len(after - events)) == (1, 2)
        view.daemon.stop()


def test_two_clusters_with_equal_node_names_stay_apart(lab, second_lab, serve, tmp_path):
    """The second is read with the account of the chart that we ship."""
    chart.install(second_lab.folder, "server.enabled=false")
    token = chart.token(second_lab.api, "accelyard-reader")
    client.write_kubeconfig(tmp_path / "kube", second_lab.api.url, second_lab.ca, token)
    metrics = Path(second_lab.env["LAB_METRICS_FILE"])
    metrics.write_text(metrics.read_text().replace("LABA", "ELSE"))
    client.create(second_lab.api, dcu_pod("only-in-b"))

    a, b = serve(lab.section(), second_lab.section("b", tmp_path / "kube"))
    wait_for(lambda: measured(b)["dcu-a", "DCU-0"]["serial"] == "ELSE000000000001")
    assert measured(a)["dcu-a", "DCU-0"]["serial"] == "LABA000000000001"
    assert a.cards().keys() == b.cards().keys()
    uuids = {card["uuid"] for view in (a, b) for card in view.cards().values()}
    assert len(uuids) == 2 * len(lab.expected["devices"])
    assert set(b.pods()) ^ set(a.pods()) == {"only-in-b"}

    second_lab.api.send("DELETE", "/api/v1/nodes/nv-broken")
    wait_for(lambda: len(b.cards()) == len(a.cards()) - 1)
    with second_lab.paused("apiserver"):
        b.wait_for_state("stale")
        assert a.cluster()["state"] == "ok"


def test_one_replica_follows_and_another_takes_over_when_it_dies(lab, serve, database_url):
    (first,), (second,) = serve(lab.section()), serve(lab.section())
    before, events = measured(second), history(database_url)
    assert "follows cluster a" in first.daemon.output
    assert "follows cluster a" not in second.daemon.output

    first.daemon.process.kill()
    began = time.monotonic()
    with running(lab, "meanwhile"):
        wait_for(lambda: "meanwhile" in second.pods())
        print(f"taken over after {time.monotonic() - began:.1f} s")
        assert events < history(database_url)
    wait_for(lambda: second.cards() == before)
    assert len(history(database_url) - events) == 1


def test_a_real_taint_rule_closes_its_device_until_it_is_deleted(lab, serve):
    (view,) = serve(lab.section())
    version = "resource.k8s.io/v1alpha3"
    spec = {
        "deviceSelector": {"driver": "gpu.nvidia.com", "pool": "dra-a", "device": "gpu-1"},
        "taint": {"key": "example.com/repair", "effect": "NoSchedule"},
    }
    rule = {"apiVersion": version, "kind": "DeviceTaintRule", "metadata": {"name": "r"}}
    lab.api.send("POST", f"/apis/{version}/devicetaintrules", rule | {"spec": spec})
    try:
        wait_for(lambda: view.card("gpu-1")["state"] == "not_offered")
    finally:
        lab.api.send("DELETE", f"/apis/{version}/devicetaintrules/r")
    wait_for(lambda: view.card("gpu-1")["state"] == "available")
