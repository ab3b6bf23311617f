"""What an agent and the server say to each other. Fields may be added, never changed."""

import hashlib
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from accelyard.model import names
from accelyard.model.errors import Invalid
from accelyard.model.hardware import Device, Skipped, require_distinct

ENROL_PATH = "/api/v1/agent/enrolment"
REPORT_PATH = "/api/v1/agent/report"
MAX_DEVICES = 2048
MAX_DRIVERS = 64
MAX_ERROR = 1000

Sha256 = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class Enrolment(Struct, frozen=True):
    """The agent makes its own secret and sends the hash, so that a retry is harmless."""

    host: str
    credential_hash: Sha256

    def __post_init__(self) -> None:
        names.check_host_name(self.host)


class DriverResult(Struct, frozen=True):
    """With `error` set, the driver learnt nothing: its devices are stale, not gone."""

    name: str
    devices: tuple[Device, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    error: str | None = None

    def __post_init__(self) -> None:
        names.check_text(self.name, "A driver's name")
        if self.error is not None:
            names.check_text(self.error, "A driver's error", MAX_ERROR)


class Inventory(Struct, frozen=True):
    """One discovery pass, and what the server needs to find the host's compute node."""

    drivers: tuple[DriverResult, ...]
    fqdn: str | None = None
    provider_name: str | None = None
    # False if the operator left `enabled_drivers` unset: then Nova may be using the devices.
    drivers_named: bool = True
    # Address -> "vendor:product" of every PCI function, offered or not. None if unknown.
    occupants: dict[str, str] | None = None

    def __post_init__(self) -> None:
        for name in (self.fqdn, self.provider_name):
            if name is not None:
                names.check_host_name(name)
        devices = [device for driver in self.drivers for device in driver.devices]
        if len(devices) > MAX_DEVICES or len(self.drivers) > MAX_DRIVERS:
            raise Invalid(f"A report may have {MAX_DEVICES} devices from {MAX_DRIVERS} drivers.")
        for ids in (self.occupants or {}).values():
            names.check_text(ids, "A PCI function's ids")
        require_distinct(claim for device in devices for claim in device.claims())

    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="deterministic")).hexdigest()


class Report(Struct, frozen=True):
    """The inventory travels only when the server asks for it."""

    digest: Sha256
    inventory: Inventory | None = None


class Receipt(Struct, frozen=True):
    send_inventory: bool = False
    # What is wrong with the host or holds it up, for the agent's log.
    notices: tuple[str, ...] = ()
