"""Run every enabled driver, and build the host's inventory from what they find.

A driver that fails or hangs loses only its own devices.
"""

import dataclasses
import hashlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from accelyard.agent import driver_runs, guests
from accelyard.agent.accounts import Accounts
from accelyard.agent.guards import Guards
from accelyard.agent.nova_config import NovaConfig
from accelyard.agent.nova_version import NovaVersion
from accelyard.config.files import Config
from accelyard.config.settings import AgentSettings
from accelyard.config.work import Cleaning, WorkSettings
from accelyard.drivers import (
    Driver,
    DriverContext,
    DriverError,
    Reshaper,
    links,
    sysfs,
)
from accelyard.drivers.activity import Activity
from accelyard.drivers.links import Links
from accelyard.drivers.plugins import registry
from accelyard.drivers.switches import SwitchLinks
from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import explain
from accelyard.model.errors import AccelyardError, Invalid
from accelyard.model.hardware import Deployable, Device, Handle, device_address
from accelyard.model.hardware.layouts import CardLayouts
from accelyard.model.health.observations import Observation
from accelyard.model.names import check_host_name
from accelyard.model.protocol import DriverResult, Inventory
from accelyard.model.readings import Readings
from accelyard.model.upgrades.versions import own_version
from accelyard.model.work import WorkKind

LOG = logging.getLogger(__name__)
# A driver in another process is killed at the time limit, and is given this long to say so.
_GRACE_S = 0.5
# The kinds of device whose place in the host's topology is reported.
_WIRED_TYPES = ("GPU", "AICHIP", "FPGA", "PCI")


class DiscoveryResult(NamedTuple):
    inventory: Inventory
    readings: dict[str, Readings]
    # Each device by address, as its driver described it, without the configured cleaning steps.
    devices: dict[str, tuple[Driver, Device]]
    observations: list[Observation]
    switch_links: SwitchLinks
    # Each card that can be reshaped, by address.
    layouts: dict[str, tuple[Reshaper, CardLayouts]]
    # Every PCI function, offered or not, by address.
    functions: dict[str, PciFunction]


