"""A made-up host whose real agent lends its cards, on orders that the test gives."""

import shutil
import uuid

from msgspec.structs import replace

from accelyard.agent.discovery import Discovery
from accelyard.agent.lending.extra import make_lender
from accelyard.agent.loop import Agent
from accelyard.config.files import Config
from accelyard.config.lending import read_lending
from accelyard.config.settings import AgentSettings
from accelyard.model.errors import Unavailable
from accelyard.model.lending.protocol import CardOrder
from accelyard.model.protocol import Receipt
from accelyard.simulation import cards, kernel_drivers, mig, processes
from accelyard.simulation.machine import H100, Machine, write
from accelyard.simulation.tools import Toolbox
from tests.support.kubelet import Kubelet
from tests.support.waiting import wait_for

NODE = "gpu-1"


def plug_gpu(machine, address, driver="vfio-pci", card=H100, **files):
    """Plugs in an NVIDIA card that can be lent. The machine needs `tee` and `nvidia-smi`."""
    cards.nvidia(machine, address, card, **files)
    mig.minor(machine.root, address)
    if driver != "nvidia":
        kernel_drivers.give_to(machine, address, driver)


class LendingHost:
    def __init__(self, folder, kubeconfig):
        self.folder, self.kubeconfig = folder, kubeconfig
        self.machine = Machine(folder / "root")
        self.tools = Toolbox(self.machine.root)
        self.tools.install("tee", "nvidia-smi")
        self.kubelet = Kubelet()
        self.orders = {}
        self.server_is_up = True
        # What the server was last told.
        self.lending, self.guests, self.uses = None, None, set()
        self._lender, self._config = None, ""

    def start(self, config=None, drivers="nvidia_gpu_driver", lends=True):
        """Starts the agent, or starts it again. `config` goes on with its `[lending]`."""
        self.stop()
        self._config = self._config if config is None else config
        (file := self.folder / "agent.conf").write_text(
            f"[DEFAULT]\nhost = c1\n[agent]\nenabled_drivers = {drivers}\n"
            f"[lending]\ncluster = research\nnode_name = {NODE}\nkubeconfig = {self.kubeconfig}\n"
            f"recall_delay = 0\n{self.kubelet.options()}{self._config}"
        )
        loaded, root = Config([file]), self.machine.root
        self.discovery = Discovery(AgentSettings.read(loaded), loaded, root)
        settings = read_lending(loaded, root) if lends else None
        self._lender = make_lender(settings, self.discovery, self.folder)
        self.agent = Agent(self.discovery, self._receive, lender=self._lender)
        if not lends:
            return self.agent.report()
        self._lender.start(self.agent.report)
        return self.kubelet.register()

    def stop(self):
        if self._lender:
            self._lender.close()
        self._lender = None

    def close(self):
        self.stop()
        self.kubelet.close()

    def lose_journal(self, and_copy=False):
        self.stop()
        shutil.rmtree(self.folder / "lending-c1")
        if and_copy:
            (self.kubelet.folder / "plugins/accelyard.io/loans.json").unlink()

    def run_pod(self, claim):
        """Starts a process in the cgroup of the claim's pod. It has no card open."""
        pid, uid = processes.start(self.machine), claim["status"]["reservedFor"][0]["uid"]
        cgroup = f"0::/kubepods.slice/kubepods-pod{uid.replace('-', '_')}.slice/cri-1.scope"
        write(self.machine.root / f"proc/{pid}/cgroup", cgroup)
        return pid

    def lend(self, address, handle_key=None, **more):
        """Returns the order's UUID."""
        ids = {name: str(uuid.uuid4()) for name in ("uuid", "loan_uuid", "handle_uuid")}
        values = {"cluster": "research", "handle_key": handle_key or f"PCI {address}", **more}
        self.orders[ids["uuid"]] = CardOrder(address=address, **ids, **values)
        self.agent.report()
        return ids["uuid"]

    def order(self, card, **changes):
        self.orders[card] = replace(self.orders[card], **changes)
        if self._lender:
            self.agent.report()

    def wait(self, card, step, failure=None, check=lambda status: True):
        """Returns the card's status, once the server has been told of that step and failure."""

        def reached():
            for status in self.lending.cards if self.lending else ():
                has_failed = failure in (status.failure or "") if failure else not status.failure
                if (status.uuid, status.step) == (card, step) and has_failed and check(status):
                    return status
            return None

        try:
            return wait_for(reached, 60)
        except AssertionError:
            raise AssertionError(f"not {step} ({failure}): {self.lending}") from None

    def driver_of(self, address):
        return self.discovery.context.pci.function(address).kernel_driver

    def _receive(self, report):
        if not self.server_is_up:
            raise Unavailable("The server is down.")
        if not report.inventory:
            return Receipt(send_inventory=True)
        self.lending, self.guests = report.inventory.lending, report.inventory.guests
        for card in self.lending.cards if self.lending else ():
            self.uses.update(card.uses)
        return Receipt(loans=tuple(self.orders.values()))
