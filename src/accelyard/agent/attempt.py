"""Run one attempt at work: find the device, wait until it is free, and get permission."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar, assert_never
from urllib.parse import quote

from tenacity import RetryCallState, Retrying, retry_if_exception_type

from accelyard.agent import backoff, guests
from accelyard.agent.discovery import Discovery, DiscoveryResult
from accelyard.agent.image_cache import ImageCache
from accelyard.agent.journal import Journal
from accelyard.drivers import Deployable, Device, Driver, DriverError, Handle, Job, Target
from accelyard.drivers.storage import volumes
from accelyard.drivers.storage.host_use import StorageUse
from accelyard.model.errors import AccelyardError, Unauthenticated, Unavailable
from accelyard.model.hardware import HandleKind, device_address
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.names import printable
from accelyard.model.protocol import DriverResult
from accelyard.model.work import (
    MAX_LOG,
    MAX_REASON,
    Order,
    Progress,
    ProgressReply,
    Result,
    WorkKind,
)

LOG = logging.getLogger(__name__)
T = TypeVar("T")
FIRST_PAUSE_S = 0.2
MAX_PAUSE_S = 5
# For reading the card and reporting, after the tools' own time is up.
MARGIN_S = 60
# These errors mean that the server is down, or has yet to enrol the agent again.
_NO_ANSWER = (Unavailable, Unauthenticated)


class WorkLink(Protocol):
    """The calls that work makes to the server."""

    def progress(self, attempt: str, progress: Progress) -> ProgressReply: ...
    def finish(self, attempt: str, result: Result) -> None: ...
    def image(self, attempt: str) -> Iterator[bytes]: ...


class Cancelled(Exception):
    """The server no longer wants the work."""


class NotReady(Exception):
    """The work cannot go on yet. The text says what it waits for."""


class InUse(NotReady):
    """A guest or a program has the device open."""


@dataclass(frozen=True)
class WorkContext:
    """The state that all of a host's attempts share."""

    discovery: Discovery
    link: WorkLink
    journal: Journal
    images: ImageCache
    stop: threading.Event
    # Whichever attempt is resetting or checking a card holds this.
    recovery_turn: threading.Lock = field(default_factory=threading.Lock)

    def retry(self, call: Callable[[], T]) -> T:
        """Repeat a call to the server until it is answered."""
        return _retrying(self.stop, _NO_ANSWER)(call)


class LocatedDevice(NamedTuple):
    """The device of an order, as this host's driver reports it now."""

    driver: Driver
    device: Device
    deployable: Deployable
    target: Target


