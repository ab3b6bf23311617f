"""Run one driver's part of a discovery pass in a thread, and keep what is that driver's to say."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from itertools import islice
from typing import NamedTuple, TypeVar

from accelyard.drivers import Driver, Observer, Reshaper, Telemetry
from accelyard.drivers.activity import Activity, ReportsActivity
from accelyard.drivers.links import Links, ReportsLinks
from accelyard.drivers.switches import ReportsSwitchLinks, SwitchLinks
from accelyard.model.errors import Invalid
from accelyard.model.hardware import Device, Skipped
from accelyard.model.hardware.layouts import CardLayouts
from accelyard.model.health.observations import MAX_OBSERVATIONS, Observation, ObservationKind
from accelyard.model.protocol import MAX_DEVICES, DriverResult
from accelyard.model.readings import Readings

LOG = logging.getLogger(__name__)
T = TypeVar("T")


class DriverRun(NamedTuple):
    """The results of one driver in one pass, which arrive in this order."""

    discovered: Future[list[Device | Skipped]]
    activity: Future[Mapping[str, Activity]]
    layouts: Future[list[CardLayouts]]
    readings: Future[Mapping[str, Readings]]
    observations: Future[list[Observation]]
    links: Future[Links]
    switch_links: Future[SwitchLinks]


class Runner:
    """Starts a driver's passes. What the driver can tell is found out once, since that is slow."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.reshaper = driver if isinstance(driver, Reshaper) else None
        self._observer = driver if isinstance(driver, Observer) else None
        self._activity = driver.activity if isinstance(driver, ReportsActivity) else dict
        self._readings = driver.readings if isinstance(driver, Telemetry) else dict
        self._links = driver.links if isinstance(driver, ReportsLinks) else dict
        self._switch_links = driver.switch_links if isinstance(driver, ReportsSwitchLinks) else dict

    def start(self) -> DriverRun:
        """Start the driver's pass in a thread of its own."""
        run = DriverRun(Future(), Future(), Future(), Future(), Future(), Future(), Future())
        threading.Thread(target=self._run, args=(run,), name="driver", daemon=True).start()
        return run

    def _run(self, run: DriverRun) -> None:
        self._settle(run.discovered, self._discover)
        if error := run.discovered.exception():
            for future in run[1:]:
                future.set_exception(error)
            return
        self._settle(run.activity, self._activity)
        self._settle(run.layouts, self._layouts)
        self._settle(run.readings, self._readings)
        self._settle(run.observations, self._observations)
        self._settle(run.links, self._links)
        self._settle(run.switch_links, self._switch_links)

    def _settle(self, future: Future[T], ask: Callable[[], T]) -> None:
        try:
            future.set_result(ask())
        except Exception as error:
            LOG.debug("%s failed.", type(self.driver).__name__, exc_info=True)
            future.set_exception(error)

    def _discover(self) -> list[Device | Skipped]:
        return list(islice(self.driver.discover(), 2 * MAX_DEVICES + 1))

    def _layouts(self) -> list[CardLayouts]:
        return list(islice(self.reshaper.layouts() if self.reshaper else (), MAX_DEVICES))

    def _observations(self) -> list[Observation]:
        observed = self._observer.observations() if self._observer else ()
        return list(islice(observed, MAX_OBSERVATIONS))


def own_observations(result: DriverResult, observations: list[Observation]) -> list[Observation]:
    """Keep the observations of a driver's own devices, and of the cards that those are parts of.

    A driver's event is dropped, since its number would hide the kernel log's from the server.
    """
    own = {at for device in result.devices for at in (device.address, device.parent_address)}
    return [s for s in observations if s.address in own and s.kind != ObservationKind.EVENT]


def result_of(
    name: str, discovered: list[Device | Skipped], earlier: list[DriverResult]
) -> DriverResult:
    """Build a driver's result, skipping the devices that an earlier driver has reported.

    Where two drivers find one device, the driver that is named first keeps it.
    """
    owners = {
        key: result.name
        for result in earlier
        for device in result.devices
        for key in device.unique_keys()
    }
    # A device that its driver cannot read now, as while a guest has it, is still that driver's.
    owners |= {
        f"address {skip.address}": result.name
        for result in earlier
        for skip in result.skipped
        if skip.unreadable
    }
    devices: list[Device] = []
    conflicts: list[Skipped] = []
    for device in (item for item in discovered if isinstance(item, Device)):
        keys = device.unique_keys()
        if clash := next((key for key in keys if key in owners), None):
            conflicts.append(
                Skipped(device.address, f"{owners[clash]} already reports the {clash}")
            )
        else:
            devices.append(device)
            owners |= dict.fromkeys(keys, name)
    skipped = [*(item for item in discovered if isinstance(item, Skipped)), *conflicts]
    total = len(devices) + sum(len(result.devices) for result in earlier)
    if max(total, len(skipped)) > MAX_DEVICES:
        raise Invalid(f"a host may report at most {MAX_DEVICES} devices")
    return DriverResult(
        name=name, devices=tuple(devices), skipped=tuple(skipped), conflicts=tuple(conflicts)
    )
