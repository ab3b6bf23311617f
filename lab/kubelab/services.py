"""Install, start and stop a lab's five processes."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from kubelab.client import Http, create, wait, write_kubeconfig
from oslab import LabError
from oslab.install import locked
from oslab.layout import ADDRESS, default_cache
from oslab.processes import require_free_port

DATA = Path(__file__).resolve().parents[1] / "kubernetes-data"
PORT_BASE = 26000
SERVICES = ("etcd", "apiserver", "scheduler", "exporter", "prometheus")


def install(name: str, *packages: str) -> Path:
    """Return the bin folder of a cached conda-forge environment."""
    prefix = default_cache().with_name("kubernetes") / name
    with locked(prefix.parent):
        if not (prefix / "complete").exists():
            if not shutil.which("micromamba"):
                raise LabError(f"micromamba is needed to install {', '.join(packages)}")
            shutil.rmtree(prefix, ignore_errors=True)
            command = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge"]
            subprocess.run([*command, "-p", str(prefix), *packages], check=True, stdout=2)
            (prefix / "complete").touch()
    return prefix / "bin"


def program(name: str) -> Path:
    return Path(shutil.which(name) or install(name, name) / name)


def promtool() -> Path:
    """From Debian's package, only unpacked: conda-forge's build of Prometheus lacks it."""
    prefix = default_cache().with_name("kubernetes") / "promtool"
    path = Path(shutil.which("promtool") or prefix / "usr/bin/promtool")
    with locked(prefix.parent):
        if not path.exists():
            prefix.mkdir(parents=True, exist_ok=True)
            subprocess.run(["apt-get", "-qq", "download", "prometheus"], cwd=prefix, check=True)
            subprocess.run(["dpkg", "-x", next(prefix.glob("*.deb")), prefix], check=True)
    return path


def helm(lab: Path, *words: object) -> str:
    """Run it as the lab's admin, and return what it prints."""
    command = list(map(str, (install("helm-4.2.0", "kubernetes-helm=4.2.0") / "helm", *words)))
    homes = {f"HELM_{kind}_HOME": str(lab / "helm") for kind in ("CACHE", "CONFIG", "DATA")}
    env = {**homes, "KUBECONFIG": str(lab / "kubeconfig"), "KUBECACHEDIR": str(lab / "helm")}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise LabError(done.stderr)
    return done.stdout


def start(lab: Path, name: str, *command: object) -> None:
    with (lab / f"{name}.log").open("wb") as log:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    (lab / f"{name}.pid").write_text(str(process.pid))


def live_pid(lab: Path, name: str) -> int | None:
    """The recorded pid, provided that it still belongs to this lab."""
    try:
        pid = int((lab / f"{name}.pid").read_text())
        return pid if os.fsencode(f"{lab}/") in Path(f"/proc/{pid}/cmdline").read_bytes() else None
    except (OSError, ValueError):
        return None


def start_prometheus(lab: Path, data: Path, port: int, scrape_s: int) -> Http:
    (lab / "exporter").mkdir()
    shutil.copyfile(data / "metrics.txt", lab / "exporter/metrics.txt")
    start(
        lab,
        "exporter",
        sys.executable,
        "-m",
        "http.server",
        port + 1,
        "-b",
        ADDRESS,
        "-d",
        lab / "exporter",
    )
    job = {
        "job_name": "lab",
        "metrics_path": "/metrics.txt",
        "static_configs": [{"targets": [f"{ADDRESS}:{port + 1}"]}],
    }
    (lab / "prometheus.yml").write_text(
        json.dumps({"global": {"scrape_interval": f"{scrape_s}s"}, "scrape_configs": [job]})
    )
    start(
        lab, "prometheus", program("prometheus"), f"--web.listen-address={ADDRESS}:{port}",
        f"--config.file={lab}/prometheus.yml", f"--storage.tsdb.path={lab}/tsdb",
    )  # fmt: skip
    return Http(f"http://{ADDRESS}:{port}")