class Attempt:
    """One try at carrying out an order, with the steps that all kinds of work share."""

    def __init__(self, context: WorkContext, order: Order, kind: WorkKind) -> None:
        self.context = context
        self.order = order
        self.kind = kind
        self.settings = context.discovery.work
        # The last holder's volumes, which must be stopped before its drive is cleaned.
        self.volumes: list[str] = []
        self._jobs: list[Job] = []
        self._keep_open: tuple[int, ...] = ()
        self._last_progress: Progress | None = None
        self._needs_whole_card = order.whole_device or kind.writes_image

    @property
    def log(self) -> str:
        return "".join(job.text for job in self._jobs)[-MAX_LOG:]

    def job(self, seconds: float) -> Job:
        """Return a runner for tools, with that much time. Its output joins the attempt's log."""
        tools = self.context.discovery.context.tools
        self._jobs.append(Job(tools, seconds, self.report_progress, self._keep_open))
        return self._jobs[-1]

    def report_progress(self, note: str, percent: int | None = None) -> None:
        """Report progress to the server. The work goes on even if the report does not arrive."""
        progress = _progress(note, None if percent is None else max(0, min(int(percent), 100)))
        if progress != self._last_progress:
            self._last_progress = progress
            with suppress(AccelyardError):
                self.context.link.progress(self.order.uuid, progress)

    def wait_until(self, step: Callable[[], T]) -> T:
        """Repeat a step for as long as it raises NotReady, and tell the server each reason."""
        return _retrying(self.context.stop, (NotReady,), self._report_wait)(step)

    def find_free(self) -> LocatedDevice:
        """Wait until a driver reports the device and nothing has it open, and return it."""
        return self.wait_for_device(self.locate_free)

    def wait_for_device(self, step: Callable[[], T]) -> T:
        """Repeat a step for as long as it raises NotReady.

        The wait has no limit while a guest or a program has the device open. Any other wait times
        out.
        """
        timeout = self.settings.device_wait
        give_up_at = time.monotonic() + timeout

        def locate() -> T:
            nonlocal give_up_at
            try:
                return step()
            except InUse:
                give_up_at = time.monotonic() + timeout
                raise
            except NotReady as reason:
                if time.monotonic() > give_up_at:
                    raise DriverError(f"it was not ready in {timeout} s: {reason}") from None
                raise

        return self.wait_until(locate)

    def open_by(self, *, anywhere: bool = False) -> str | None:
        """Describe who has the order's handle open, or return None if nobody has.

        With `anywhere`, or for work on a whole card, any part of the card counts.
        """
        order, names = self.order, [self.order.handle_uuid]
        match kind := order.handle.kind:
            case HandleKind.PCI:
                names.append(str(order.handle.pci_address))
            case HandleKind.MDEV | HandleKind.TEST_PCI | HandleKind.CUSTOM | HandleKind.SHARED:
                pass  # Such a handle has no PCI function to itself.
            case _:
                assert_never(kind)
        names += filter(None, [order.handle.partition_id])
        if anywhere or self._needs_whole_card:
            names += self._parts_of_card()
        users = self.context.discovery.users()
        return next((users[name] for name in names if name in users), None)

    @contextmanager
    def authorized(self, located: LocatedDevice, seconds: float) -> Iterator[ProgressReply]:
        """Lock the device and get the server's permission to begin.

        The device may be changed only inside this block.
        """
        order = self.order
        indivisible = located.deployable.whole or located.deployable.programmable
        with self.locked(region_of(located) if indivisible else order.handle_uuid, seconds):
            reply = self.ask_to_begin(seconds)
            try:
                self.locate_free()  # The device may have been opened while the reply was awaited.
            except NotReady as error:
                LOG.warning("Work on %s did not begin: %s", order.address, error)
                # A tenant may read the failure, and must not learn who else is on the host.
                reason = "something opened it" if isinstance(error, InUse) else error
                raise DriverError(f"just as it was to begin: {reason}") from None
            with self.context.discovery.working_on(order.address):
                yield reply

    @contextmanager
    def locked(self, name: str, seconds: float) -> Iterator[None]:
        """Hold the lock of that name, which the attempt's tools inherit."""
        journal = self.context.journal
        with journal.lock(name) as lock:
            kill_at = journal.entry(self.order.uuid).deadline or time.time() + seconds

            def take_lock() -> None:
                if lock.take():
                    return
                if time.time() > kill_at:
                    lock.kill_holders()
                raise NotReady(
                    "a tool that was started before the agent's restart is still running"
                )

            self.wait_until(take_lock)
            self._keep_open = (lock.descriptor,)
            yield

    def ask_to_begin(self, seconds: float) -> ProgressReply:
        """Get the server's permission to change the device within that time, or raise Cancelled."""
        self.context.journal.amend(self.order.uuid, kind=self.kind, deadline=time.time() + seconds)
        starting = Progress(note="starting", percent=0, begin_for_s=seconds + MARGIN_S)
        return self.context.retry(lambda: self._send_progress(starting))

    def require_same_card(self, device: Device) -> None:
        order = self.order
        for known, seen in ((order.serial, device.serial), (order.card_uuid, device.card_uuid)):
            if known and seen and known != seen:
                raise DriverError(f"another card ({seen}) is at its address")

    def _report_wait(self, state: RetryCallState) -> None:
        progress = _progress(f"waiting: {backoff.last_error(state)}")
        if progress != self._last_progress:
            LOG.info("Work on %s is %s.", self.order.address, progress.note)
        with suppress(*_NO_ANSWER):
            self._send_progress(progress)

    def _send_progress(self, progress: Progress) -> ProgressReply:
        """Send progress, and raise Cancelled if the server no longer wants the work."""
        self._last_progress = progress
        reply = self.context.link.progress(self.order.uuid, progress)
        if not reply.wanted:
            raise Cancelled
        return reply

    def _parts_of_card(self) -> list[str]:
        """Return the addresses of the card's functions, and the UUIDs of its mediated devices.

        Those that are not offered count too: a port that Nova has is on the same region.
        """
        host = self.context.discovery.context
        pci_address = device_address.as_pci(self.order.address)
        if not (pci_address and (card := host.pci.function(pci_address))):
            return []
        slot = [other for other in host.pci.functions() if other.address[:3] == card.address[:3]]
        addresses = [str(function.address) for function in (*slot, *card.virtual_functions())]
        mediated = guests.mediated_devices(host.root).items()
        return addresses + [uuid for uuid, place in mediated if place.split()[0] in addresses]

    def locate_free(self) -> LocatedDevice:
        """Find the device, or raise NotReady if it is absent or open."""
        self._require_closed()
        try:
            located = self._locate(self._discover())
        except NotReady:
            self._require_closed()  # A driver may pass over a card that has just been opened.
            raise
        self._needs_whole_card |= located.deployable.whole
        # Check again: discovery takes time, and may have shown that the whole card is concerned.
        self._require_closed()
        return located

    def _require_closed(self) -> None:
        if guest := self.open_by():
            raise InUse(guest)

    def _discover(self) -> DiscoveryResult:
        match self.kind:
            case WorkKind.PROGRAM | WorkKind.RESET | WorkKind.DIAGNOSE | WorkKind.RESHAPE:
                return self.context.discovery.discover()
            case WorkKind.CLEAN:
                return self._discover_for_cleaning()
            case _:
                assert_never(self.kind)

    def _discover_for_cleaning(self) -> DiscoveryResult:
        """Run discovery, so that its last holder's volumes do not cause the drive to be skipped."""
        discovery, address = self.context.discovery, self.order.address
        result, self.volumes = discovery.discover(), []
        skipped = {skip.address for driver in result.inventory.drivers for skip in driver.skipped}
        if address not in skipped:
            return result
        functions = discovery.context.pci.functions()
        # Another member of the same array is reported again while it is being cleaned.
        reported = {*skipped, *result.devices}
        by_address = {str(function.address): function for function in functions}
        listed = {place: function for place, function in by_address.items() if place in reported}
        if drive := listed.get(address):
            use = StorageUse(discovery.context.root, functions)
            if not use.why_shared(drive):
                self.volumes = volumes.left_by_holder(use, drive, listed.values())
        if not self.volumes:
            return result
        with discovery.working_on(address):
            return discovery.discover()

    def _locate(self, discovered: DiscoveryResult) -> LocatedDevice:
        order = self.order
        if order.address not in discovered.devices:
            raise NotReady(_why_absent(discovered, order.address))
        driver, device = discovered.devices[order.address]
        self.require_same_card(device)
        reporters = (
            result.name for result in discovered.inventory.drivers if _reports_device(result, order)
        )
        if order.driver not in reporters:
            raise NotReady(f"it was {order.driver}'s, and another driver reports it now")
        for deployable in device.deployables:
            for handle in deployable.handles:
                if _stands_for(handle, order.handle):
                    target = Target(
                        address=order.address, handle=handle, handle_uuid=order.handle_uuid
                    )
                    return LocatedDevice(
                        driver=driver, device=device, deployable=deployable, target=target
                    )
        first = device.deployables[0]
        if first.part or order.handle.partition_id:
            # The card has been cut or joined since. The work now concerns all of it.
            self._needs_whole_card = True
            whole = Handle(HandleKind.PCI, PciAddress.parse(order.address).handle_info())
            target = Target(address=order.address, handle=whole, handle_uuid=order.handle_uuid)
            return LocatedDevice(driver=driver, device=device, deployable=first, target=target)
        raise NotReady("its driver no longer reports this handle")


