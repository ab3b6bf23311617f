"""A real server and two real agents, whose simulated cards Nova and a cluster share."""

from contextlib import closing, suppress
from time import monotonic, sleep

from accelyard.simulation.machine import H100, L40S, Machine
from accelyard.simulation.tools import Toolbox
from oslab.client import ApiError, Client, request
from oslab.layout import HOSTS, Lab
from tests.integration.lending.checker import Checker
from tests.support import dra_objects
from tests.support.hardware import address
from tests.support.kubelet import Kubelet
from tests.support.lender import plug_gpu
from tests.support.waiting import wait_for

# A simulated change of driver starts several programs, so the second host's cards stay on VFIO.
MOVING, STAYING = HOSTS
CARDS = {MOVING: (H100, 4, "nvidia"), STAYING: (L40S, 20, "vfio-pci")}
# A loan that a killed server was making is given up after a minute.
PATIENCE_S = 420
SERVER = """
[kubernetes]
clusters = lab
[kubernetes_lab]
kubeconfig = {kubeconfig}
"""
AGENT = """
[agent]
enabled_drivers = nvidia_gpu_driver
local_socket = false
[lending]
cluster = lab
node_name = {name}
kubeconfig = {kubeconfig}
host_drivers = {card.vendor}:{card.product}={driver}
# With no delay, the scheduler's late choices must all be stopped at prepare.
recall_delay = 0
"""


class Host:
    def __init__(self, name, lab, kubeconfig, folder, commands):
        card, count, self.pods_driver = CARDS[name]
        self.machine, self.kubelet = Machine(folder / name), Kubelet()
        self.addresses = [address(bus) for bus in range(1, count + 1)]
        self.state = lab / f"agent-{name}"
        Toolbox(self.machine.root).install("tee", "nvidia-smi")
        for each in self.addresses:
            plug_gpu(self.machine, each, card=card)
        options = AGENT.format(name=name, kubeconfig=kubeconfig, card=card, driver=self.pods_driver)
        (own := folder / f"{name}.conf").write_text(options + self.kubelet.options())
        files = (lab / "cyborg.conf", lab / f"cyborg-{name}.conf", own)
        self._argv = [f"--config-file={file}" for file in files]
        self._argv += ["--root", self.machine.root, "--state-dir", self.state]
        self._commands = commands

    def start(self):
        self.agent = self._commands.start("agent", *self._argv)
        self.kubelet.register()

    def driver_of(self, card):
        with suppress(FileNotFoundError):
            return (self.machine.folder(card) / "driver").readlink().name
        return None


class Fleet:
    def __init__(self, lab, api, accounts, folder, commands, undo):
        self.api, self.commands = api, commands
        self.layout = Lab.load(lab)
        self.admin = Client(self.layout.auth_url, "admin")
        self.checker = Checker(lambda card: self.hosts[card[0]].driver_of(card[1]))
        self._files = (lab / "cyborg.conf", folder / "server.conf")
        self._files[1].write_text(SERVER.format(kubeconfig=accounts / "accelyard-reader"))
        self.start_server()
        self.hosts = {
            name: Host(name, lab, accounts / "accelyard-agent", folder, commands) for name in HOSTS
        }
        for host in self.hosts.values():
            undo.enter_context(closing(host.kubelet))
            undo.callback(lambda host=host: host.agent.stop())
            host.start()

    def start_server(self, *more):
        files = (*self._files, *more)
        self.server = self.commands.start("serve", *(f"--config-file={file}" for file in files))
        self.url = self.server.url

    def call_once(self, method, path, body=None):
        return request(
            method, f"{self.url}/api/v1{path}", body, {"X-Auth-Token": self.admin.token}
        )[0]

    def call(self, method, path, body=None):
        """Repeats the call while the server is away."""
        deadline = monotonic() + PATIENCE_S
        while True:
            try:
                return self.call_once(method, path, body)
            except ApiError as error:
                if error.status not in (0, 503) or monotonic() > deadline:
                    raise
            sleep(1)

    def lend(self, count=1, **more):
        return self.call("POST", "/loans", {"cluster": "lab", "count": count, **more})

    def recall(self, loan, **how):
        return self.call("POST", f"/loans/{loan['uuid']}/recall", how)

    def loan(self, loan):
        return self.call("GET", f"/loans/{loan['uuid']}")

    def wait_for_loan(self, loan, *states):
        wait_for(lambda: self.loan(loan)["state"] in states, PATIENCE_S)

    def offered(self):
        """The names of the cards' providers in which Placement has room for a VM."""
        found = self.admin.get("placement", "/resource_providers?resources=PGPU:1")
        return {provider["name"] for provider in found["resource_providers"]}

    def away(self):
        """Say which cards are not back where Nova can have them, and what else is left over."""
        offered = self.offered()
        found = [f"a slice on {each['spec']['nodeName']}" for each in dra_objects.slices(self.api)]
        for name, host in self.hosts.items():
            for card in host.addresses:
                if f"{name}_{card}" not in offered:
                    found.append(f"Placement does not offer {name}_{card}")
                if (driver := host.driver_of(card)) != "vfio-pci":
                    found.append(f"{name}_{card} has the driver {driver}")
            found += (f"a CDI file {file.name}" for file in host.kubelet.cdi_folder.glob("*.json"))
        devices, loans = self.call("GET", "/devices"), self.call("GET", "/loans")
        unfree = (each for each in devices["devices"] if each["state"] != "available")
        found += (f"the device {each['uuid']} is {each['state']}" for each in unfree)
        return found + [f"the loan {each['uuid']} is {each['state']}" for each in loans["loans"]]

    def wait_until_all_are_home(self):
        with suppress(AssertionError):
            wait_for(lambda: not self.away() or sleep(1), PATIENCE_S)
        assert self.away() == []
