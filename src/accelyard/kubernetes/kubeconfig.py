"""Connect and sign in as kubectl would with the same kubeconfig."""

import base64
import json
import os
import ssl
from pathlib import Path
from typing import Any

import httpx2
import yaml
from lightkube import KubeConfig, SingleConfig
from lightkube.config import client_adapter
from lightkube.config.models import Cluster, NameValue, User, UserExec

from accelyard.config.clusters import ClusterSettings
from accelyard.config.lending import LendingSettings
from accelyard.model.errors import BadConfiguration

_PLUGINS_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_INFO = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)


def connect(settings: ClusterSettings | LendingSettings, where: str) -> httpx2.Client:
    """Return an HTTP client for the cluster. `where` names the option, for error messages."""
    connection = client_adapter.ConnectionParams(httpx2.Timeout(settings.timeout))
    parameters = connection.httpx_params(_context(settings, where))
    # Go asks for no key identifiers or key usage, which older clusters' certificates lack, and
    # trusts an authority that is no root. Python's defaults for both changed in 3.13.
    tls: ssl.SSLContext = parameters["verify"]
    tls.verify_flags = tls.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return httpx2.Client(**parameters)


def _context(settings: ClusterSettings | LendingSettings, where: str) -> SingleConfig:
    content = {}
    if settings.kubeconfig:
        # Given bytes, the YAML parser detects the encoding itself.
        content = yaml.safe_load(settings.kubeconfig.read_bytes())
        config = KubeConfig.from_dict(content, settings.kubeconfig)
    elif "KUBERNETES_SERVICE_HOST" in os.environ:
        config = KubeConfig.from_service_account()
    else:
        program = "server" if isinstance(settings, ClusterSettings) else "agent"
        raise BadConfiguration(f"{where} is not set, and the {program} does not run in a pod.")
    context = config.get(settings.context)
    assert context is not None
    # lightkube's default would send the token to a local port. One that is spelt out is allowed.
    if context.cluster.server is Cluster().server:
        raise BadConfiguration(f"{where}: its cluster has no server.")
    if not context.cluster.server.startswith(("http://", "https://")):
        raise BadConfiguration(f"{where}: its server must start with https://.")
    user = context.user or User()
    if user.token_file:
        user.token_file = str(context.abs_file(user.token_file))
    if user.exec:
        _prepare_plugin(user.exec, context, content, where)
    return context._replace(user=user)


def _prepare_plugin(
    plugin: UserExec, context: SingleConfig, content: dict[str, Any], where: str
) -> None:
    """Set up a credential plugin as client-go would. lightkube drops the fields for that."""
    as_written = _named(content["users"], context.context.user, "user")["exec"]
    if as_written.get("interactiveMode") == "Always":
        raise BadConfiguration(f"{where}: its credential plugin needs a terminal.")
    spec: dict[str, object] = {"interactive": False}
    if as_written.get("provideClusterInfo"):
        cluster = _named(content["clusters"], context.context.cluster, "cluster")
        spec["cluster"] = _cluster_info(cluster, context)
    exec_info = {"kind": "ExecCredential", "apiVersion": plugin.apiVersion, "spec": spec}
    variable = NameValue("KUBERNETES_EXEC_INFO", json.dumps(exec_info, default=str))
    plugin.env = [*(plugin.env or ()), variable]
    if "/" in plugin.command:  # A bare name is looked up in PATH.
        plugin.command = str(Path(context.abs_file(plugin.command)).absolute())
    if plugin.apiVersion.endswith("/v1"):  # lightkube knows it only as v1beta1.
        plugin.apiVersion += "beta1"


def _cluster_info(cluster: dict[str, Any], context: SingleConfig) -> dict[str, object]:
    info = {name: cluster[name] for name in _CLUSTER_INFO if cluster.get(name)}
    if file := cluster.get("certificate-authority"):
        authority = Path(context.abs_file(file)).read_bytes()
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    info["config"] = _named(cluster.get("extensions") or [], _PLUGINS_EXTENSION, "extension")
    return info


def _named(entries: list[dict[str, Any]], name: str | None, part: str) -> Any:
    return {entry["name"]: entry[part] for entry in entries}.get(name)
