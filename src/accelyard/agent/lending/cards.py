"""The slow steps of a loan, which touch the card: set it up, clean it, and put it back."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from accelyard.agent.attempt import Attempt, InUse, NotReady, WorkContext
from accelyard.agent.cleaning import clean
from accelyard.agent.discovery import Discovery, DiscoveryResult
from accelyard.agent.image_cache import ImageCache
from accelyard.agent.journal import Journal
from accelyard.agent.lending import cdi, pods, rebinding, slices
from accelyard.agent.lending.ledger import Entry, Ledger, Offer
from accelyard.config.lending import LendingSettings
from accelyard.drivers import DriverError, Job, sysfs
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.hardware import Deployable, Device, Handle, device_address
from accelyard.model.lending.protocol import MAX_CLAIM_PODS, CardOrder, ClaimPod, PodClaim
from accelyard.model.work import Order, Progress, ProgressReply, Result, WorkKind

MOVE_S = 120


class Cards:
    """Each step raises NotReady if it must wait, and may be repeated after any failure."""

    def __init__(
        self,
        discovery: Discovery,
        settings: LendingSettings,
        ledger: Ledger,
        work_folder: Path,
        stop: threading.Event,
    ) -> None:
        self._discovery, self._host = discovery, discovery.context
        self._settings, self._ledger, self._stop = settings, ledger, stop
        self._work_folder = work_folder
        self._journal = Journal(work_folder / "journal")
        self._moving = threading.Lock()

    def is_set_up(self, entry: Entry) -> bool:
        """Return whether the card is still as it was read. A boot puts it back on VFIO."""
        offer = entry.offer
        return offer is not None and offer.binding_id == self._binding_id(entry.order, offer.handle)

    def _binding_id(self, order: CardOrder, handle: Handle) -> str:
        """The kernel makes the link anew at each binding, when the card may get other nodes."""
        link = self._host.root / f"sys/bus/pci/devices/{handle.pci_address or order.address}/driver"
        inode = None
        with suppress(OSError):
            inode = link.lstat().st_ino
        return f"{sysfs.boot_id(self._host.root)} {sysfs.link(link)} {inode}"

    def set_up(self, entry: Entry) -> Offer:
        """Give the card to its host driver, and describe it."""
        order = entry.order
        if order.cluster != self._settings.cluster:
            raise DriverError(f"its host is a node of {self._settings.cluster}")
        for other in self._ledger.entries():
            if other.order.uuid == order.uuid:
                break
            if other.name == entry.name and not other.returned:
                raise NotReady("it has yet to come back from an earlier loan")
        found = self._discovery.discover()
        if not _is_unreadable(found, order):
            _locate(found, order)
        if function := self._function(order):
            found = self._give_to_host(entry, function, found)
        offer = self._describe(order, found)
        if not (entry.offer or entry.exposed):
            self.require_unused(entry, offer)
        return offer

    def clean(self, entry: Entry, is_wanted: Callable[[], bool]) -> Offer:
        """Clean the card as after any holder, and describe it again: its nodes may be new."""
        order, offer = entry.order, entry.offer
        assert offer
        if offer.needs_cleaning:
            work = Order(
                uuid=order.uuid,
                kind=WorkKind.CLEAN,
                driver=offer.reporter,
                address=order.address,
                serial=None,
                card_uuid=None,
                handle=offer.handle,
                handle_uuid=order.handle_uuid,
                image=None,
            )
            limits = self._discovery.work
            images = ImageCache(
                self._work_folder / "images",
                max_image_size=limits.max_image_size,
                size=limits.cache_size,
            )
            link = _OwnWork(is_wanted, alone=offer.is_alone)
            context = WorkContext(self._discovery, link, self._journal, images, self._stop)
            try:
                if failure := clean(Attempt(context, work, WorkKind.CLEAN)).failure:
                    raise DriverError(failure)
            finally:
                self._journal.drop(order.uuid)
        return self._describe(order, self._discovery.discover())

    def put_back(self, entry: Entry) -> None:
        """Give every function that was moved to the driver that it had, once its group is free."""
        for other in self._ledger.entries():
            if not other.closed and other.home.keys() & entry.home.keys():
                raise NotReady(f"{other.order.address}, of its IOMMU group, is still lent")
        homes = ((self._host.pci.function(at), binding) for at, binding in entry.home.items())
        away = {f: home for f, home in homes if f and rebinding.binding_of(f) != home}
        if away:
            with self._changing_drivers(list(away)) as job:
                for function, home in away.items():
                    rebinding.move(self._host, function, home, job)

    def require_unused(self, entry: Entry, offer: Offer | None = None) -> None:
        """Raise InUse if the card is open, or if a pod that had it could still open it."""
        if offer := offer or entry.offer:
            handle, users = offer.handle, self._discovery.users()
            for name in (handle.partition_id or str(handle.pci_address), entry.order.handle_uuid):
                if name in users:
                    raise InUse(users[name])
        if pod := pods.one_running(self._host.root, entry.claim, entry.left):
            raise InUse(f"the pod {pod} still has a process")

    def runs(self, claim: PodClaim) -> bool:
        return bool(pods.running(self._host.root, claim.pods))

    def with_pods(self, known: PodClaim, current: tuple[ClaimPod, ...]) -> PodClaim:
        """Return the claim with its pods of now, and those that it has lost but that still run."""
        lost = pods.running(self._host.root, (pod for pod in known.pods if pod not in current))
        return replace(known, pods=(*lost, *current)[:MAX_CLAIM_PODS])

    def _function(self, order: CardOrder) -> PciFunction | None:
        """Return the PCI function that the order's handle is, if it is one."""
        kind, _, rest = order.handle_key.partition(" ")
        address = device_address.as_pci(rest) if kind == "PCI" else None
        return self._host.pci.function(address) if address else None

    def _give_to_host(
        self, entry: Entry, card: PciFunction, found: DiscoveryResult
    ) -> DiscoveryResult:
        listed = self._settings.host_drivers
        driver = rebinding.driver_for_pods(card, listed)
        is_for_vfio = "vfio" in (driver or "")
        # After a crash the rest of its group may still have to follow it.
        if driver and driver == card.kernel_driver and not (entry.home or is_for_vfio):
            return found
        offered = {
            str(handle.pci_address)
            for _, device in found.devices.values()
            for deployable in device.deployables
            for handle in deployable.handles
        }
        offered |= {skip.address for result in found.inventory.drivers for skip in result.skipped}
        entries = [other for other in self._ledger.entries() if not other.returned]
        functions = (self._function(other.order) for other in entries if not other.closed)
        # Through VFIO a pod would reach the whole group.
        lent = [] if is_for_vfio else [str(each.address) for each in functions if each]
        group = rebinding.group_of(self._host, card, offered, lent)
        wanted = {f: driver if is_for_vfio else rebinding.driver_for_pods(f, listed) for f in group}
        away = [f for f, its in wanted.items() if not its or its != f.kernel_driver]
        if not entry.home:
            # While a guest has the card, libvirt may only have borrowed it from its host driver.
            self._require_closed(away)
            self._note_home(group)
        if card in away or (away and not entry.offer):
            with self._changing_drivers(away) as job:
                for function in away:
                    rebinding.to_host(self._host, function, wanted[function], job)
        if not (driver or rebinding.has_host_driver(card)):
            raise DriverError(
                f"no host driver took it: name one in [lending] host_drivers, "
                f"for {card.vendor}:{card.product}"
            )
        return self._discovery.discover()

    def _note_home(self, group: list[PciFunction]) -> None:
        """Journal where the group is to go back to, for each of its cards, before any is moved."""
        with self._moving, self._ledger.changed:
            home = {str(function.address): rebinding.binding_of(function) for function in group}
            entries = [entry for entry in self._ledger.entries() if not entry.returned]
            for entry in entries:
                home |= {at: was for at, was in entry.home.items() if at in home}
            members = (e for e in entries if not e.closed and self._function(e.order) in group)
            self._ledger.save(replace(entry, home=home) for entry in members)

    @contextmanager
    def _changing_drivers(self, functions: list[PciFunction]) -> Iterator[Job]:
        """Keep our own tools off the cards, and wait for any write that an earlier agent began."""
        name = f"iommu-group-{functions[0].iommu_group}"
        with self._moving, self._journal.lock(name) as lock:
            if not lock.take():
                raise NotReady("an earlier change of its driver has not ended")
            self._require_closed(functions)
            with self._discovery.paused(MOVE_S):
                yield Job(self._host.tools, MOVE_S, keep_open=(lock.descriptor,))

    def _require_closed(self, functions: list[PciFunction]) -> None:
        users = self._discovery.users()
        for function in functions:
            if user := users.get(str(function.address)):
                raise InUse(user)

    def _describe(self, order: CardOrder, found: DiscoveryResult) -> Offer:
        device, deployable, handle = _locate(found, order)
        if problem := device.unusable or device.host_driver_problem:
            raise DriverError(problem)
        place = handle.pci_address or device_address.as_pci(device.address)
        function = self._host.pci.function(place) if place else None
        plan = self._discovery.work.cleaning.get(deployable.resource_class)
        has_steps = bool(plan and plan.steps)
        if deployable.keeps_data and not (deployable.cleaning or has_steps):
            raise DriverError("it keeps its data, and nothing would erase it between pods")
        return Offer(
            binding_id=self._binding_id(order, handle),
            reporter=next(
                result.name for result in found.inventory.drivers if _has(result.devices, device)
            ),
            handle=handle,
            attributes=slices.attributes_of(device, deployable, function),
            memory_mib=deployable.part.memory_mib if deployable.part else device.memory_mib,
            edits=cdi.for_this_boot(
                cdi.edits_for(self._host, device, handle),
                self._settings.cdi_dir,
                sysfs.boot_id(self._host.root),
            ),
            needs_cleaning=bool(deployable.cleaning) or has_steps,
            is_alone=len(deployable.handles) == 1,
        )


