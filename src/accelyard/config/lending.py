"""The agent's settings for lending cards to a Kubernetes cluster."""

import re
import socket
from dataclasses import dataclass
from pathlib import Path

from accelyard.config.clusters import CLUSTER_NAME
from accelyard.config.files import Config
from accelyard.model.errors import BadConfiguration, quoted

_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_NODE_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")
# The name of the node's ResourceSlice is a little longer, and may have 253 characters.
_MAX_NODE_NAME = 240
_HOST_DRIVER = re.compile(r"([0-9a-fA-F]{4}:[0-9a-fA-F]{4}) *= *([\w-]{1,64})", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class LendingSettings:
    cluster: str
    node: str
    # None means the service account of the pod that the agent runs in.
    kubeconfig: Path | None
    context: str | None
    kubelet_dir: Path
    cdi_dir: Path
    # By "vendor:product".
    host_drivers: dict[str, str]
    recall_delay: int
    # How many seconds to wait for the API server. The kubelet waits 45 for a whole call.
    timeout: int = 10


def read_lending(config: Config, root: Path) -> LendingSettings | None:
    """Return None unless the host is to lend its cards. `root` is what the drivers read."""
    kubeconfig, context = config.file("lending", "kubeconfig"), config.text("lending", "context")
    if not (cluster := config.text("lending", "cluster")):
        if kubeconfig:
            raise BadConfiguration("[lending] kubeconfig needs a cluster.")
        return None
    if not CLUSTER_NAME.fullmatch(cluster.lower()):
        raise BadConfiguration(f"[lending] cluster: {quoted(cluster)} is not a cluster's name.")
    if context and not kubeconfig:
        raise BadConfiguration("[lending] context needs a kubeconfig.")
    node = (config.text("lending", "node_name") or socket.gethostname()).lower()
    if len(node) > _MAX_NODE_NAME or not _NODE_NAME.fullmatch(node):
        raise BadConfiguration(f"[lending] node_name: {quoted(node)} is not a node's name.")
    return LendingSettings(
        cluster=cluster.lower(),
        node=node,
        kubeconfig=kubeconfig,
        context=context,
        kubelet_dir=_folder(config, "kubelet_dir") or root / "var/lib/kubelet",
        cdi_dir=_folder(config, "cdi_dir") or root / "var/run/cdi",
        host_drivers=dict(map(_host_driver, config.words("lending", "host_drivers") or ())),
        recall_delay=config.number("lending", "recall_delay"),
    )


def _folder(config: Config, option: str) -> Path | None:
    name = config.text("lending", option)
    if name and not (name.startswith("/") and name.isprintable()):
        raise BadConfiguration(f"[lending] {option} must be an absolute path.")
    return Path(name) if name else None


def _host_driver(item: str) -> tuple[str, str]:
    if not (match := _HOST_DRIVER.fullmatch(item)):
        raise BadConfiguration(f"[lending] host_drivers: {quoted(item)} is not like 8086:0bd5=xe.")
    return match[1].lower(), match[2]
