"""A server follows a cluster through changes and outages."""

import json

import pytest

from accelyard.store import leases
from accelyard.store.clusters import lease_name
from tests.support.cloud import ARQS, new_uuid, operations
from tests.support.clusters import View, allocated
from tests.support.kubernetes_objects import (
    NVIDIA,
    container,
    gpu_node,
    node,
    pod,
    resource_claim,
    resource_slice,
    slice_device,
)
from tests.support.waiting import wait_for

NO_RETENTION = "[conductor]\nmissing_device_retention = 0\n"
HALF = "A,NVIDIA,8000,20:;"
DRA = "/apis/resource.k8s.io"
HOLDS = "SELECT kind, cluster, namespace, address, fraction, ended_at FROM accelyard_holds"


def state(card):
    return card["state"], card["reason"]


def holds(cluster):
    """Each with whether it has ended."""
    return [(*row[:-1], bool(row[-1])) for row in cluster.cloud.sql(f"{HOLDS} ORDER BY id")]


def test_a_pod_is_a_holder_and_enters_the_history(cluster):
    uid = cluster.put(gpu_node("n", "A"), pod("train", "n", HALF, phase="Pending"))
    cluster.put(pod("train", "n", HALF), pod("serve", "n", HALF))

    card = cluster.card("A")
    assert (card["platform"], card["state"]) == ("kubernetes", "allocated")
    assert allocated(card) == (2, 16000, 40)
    first = card["holders"][0]
    assert (first["kind"], first["uuid"], first["phase"]) == ("pod", uid, "Running")

    cluster.put(pod("train", "n", HALF, phase="Succeeded"))
    assert (cluster.card("A")["state"], cluster.pods()) == ("available", ["serve"])
    assert holds(cluster) == [("pod", "a", "team-a", "A", 0.5, ended) for ended in (True, False)]


def test_a_hold_dates_from_the_pods_start_and_never_overlaps_its_last(cluster):
    def started(allocation):
        return pod("p", "n", allocation) | {"status": {"startTime": "2020-01-02T03:04:05Z"}}

    cluster.put(gpu_node("n", "A"), started(HALF))
    cluster.put(started("A,NVIDIA,4000,20:;"))

    first, second = cluster.cloud.sql(
        "SELECT started_at, ended_at FROM accelyard_holds ORDER BY id"
    )
    assert str(first[0]).startswith("2020-01-02 03:04:05")
    assert second == (first[1], None)


def test_an_agents_device_and_a_clusters_have_the_same_public_fields(follow):
    cluster = follow()
    cluster.cloud.add_host("h", gpus=2)
    cluster.put(gpu_node("n", "A", "B"))
    cluster.cloud.add_host("i", gpus=1)

    for name, count in {"devices": 5, "hosts": 3}.items():
        items, path = [], f"/api/v1/{name}?limit=2"
        while path:
            page = cluster.user.get(path.removeprefix(cluster.cloud.url))
            items, path = items + page[name], page["next"]
        agent_item, cluster_item = (
            next(d for d in items if d["cluster"] == c) for c in (None, "a")
        )
        assert len(items) == count and agent_item.keys() <= cluster_item.keys()


def test_a_clusters_cards_are_in_neither_v2_nor_placement(follow, clock):
    cluster = follow(alone=False)
    cloud = cluster.cloud
    host = cloud.add_host("n", gpus=1)
    cluster.put(gpu_node("n", "A"))
    clock.advance(seconds=1)
    uuid = cluster.card("A")["uuid"]

    assert len(cloud.admin.get("/v2/devices")["devices"]) == 1
    assert len(cloud.admin.get("/v2/deployables")["deployables"]) == 1
    assert cloud.placement.children("n") == [host.deployable()]
    for method, path in (("GET", ""), ("POST", "/disable")):
        assert cloud.admin.call(method, f"/v2/devices/{uuid}{path}").status_code == 404
    patch = {cloud.request(): operations("n", uuid, new_uuid())}
    assert cloud.alpha.call("PATCH", ARQS, patch).status_code == 404

    clock.advance(seconds=10_000)  # No agent reports for a node, and that is no silence.
    assert cloud.sql("SELECT 1 FROM accelyard_history WHERE action = 'host.withdraw'") == [(1,)]
    assert cluster.card("A")["state"] == "available"


