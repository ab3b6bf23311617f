"""What an agent and the server say to each other. Fields may be added, never changed."""

import hashlib
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from accelyard.model import names
from accelyard.model.enforcement import CardUser, Enforcement
from accelyard.model.errors import Invalid
from accelyard.model.hardware import Device, Skipped, device_address, require_distinct
from accelyard.model.hardware.layouts import CardLayouts
from accelyard.model.health.observations import Health
from accelyard.model.lending.protocol import CardOrder, Lending
from accelyard.model.links.topology import Topology
from accelyard.model.programs import BootId, Program, ProgramFates
from accelyard.model.readings import Readings
from accelyard.model.work import MAX_ATTEMPTS, Uuid

ENROL_PATH = "/api/v1/agent/enrolment"
REPORT_PATH = "/api/v1/agent/report"
MAX_DEVICES = 2048
MAX_DRIVERS = 64
MAX_ERROR = 1000
MAX_WORK_KINDS = 64
MAX_CARD_USERS = 32

Sha256 = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class Enrolment(Struct, frozen=True):
    """An agent's request to join.

    The agent makes its own secret and sends the hash, so that a retry is harmless.
    """

    host: str
    credential_hash: Sha256
    # These two are as in its reports. Cyborg may have known the host by one of them.
    fqdn: str | None = None
    provider_name: str | None = None
    # Address -> "vendor:product" of what the host has. It must match to take an imported host.
    cards: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in (self.host, self.fqdn, self.provider_name):
            if name is not None:
                names.check_host_name(name)


class DriverResult(Struct, frozen=True):
    """What one driver found.

    With `error` set it learnt nothing: its devices are stale, not gone.
    """

    name: str
    devices: tuple[Device, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    error: str | None = None
    # Those of `skipped` that it lost to another driver.
    conflicts: tuple[Skipped, ...] = ()
    # Of each card that it can reshape.
    layouts: Annotated[tuple[CardLayouts, ...], Meta(max_length=MAX_DEVICES)] = ()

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
    # A function's address or a mediated device's UUID -> who has it open. None if unknown.
    guests: dict[str, str] | None = None
    # For those of `guests` that a virtual machine has open: its UUID.
    guest_uuids: dict[str, Uuid] = field(default_factory=dict)
    # The UUID of each mediated device that exists -> "parent's address, space, type".
    mediated: dict[str, str] = field(default_factory=dict)
    # A hash that is the same under any host name, and differs for a clone. None if unknown.
    machine: Sha256 | None = None
    # The major version of the host's Nova. None if unknown.
    nova_version: Annotated[int, Meta(ge=1, le=999)] | None = None
    agent_version: str | None = None
    # The kinds of work that the agent can do. A newer agent may name some that the server lacks.
    # None from an agent that does not say: it can program and clean.
    work_kinds: Annotated[tuple[str, ...], Meta(max_length=MAX_WORK_KINDS)] | None = None
    # The addresses at which a card that the server has never seen must pass the host's check.
    check_if_new: Annotated[tuple[str, ...], Meta(max_length=MAX_DEVICES)] = ()
    # For those of `guests` that programs of the host have open: their Unix users.
    card_users: Annotated[
        dict[str, Annotated[tuple[CardUser, ...], Meta(max_length=MAX_CARD_USERS)]],
        Meta(max_length=8 * MAX_DEVICES),
    ] = field(default_factory=dict)
    # None unless the host has `[agent] enforce`.
    enforcement: Enforcement | None = None
    # The boot id of the kernel that the agent runs on. None if it watches no programs.
    runs_on: BootId | None = None
    # None if unknown.
    topology: Topology | None = None
    # None unless the host is set up to lend cards to a cluster.
    lending: Lending | None = None

    def __post_init__(self) -> None:
        for name in (self.fqdn, self.provider_name):
            if name is not None:
                names.check_host_name(name)
        if self.agent_version is not None:
            names.check_text(self.agent_version, "An agent's version")
        for kind in self.work_kinds or ():
            names.check_text(kind, "A kind of work")
        devices = [device for driver in self.drivers for device in driver.devices]
        if len(devices) > MAX_DEVICES or len(self.drivers) > MAX_DRIVERS:
            raise Invalid(f"A report may have {MAX_DEVICES} devices from {MAX_DRIVERS} drivers.")
        for ids in (self.occupants or {}).values():
            names.check_text(ids, "A PCI function's ids")
        for guest in (self.guests or {}).values():
            names.check_text(guest, "Who has a device open")
        require_distinct(key for device in devices for key in device.unique_keys())

    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="deterministic")).hexdigest()


class Report(Struct, frozen=True):
    """An agent's periodic report. It carries the inventory only when the server asks for it."""

    digest: Sha256
    inventory: Inventory | None = None
    # Readings by address. They change all the time, so they are no part of the digest.
    readings: Annotated[dict[str, Readings], Meta(max_length=MAX_DEVICES)] | None = None
    # The checks that the agent had been asked for before it began to look at the host.
    # None from an agent that cannot be asked: its next inventory stands for the answer.
    checks: Annotated[tuple[Uuid, ...], Meta(max_length=MAX_ATTEMPTS)] | None = None
    # It comes with every inventory, and otherwise only if it has changed. It counts as delivered
    # once a receipt does not ask for the inventory.
    health: Health | None = None
    programs: ProgramFates | None = None

    def __post_init__(self) -> None:
        for address in self.readings or ():
            device_address.as_pci(address)


class Receipt(Struct, frozen=True):
    """The server's answer to a report."""

    send_inventory: bool = False
    # What is wrong with the host or holds it up, for the agent's log.
    notices: tuple[str, ...] = ()
    # Checks that this report came too early to answer.
    checks: tuple[str, ...] = ()
    # All the programs that the agent is to watch, by their claims' UUIDs.
    programs: dict[str, Program] = field(default_factory=dict)
    # Every card of the host that a loan holds. None says nothing, and so changes nothing.
    loans: tuple[CardOrder, ...] | None = None
