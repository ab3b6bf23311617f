"""The reader treats an API server, a credential plugin and a certificate as client-go does."""

import base64
import datetime
import json
import ssl
import time
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.kubernetes_objects import (
    gpu_node,
    node,
    pod,
    resource_claim,
    resource_slice,
    slice_device,
)
from tests.support.waiting import wait_for

HALF = "A,NVIDIA,8000,20:;"
PODS = "/api/v1/pods"


def refuse(api, when, times=1, status=429, headers=()):
    """Returns the moments of the requests that `when` picks. The first `times` are refused."""
    moments = []

    def intercept(path, query):
        if when(path, query):
            moments.append(time.monotonic())
            if len(moments) <= times:
                return status, b'{"message": "wait"}', *headers
        return None

    api.intercept = intercept
    return moments


def pod_lists(api):
    return [query.get("continue") for path, query in api.calls if path == PODS and "limit" in query]


def test_a_watch_that_gets_429_goes_on_where_it_was_without_a_list(cluster):
    cluster.put(gpu_node("n", "A"))
    refuse(cluster.api, lambda path, query: path == PODS and "watch" in query, times=2)
    cluster.api.calls.clear()
    cluster.api.end_watches()
    cluster.put(pod("p", "n", HALF))

    assert (cluster.pods(), pod_lists(cluster.api)) == (["p"], [])
    assert cluster.cloud.sql("SELECT 1 FROM accelyard_history WHERE action = 'cluster.stale'") == []


@pytest.mark.parametrize("status", [429, 503])
def test_a_refused_page_is_asked_for_again_no_sooner_than_retry_after(fake_cluster, follow, status):
    api = fake_cluster.api
    api.page_size = 1
    api.put(gpu_node("n", "A"), pod("p", "n", HALF), pod("q", "n", HALF))
    moments = refuse(
        api,
        lambda path, query: path == PODS and "continue" in query,
        status=status,
        headers=[("Retry-After", "1")],
    )
    assert (follow().pods(), pod_lists(api)) == (["p", "q"], [None, "1", "1"])
    assert moments[1] - moments[0] >= 1


@pytest.mark.parametrize(("version", "with_cluster"), [("v1", True), ("v1beta1", False)])
def test_a_credential_plugin_is_told_what_client_go_tells_it(
    fake_cluster, follow, tmp_path, version, with_cluster
):
    script = 'echo "$KUBERNETES_EXEC_INFO" >> "$0"; echo \'{"status": {"token": "reader-secret"}}\''
    plugin = {
        "apiVersion": f"client.authentication.k8s.io/{version}",
        "command": "sh",
        "args": ["-c", script, str(tmp_path / "told")],
        "provideClusterInfo": with_cluster,
    }
    path = fake_cluster.api.write_kubeconfig(fake_cluster.kubeconfig, exec=plugin)
    extension = "extensions: [{name: client.authentication.k8s.io/exec, extension: {audience: x}}]"
    path.write_text(path.read_text().replace("    server:", f"    {extension}\n    server:"))
    follow()

    spec = {"interactive": False}
    if with_cluster:
        spec["cluster"] = {"server": fake_cluster.api.url, "config": {"audience": "x"}}
    told = json.loads((tmp_path / "told").read_text().splitlines()[0] or "null")
    assert told == {"kind": "ExecCredential", "apiVersion": plugin["apiVersion"], "spec": spec}


def certificate(name, key, issuer, issuer_key, extension):
    """With no key identifiers and no key usage, as older tools for clusters make them."""

    def named(text):
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        named(issuer), named(name), key.public_key(), 1, now - day, now + day
    )
    made = builder.add_extension(extension, critical=False).sign(issuer_key, hashes.SHA256())
    return made.public_bytes(serialization.Encoding.PEM)


