"""The agent under its unit in the lab's machine, with a server outside.

A guest inside the machine needs all of its one core, and a server that is not emulated is also
ready a minute sooner.
"""

from contextlib import closing, contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import requests

from machinelab import guest
from machinelab.qemu import OUTSIDE
from tests.integration.machine import guests
from tests.integration.machine.deployment import UNITS, Deployment, eventually
from tests.support.commands import Commands

INSTALL = """
install -D -m 600 /dev/stdin /etc/accelyard/agent.conf
echo 'AGENT_OPTIONS=--server {url} --join-token-file /etc/accelyard/join-token' \
  > /etc/default/accelyard-agent
systemctl start accelyard-agent
"""


@contextmanager
def running(boot, hardware, folder, packages=None):
    """Starts a server and boots a machine. The agent is yet to be started.

    With `packages`, the machine has those in place of what guests need.
    """
    with closing(Commands(folder)) as commands:
        host = AgentOnly(commands, folder / "state")
        host.boot(boot, hardware, packages)
        yield host


class AgentOnly(Deployment):
    def __init__(self, commands, state):
        self._state = state
        self._session = requests.Session()
        self._session.trust_env = False
        self.url = commands.start("serve", "--port", 0, "--state-dir", state).url
        self.token = (state / "admin-token").read_text().strip()
        self._port = urlsplit(self.url).port

    def boot(self, boot, hardware, packages=None):
        """Boots the machine, with a way to the server and with the probe."""
        hardware = replace(hardware, ports_out=[*hardware.ports_out, self._port])
        if packages is not None:
            self.machine = boot(hardware, packages, guests=False)
            return
        self.machine = boot(hardware)
        self.machine.run(guests.PREPARE)
        self.machine.write("/srv/probe", guest.build_probe().read_bytes())

    def start_agent(self, config):
        unit = "accelyard-agent.service"
        self.machine.write(f"/etc/systemd/system/{unit}", (UNITS / unit).read_text())
        token = (self._state / "join-token").read_text()
        self.machine.write("/etc/accelyard/join-token", token, mode="600")
        self.machine.run(INSTALL.format(url=f"http://{OUTSIDE}:{self._port}"), config.encode())
        eventually(self.last_report)