def region_of(located: LocatedDevice) -> str:
    """Return a name for the region's files. It comes from the local driver, not the server."""
    return min(
        str(handle.pci_address or quote(handle.key, safe=""))
        for handle in located.deployable.handles
    )


def _retrying(
    stop: threading.Event,
    errors: tuple[type[Exception], ...],
    before_sleep: Callable[[RetryCallState], None] | None = None,
) -> Retrying:
    return backoff.retrying(
        stop,
        retry=retry_if_exception_type(errors),
        first_s=FIRST_PAUSE_S,
        max_s=MAX_PAUSE_S,
        before_sleep=before_sleep,
    )


def _reports_device(result: DriverResult, order: Order) -> bool:
    return any(device.address == order.address for device in result.devices)


def _stands_for(reported: Handle, ordered: Handle) -> bool:
    """Return whether work on the ordered handle may be done on the reported one."""
    match kind := reported.kind:
        case HandleKind.PCI | HandleKind.TEST_PCI | HandleKind.CUSTOM | HandleKind.SHARED:
            return reported.key == ordered.key
        case HandleKind.MDEV:
            # The number of mediated devices that fit may change, so the handle's index is ignored.
            return reported.key.split()[:3] == ordered.key.split()[:3]
        case _:
            assert_never(kind)


def _why_absent(discovered: DiscoveryResult, address: str) -> str:
    drivers = discovered.inventory.drivers
    skipped = (skip for driver in drivers for skip in driver.skipped)
    reasons = (skip.reason for skip in skipped if skip.address == address)
    failures = (f"{driver.name} failed: {driver.error}" for driver in drivers if driver.error)
    return next(reasons, None) or next(failures, "no driver reports the device")


def _progress(note: str, percent: int | None = None) -> Progress:
    return Progress(note=printable(note, MAX_REASON) or "working", percent=percent)