@pytest.mark.parametrize("trusted", [True, False])
def test_a_certificate_that_kubectl_accepts_is_accepted_under_strict_defaults(
    fake_cluster, make_cloud, tmp_path, monkeypatch, trusted
):
    def as_in_python_3_13(*args, usual=ssl.create_default_context, **kwargs):
        context = usual(*args, **kwargs)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca = certificate("ca", ca_key, "ca", ca_key, x509.BasicConstraints(True, None))
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    served = certificate("api", key, "ca", ca_key if trusted else key, names)
    (tmp_path / "api.pem").write_bytes(served + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "api.pem")
    fake_cluster.api.use_tls(context)
    path = fake_cluster.api.write_kubeconfig(fake_cluster.kubeconfig, token="reader-secret")
    authority = f"certificate-authority-data: {base64.b64encode(ca).decode()}"
    path.write_text(path.read_text().replace("    server:", f"    {authority}\n    server:"))
    fake_cluster.seen_by(make_cloud(f"[kubernetes]\nclusters = a\n{fake_cluster.section()}"))

    def reason():
        fake_cluster.tick()
        return (fake_cluster.cluster() or {"reason": "loaded"})["reason"] or "none"

    wait_for(lambda: "loaded" not in reason())
    assert ("none" if trusted else "CERTIFICATE_VERIFY_FAILED") in reason()


def rule(name, selector, effect="NoSchedule"):
    spec = {"taint": {"key": "example.com/repair", "effect": effect}, "deviceSelector": selector}
    return {"kind": "DeviceTaintRule", "metadata": {"name": name}, "spec": spec}


def two_nodes(api, version):
    api.dra_versions, api.rules_version = ["v1", "v1beta2", "v1alpha3"], version
    for name in "mn":
        api.put(
            node(name), resource_slice(name, name, slice_device("gpu-0"), slice_device("gpu-1"))
        )


def closed(cluster):
    cluster.tick()
    return sorted(key for key, card in cluster.cards().items() if card["state"] == "not_offered")


@pytest.mark.parametrize("version", ["v1", "v1alpha3"])
def test_a_device_that_a_rule_taints_is_not_offered(fake_cluster, follow, version):
    two_nodes(fake_cluster.api, version)
    fake_cluster.api.put(
        rule("one", {"driver": "gpu.nvidia.com", "pool": "n", "device": "gpu-1"}),
        rule("another-driver", {"driver": "gpu.amd.com"}),
        rule("selects-nothing", None),
        rule("only-informs", {}, "None"),
        rule("by-class", {"deviceClassName": "gpu.nvidia.com"}),
    )
    cluster = follow()
    assert closed(cluster) == [("n", "gpu-1")]
    assert "DeviceTaintRule one" in cluster.cards()["n", "gpu-1"]["reason"]
    assert ["'by-class' selects by class" in problem for problem in cluster.problems()] == [True]

    cluster.api.put(rule("all", {}, "NoExecute"))
    wait_for(lambda: len(closed(cluster)) == 4)
    cluster.api.delete("devicetaintrule", "all")
    wait_for(lambda: len(closed(cluster)) == 1)


@pytest.mark.parametrize("served", ["v1beta2", None])
def test_a_reader_without_the_right_to_rules_keeps_working(fake_cluster, follow, served):
    two_nodes(fake_cluster.api, served)
    refuse(fake_cluster.api, lambda path, _: path.endswith("taintrules"), 10**6, 403)
    cluster = follow()
    cluster.put(resource_claim("c", "n", "gpu-0"))

    assert cluster.cards()["n", "gpu-0"]["state"] == "allocated"
    told = ["Helm chart" in problem for problem in cluster.problems()]
    assert told == ([True] if served else [])


def test_an_object_that_cannot_be_decoded_hides_no_other_and_frees_nothing(cluster):
    listed = resource_slice("s", "d", slice_device("gpu-0"))
    held, plain = resource_claim("c", "d", "gpu-0"), node("p", capacity={"nvidia.com/gpu": 1})
    cluster.put(gpu_node("n", "A"), pod("q", "n", HALF), node("d"), listed, held, plain)
    cluster.put(
        plain | {"status": {"capacity": {"nvidia.com/gpu": 1}}},
        pod("q", "n", HALF) | {"spec": {"nodeName": "n", "containers": None}},
        listed | {"spec": listed["spec"] | {"pool": []}},
        held | {"status": {"reservedFor": 1}},
        gpu_node("m", "B"),
    )
    assert cluster.cluster()["state"] == "ok"
    assert sum("cannot be read: Expected" in problem for problem in cluster.problems()) == 4
    states = {
        key[1]: (card["state"], len(card["holders"])) for key, card in cluster.cards().items()
    }
    assert states == {"A": ("available", 1), "B": ("available", 0), "gpu-0": ("stale", 1)}
    assert [pool["state"] for pool in cluster.pools().values()] == ["stale"]
