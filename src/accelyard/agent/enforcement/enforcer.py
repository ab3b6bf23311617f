"""Keep the kernel's rules in step with the host's cards and the server's claims."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from accelyard.agent.accounts import Accounts
from accelyard.agent.enforcement.cgroup import Kernel, RootCgroup
from accelyard.agent.enforcement.program import assemble
from accelyard.agent.enforcement.rules import Card, Knowledge, make_rules
from accelyard.config.secret_files import write_secret
from accelyard.config.settings import AgentSettings
from accelyard.drivers.sysfs import PciBus
from accelyard.drivers.tools import explain
from accelyard.model.enforcement import MAX_WARNINGS, Access, Enforcement
from accelyard.model.errors import AccelyardError, Unavailable
from accelyard.model.names import printable
from accelyard.model.protocol import Inventory
from accelyard.model.work import MAX_REASON

LOG = logging.getLogger(__name__)
# In the agent's state folder. accelyard-enforce.service names it too.
STATE_FILE = "enforcement.json"


class Enforcer:
    def __init__(
        self,
        settings: AgentSettings,
        root: Path,
        state_dir: Path,
        ask_server: Callable[[], Access],
        kernel: Kernel,
    ) -> None:
        self._settings = settings
        self._root = root
        self._file = state_dir / STATE_FILE
        self._ask_server = ask_server
        self._kernel = kernel
        self._lock = threading.Lock()
        self._known = Knowledge()
        # Whatever a damaged file has lost, the first pass and the server's answer bring back.
        with suppress(OSError, msgspec.DecodeError, AccelyardError):
            self._known = msgspec.json.decode(self._file.read_bytes(), type=Knowledge)
        self._saved = self._known
        self._answer = self._known.access
        self.status = Enforcement()

    def before_pass(self, *, must_be_fresh: bool) -> None:
        """Ask the server who holds the cards, and close those of the claims that have ended.

        New claims wait for the pass, which is to show that nobody has their cards open. While the
        server is away the rules stay as they are, so an outage locks nobody out.
        """
        try:
            self._answer = answer = self._ask_server()
        except AccelyardError as error:
            if must_be_fresh and isinstance(error, Unavailable):
                raise
            LOG.debug("Could not ask who holds the cards. %s", error)
            return
        with self._lock:
            if earlier := self._known.access:
                remaining = tuple(grant for grant in earlier.grants if grant in answer.grants)
                self._known = replace(self._known, access=replace(answer, grants=remaining))
                self._apply()

    def after_pass(self, inventory: Inventory) -> Enforcement:
        """Enforce the server's last answer on the cards that a pass has found."""
        accounts = Accounts(self._root, self._settings.system_users)
        owners = {grant.user for grant in self._answer.grants} if self._answer else set()
        # A directory service that is down must not lock an owner out.
        people = {
            name: accounts.of_person(name) or self._known.people.get(name, []) for name in owners
        }
        with self._lock:
            self._known = Knowledge(
                cards=_cards(inventory, self._known.cards),
                access=self._answer,
                system=accounts.system,
                people=people,
            )
            self._apply()
            return self.status

    def follow_nodes(self) -> bool:
        """Apply what is known to the nodes that exist now, as after a boot or a driver's load.

        Return whether there is anything new to report.
        """
        with self._lock:
            before = self.status
            self._apply()
            return self.status != before

    def _apply(self) -> None:
        self.status = self._attempt()

    def _attempt(self) -> Enforcement:
        known = self._known
        if known.access is None:  # Closing the cards now would lock their holders out.
            waits = "it begins once the server has said who holds the cards"
            return Enforcement(open_to=self._still_open_to(), warnings=(waits,))
        problems = []
        try:
            # It is saved first, since the file is what tells a later agent that there are rules.
            if known != self._saved:
                write_secret(self._file, msgspec.json.encode(known).decode())
                self._saved = known
        except AccelyardError as error:
            problems.append(f"the rules will not survive a reboot: {error}")
        try:
            functions = PciBus(self._root).functions()
            rules, warnings = make_rules(self._root, functions, known, known.access)
            self._kernel.set_program(assemble(rules))
        except (AccelyardError, OSError, ValueError) as error:
            return Enforcement(open_to=self._still_open_to(), failure=explain(error))
        shown = [*problems, *warnings][:MAX_WARNINGS]
        return Enforcement(
            open_to=tuple(sorted({grant.claim_uuid for grant in known.access.grants})),
            warnings=tuple(printable(text, MAX_REASON) for text in shown),
        )

    def _still_open_to(self) -> tuple[str, ...] | None:
        """Return the claims that earlier rules are known to let in. None if there are no rules."""
        with suppress(OSError):
            if self._kernel.has_program():
                return self.status.open_to or ()
        return None


def start_enforcing(
    settings: AgentSettings,
    root: Path,
    state_dir: Path,
    ask_server: Callable[[], Access],
    kernel: Kernel | None = None,
) -> Enforcer | None:
    """Return the host's enforcer. If `[agent] enforce` is off, undo what an earlier agent did."""
    kernel = kernel or RootCgroup(root)
    if settings.enforce:
        return Enforcer(settings, root, state_dir, ask_server, kernel)
    if (file := state_dir / STATE_FILE).exists():
        try:
            kernel.set_program(None)
            file.unlink()
            LOG.info("[agent] enforce is off, so the cards are open to all users again.")
        except OSError as error:
            LOG.warning("[agent] enforce is off, but its rules may remain: %s.", explain(error))
    return None


def enforce_as_saved(settings: AgentSettings, root: Path, state_dir: Path) -> None:
    """Close the cards as the agent last did, without the drivers or the server."""
    if enforcer := start_enforcing(settings, root, state_dir, Access):
        enforcer.follow_nodes()
        if enforcer.status.open_to is None:
            raise Unavailable(f"{'; '.join(enforcer.status.problems)}.")


def _cards(inventory: Inventory, earlier: dict[str, Card]) -> dict[str, Card]:
    """Return the cards to close. One that its driver cannot read now stays closed."""
    cards = {}
    for driver in inventory.drivers:
        unread = {skip.address for skip in driver.skipped if skip.unreadable or skip.in_use}
        for address, card in earlier.items():
            if card.driver == driver.name and (driver.error or address in unread):
                cards[address] = card
        for device in driver.devices:
            cards[device.address] = Card(driver=driver.name, deployables=device.deployables)
    return cards
