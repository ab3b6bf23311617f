"""Report at start and then periodically, whether or not the server answers."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Protocol

from msgspec.structs import replace
from tenacity import RetryCallState, retry_if_exception_type

from accelyard.agent import backoff
from accelyard.agent.discovery import Discovery
from accelyard.agent.enforcement.enforcer import Enforcer
from accelyard.agent.health.drive_warnings import DriveWarnings
from accelyard.agent.health.monitor import Monitor
from accelyard.agent.sharing.programs import ProgramWatch
from accelyard.client.processes import boot_id
from accelyard.model.errors import AccelyardError
from accelyard.model.lending.protocol import CardOrder, Lending
from accelyard.model.programs import ProgramFates
from accelyard.model.protocol import Inventory, Receipt, Report
from accelyard.model.readings import Readings
from accelyard.model.work import MAX_ATTEMPTS

LOG = logging.getLogger(__name__)
MAX_RETRY_S = 15
JITTER = 0.2
# Soon after a change the agent reports again, to learn what Placement made of the change.
FOLLOW_UP_S = 3
# Between reports, check this often who has cards open, using at most this share of a core.
WATCH_S = 2
WATCH_SHARE = 0.0025
# Look this often for faults. After telling of some, or failing to, wait twice as long.
FAULTS_S = 1
# Ask the NVMe drives this often for their critical warnings.
DRIVES_S = 2


class Lends(Protocol):
    """The DRA driver, as the reports meet it."""

    def status(self) -> Lending: ...

    def follow(self, orders: Sequence[CardOrder] | None) -> None: ...


class Agent:
    """Sends the host's reports, one at a time."""

    def __init__(
        self,
        discovery: Discovery,
        send: Callable[[Report], Receipt],
        enforcer: Enforcer | None = None,
        lender: Lends | None = None,
    ) -> None:
        self._enforcer = enforcer
        self._lender = lender
        self._discovery = discovery
        self._send = send
        self._digest: str | None = None
        self._notices: tuple[str, ...] = ()
        self._had_readings = False
        self._last_began = 0.0
        # The devices that were open at the last report, and at the check that caused it, if any.
        self._reported_open: set[str] | None = None
        self._seen_open: set[str] | None = None
        # Work reports too, and an older report must never overtake a newer one.
        self._lock = threading.Lock()
        # The checks that callers wait to have answered, and those that a receipt asked for and the
        # last such report answered. A poll that was under way may still bring the latter.
        self._unanswered: set[str] = set()
        self._answered_early: set[str] = set()
        self._checks_lock = threading.Lock()
        # A fault does not wait for a pass, which a failing card can hold up. So sending has a lock
        # of its own, which also guards the monitor and the newest inventory with its digest.
        self._sending = threading.Lock()
        self._monitor = Monitor(discovery.context.root)
        self._newest: tuple[Inventory, str] | None = None
        self._drives = DriveWarnings(discovery)
        self._programs = ProgramWatch()

    def report(self, checks: Sequence[str] = ()) -> bool:
        """Run discovery, report the result, and return whether the host has changed.

        Only the digest is sent if the server already has the inventory. Discovery begins after this
        call, or after a receipt has named them, so the report answers the server's `checks`.
        Callers that arrive during a report share the next one.
        """
        asked_at = time.monotonic()
        with self._checks_lock:
            self._unanswered.update(checks)
        with self._lock:
            with self._checks_lock:
                early = self._answered_early.intersection(checks)
                self._answered_early -= early
                self._unanswered -= early
                is_answered = self._unanswered.isdisjoint(checks)
            # Another caller may have reported while this one waited for the lock.
            if is_answered and (checks or self._last_began > asked_at):
                return False
            began = time.monotonic()
            changed, missed = self._answer(checks)
            if missed:  # A card was released during the pass.
                changed |= self._answer(missed)[0]
                self._answered_early = set(missed)
            self._last_began = began
            return changed

    def watch(self) -> float:
        """Report now if a card has been opened or closed.

        Return the CPU time that the check took, without that of the report.
        """
        began = time.thread_time()
        seen = set(self._discovery.users())
        rules_changed = self._enforcer is not None and self._enforcer.follow_nodes()
        cost = time.thread_time() - began
        if rules_changed:
            self.report()
        elif self._reported_open is not None and seen not in (self._seen_open, self._reported_open):
            self.report()
            # A pass may judge a card differently, and that must not cause report after report.
            self._seen_open = seen
        return cost

    def watch_drives(self) -> None:
        """Report now if an NVMe drive has a new critical warning."""
        if self._drives.any_new():
            self.report()

    def report_faults(self) -> bool:
        """Report what is new in the kernel log and of fatal PCIe errors, without running a driver.

        Also report the programs that have ended. Return whether there was anything to report.
        """
        fates = self._programs.look()
        with self._sending:
            if self._newest is None or not (self._monitor.look() or fates):
                return False
            self._deliver(*self._newest, readings=None, checks=(), fates=fates)
            return True

    def wants_pass(self) -> bool:
        """Return, once, whether a fault has come about which the drivers may have more to say."""
        return self._monitor.wants_pass()

    def _answer(self, checks: Sequence[str]) -> tuple[bool, tuple[str, ...]]:
        """Send a report that answers these checks, and any others that have come by now."""
        with self._checks_lock:
            answering = tuple(dict.fromkeys((*checks, *self._unanswered)))[:MAX_ATTEMPTS]
        outcome = self._report(answering)
        with self._checks_lock:
            self._unanswered.difference_update(answering)
        return outcome

    def _report(self, checks: tuple[str, ...]) -> tuple[bool, tuple[str, ...]]:
        """Send one report, and return whether the host changed and which checks are still due."""
        if self._enforcer:
            self._enforcer.before_pass(must_be_fresh=bool(checks))
        # It is read first, so that a card that it calls returned is reported as it came back.
        lending = self._lender.status() if self._lender else None
        result = self._discovery.discover()
        if self._enforcer:
            status = self._enforcer.after_pass(result.inventory)
            result = result._replace(inventory=replace(result.inventory, enforcement=status))
        inventory = replace(result.inventory, runs_on=boot_id(), lending=lending)
        readings, digest = result.readings, inventory.digest()
        # An empty set of readings is sent once, so that the last ones are dropped.
        new_readings = readings if readings or self._had_readings else None
        self._drives.update(result)
        with self._sending:
            self._newest = inventory, digest
            self._monitor.update(result)
            receipt = self._deliver(inventory, digest, readings=new_readings, checks=checks)
        for notice in receipt.notices:
            if notice not in self._notices:
                LOG.warning("%s", notice)
        changed, self._digest, self._notices = digest != self._digest, digest, receipt.notices
        self._had_readings, self._reported_open = bool(readings), set(inventory.guests or ())
        self._seen_open = None
        return changed, receipt.checks

    def _deliver(
        self,
        inventory: Inventory,
        digest: str,
        *,
        readings: dict[str, Readings] | None,
        checks: tuple[str, ...],
        fates: ProgramFates | None = None,
    ) -> Receipt:
        """Send the digest, and the inventory too if there are checks or the server asks for it."""
        for in_full in (bool(checks), True):
            report = Report(
                digest=digest,
                inventory=inventory if in_full else None,
                readings=readings,
                checks=checks,
                health=self._monitor.health(even_if_unchanged=in_full),
                programs=fates,
            )
            if not (receipt := self._send(report)).send_inventory:
                self._monitor.delivered(report.health)
                self._programs.follow(receipt.programs)
                if self._lender:
                    self._lender.follow(receipt.loans)
                break
        return receipt