def test_only_an_admin_learns_the_names_of_pods(cluster):
    cluster.put(gpu_node("n", "A"), pod("secret", "n", HALF), pod("secret2", "n", "Z,N,1,1:;"))
    manager = View(cluster.cloud.user("manager"))

    assert (allocated(manager.card("A")), manager.shares()) == ((1, 8000, 20), [])
    assert len(manager.problems()) == 1
    assert "secret" not in str([manager.cluster(), manager.user.get("/api/v1/hosts")])
    assert cluster.cluster()["problems"][0]["pod"] == "team-a/secret2"
    for path in ("clusters", "pools", f"devices/{manager.card('A')['uuid']}/telemetry"):
        assert cluster.cloud.alpha.call("GET", f"/api/v1/{path}").status_code == 403


def test_lists_are_read_to_their_last_page(fake_cluster, follow):
    fake_cluster.api.page_size = 7
    fake_cluster.api.put(*(gpu_node(f"n{n}", "A") for n in range(230)))
    assert len(follow().cards()) == 230


def test_an_annotation_may_hold_any_line_break(cluster):
    holder = pod("p", "n", HALF)
    holder["metadata"]["annotations"]["note"] = "a\x85b\u2028c"
    cluster.api.calls.clear()
    cluster.put(gpu_node("n", "A"), holder)
    assert cluster.pods() == ["p"]
    assert not [path for path, query in cluster.api.calls if query.get("limit") == "500"]


def test_after_a_410_what_was_missed_is_made_good_and_nothing_else_changes(cluster):
    cluster.put(gpu_node("n", "A"), gpu_node("old", "B"), pod("gone", "n", HALF))
    cluster.put(pod("stays", "n", "A,NVIDIA,4000,0:;"))

    def change():
        cluster.api.delete("pod", "gone")
        cluster.api.delete("node", "old")
        cluster.api.put(pod("new", "n", HALF))

    cluster.api.unseen(change)
    cluster.catch_up()

    assert (list(cluster.cards()), cluster.pods()) == ([("n", "A")], ["new", "stays"])
    assert [hold[-2:] for hold in holds(cluster)] == [(0.5, True), (0.25, False), (0.5, False)]


@pytest.mark.parametrize(
    ("status", "pattern", "reason"),
    [
        (503, ".", "answered 503"),
        (429, "pods", "answered 429 for /api/v1/pods"),
        (403, "resourceclaims", "Install Accelyard's Helm chart"),
    ],
)
def test_an_unreachable_cluster_keeps_its_inventory_marked_stale(cluster, status, pattern, reason):
    cluster.put(gpu_node("n", "A"), pod("p", "n", HALF))
    cluster.api.fail(status, pattern)
    cluster.wait_for_state("stale", reason)
    cluster.api.delete("pod", "p")
    cluster.tick()

    card = cluster.card("A")
    assert card["state"] == "stale" and reason in card["reason"]
    assert cluster.pods() == ["p"]
    assert cluster.user.get("/api/v1/hosts")["hosts"][0]["silent_since"]

    cluster.api.recover()
    cluster.wait_for_state("ok")
    cluster.catch_up()
    assert (cluster.card("A")["state"], cluster.pods()) == ("available", [])
    events = cluster.cloud.sql(
        "SELECT action FROM accelyard_history WHERE subject = 'a' ORDER BY id"
    )
    assert events == [("cluster.stale",), ("cluster.restore",)]


