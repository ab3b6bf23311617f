import subprocess
import sys

import pytest

from accelyard.config.clusters import read_clusters
from accelyard.config.files import Config
from accelyard.config.settings import ServerSettings
from accelyard.model.errors import BadConfiguration
from accelyard.model.inventory.selector import Selector
from accelyard.server.app import Service

KUBECONFIG = """\
current-context: it
clusters: [{name: it, cluster: {server: "https://127.0.0.1:1"}}]
contexts: [{name: it, context: {cluster: it, user: it}}]
users: [{name: it, user: {token: hunter2}}]
"""
HEAD = "[kubernetes]\nclusters = a\n[kubernetes_a]\nkubeconfig = kube\n"
MEASURED = f"{HEAD}prometheus_url = http://127.0.0.1:1\n"
WITH_TABLE = f"{MEASURED}metrics_file = table\n"


def load(folder, text, **files):
    for name, content in {"conf": text, "kube": KUBECONFIG, **files}.items():
        (folder / name).write_text(content)
    return Config([folder / "conf"])


def test_untidy_configuration_means_the_same(tmp_path):
    tidy = f"{MEASURED}node_selector = gpu=on,zone in (a,b)\nprometheus_labels = site=x\n"
    untidy = (
        "\ufeff[Kubernetes]\r\n  Clusters = A ,, a,\r\n\r\n[ KUBERNETES_A ]\r\nKubeConfig=kube \r\n"
        "prometheus_url = http://127.0.0.1:1/\r\nnode_selector = gpu = on , zone  IN ( a, b ),\r\n"
        'prometheus_labels = site = "x"\r\n'
    )
    (settings,) = read_clusters(load(tmp_path, tidy))
    assert (settings.name, settings.kubeconfig) == ("a", tmp_path / "kube")
    assert read_clusters(load(tmp_path, untidy)) == [settings]


@pytest.mark.parametrize(
    ("selector", "chosen"),
    [
        ("", "abc"),
        ("gpu", "ab"),
        ("!gpu", "c"),
        ("gpu==on", "a"),
        ("gpu!=on", "bc"),
        ("gpu in (on,off), example.com/zone", "b"),
        ("gpu notin (off)", "ac"),
    ],
)
def test_selectors_mean_what_they_do_in_kubernetes(selector, chosen):
    nodes = {"a": {"gpu": "on"}, "b": {"gpu": "off", "example.com/zone": ""}, "c": {}}
    assert (
        "".join(n for n, labels in nodes.items() if Selector.parse(selector).matches(labels))
        == chosen
    )


@pytest.mark.parametrize(
    ("text", "files", "complaint"),
    [
        ("[kubernetes]\nclusters = a b", {}, "'a b' is not a name"),
        ("[kubernetes]\nclusters = a, b", {}, "both have no kubeconfig"),
        ("[kubernetes]\nclusters = a", {}, "[kubernetes_a] kubeconfig is not set"),
        (f"{HEAD}kubeconfig = nowhere", {}, "[kubernetes_a] kubeconfig: cannot read"),
        (f"{HEAD}kubeconfig = ~nobody-at-all/kube", {}, "kubeconfig: cannot read"),
        (f"{MEASURED}prometheus_token_file = {'hunter2' * 99}", {}, "token_file: cannot read"),
        (HEAD, {"kube": KUBECONFIG.replace("hunter2", "[hunter2]")}, "Expected `str | null`"),
        (HEAD, {"kube": KUBECONFIG.replace("server", "sever")}, "its cluster has no server"),
        (f"{HEAD}context = other", {}, "Context 'other' not found"),
        (f"{HEAD}node_selector = gpu on", {}, "'gpu on' is not a label selector"),
        (f"{HEAD}pool_resources = gpu", {}, "'gpu' is not a resource's name"),
        (HEAD, {"kube": "users: [{token: hunter2\nx: ]"}, "is not valid YAML"),
        (HEAD, {"kube": ""}, "not a kubeconfig"),
        (HEAD, {"kube": r'a: "\U9991e999"'}, "not a kubeconfig"),
        (HEAD, {"kube": "a: hunter2"}, "no entry 'clusters'"),
        (HEAD, {"kube": KUBECONFIG.replace("https://", "")}, "must start with https://"),
        (
            HEAD,
            {"kube": KUBECONFIG.replace("{server", "{certificate-authority: x, server")},
            "No such file",
        ),
        (
            HEAD,
            {"kube": KUBECONFIG.replace("{server", "{certificate-authority-data: LS0tL, server")},
            "a certificate or key is damaged",
        ),
        (f"{HEAD}prometheus_url = localhost:9090", {}, "must be a URL"),
        (f"{HEAD}prometheus_url = http://me:hunter2@x", {}, "use prometheus_username"),
        (f"{MEASURED}prometheus_password = hunter2", {}, "needs prometheus_username"),
        (f"{MEASURED}prometheus_labels = a}}=b", {}, "is not name=value"),
        (WITH_TABLE, {"table": "[dcgm"}, "is not valid TOML"),
        (WITH_TABLE, {"table": "a = " + "[" * 5000}, "nested too deeply"),
        (WITH_TABLE, {"table": "power_w = 'x'"}, "must stand under a [row]'s name"),
        (
            WITH_TABLE,
            {"table": "[dcgm]\npower = 'x'"},
            "[dcgm]: Object contains unknown field `power`",
        ),
        (WITH_TABLE, {"table": "[dcgm]\npower_w = 'sum(x)'"}, "digits and _ - at `$.power_w`"),
        (WITH_TABLE, {"table": "[dcgm]\npower_w = {metric='x', unit='hp'}"}, "takes W or mW"),
        (WITH_TABLE, {"table": "[new]\npower_w = 'x'"}, "missing required field `vendor`"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_a_mistake_stops_the_start_and_is_named(tmp_path, monkeypatch, text, files, complaint):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    config = load(tmp_path, text, **files)
    with pytest.raises(BadConfiguration) as caught:
        Service(config, ServerSettings.read(config), tmp_path)
    assert complaint in str(caught.value) and "hunter2" not in str(caught.value)


def test_a_server_without_clusters_does_not_load_their_client():
    loaded = (
        "{'lightkube', 'httpx2', 'alembic', 'cryptography.x509', 'apprise'} & sys.modules.keys()"
    )
    check = f"import sys, accelyard.cli.commands.serve; print({loaded})"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
