"""Talk to a lab's servers, and stand in for the kubelet."""

from __future__ import annotations

import base64
import json
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from oslab import LabError

CLUSTER_SCOPED = {
    "Namespace", "Node", "DeviceClass", "ResourceSlice", "ClusterRole", "ClusterRoleBinding",
}  # fmt: skip
Json = dict[str, Any]


class Http:
    """JSON over HTTP to one loopback server, ignoring proxy settings."""

    def __init__(self, url: str, token: str = "", ca: Path | None = None) -> None:
        self.url = url
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca))
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)

    def send(self, method: str, path: str, body: Json | None = None) -> bytes:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {**self.headers, "Content-Type": kind}, method=method
        )
        try:
            with self.opener.open(request, timeout=10) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            raise LabError(f"{method} {path}: {error.code} {error.read().decode()}") from None

    def get(self, path: str) -> Any:
        return json.loads(self.send("GET", path))


def wait(what: str, ready: Callable[[], object], seconds: float = 90) -> None:
    deadline, reason = time.monotonic() + seconds, "not ready"
    while time.monotonic() < deadline:
        try:
            if ready():
                return
        except (OSError, LabError) as error:
            reason = str(error)
        time.sleep(0.1)
    raise LabError(f"timed out waiting for {what}: {reason}")


def write_kubeconfig(path: Path, url: str, ca: Path, token: str) -> None:
    cluster = {
        "server": url,
        "certificate-authority-data": base64.b64encode(ca.read_bytes()).decode(),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    }
    path.write_text(json.dumps(config, indent=2) + "\n")


def collection_of(item: Json) -> str:
    kind, meta = item["kind"], item["metadata"]
    group = "/api/v1" if item["apiVersion"] == "v1" else f"/apis/{item['apiVersion']}"
    scope = "" if kind in CLUSTER_SCOPED else f"/namespaces/{meta.get('namespace', 'default')}"
    return f"{group}{scope}/{kind.lower()}{'es' if kind.endswith('s') else 's'}"


def create(api: Http, item: Json) -> None:
    """Create one object, then write its status as a kubelet would."""
    meta, spec = item["metadata"], item.get("spec", {})
    path = f"{collection_of(item)}/{meta['name']}"
    api.send("POST", collection_of(item), item)
    if item["kind"] == "Pod" and not spec.get("nodeName") and not spec.get("schedulerName"):
        wait(f"{meta['name']} to be placed", lambda: api.get(path)["spec"].get("nodeName"))
    if "status" in item:
        api.send("PATCH", f"{path}/status", {"status": item["status"]})
    if "deletionTimestamp" in meta:
        api.send("DELETE", path)


def delete(api: Http, item: Json) -> None:
    """At once: there is no kubelet to confirm that a pod has stopped."""
    api.send("DELETE", f"{collection_of(item)}/{item['metadata']['name']}?gracePeriodSeconds=0")