def test_a_rotated_token_is_picked_up_and_never_shown(cluster, caplog):
    cluster.api.token = "second-secret"
    cluster.api.unseen(lambda: None)
    refused = cluster.wait_for_state("stale", "The credentials were refused")
    cluster.api.write_kubeconfig(cluster.kubeconfig, token="second-secret\n")
    unsendable = cluster.wait_for_state("stale", "cannot be sent")
    assert "secret" not in f"{refused} {unsendable} {caplog.text}"

    cluster.kubeconfig.with_name("token").write_text("second-secret\n")
    cluster.api.write_kubeconfig(cluster.kubeconfig, tokenFile="token")
    cluster.wait_for_state("ok")


def test_a_credential_plugin_is_run_and_one_that_hangs_is_noticed(
    fake_cluster, follow, tmp_path, clock
):
    def issue(token):
        (tmp_path / "answer").write_text(json.dumps({"status": {"token": token}}))

    script = 'for n in $(seq 600); do test -s "$0" && exec cat "$0"\n'
    script += ': > "$0.awaited"; sleep 0.1; done'
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh"}
    plugin["args"] = ["-c", script, str(tmp_path / "answer")]
    fake_cluster.api.write_kubeconfig(fake_cluster.kubeconfig, exec=plugin)
    issue("reader-secret")
    cluster = follow()

    (tmp_path / "answer").unlink()
    cluster.api.token = "second-secret"
    wait_for((tmp_path / "answer.awaited").exists)
    clock.skip(minutes=5)
    cluster.wait_for_state("stale", "credential plugin")
    issue("second-secret")
    cluster.wait_for_state("ok")


@pytest.mark.parametrize(("served", "cards"), [([], ["A"]), (["v1beta1"], ["A", "gpu-0"])])
def test_dra_may_be_absent_or_older(fake_cluster, follow, served, cards):
    fake_cluster.api.dra_versions = served
    device = {"name": "gpu-0", "basic": slice_device("")}
    fake_cluster.api.put(gpu_node("n", "A"), resource_slice("s", "n", device))
    assert [local_id for _, local_id in follow().cards()] == cards


def test_a_bad_annotation_forgets_no_card_and_no_holder(cluster):
    cluster.put(gpu_node("n", "A", "B"), gpu_node("m", "C"), pod("p", "n", HALF))
    cluster.put(node("n", {NVIDIA: "[{"}), pod("p", "n", "garbage"))

    assert [card["state"] for card in cluster.cards().values()] == ["stale", "stale", "available"]
    assert cluster.pods() == ["p"]
    assert {(problem["host"], problem["pod"]) for problem in cluster.cluster()["problems"]} == {
        ("n", None),
        ("n", "team-a/p"),
    }

    cluster.put(gpu_node("n", "A", "B"), pod("p", "n", HALF))
    assert (cluster.card("A")["state"], cluster.problems()) == ("available", [])
    assert len(holds(cluster)) == 1


def test_a_card_that_drops_out_is_missing_and_comes_back_as_itself(cluster):
    cluster.put(gpu_node("n", "A", "B"))
    uuid = cluster.card("B")["uuid"]
    cluster.put(gpu_node("n", "A"))
    assert state(cluster.card("B")) == ("missing", "its node no longer lists it")

    cluster.put(gpu_node("n", "A", "B"))
    assert (cluster.card("B")["uuid"], cluster.card("B")["state"]) == (uuid, "available")


