"""One pass of every enabled driver. A driver that fails costs only its own devices."""

import logging
import socket
from pathlib import Path

from accelyard.config.settings import AgentSettings
from accelyard.drivers import Driver, DriverContext, Options, registry, sysfs
from accelyard.model.errors import AccelyardError, Invalid
from accelyard.model.hardware import Device, Skipped
from accelyard.model.names import check_host_name
from accelyard.model.protocol import MAX_DEVICES, MAX_ERROR, DriverResult, Inventory

LOG = logging.getLogger(__name__)


class Discovery:
    def __init__(
        self, settings: AgentSettings, options: Options, root: Path, fqdn: str | None = None
    ) -> None:
        self._settings = settings
        self._fqdn = fqdn
        self._root = root
        context = DriverContext(settings.host, root, options)
        names = registry.DEFAULT_DRIVERS if settings.drivers is None else settings.drivers
        self._drivers = {name: registry.load(name, context) for name in names}

    def run(self) -> Inventory:
        results: list[DriverResult] = []
        for name, driver in self._drivers.items():
            try:
                results.append(_run_driver(name, driver, results))
            except Exception as error:
                LOG.debug("%s failed.", name, exc_info=True)
                text = str(error) if isinstance(error, AccelyardError) else repr(error)
                printable = "".join(c if c.isprintable() else " " for c in text[:MAX_ERROR])
                results.append(DriverResult(name, error=printable.strip() or "no reason given"))
        named = self._settings.drivers is not None
        provider_name = self._settings.provider_name
        return Inventory(tuple(results), self._fqdn, provider_name, named, self._occupants())

    def _occupants(self) -> dict[str, str] | None:
        """So that the server notices when a disk, say, takes the address of a held card."""
        try:
            return {
                str(one.address): f"{one.vendor}:{one.product}" for one in sysfs.scan(self._root)
            }
        except (AccelyardError, OSError, ValueError):
            return None  # The drivers that read sysfs have said why.


def own_fqdn() -> str | None:
    name = socket.getfqdn()
    try:
        check_host_name(name)
    except Invalid:
        return None
    return name


def _run_driver(name: str, driver: Driver, earlier: list[DriverResult]) -> DriverResult:
    """Where two drivers find one device, the one that is named first keeps it."""
    owners = {c: one.name for one in earlier for device in one.devices for c in device.claims()}
    room = MAX_DEVICES - sum(len(one.devices) for one in earlier)
    devices: list[Device] = []
    skipped: list[Skipped] = []
    for found in driver.discover():
        if isinstance(found, Skipped):
            skipped.append(found)
        elif clash := next((claim for claim in found.claims() if claim in owners), None):
            skipped.append(Skipped(found.address, f"{owners[clash]} already reports the {clash}"))
        else:
            devices.append(found)
            owners |= dict.fromkeys(found.claims(), name)
        if len(devices) > room or len(skipped) > MAX_DEVICES:
            raise Invalid(f"a host may report at most {MAX_DEVICES} devices")
    return DriverResult(name, tuple(devices), tuple(skipped))
