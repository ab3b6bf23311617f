"""A real kubelet and containerd give a lent card to a pod. The control plane runs outside."""

import json
import os
from dataclasses import replace

import pytest

from kubelab import services
from kubelab.client import Http
from machinelab import kubelet
from machinelab.qemu import OUTSIDE, Hardware
from tests.integration.machine import agent_only
from tests.integration.machine.deployment import eventually
from tests.support import dra_objects
from tests.support.dra_objects import pod_path

PORT = int(os.environ.get("KUBERNETES_PORT_BASE", services.PORT_BASE))
# The companion is another function of the lent card, and so is in its IOMMU group.
LENT, COMPANION, OTHER = "0000:01:00.0", "0000:01:00.1", "0000:02:00.0"
HARDWARE = Hardware(
    devices=(
        *("pcie-root-port,id=one,slot=1", "pcie-root-port,id=two,slot=2"),
        "bochs-display,bus=one,addr=0.0,multifunction=on,romfile=",
        "virtio-rng-pci,bus=one,addr=0.1,disable-legacy=on",
        "bochs-display,bus=two,romfile=",
        kubelet.DISK_DEVICE,
    ),
    ports_out=[PORT],
    slow_motion=4,
)
AGENT_CONFIG = f"""
[DEFAULT]
periodic_interval = 20
[agent]
enabled_drivers = pci_driver
[pci]
passthrough_whitelist = {{"address": "{LENT}"}}
[cleaning_CUSTOM_PCI]
steps = script
script = /usr/bin/sh -c 'echo "$0" >> /tmp/cleaned'
[lending]
cluster = lab
kubeconfig = lab.kubeconfig
recall_delay = 1
# It outlasts a boot, so the runtime must also run the hook that checks the boot.
cdi_dir = /etc/cdi
"""
SET_UP = f"""
modprobe -a vfio-pci bochs
mkdir -p /var/lib/kubelet/plugins /var/lib/kubelet/plugins_registry /etc/cdi
printf '[Service]\\nReadWritePaths=/etc/cdi\\n' |
  install -D -m 644 /dev/stdin /etc/systemd/system/accelyard-agent.service.d/cdi.conf
for address in {LENT} {COMPANION}; do
  cd /sys/bus/pci/devices/$address
  echo vfio-pci > driver_override
  echo $address > driver/unbind
  echo $address > /sys/bus/pci/drivers_probe
done
# The API server's certificate is for this address.
systemd-run --socket-property=ListenStream=127.0.0.1:{PORT} \
  /lib/systemd/systemd-socket-proxyd {OUTSIDE}:{PORT}
"""
# It makes a node for the other card, as a container's root may, and then keeps its own card open.
IN_CONTAINER = """
echo nodes: /dev/dri/*
/busybox mknod /dev/other c {other}
echo other: $(/busybox head -c 0 /dev/other 2>&1 && echo opened)
exec 3<> $(echo /dev/dri/card*)
echo own: $(/busybox stat -Lc %t:%T /proc/self/fd/3)
exec /busybox sleep 86400
"""


@pytest.fixture
def cluster(tmp_path):
    """The lab's second user has only the rights that the agent needs."""
    (data := tmp_path / "data").mkdir()
    items = [dra_objects.DEVICE_CLASS, *dra_objects.agents_rights("reader")]
    (data / "cluster.json").write_text(json.dumps({"items": items}))
    (data / "metrics.txt").touch()
    try:
        env = services.up(folder := tmp_path / "cluster", PORT, data, scrape_s=5)
        yield folder, Http(env["LAB_KUBERNETES_URL"], env["LAB_ADMIN_TOKEN"], folder / "ca.crt")
    finally:
        services.down(folder)


def test_a_pod_opens_the_lent_card_and_no_other_and_the_card_goes_home(boot, cluster, tmp_path):
    folder, api = cluster
    hardware = replace(HARDWARE, disks={"node": kubelet.disk()})
    with agent_only.running(boot, hardware, tmp_path, packages=()) as host:
        machine = host.machine

        def drivers():
            links = " ".join(f"/sys/bus/pci/devices/{at}/driver" for at in (LENT, COMPANION))
            return [path.rpartition("/")[2] for path in machine.run(f"readlink {links}").split()]

        def number(address):
            return machine.run(f"cat /sys/bus/pci/devices/{address}/drm/card*/dev").strip()

        def output():
            lines = machine.attempt("cat /var/log/pods/default_train_*/main/0.log").stdout
            said = dict(line.split(" F ")[1].split(": ", 1) for line in lines.splitlines())
            return said if "own" in said else None

        machine.run(SET_UP)
        machine.write("/etc/accelyard/lab.kubeconfig", (folder / "kubeconfig-reader").read_text())
        host.start_agent(AGENT_CONFIG)
        host.wait_for_state(LENT, "available")

        # The kubelet comes last, since from then on it takes much of the machine's time.
        kubelet.start(machine, (folder / "kubeconfig").read_text())
        eventually(lambda: api.get("/api/v1/nodes")["items"])
        asked = {"cluster": "lab", "count": 1, "models": ["1111"]}
        eventually(lambda: host.request("POST", "/loans", asked).ok)
        (loan,) = host.api("GET", "/loans")["loans"]
        loan_path = f"/loans/{loan['uuid']}"
        (published,) = eventually(lambda: dra_objects.slices(api))
        assert [device["name"] for device in published["spec"]["devices"]] == ["pci-0000-01-00-0"]
        assert drivers() == ["bochs-drm", "virtio-pci"]

        script = IN_CONTAINER.format(other=number(OTHER).replace(":", " "))
        container = {"image": kubelet.IMAGE, "args": ["sh", "-c", script]}
        dra_objects.start_pod(
            api, "train", container=container, hostNetwork=True, terminationGracePeriodSeconds=1
        )
        said = eventually(output)
        assert "createRuntime" in machine.run("cat /etc/cdi/*.json")
        major, minor = map(int, number(LENT).split(":"))
        assert said["nodes"] == f"/dev/dri/card{minor}"
        assert said["own"] == f"{major:x}:{minor:x}"
        assert "Operation not permitted" in said["other"]

        eventually(lambda: host.api("GET", loan_path)["in_use"])
        assert host.api("POST", f"{loan_path}/recall", {})["waiting_for"] == ["default/train"]
        eventually(lambda: not dra_objects.slices(api))
        assert "deletionTimestamp" not in api.get(pod_path("train"))["metadata"]

        host.api("POST", f"{loan_path}/recall", {"evict": True})
        eventually(lambda: not api.get(pod_path(""))["items"])
        eventually(lambda: LENT in machine.attempt("cat /tmp/cleaned").stdout)
        assert (machine.run("ls /etc/cdi"), drivers()) == ("", ["bochs-drm", "virtio-pci"])
        dra_objects.delete_claim(api, "train")
        host.wait_for_state(LENT, "available")
        assert drivers() == ["vfio-pci", "vfio-pci"]
        assert host.api("GET", loan_path)["state"] == "ended"