def test_a_missing_card_is_forgotten_in_time_unless_it_is_held(follow):
    cluster = follow(NO_RETENTION)
    cluster.put(gpu_node("n", "A", "B", "C"), pod("p", "n", HALF))
    cluster.put(gpu_node("n", "C"))
    assert [local_id for _, local_id in cluster.cards()] == ["A", "C"]

    cluster.delete("node", "n")
    assert state(cluster.card("A")) == ("missing", "its node has left the cluster")
    assert (cluster.card("C"), cluster.pods()) == (None, ["p"])

    cluster.delete("pod", "p")
    assert (cluster.cards(), cluster.user.get("/api/v1/hosts")["hosts"]) == ({}, [])


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({"ready": "Unknown"}, ("stale", "its node is not Ready")),
        ({"cordoned": True}, ("not_offered", "its node is cordoned")),
        (
            {"allocatable": {"nvidia.com/gpu": 0}},
            ("stale", "its device plugin offers no nvidia.com/gpu"),
        ),
    ],
)
def test_a_card_that_no_pod_could_get_says_why(cluster, how, expected):
    cluster.put(gpu_node("n", "A", **how), node("m", capacity={"nvidia.com/gpu": 2}, **how))
    assert state(cluster.card("A")) == state(*cluster.pools().values()) == expected


def test_a_pool_keeps_its_holders_while_its_plugin_is_away(cluster):
    holder = pod("p", "n", containers=[container(limits={"nvidia.com/gpu": 2})])
    cluster.put(node("n", capacity={"nvidia.com/gpu": 2}), holder)
    (pool,) = cluster.pools().values()
    assert (pool["state"], pool["allocated"], cluster.cards()) == ("allocated", 2, {})

    cluster.put(node("n", capacity={"nvidia.com/gpu": 0}))
    (pool,) = cluster.pools().values()
    assert (pool["state"], pool["holders"][0]["pod"]) == ("missing", "p")

    cluster.delete("pod", "p")
    assert cluster.pools() == {}
    assert holds(cluster) == [("pod", "a", "team-a", "nvidia.com/gpu", 2, True)]


def test_what_happened_while_no_server_ran_is_found_at_the_next_start(cluster):
    cluster.put(gpu_node("n", "A"), gpu_node("m", "B"), pod("p", "n", HALF), pod("q", "n", HALF))
    cluster.cloud.close()
    cluster.api.delete("node", "m")
    cluster.api.delete("pod", "q")
    cluster.cloud.start()
    assert state(cluster.card("B")) == ("stale", "cluster a is stale. No server is following it")

    cluster.wait_for_state("ok")
    assert (list(cluster.cards()), cluster.pods()) == ([("n", "A")], ["p"])
    assert len(holds(cluster)) == 2


def test_a_server_that_lost_its_lease_writes_nothing(cluster, caplog, clock):
    cluster.put(gpu_node("n", "A"))
    clock.skip(minutes=1)
    assert cluster.cloud.service.db.write(leases.take, lease_name("a"), "other", 3600)
    cluster.api.put(pod("p", "n", HALF))

    def stood_down():
        cluster.tick()
        return "taken over" in caplog.text

    wait_for(stood_down)
    assert cluster.pods() == []


def test_a_cluster_that_is_no_longer_configured_goes_after_the_retention(cluster, clock):
    cluster.put(gpu_node("n", "A"), pod("p", "n", HALF))
    cloud = cluster.cloud
    cloud.config_file.write_text(
        cloud.config_file.read_text().replace("clusters = a", "clusters =")
    )
    cloud.restart()
    clock.advance(minutes=50)
    assert cluster.pods() == ["p"]

    clock.advance(minutes=11)

    assert (cluster.cluster(), cloud.devices()) == (None, [])
    assert holds(cluster)[0][-1]


@pytest.mark.parametrize("lost", [".", "^/apis", "resource.k8s.io"])
def test_a_proxys_404_is_not_taken_for_a_cluster_without_dra(cluster, lost):
    """A proxy may find the API server again between any two requests."""
    listed = resource_slice("s", "n", slice_device("gpu-0"))
    cluster.put(node("n"), listed, resource_claim("c", "n", "gpu-0"))
    cluster.api.calls.clear()
    cluster.api.fail(404, lost)
    wait_for(lambda: cluster.api.calls.count((DRA, {})) >= 2)
    cluster.wait_for_state("stale", "404")

    cluster.api.recover()
    cluster.wait_for_state("ok")
    assert cluster.card("gpu-0")["state"] == "allocated"
    assert [hold[-1] for hold in holds(cluster)] == [False]


