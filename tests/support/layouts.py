"""Hosts whose cards can be reshaped, and the calls that do it."""

from accelyard.simulation import cards, mig, sriov
from accelyard.simulation.machine import write
from tests.support.hardware import address
from tests.support.plugins import executable

CARD = address(1)
NIC_DRIVER = "enabled_drivers = intel_nic_driver"
# Starting Python for each question would be most of these tests' time. A change drops the answers.
REMEMBERING = """
case "$*" in *-cgi*|*-cci*|*-dgi*|*-dci*|*"-mig "*) exec {tool} "$@";; esac
stored="{answers}.answer $*"
cat "$stored" 2>/dev/null && exit
answer=$({tool} "$@") || {{ echo "$answer"; exit 6; }}
echo "$answer" | tee "$stored"
"""


def install_nvidia_smi(host):
    host.tools.install("nvidia-smi")
    tool, answers = host.machine.root / "usr/bin/nvidia-smi", host.machine.root / mig.ANSWERS
    answers.parent.mkdir(parents=True, exist_ok=True)
    executable(tool, REMEMBERING.format(tool=tool.rename(f"{tool}.real"), answers=answers))


def nic_host(cloud, name="a", ports=0):
    host = cloud.add_host(name, config=NIC_DRIVER)
    host.tools.install("tee")
    cards.nic(host.machine, CARD, cards.XXV710, "eth2", ports=ports)
    host.report()
    cloud.settle()
    return host


def path(host, card=CARD):
    return f"/api/v1/devices/{host.name}:{card}/layout"


def layout(cloud, host, card=CARD):
    return cloud.admin.get(path(host, card))


def ask(cloud, host, card=CARD, **body):
    return cloud.admin.call("PUT", path(host, card), body)


def reshape(cloud, host, card=CARD, **body):
    """Ask, let the agent work, and return the layout."""
    response = ask(cloud, host, card, **body)
    assert response.status_code == 202, response.text
    host.work()
    return layout(cloud, host, card)


def refusal(response):
    return response.status_code, response.json()["error"]["message"]


def reboot(host, boot_id="second"):
    sriov.reboot(host.machine)
    write(host.machine.root / "proc/sys/kernel/random/boot_id", boot_id)
    host.start_agent()
    host.report()