def keep_reporting_faults(
    agents: Collection[Agent], stop: threading.Event, interval: float = FAULTS_S
) -> None:
    """Tell the server of each fault at once, and then have the drivers look at the cards."""
    pause = interval
    while not stop.wait(pause):
        pause = interval
        for agent in agents:
            try:
                if agent.report_faults():
                    pause = 2 * interval
            except Exception:  # The periodic report meets the same failure, and logs it.
                LOG.debug("Could not report a fault.", exc_info=True)
                pause = 2 * interval
            if agent.wants_pass():
                threading.Thread(target=_report_once, args=(agent,), daemon=True).start()


def _report_once(agent: Agent) -> None:
    try:
        agent.report()
    except Exception:
        LOG.debug("Could not report after a fault.", exc_info=True)


def start_watching(agent: Agent, stop: threading.Event) -> None:
    """Watch the cards' users and the drives. Each has a thread, since a drive may hang."""
    for watch in (_keep_watching_users, _keep_watching_drives):
        threading.Thread(target=watch, args=(agent, stop), name="watch", daemon=True).start()


def _keep_watching_drives(agent: Agent, stop: threading.Event) -> None:
    while not stop.wait(DRIVES_S):
        try:
            agent.watch_drives()
        except Exception:  # The periodic report meets the same failure, and logs it.
            LOG.debug("Could not report a drive's warning.", exc_info=True)


def _keep_watching_users(agent: Agent, stop: threading.Event) -> None:
    """Watch for programs that open cards, so that none seems free until the next report."""
    pause: float = WATCH_S
    while not stop.wait(pause):
        try:
            pause = max(WATCH_S, agent.watch() / WATCH_SHARE)
        except Exception:  # The periodic report meets the same failure, and logs it.
            LOG.debug("Could not check who has the cards open.", exc_info=True)


def keep_reporting(report: Callable[[], bool], interval: float, stop: threading.Event) -> None:
    """Call `report` every `interval` seconds, and sooner after a change or any failure."""
    last_failure: str | None = None

    def log_failure(state: RetryCallState) -> None:
        nonlocal last_failure
        error = backoff.last_error(state)
        if str(error) != last_failure:
            unexpected = None if isinstance(error, AccelyardError) else error
            LOG.warning("The report will be tried again. %s", error, exc_info=unexpected)
        last_failure = str(error)

    until_reported = backoff.retrying(
        stop,
        retry=retry_if_exception_type(Exception),
        first_s=1,
        max_s=min(MAX_RETRY_S, interval),
        jitter=JITTER,
        before_sleep=log_failure,
    )
    with suppress(backoff.Stopping):
        while not stop.is_set():
            changed = until_reported(report)
            if changed or last_failure is not None:
                LOG.info("Reported.")
            last_failure = None
            delay = min(FOLLOW_UP_S, interval) if changed else interval
            stop.wait(backoff.jittered(delay, JITTER))