def test_a_proxys_404_is_not_taken_for_a_cluster_without_taint_rules(fake_cluster, follow):
    spec = {"taint": {"key": "repair", "effect": "NoSchedule"}, "deviceSelector": {}}
    rule = {"kind": "DeviceTaintRule", "metadata": {"name": "all"}, "spec": spec}
    fake_cluster.api.rules_version = "v1"
    fake_cluster.api.put(node("n"), resource_slice("s", "n", slice_device("gpu-0")), rule)
    cluster = follow()
    cluster.api.calls.clear()
    cluster.api.fail(404, "(/v1|taintrules)$")

    wait_for(lambda: (f"{DRA}/v1/devicetaintrules", {"limit": "500"}) in cluster.api.calls)
    cluster.catch_up()
    assert cluster.card("gpu-0")["state"] == "not_offered"


def test_no_card_is_free_while_only_its_slice_can_be_read(cluster):
    """During an upgrade, one of a cluster's API servers may have DRA while another has not."""
    listed = resource_slice("s", "n", slice_device("gpu-0"))
    cluster.put(node("n"), listed, resource_claim("c", "n", "gpu-0"))
    without_dra = {DRA: (404, b""), "/apis": (200, b'{"groups": []}')}
    cluster.api.intercept = lambda path, _: without_dra.get(path)
    cluster.api.fail(503, "resourceclaims")

    def changed_to():
        cluster.tick()
        return {cluster.card("gpu-0")["state"]} - {"allocated", "stale"}

    assert wait_for(changed_to) == {"missing"}


def test_an_answer_that_is_no_list_is_not_an_empty_cluster(cluster):
    cluster.put(gpu_node("n", "A"), pod("p", "n", HALF))
    cluster.cloud.close()
    cluster.api.dra_versions = []
    cluster.api.fail(200, "/api/v1/")
    cluster.cloud.start()

    def has_heard():
        cluster.tick()
        return cluster.cluster()["reason"] != "It is being loaded."

    wait_for(has_heard)
    assert (list(cluster.cards()), cluster.pods()) == ([("n", "A")], ["p"])
    assert "is not a list" in cluster.cluster()["reason"]


@pytest.mark.parametrize("moment", ["0000-01-01T00:00:00Z", "10000-01-01T22:59:59Z"])
def test_a_time_that_only_go_can_hold_costs_nothing(fake_cluster, follow, moment):
    odd = {"type": "PodScheduled", "status": "True", "lastTransitionTime": moment}
    host, holder = gpu_node("n", "A"), pod("p", "n", HALF)
    host["status"]["conditions"].append(odd)
    holder["status"] |= {"conditions": [odd], "startTime": moment}
    fake_cluster.api.put(host, holder)
    assert follow().pods() == ["p"]


@pytest.mark.parametrize("printed", ["null", "[]", '{"status": null}'])
def test_a_credential_plugin_that_gives_no_token_is_named(cluster, printed):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "echo", "args": [printed]}
    cluster.api.write_kubeconfig(cluster.kubeconfig, exec=plugin)
    cluster.api.token = "second-secret"
    cluster.api.unseen(lambda: None)
    cluster.wait_for_state("stale", "credential plugin gave no token")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_kubeconfig_means_what_it_does_to_kubectl(fake_cluster, follow, tmp_path, encoding):
    """PowerShell saves UTF-16, and a plugin's relative path is beside the kubeconfig."""
    script = tmp_path / "sign-in"
    script.write_text('#!/bin/sh\necho \'{"status": {"token": "reader-secret"}}\'\n')
    script.chmod(0o700)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./sign-in"}
    path = fake_cluster.api.write_kubeconfig(fake_cluster.kubeconfig, exec=plugin)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    fake_cluster.api.put(gpu_node("n", "A"))
    assert follow().card("A")
