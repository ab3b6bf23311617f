"""See on the host itself whether a pod still runs. The cluster forgets one deleted by force."""

from collections.abc import Iterable
from pathlib import Path

from accelyard.drivers import sysfs
from accelyard.model.lending.protocol import ClaimPod, PodClaim


def running(root: Path, pods: Iterable[ClaimPod]) -> list[ClaimPod]:
    """The kubelet names a pod's cgroup after its UID. Under systemd it writes `_` for `-`."""
    if not (asked := list(pods)):
        return []
    files = root.glob("proc/[0-9]*/cgroup")
    cgroups = "".join(sysfs.read(file) or "" for file in files).replace("_", "-")
    return [pod for pod in asked if f"pod{pod.uid}" in cgroups]


def one_running(root: Path, *claims: PodClaim | None) -> str | None:
    """Return a pod of these claims that has a process, as NAMESPACE/NAME."""
    for claim in filter(None, claims):
        for pod in running(root, claim.pods):
            return f"{claim.namespace}/{pod.name}"
    return None