class Discovery:
    def __init__(
        self,
        settings: AgentSettings,
        config: Config,
        root: Path,
        fqdn: str | None = None,
        state_dir: Path | None = None,
    ) -> None:
        self.context = DriverContext(
            host=settings.host, root=root, options=config, state_dir=state_dir
        )
        self.work = WorkSettings.read(config)
        self.settings = settings
        self._fqdn = fqdn
        self._nova = NovaConfig(root, settings.nova_config_files)
        self._nova_version = NovaVersion(config, root)
        names = registry.DEFAULT_DRIVERS if settings.drivers is None else settings.drivers
        self._runners = {
            name: driver_runs.Runner(
                registry.load(name, self.context, config, settings.driver_timeout)
            )
            for name in names
        }
        self._runs: dict[str, driver_runs.DriverRun] = {}
        self._lock = threading.Lock()
        self._resumed = threading.Event()
        self._paused_until = 0.0
        self._in_work: list[str] = []
        self._last: tuple[float, DiscoveryResult] | None = None
        self._evidence = guests.Evidence()
        # It names, as `users` does, those who have a device without having it open.
        self.unseen_users: Callable[[], dict[str, str]] = dict

    def run(self) -> Inventory:
        return self.discover().inventory

    def discover(self) -> DiscoveryResult:
        """Run a pass of all the drivers, and return what they found.

        Callers that arrive during a pass wait, and share the next one.
        """
        asked_at = time.monotonic()
        with self._lock:
            self._resumed.wait(max(self._paused_until - time.monotonic(), 0))
            if self._last is None or self._last[0] <= asked_at:
                began, functions = time.monotonic(), None
                with suppress(AccelyardError, OSError, ValueError):  # The drivers will say why.
                    functions = self.context.pci.functions()
                with self.context.pci.reusing(functions):
                    self._last = began, self._discover(functions)
            return self._last[1]

    def users(self) -> dict[str, str]:
        """Return what `Inventory.guests` would say now, without running a driver or a tool.

        A program that has opened a card since the last pass counts as a user until the next one.
        """
        functions = self.context.pci.functions()
        found = guests.find(self.context.root, functions, self._evidence)
        return self.unseen_users() | found.sentences

    @contextmanager
    def working_on(self, address: str) -> Iterator[None]:
        """Mark a device as being worked on, for the length of the block.

        The agent's own erase opens a drive exclusively, and that must not count as use by the host.
        """
        self._in_work.append(address)
        try:
            yield
        finally:
            self._in_work.remove(address)

    def is_working_on(self, address: str) -> bool:
        return address in self._in_work

    @contextmanager
    def paused(self, seconds: float) -> Iterator[None]:
        """Let a pass that is running end, and start no other within the block, or that time."""
        with self._lock:
            self._resumed.clear()
            self._paused_until = time.monotonic() + seconds
        try:
            yield
        finally:
            self._resumed.set()

    def _discover(self, functions: list[PciFunction] | None) -> DiscoveryResult:
        limit = self.settings.driver_timeout
        deadline = time.monotonic() + limit + _GRACE_S
        # A thread cannot be killed, so a driver that still hangs is not called again.
        stuck = {name for name, last in self._runs.items() if not last[-1].done()}
        self._runs |= {
            name: runner.start() for name, runner in self._runners.items() if name not in stuck
        }
        running = [run[-1] for name, run in self._runs.items() if name not in stuck]
        wait(running, deadline - time.monotonic())
        guards = cache(
            lambda: Guards(
                self.context.root, functions or [], self._nova.selection(), self._in_work
            )
        )
        results: list[DriverResult] = []
        readings: dict[str, Readings] = {}
        activity: dict[str, Activity] = {}
        observations: list[Observation] = []
        switch_links: SwitchLinks = {}
        peers: Links = {}
        layouts: dict[str, tuple[Reshaper, CardLayouts]] = {}
        for name, current in self._runs.items():
            try:
                if name in stuck or not current.discovered.done():
                    raise DriverError(f"it did not finish in {limit} s")
                screened = [
                    kept for item in current.discovered.result() for kept in guards().screen(item)
                ]
                results.append(driver_runs.result_of(name, screened, results))
            except Exception as error:
                LOG.debug("%s failed.", name, exc_info=True)
                results.append(DriverResult(name, error=explain(error)))
            with suppress(Exception):  # Without it, every program that has a card open counts.
                activity |= current.activity.result(0)
            with suppress(Exception):  # A card that is left out has a layout that is unknown.
                if not results[-1].error and (driver := self._runners[name].reshaper):
                    described = current.layouts.result(0)
                    own = {c.address: c for c in described if c.address not in layouts}.values()
                    cards = tuple(guards().screen_layouts(card) for card in own)
                    results[-1] = replace(results[-1], layouts=cards)
                    layouts |= {card.address: (driver, card) for card in cards}
            with suppress(Exception):  # A failure to take readings must not lose a device.
                measured = current.readings.result(0)
                addresses = (device.address for device in results[-1].devices)
                readings |= {
                    address: measured[address] for address in addresses if address in measured
                }
            with suppress(Exception):
                observations += driver_runs.own_observations(
                    results[-1], current.observations.result(0)
                )
            with suppress(Exception):  # The server keeps the links that it knows.
                peers = {**current.links.result(0), **peers}
            with suppress(Exception):
                switch_links = current.switch_links.result(0) or switch_links
        devices = {
            device.address: (self._runners[result.name].driver, device)
            for result in results
            for device in result.devices
        }
        return DiscoveryResult(
            inventory=self._inventory(results, functions, activity, peers),
            readings=readings,
            devices=devices,
            observations=observations,
            switch_links=switch_links,
            layouts=layouts,
            functions={str(function.address): function for function in functions or ()},
        )

    def _inventory(
        self,
        results: list[DriverResult],
        functions: list[PciFunction] | None,
        activity: dict[str, Activity],
        peers: Links,
    ) -> Inventory:
        if self.work.cleaning:
            results = [
                replace(result, devices=tuple(map(self._with_cleaning_steps, result.devices)))
                for result in results
            ]
        settings, root = self.settings, self.context.root
        named = settings.drivers is not None
        devices = [device for result in results for device in result.devices]
        inventory = partial(
            Inventory,
            drivers=tuple(results),
            fqdn=self._fqdn,
            provider_name=settings.provider_name,
            drivers_named=named,
            nova_version=self._nova_version.major(),
            agent_version=own_version(),
            work_kinds=tuple(kind.value for kind in WorkKind),
            check_if_new=tuple(
                device.address
                for device in devices
                if self.work.recovery_of(device).check_new_cards
            ),
        )
        if functions is None:
            return inventory()
        evidence = guests.Evidence(
            addresses=_addresses(results, functions),
            activity=activity,
            partitions=_partitions(results),
        )
        users = guests.find(root, functions, evidence)
        self._evidence = dataclasses.replace(evidence, openers=users.openers)
        wired = {device.address for device in devices if device.type in _WIRED_TYPES}
        return inventory(
            # These let the server notice when, say, a disk takes the address of a held card.
            occupants={
                str(function.address): f"{function.vendor}:{function.product}"
                for function in functions
            },
            guests=self.unseen_users() | users.sentences,
            guest_uuids=users.instances,
            card_users=users.by_account(Accounts(root, settings.system_users)),
            mediated=guests.mediated_devices(root),
            machine=_machine(root),
            topology=links.read(functions, wired, peers, settings.linked_sets_for_vms),
        )

    def _with_cleaning_steps(self, device: Device) -> Device:
        def with_steps(deployable: Deployable) -> Deployable:
            steps = self.work.cleaning.get(deployable.resource_class, Cleaning()).steps
            own = deployable.cleaning and deployable.cleaning[:200]
            return replace(deployable, cleaning=", ".join(filter(None, (own, *steps))) or None)

        if device.is_shared:  # The steps are for this host's own cards of that class.
            return device
        return replace(device, deployables=tuple(map(with_steps, device.deployables)))


