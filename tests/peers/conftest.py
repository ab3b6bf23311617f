"""Accelyard in a lab that `make test-peers` has started, set up as an operator would."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from oslab.client import Client
from oslab.layout import HOSTS, Lab
from tests.support.commands import Commands
from tests.support.waiting import wait_for

TOOLS = Path(__file__).parents[2] / "lab"


class RunningLab:
    def __init__(self, folder):
        self.folder = folder
        self.layout = Lab.load(folder)
        self.admin = self.login("admin")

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

    def offering(self):
        """The providers that have room for an FPGA."""
        found = self.admin.get("placement", "/resource_providers?resources=FPGA:1")
        return sorted(provider["name"] for provider in found["resource_providers"])


@pytest.fixture(scope="session")
def lab(request, tmp_path_factory):
    folder = request.config.getoption("--lab")
    assert folder, "these tests need --lab DIR; `make test-peers` makes one"
    lab = RunningLab(folder.resolve())
    config = ("--config-file", lab.folder / "cyborg.conf")
    with closing(Commands(tmp_path_factory.mktemp("accelyard"))) as commands:
        lab.server = commands.start("serve", *config)
        for host in HOSTS:
            own = ("--config-file", lab.folder / f"cyborg-{host}.conf")
            commands.start("agent", *config, *own, "--state-dir", lab.folder / f"agent-{host}")
        assert lab.server.url
        wait_for(lambda: len(lab.offering()) == len(HOSTS), seconds=90)
        yield lab
