"""Checks that any driver should pass, for its author's own tests. They change no device.

from accelyard.drivers.conformance import check_driver

def test_conformance(tree):
    assert len(check_driver(AcmeDriver, tree)) == 2
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from accelyard.config.files import Config
from accelyard.config.options.agent import DRIVER_TIMEOUT_S
from accelyard.drivers.interface import (
    Cleaner,
    Driver,
    DriverContext,
    Observer,
    Programmer,
    Reshaper,
    Target,
    Telemetry,
)
from accelyard.drivers.plugins.external import ExternalDriver
from accelyard.model.hardware import Device, Skipped
from accelyard.model.health.observations import ObservationKind
from accelyard.model.names import new_uuid
from accelyard.model.protocol import DriverResult, Inventory

__all__ = ["check_driver"]


def check_driver(
    driver: Callable[[DriverContext], Driver] | Sequence[str], root: Path, config: str = ""
) -> list[Device]:
    """Check a driver, and return its devices. Raise AssertionError to name a rule that it breaks.

    `driver` is a class, or an executable's command line. `root` is a tree with at least one of its
    devices, and `config` is the text of the agent's configuration.
    """
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "agent.conf")).write_text(config)
        (empty := Path(scratch, "root/sys/bus/pci/devices")).mkdir(parents=True)

        def make(host: str, where: Path) -> Driver:
            context = DriverContext(host=host, root=where, options=Config([file]))
            if callable(driver):
                return driver(context)
            return ExternalDriver(driver, context, [file], DRIVER_TIMEOUT_S, persistent=False)

        before = _snapshot(root)
        first = make("first-host", root)
        devices = _discover(first)
        _require(devices, "it must find a device in the tree that it is tested on")
        _require(_discover(first) == devices, "two passes over one tree must be equal")
        elsewhere = _names(_discover(make("second-host", root)))
        shared = _names([device for device in devices if device.is_shared])
        _require(shared <= elsewhere, "a shared device must have the same names on every host")
        own = _names(devices) - shared
        _require(not elsewhere & own, "deployables' names must differ between hosts")
        nothing = _names(_discover(make("first-host", empty.parents[3]))) - shared
        _require(not nothing, "it must read under the given root, and find nothing in an empty one")
        _check_abilities(first, devices, file)
        _require(_snapshot(root) == before, "only programming and cleaning may write")
    return devices


def _discover(driver: Driver) -> list[Device]:
    discovered = list(driver.discover())
    _require(
        all(isinstance(item, Device | Skipped) for item in discovered), "yield Device or Skipped"
    )
    devices = [item for item in discovered if isinstance(item, Device)]
    try:  # Encode and decode the devices, as the agent and the server will.
        sent = msgspec.json.encode(Inventory((DriverResult("driver", tuple(devices)),)))
        msgspec.json.decode(sent, type=Inventory)
    except (ValueError, TypeError, msgspec.MsgspecError) as error:
        raise AssertionError(f"The server would refuse its report: {error}") from None
    return devices


def _check_abilities(driver: Driver, devices: list[Device], not_an_image: Path) -> None:
    known = {device.address for device in devices}
    if isinstance(driver, Telemetry):
        _require(known.issuperset(driver.readings()), "readings must be keyed by device address")
    cards = known | {device.parent_address for device in devices}
    for seen in driver.observations() if isinstance(driver, Observer) else ():
        _require(seen.address in cards, "an observation must have its device's address")
        _require(seen.kind != ObservationKind.EVENT, "only the kernel log has events: count them")
    for card in driver.layouts() if isinstance(driver, Reshaper) else ():
        _require(card.address in cards, "layouts must have the address of a device, or its parent")
    for device in devices:
        for deployable in device.deployables:
            if deployable.cleaning:
                _require(isinstance(driver, Cleaner), "to name `cleaning`, it must be a Cleaner")
            if not deployable.programmable:
                continue
            _require(isinstance(driver, Programmer), "to be `programmable`, be a Programmer")
            assert isinstance(driver, Programmer)
            target = Target(
                address=device.address, handle=deployable.handles[0], handle_uuid=new_uuid()
            )
            _require(driver.loaded(target) == deployable.function_id, "loaded() is `function_id`")
            try:
                driver.inspect(target, not_an_image)
            except Exception:
                continue
            _require(False, "inspect() must refuse a file that is no image")


def _names(devices: list[Device]) -> set[str]:
    return {deployable.name for device in devices for deployable in device.deployables}


def _snapshot(root: Path) -> dict[Path, int]:
    if root.resolve() == Path("/"):  # A live machine changes by itself.
        return {}
    return {path: path.lstat().st_mtime_ns for path in root.rglob("*")}


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(f"The driver breaks a rule: {rule}.")
