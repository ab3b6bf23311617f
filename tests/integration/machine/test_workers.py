"""Several workers under the unit that we ship, and so inside its sandbox."""

from machinelab.qemu import Hardware
from tests.integration.machine.deployment import Deployment, eventually

CARD = "0000:01:00.0"
HARDWARE = Hardware(devices=("pcie-root-port,id=slot1,slot=1", "edu,bus=slot1"), ports_in=(6666,))
AGENT_CONFIG = """
[agent]
enabled_drivers = pci_driver
driver_timeout = 600
[pci]
passthrough_whitelist = {"vendor_id": "1234", "product_id": "11e8"}
"""


def workers(machine):
    return set(machine.run("pgrep -P $(systemctl show -P MainPID accelyard) || true").split())


def unit(machine, name):
    return machine.run(f"systemctl show -P {name} accelyard").strip()


def test_workers_are_replaced_within_the_unit_and_end_with_it(boot):
    machine = boot(HARDWARE, guests=False)
    host = Deployment(machine, AGENT_CONFIG, "workers = 2")
    host.wait_for_state(CARD, "available")
    host.api("POST", "/profiles", {"name": "edu", "groups": [{"resources:CUSTOM_PCI": "1"}]})
    claim = host.api("POST", "/claims", {"profile": "edu"})
    killed = workers(machine)
    assert len(killed) == 2

    machine.run(f"kill -KILL {' '.join(killed)}")
    eventually(lambda: len(workers(machine) - killed) == 2)
    host.wait_until_ready()

    assert unit(machine, "NRestarts") == "0"
    assert host.api("DELETE", f"/claims/{claim['uuid']}")["state"] == "released"
    host.wait_for_state(CARD, "available")

    machine.run("systemctl stop accelyard")

    assert unit(machine, "Result") == "success"
    assert not machine.run("pgrep -u accelyard || true")
