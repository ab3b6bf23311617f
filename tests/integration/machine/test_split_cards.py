"""Virtual functions and mediated devices that a real kernel makes."""

import pytest

from machinelab import capture, mdev_sample, root
from machinelab.qemu import Hardware
from tests.integration.machine import agent_only
from tests.integration.machine.deployment import HOST, eventually
from tests.integration.machine.guests import Claim, Guest

PHYSICAL, PARENT = "0000:01:00.0", "0000:02:00.0"
FUNCTIONS = ["0000:01:00.1", "0000:01:00.2"]
DEVICES = (
    "pcie-root-port,id=slot1,slot=1",
    "pcie-root-port,id=slot2,slot=2",
    # A drive is the only device with SR-IOV that QEMU 7.2 emulates.
    "nvme-subsys,id=split",
    "nvme,bus=slot1,serial=split,subsys=split,"
    "sriov_max_vfs=2,sriov_vq_flexible=4,sriov_vi_flexible=2",
    "pci-testdev,bus=slot2",
)
# The kernel names a type after its parent's driver, or else its bus. This one has two ports.
TYPE = "pci-2"
AGENT_CONFIG = f"""
[DEFAULT]
periodic_interval = 20
[agent]
enabled_drivers = mdev_driver, pci_driver
driver_timeout = 600
[pci]
passthrough_whitelist = [{{"address": "{PHYSICAL[:-1]}*"}}, {{"address": "{PARENT}"}}]
[mdev]
device_spec = {{"address": "{PARENT}", "mdev_type": "{TYPE}", "max_instances": 2}}
[cleaning_CUSTOM_PCI]
steps = reset
"""
NO_AUTOPROBE = f"echo 0 > /sys/bus/pci/devices/{PHYSICAL}/sriov_drivers_autoprobe"
PREPARE = f"""
modprobe -a mdev vfio
insmod /root/mtty.ko parent={PARENT}
{NO_AUTOPROBE}
"""


@pytest.fixture(scope="module")
def host(boot, tmp_path_factory):
    with agent_only.running(boot, Hardware(DEVICES), tmp_path_factory.mktemp("server")) as host:
        host.machine.write("/root/mtty.ko", mdev_sample.build(root.build()).read_bytes())
        host.machine.run(PREPARE)
        host.start_agent(AGENT_CONFIG)
        host.accelyard("profile", "create", "function", "--class", "CUSTOM_PCI")
        host.accelyard("profile", "create", "ports", "--class", "CUSTOM_MDEV_PCI_2")
        yield host


def split_into(host, count):
    host.machine.run(f"echo {count} > /sys/bus/pci/devices/{PHYSICAL}/sriov_numvfs")


def mediated(host):
    """The UUIDs that run, and those that are defined."""
    lists = (host.machine.run(f"mdevctl list {option}") for option in ("", "--defined"))
    return tuple([line.split()[0] for line in text.splitlines() if line] for text in lists)


def follow_the_instructions(host, claim):
    said = host.attempt("claim", "show", claim.uuid, "--print", "libvirt").stderr
    host.machine.run(" ".join(said.partition("first make the mediated device: ")[2].split()))


def test_virtual_functions_are_offered_in_place_of_their_card(host):
    host.wait_for_state(PHYSICAL, "available")

    split_into(host, 2)
    for address in FUNCTIONS:
        host.wait_for_state(address, "available")
    with Claim(host, "function") as first, Claim(host, "function") as second:
        assert sorted(first.addresses + second.addresses) == FUNCTIONS
        assert host.attempt("claim", "create", "function").returncode == 5

    for address in FUNCTIONS:
        host.wait_for_state(address, "available")
    split_into(host, 0)
    host.wait_for_state(PHYSICAL, "available")


def test_a_guest_sees_a_virtual_function_and_a_mediated_device(host):
    split_into(host, 2)
    for address in FUNCTIONS:
        host.wait_for_state(address, "available")
    function, ports = Claim(host, "function"), Claim(host, "ports")
    (held,), handle = function.addresses, ports.cards[0]["handle_uuid"]
    (free,) = set(FUNCTIONS) - {held}
    follow_the_instructions(host, ports)
    host.machine.run(f"mdevctl define --uuid {handle} --auto")  # As Nova has libvirt do.

    with Guest(host.machine, function.hostdevs() + ports.hostdevs()) as running:
        output = running.output()
        assert (output.count("pci 1b36:0010"), output.count("pci 4348:3253")) == (1, 1)
        capture.save(host.machine, "split-cards")

        function.release()
        ports.release()
        eventually(lambda: running.uuid in (host.devices()[held]["reason"] or ""))
        eventually(lambda: running.uuid in str(host.devices()[PARENT]["work"]))
        assert host.devices()[free]["state"] == "available"
        assert mediated(host) == ([handle], [handle])

    host.wait_for_state(held, "available")
    eventually(lambda: mediated(host) == ([], []))
    eventually(lambda: not host.devices()[PARENT]["work"])
    with Claim(host, "ports"), Claim(host, "ports"):
        assert host.attempt("claim", "create", "ports").returncode == 5


def test_a_mediated_device_of_somebody_else_is_left_alone_and_takes_a_place(host):
    foreign = host.machine.run(f"mdevctl start --parent {PARENT} --type {TYPE}").strip()
    eventually(lambda: "does not manage" in str(host.devices()[PARENT]))

    with Claim(host, "ports") as claim:
        assert host.attempt("claim", "create", "ports").returncode == 5
        follow_the_instructions(host, claim)
        assert len(mediated(host)[0]) == 2

    eventually(lambda: mediated(host) == ([foreign], []))


def test_a_count_of_functions_is_changed_by_api_and_restored_after_a_reboot(host):
    card = f"{HOST}:{PHYSICAL}"

    def functions():
        return host.machine.run(f"cat /sys/bus/pci/devices/{PHYSICAL}/sriov_numvfs").strip()

    host.accelyard("device", "reshape", card, "--whole")
    assert functions() == "0"
    assert "from 0 to 2" in host.attempt("device", "reshape", card, "--vfs", 3).stderr
    host.accelyard("device", "reshape", card, "--vfs", 1)
    assert (functions(), host.devices()[FUNCTIONS[0]]["state"]) == ("1", "available")

    claim = Claim(host, "function")
    with Guest(host.machine, claim.hostdevs()) as running:
        assert running.output().count("pci 1b36:0010") == 1
        assert "it has a holder" in host.attempt("device", "reshape", card, "--vfs", 2).stderr
        claim.release()
        eventually(lambda: running.uuid in (host.devices()[FUNCTIONS[0]]["reason"] or ""))
        assert running.uuid in host.attempt("device", "reshape", card, "--vfs", 2).stderr
        assert functions() == "1"
    host.accelyard("device", "reshape", card, "--vfs", 2, "--when-idle")
    assert functions() == "2"

    with Claim(host, "function") as claim:
        host.machine.reboot()
        assert functions() == "0"
        host.machine.run(f"{NO_AUTOPROBE}\nsystemctl start accelyard-agent")
        (free,) = set(FUNCTIONS) - set(claim.addresses)
        eventually(lambda: functions() == "2")
        eventually(lambda: host.api("GET", f"/devices/{card}/layout")["state"] == "applied")
        host.wait_for_state(free, "available")
        assert host.devices()[claim.addresses[0]]["state"] == "allocated"
