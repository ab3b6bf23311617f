"""The Helm chart, with the real helm and API server. The lab has no kubelet, so no pod runs."""

import json

import pytest

from kubelab import chart, client
from oslab import LabError
from tests.support.waiting import wait_for

OURS = "/api/v1/namespaces/accelyard"
APPS = "/apis/apps/v1/namespaces/accelyard"
DRA = "/apis/resource.k8s.io/v1"
WITH_AGENT = ("lending.enabled=true", "agent.enabled=true")


def start_pod(api, workload, name, **spec):
    template = api.get(f"{APPS}/{workload}")["spec"]["template"]
    pod = {"metadata": {**template["metadata"], "name": name}, "spec": template["spec"] | spec}
    return json.loads(api.send("POST", f"{OURS}/pods", pod))


def pod_security(api, level):
    labels = {"pod-security.kubernetes.io/enforce": level}
    api.send("PATCH", OURS, {"metadata": {"labels": labels}})


def verbs_given(api):
    roles = api.get("/apis/rbac.authorization.k8s.io/v1/clusterroles")["items"]
    ours = (role for role in roles if role["metadata"]["name"].startswith("accelyard"))
    return {verb for role in ours for rule in role["rules"] for verb in rule["verbs"]}


def refusal(api, method, path, body=None):
    try:
        api.send(method, f"{path}?dryRun=All", body)
    except LabError as error:
        return str(error)
    return ""


def slice_of(driver, node):
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return {"metadata": {"name": "new"}, "spec": {"driver": driver, "nodeName": node, "pool": pool}}


def test_it_only_reads_until_lending_is_on_and_then_writes_only_its_own_slices(second_lab):
    api, slices = second_lab.api, f"{DRA}/resourceslices"
    chart.install(second_lab.folder, "reader.token=true")

    pod_security(api, "restricted")
    pod = start_pod(api, "deployments/accelyard", "server")
    service = api.get(f"{OURS}/services/accelyard")["spec"]
    budget = api.get("/apis/policy/v1/namespaces/accelyard/poddisruptionbudgets/accelyard")["spec"]
    assert service["selector"] == budget["selector"]["matchLabels"] == pod["metadata"]["labels"]
    ports = {port["name"] for port in pod["spec"]["containers"][0]["ports"]}
    assert {port["targetPort"] for port in service["ports"]} == ports
    assert api.get(f"{OURS}/secrets/{pod['spec']['serviceAccountName']}")
    assert verbs_given(api) == {"list", "watch"}

    pod_security(api, "privileged")
    more = ("agent.cluster=a", "agent.hostTools={nvidia-smi}", "image.pullSecrets={registry}")
    chart.install(second_lab.folder, *WITH_AGENT, "lending.token=true", *more)

    assert api.get(f"{DRA}/deviceclasses/accelyard.io")
    assert api.get(f"{OURS}/secrets/accelyard-agent")
    pod = start_pod(api, "daemonsets/accelyard-agent", "agent", nodeName="cpu-a")
    theirs = api.get(slices)["items"][0]["metadata"]["name"]
    in_pod, on_host = (
        client.Http(
            api.url, chart.token(api, pod["spec"]["serviceAccountName"], name), second_lab.ca
        )
        for name in ("agent", None)
    )
    wait_for(
        lambda: "only the slices of the driver" in refusal(on_host, "DELETE", f"{slices}/{theirs}")
    )
    assert "of the driver" in refusal(in_pod, "POST", slices, slice_of("gpu.example.org", "cpu-a"))
    assert "its own node" in refusal(in_pod, "POST", slices, slice_of("accelyard.io", "dra-a"))
    assert "403" in refusal(in_pod, "DELETE", f"{OURS}/pods/server")
    for agent in (in_pod, on_host):
        assert not refusal(agent, "POST", slices, slice_of("accelyard.io", "cpu-a"))


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (WITH_AGENT, "Set agent.cluster"),
        (("agent.enabled=true", "server.enabled=false"), "set agent.server"),
        (("lending.enable=true",), "'enable' not allowed"),
    ],
)
def test_values_that_cannot_work_are_refused(tmp_path, values, said):
    with pytest.raises(LabError, match=said):
        chart.render(tmp_path, *values)


def test_config_check_reaches_the_cluster_and_its_prometheus(lab, commands, tmp_path):
    section = lab.section().replace("timeout = 3", "timeout = 30")
    (file := tmp_path / "a.conf").write_text(f"[kubernetes]\nclusters = a\n{section}")

    said = commands.output("config", "check", "--config-file", file, "--strict", "--timeout", 50)

    assert "It lists nodes, pods, resourceslices, resourceclaims." in said
    assert "Targets: 1." in said