class _OwnWork:
    """Stands where the server does in other work, so that an outage holds up no pod."""

    def __init__(self, is_wanted: Callable[[], bool], *, alone: bool) -> None:
        self._is_wanted, self._alone = is_wanted, alone

    def progress(self, attempt: str, progress: Progress) -> ProgressReply:
        return ProgressReply(wanted=self._is_wanted(), alone=self._alone)

    def finish(self, attempt: str, result: Result) -> None:
        """The result is returned to the caller."""

    def image(self, attempt: str) -> Iterator[bytes]:
        raise DriverError("cleaning fetches no image")


def _has(devices: tuple[Device, ...], device: Device) -> bool:
    return any(each.address == device.address for each in devices)


def _is_unreadable(found: DiscoveryResult, order: CardOrder) -> bool:
    """Return whether a driver owns the card, but cannot read it until it has its host driver."""
    skipped = (skip for result in found.inventory.drivers for skip in result.skipped)
    return any(skip.unreadable and order.handle_key == f"PCI {skip.address}" for skip in skipped)


def _locate(found: DiscoveryResult, order: CardOrder) -> tuple[Device, Deployable, Handle]:
    if order.address not in found.devices:
        skipped = (skip for result in found.inventory.drivers for skip in result.skipped)
        reasons = (skip.reason for skip in skipped if skip.address == order.address)
        raise DriverError(next(reasons, "no driver reports it"))
    _, device = found.devices[order.address]
    for deployable in device.deployables:
        for handle in deployable.handles:
            if handle.key == order.handle_key:
                if deployable.whole and len(deployable.handles) > 1:
                    raise DriverError("a card of several functions that go together is not lent")
                return device, deployable, handle
    raise DriverError("its driver no longer reports this handle")
