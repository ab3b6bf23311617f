"""Accelyard in a lab that `make test-peers` has started, set up as an operator would."""

import json
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from functools import partial

import pytest

from accelyard.simulation import cards, links, mediated
from accelyard.simulation.machine import A100, T4, Machine
from accelyard.simulation.tools import Toolbox
from oslab.client import ApiError, Client
from oslab.layout import HOSTS, Lab
from tests.support.appliance import Appliance
from tests.support.commands import Commands
from tests.support.hardware import VGPU, VGPU_TYPE, address
from tests.support.paths import REPOSITORY
from tests.support.tenant import Tenant
from tests.support.waiting import wait_for

TOOLS = REPOSITORY / "lab"
HARDWARE = f"""
[DEFAULT]
periodic_interval = 10
[agent]
enabled_drivers = fake_driver, nvidia_gpu_driver, intel_nic_driver, intel_fpga_driver, shared_driver
linked_sets_for_vms = whole
[x710_static]
physical_device_mappings = physnet1:eth2
{VGPU}"""


class RunningLab:
    def __init__(self, folder):
        self.folder = folder
        self.layout = Lab.load(folder)
        self.admin = self.login("admin")
        self.machines = {}
        self.appliance = Appliance()

    def login(self, user):
        return Client(self.layout.auth_url, user)

    def tool(self, name, *args):
        argv = [sys.executable, TOOLS / name, *args]
        return subprocess.run(argv, capture_output=True, text=True, timeout=1200)

    def openstack(self, *args, user="admin"):
        argv = [self.folder / "bin/openstack", "--os-cloud", user, *args]
        done = subprocess.run(argv, cwd=self.folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "json" in args else done.stdout

    def offering(self, wanted="FPGA:1&required=CUSTOM_FAKE_DEVICE"):
        """The providers that have room for it. Placement refuses a name that it does not know."""
        with suppress(ApiError):
            answer = self.admin.get("placement", f"/resource_providers?resources={wanted}")
            return sorted(provider["name"] for provider in answer["resource_providers"])
        return []

    def add_machine(self, host):
        """Each has vGPUs and two SmartNIC ports, the first an FPGA, the second linked pairs."""
        machine = self.machines[host] = Machine(self.folder / f"machine-{host}")
        Toolbox(machine.root).install()
        cards.nvidia(machine, address(1), T4)
        mediated.add_type(machine, address(1), VGPU_TYPE, "GRID T4-8Q", 2)
        cards.nic(machine, address(2), cards.XXV710, "eth2", ports=2)
        if host == HOSTS[0]:
            cards.intel_fpga(machine, address(3))
        else:
            for pair in ((address(4), address(6)), (address(5), address(7))):
                for card in pair:
                    cards.nvidia(machine, card, A100)
                links.nvlink(machine, *pair)
        (file := machine.root / "agent.conf").write_text(HARDWARE + self.appliance.options(slots=3))
        return ("--root", machine.root, "--config-file", file)


@pytest.fixture(scope="session")
def lab(request, tmp_path_factory):
    folder = request.config.getoption("--lab")
    assert folder, "these tests need --lab DIR; `make test-peers` makes one"
    lab = RunningLab(folder.resolve())
    config = ("--config-file", lab.folder / "cyborg.conf")
    commands = Commands(tmp_path_factory.mktemp("accelyard"))
    with closing(lab.appliance), closing(commands):
        lab.start_server = partial(commands.start, "serve", *config)
        lab.server = lab.start_server()
        for host in HOSTS:
            own = ("--config-file", lab.folder / f"cyborg-{host}.conf", *lab.add_machine(host))
            commands.start("agent", *config, *own, "--state-dir", lab.folder / f"agent-{host}")
        assert lab.server.url
        wait_for(lambda: len(lab.offering()) == len(HOSTS), seconds=90)
        wait_for(lambda: len(lab.offering("VGPU:1")) == len(HOSTS))
        yield lab


@pytest.fixture
def tenant(lab):
    with ExitStack() as undo:
        yield Tenant(lab, undo)
