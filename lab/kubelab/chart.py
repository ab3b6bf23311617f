"""Install the Helm chart in a lab, with the real helm."""

from __future__ import annotations

import json
from pathlib import Path

from kubelab.client import Http, Json
from kubelab.services import helm

CHART = Path(__file__).resolve().parents[2] / "deploy/helm/accelyard"
RELEASE = ("accelyard", CHART, "--namespace", "accelyard")


def install(lab: Path, *values: str) -> None:
    """Install it or upgrade it, with values such as `lending.enabled=true`."""
    options = ("--install", "--create-namespace", "--take-ownership", "--reset-values")
    helm(lab, "upgrade", *RELEASE, *options, *(f"--set={value}" for value in values))


def render(scratch: Path, *values: str) -> str:
    return helm(scratch, "template", *RELEASE, *(f"--set={value}" for value in values))


def token(api: Http, account: str, pod: str | None = None) -> str:
    """Return a token of one of the chart's accounts, as that pod would have it."""
    spec: Json = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}} if pod else {}
    path = f"/api/v1/namespaces/accelyard/serviceaccounts/{account}/token"
    return str(json.loads(api.send("POST", path, {"spec": spec}))["status"]["token"])