def own_fqdn() -> str | None:
    name = socket.getfqdn()
    try:
        check_host_name(name)
    except Invalid:
        return None
    return name


def _machine(root: Path) -> str | None:
    """Return a hash that identifies the machine, or None if either of its ids is unknown.

    Both ids are needed, since a disk image may be cloned, and some boards all have the same UUID.
    """
    ids = [sysfs.read(root / name) for name in ("etc/machine-id", "sys/class/dmi/id/product_uuid")]
    return hashlib.sha256(str(ids).encode()).hexdigest() if all(ids) else None


def _addresses(results: list[DriverResult], functions: list[PciFunction]) -> set[str]:
    """Return the addresses that were found or skipped, and all others on the found cards."""
    devices = [device for result in results for device in result.devices]
    deployables = (deployable for device in devices for deployable in device.deployables)
    handles = (handle for deployable in deployables for handle in deployable.handles)
    addresses = [handle.pci_address for handle in handles]
    addresses += [device_address.as_pci(device.address) for device in devices]
    slots = {address[:3] for address in addresses if address}
    cards = [function for function in functions if function.address[:3] in slots]
    on_cards = {
        str(function.address) for card in cards for function in (card, *card.virtual_functions())
    }
    return on_cards | {skipped.address for result in results for skipped in result.skipped}


def _partitions(results: list[DriverResult]) -> dict[str, list[Handle]]:
    return {
        device.address: [deployable.handles[0] for deployable in device.deployables]
        for result in results
        for device in result.devices
        if device.deployables[0].part
    }