def start_kubernetes(lab: Path, port: int, admin: str, reader: str) -> Http:
    bin_dir = install("kubernetes-1.34.3", "kubernetes-server=1.34.3", "etcd")
    url, key, ca = f"https://{ADDRESS}:{port}", lab / "tls.key", lab / "ca.crt"
    subprocess.run(
        [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "365",
         "-subj", "/CN=lab", "-addext", f"subjectAltName=IP:{ADDRESS}",
         "-addext", "keyUsage=digitalSignature,keyCertSign", "-keyout", key, "-out", ca],
        check=True, capture_output=True,
    )  # fmt: skip
    (lab / "tokens.csv").write_text(f"{admin},admin,1,system:masters\n{reader},reader,2\n")
    write_kubeconfig(lab / "kubeconfig", url, ca, admin)
    write_kubeconfig(lab / "kubeconfig-reader", url, ca, reader)
    client, peer = f"http://{ADDRESS}:{port + 3}", f"http://{ADDRESS}:{port + 4}"
    start(
        lab, "etcd", bin_dir / "etcd", f"--data-dir={lab}/etcd", "--unsafe-no-fsync",
        f"--initial-cluster=default={peer}",
        f"--listen-client-urls={client}", f"--advertise-client-urls={client}",
        f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}",
        # Or a watch with no resourceVersion would time out.
        "--experimental-watch-progress-notify-interval=200ms",
    )  # fmt: skip
    wait("etcd", lambda: Http(client).get("/health")["health"] == "true")
    # Use up the first revisions, so that watching from resourceVersion=1 gives a real 410.
    for _ in range(2):
        Http(client).send("POST", "/v3/kv/put", {"key": base64.b64encode(b"lab").decode()})
    start(
        lab, "apiserver", bin_dir / "kube-apiserver", f"--etcd-servers={client}",
        f"--secure-port={port}", f"--bind-address={ADDRESS}", f"--advertise-address={ADDRESS}",
        "--endpoint-reconciler-type=none", "--feature-gates=DRADeviceTaints=true",
        "--runtime-config=resource.k8s.io/v1beta1=true,resource.k8s.io/v1alpha3=true",
        f"--cert-dir={lab}", f"--tls-cert-file={ca}", f"--tls-private-key-file={key}",
        f"--token-auth-file={lab}/tokens.csv", "--anonymous-auth=false",
        "--authorization-mode=RBAC", "--allow-privileged=true",
        f"--service-account-issuer={url}", f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}", "--service-cluster-ip-range=192.0.2.0/24",
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
    )  # fmt: skip
    api = Http(url, admin, ca)
    wait("the API server", lambda: api.send("GET", "/readyz"))
    start(
        lab, "scheduler", bin_dir / "kube-scheduler", f"--kubeconfig={lab}/kubeconfig",
        f"--bind-address={ADDRESS}", "--secure-port=0", "--leader-elect=false",
    )  # fmt: skip
    return api


def up(lab: Path, port: int, data: Path = DATA, scrape_s: int = 1) -> dict[str, str]:
    """Returns what it writes to the file `env`."""
    items = json.loads((data / "cluster.json").read_text())["items"]
    if any(live_pid(lab, name) for name in SERVICES):
        raise LabError(f"{lab} is already up")
    for wanted in range(port, port + 5):
        require_free_port(wanted)
    marker = lab / ".kubernetes-lab"
    if marker.exists():
        for state in ("etcd", "tsdb", "exporter"):
            shutil.rmtree(lab / state, ignore_errors=True)
    elif lab.exists() and any(lab.iterdir()):
        raise LabError(f"{lab} is not empty and was not made by this script")
    lab.mkdir(parents=True, exist_ok=True)
    lab.chmod(0o700)
    marker.touch()
    admin, reader = secrets.token_hex(16), secrets.token_hex(16)
    try:
        prometheus = start_prometheus(lab, data, port + 1, scrape_s)
        api = start_kubernetes(lab, port, admin, reader)
        for item in items:
            create(api, item)
        wait(
            "the first scrape",
            lambda: prometheus.get("/api/v1/query?query=up==1")["data"]["result"],
        )
    except BaseException:
        down(lab)
        raise
    env = {
        "KUBECONFIG": lab / "kubeconfig",
        "LAB_READER_KUBECONFIG": lab / "kubeconfig-reader",
        "LAB_KUBERNETES_URL": api.url,
        "LAB_KUBERNETES_CA": lab / "ca.crt",
        "LAB_ADMIN_TOKEN": admin,
        "LAB_READER_TOKEN": reader,
        "LAB_PROMETHEUS_URL": prometheus.url,
        "LAB_METRICS_FILE": lab / "exporter/metrics.txt",
    }
    (lab / "env").write_text(
        "".join(f"export {name}={shlex.quote(str(value))}\n" for name, value in env.items())
    )
    return {name: str(value) for name, value in env.items()}


def stop(lab: Path, name: str) -> None:
    if pid := live_pid(lab, name):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)  # All state is disposable.
        wait(f"{name} to stop", lambda: not live_pid(lab, name), 10)
    (lab / f"{name}.pid").unlink(missing_ok=True)


def down(lab: Path) -> None:
    if (lab / ".kubernetes-lab").exists():
        for name in reversed(SERVICES):
            stop(lab, name)
