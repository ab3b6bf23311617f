"""Make the machine a Kubernetes node, with a real kubelet and a containerd that reads CDI files.

Debian 12's containerd is too old for CDI, so this one is Debian 13's, which needs no newer library.
"""

from __future__ import annotations

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

from kubelab.services import install
from machinelab import root
from machinelab.cache import cached, call, make_disk
from machinelab.machine import Machine

KUBELET = "kubernetes-node=1.34.3"
CONTAINERD_FROM = "trixie"
# It has only busybox, and also serves as the pods' sandbox.
IMAGE = "localhost/busybox:lab"
KUBECONFIG = "/etc/kubernetes/kubeconfig"
# For `Hardware.devices`, with `disk()` among its `disks` as "node".
DISK_DEVICE = "virtio-blk-pci,drive=node,serial=node,addr=19"
CONTAINERD_CONFIG = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
enable_cdi = true
sandbox_image = "{IMAGE}"
"""
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "enableServer": False,
    "makeIPTablesUtilChains": False,
    # Under emulation, measuring the containers would take much of the machine's time.
    "localStorageCapacityIsolation": False,
    "nodeStatusUpdateFrequency": "2m",
    "nodeLeaseDurationSeconds": 600,
    "runtimeRequestTimeout": "10m",
}
# No pod uses it. Until it has a network, the kubelet spends its time on asking whether it is ready.
NETWORK = {"cniVersion": "1.0.0", "name": "lab", "type": "loopback"}
START = f"""
mount --mkdir -o ro /dev/disk/by-id/virtio-node /opt/node
ln -s /opt/node/* /usr/local/bin/
modprobe overlay
# Go collects less garbage, and the kubelet's polling gives way to whatever else has work.
export GOGC=400
systemd-run -u containerd -E GOGC -p Type=notify -p Delegate=yes -p TimeoutStartSec=600 containerd
ctr -n k8s.io images import /opt/node/image.tar
systemd-run -u kubelet -E GOGC -p CPUWeight=30 kubelet --config /etc/kubernetes/kubelet.json \
  --kubeconfig {KUBECONFIG} --node-ip 10.0.2.15 --housekeeping-interval 1m
"""


def disk() -> Path:
    """Return a disk that has the programs and the image."""
    kubelet = install("kubelet-1.34.3", KUBELET) / "kubelet"
    busybox = root.build(guests=False).tree / "bin/busybox"

    def fill(folder: Path) -> None:
        unpacked, tree = folder / "unpacked", folder / "tree"
        root.unpack("runc", unpacked)
        _unpack_containerd(folder / "apt", unpacked)
        tree.mkdir()
        for name in ("bin/containerd", "bin/containerd-shim-runc-v2", "bin/ctr", "sbin/runc"):
            shutil.copy(unpacked / "usr" / name, tree)
        shutil.copy(kubelet, tree)
        (tree / "image.tar").write_bytes(_image(busybox.read_bytes()))
        make_disk(tree, folder / "node.img", "512M")
        for scratch in (unpacked, tree, folder / "apt"):
            shutil.rmtree(scratch)

    return cached("node", (KUBELET, CONTAINERD_FROM, IMAGE), fill) / "node.img"


def start(machine: Machine, kubeconfig: str) -> None:
    """Start containerd and the kubelet. The machine has no pod network, so use `hostNetwork`."""
    machine.write(KUBECONFIG, kubeconfig, mode="600")
    machine.write("/etc/kubernetes/kubelet.json", json.dumps(KUBELET_CONFIG))
    machine.write("/etc/containerd/config.toml", CONTAINERD_CONFIG)
    machine.write("/etc/cni/net.d/lab.conf", json.dumps(NETWORK))
    machine.run(START)


def _unpack_containerd(scratch: Path, tree: Path) -> None:
    """Download it with lists of its own, so that this machine's apt stays as it is."""
    (scratch / "lists/partial").mkdir(parents=True)
    wanted = (f"Codename: {root.codename()}", "Origin: Debian", "Component: main")
    archive = call("apt-get", "indextargets", "--format", "$(REPO_URI)", *wanted).split()[0]
    (scratch / "sources.list").write_text(f"deb {archive} {CONTAINERD_FROM} main\n")
    apt = (
        *("apt-get", "-qq", f"-oDir::Etc::SourceList={scratch}/sources.list"),
        *("-oDir::Etc::SourceParts=-", f"-oDir::State::Lists={scratch}/lists"),
        f"-oDir::Cache={scratch}",
    )
    call(*apt, "update")
    call(*apt, "download", "containerd", cwd=scratch)
    call("dpkg", "-x", *scratch.glob("*.deb"), tree)


def _image(busybox: bytes) -> bytes:
    """Return the image as `docker save` would write it."""
    layer = _tar({"busybox": busybox})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": ["/busybox"], "Cmd": ["sleep", "86400"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    described = {"config.json": config, "manifest.json": manifest}
    return _tar({"layer.tar": layer} | {n: json.dumps(v).encode() for n, v in described.items()})


def _tar(files: dict[str, bytes]) -> bytes:
    with io.BytesIO() as packed:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(content), 0o755
                archive.addfile(member, io.BytesIO(content))
        return packed.getvalue()
