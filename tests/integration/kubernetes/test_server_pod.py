"""What the Containerfile and the Deployment ask of the server. No container runs here."""

import json
import re
import socket
from itertools import product

import requests
import yaml

from accelyard.store.admin import revisions
from kubelab import chart
from tests.support.paths import REPOSITORY

RECIPE = (REPOSITORY / "Containerfile").read_text()


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_the_pods_arguments_and_environment_make_a_server_that_passes_its_probes(
    commands, database_url, tmp_path, monkeypatch
):
    made = {item["kind"]: item for item in yaml.safe_load_all(chart.render(tmp_path))}
    pod = made["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    environment = dict(re.findall(r"(OS_\w+)=(\S+)", RECIPE))
    mounted = {mount["mountPath"] for mount in container["volumeMounts"]}
    assert environment["OS_DEFAULT__STATE_PATH"] in mounted
    assert f"USER {pod['securityContext']['runAsUser']}:" in RECIPE
    assert json.loads(re.search("ENTRYPOINT (.*)", RECIPE)[1]) == ["accelyard"]

    (from_secret,) = container["env"]
    moved = {"/var/lib/accelyard": str(tmp_path / "state")}
    for name, value in environment.items():
        monkeypatch.setenv(name, moved.get(value, value))
    monkeypatch.setenv(from_secret["name"], f"{database_url}\n")
    (tmp_path / "accelyard.conf").write_text("[api]\nport = 0")
    server = commands.start(
        *(a.replace("/etc/accelyard", str(tmp_path)) for a in container["args"])
    )

    port, authority = server.url.rpartition(":")[2], tmp_path / "state/authority.crt"
    hosts = ["127.0.0.1", *(["[::1]"] if has_ipv6_loopback() else [])]
    assert server.url.startswith("https://")
    with requests.Session() as session:
        session.trust_env = False  # No proxy comes between.
        for host, probe in product(hosts, ("startupProbe", "readinessProbe", "livenessProbe")):
            asked = container[probe]["httpGet"]
            url = f"{asked['scheme'].lower()}://{host}:{port}{asked['path']}"
            assert session.get(url, verify=str(authority), timeout=60).status_code == 200
    assert (tmp_path / "state/join-token").exists()
    assert not (tmp_path / "state/accelyard.sqlite").exists()
    with revisions.looking_at(database_url) as conn:
        assert revisions.current(conn) == revisions.newest()
