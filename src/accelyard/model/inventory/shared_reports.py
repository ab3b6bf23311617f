"""Make one device of what several hosts report of it."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from accelyard.model.hardware import Device
from accelyard.model.names import listed, may_be_one_host
from accelyard.model.protocol import Inventory

MAX_SHARED_DEVICES = 256


class SharedReport(Struct, frozen=True):
    """What one host last said of a shared device, without the device's description."""

    id: int
    address: str
    driver: str
    # Reports agree if they have the same slots, class and endpoint. This is a hash of those.
    slots_digest: str
    # A hash of the whole description.
    digest: str
    unhealthy: bool
    # Why the host cannot reach it.
    problem: str | None
    reached_from: list[str]
    host_name: str
    host_silent: bool


class Agreement(Struct, frozen=True):
    """What the reports of one device come to."""

    # The report whose description stands. None if no host reaches the device.
    leading: SharedReport | None
    # The hosts whose programs and VMs may be given its slots.
    hosts: list[str]
    # Why no host reaches it, or else which hosts describe it otherwise.
    problem: str | None


def without_shared(seen: Inventory) -> Inventory:
    """Return the part of a report that is about the host's own devices."""
    drivers = tuple(
        replace(driver, devices=tuple(device for device in driver.devices if not device.is_shared))
        for driver in seen.drivers
    )
    return replace(seen, drivers=drivers)


def description(device: Device) -> Device:
    """Return a reported device without what is true only of the host that reports it."""
    return replace(device, host_driver_problem=None, reached_from=(), numa_node=None)


def digest(device: Device) -> str:
    return _hash(description(device))


def slots_digest(device: Device) -> str:
    return _hash([(part.name, part.resource_class, part.handles) for part in device.deployables])


def agree(reports: Sequence[SharedReport], closed_hosts: Iterable[str]) -> Agreement:
    """Decide from a device's reports, the oldest first, what it is and who reaches it.

    The description that most hosts give stands, so one host's mistake spoils only its own use. A
    host's own report outweighs what others say of it. `closed_hosts` take no new holders.
    """
    reaching = [report for report in reports if not (report.problem or report.host_silent)]
    if not reaching:
        causes = [f"{report.host_name}: {_why_not(report)}" for report in reports]
        return Agreement(None, [], f"no host reaches it ({listed(causes, '; ')})")
    ((usual, _),) = Counter(report.slots_digest for report in reaching).most_common(1)
    agreeing = [report for report in reaching if report.slots_digest == usual]
    others = [report.host_name for report in reaching if report.slots_digest != usual]
    closed = {name.lower() for name in closed_hosts}
    reporting = {report.host_name.lower(): report.host_name for report in agreeing}
    named = {name.lower(): name for report in agreeing for name in report.reached_from}
    spoken_for = {report.host_name for report in reports} | closed
    hosts = [name for key, name in reporting.items() if key not in closed]
    hosts += _other_than(named.values(), spoken_for)
    problem = None
    if others:
        problem = (
            f"{listed(others)} may not use it, having other slots, another class or another "
            f"endpoint for it than {agreeing[0].host_name}"
        )
    leading = next((report for report in agreeing if report.unhealthy), agreeing[0])
    return Agreement(leading, sorted(hosts), problem)


def reaches(hosts: Iterable[str], host_name: str) -> bool:
    return any(may_be_one_host(name, host_name) for name in hosts)


def _why_not(report: SharedReport) -> str | None:
    return "it has stopped reporting" if report.host_silent else report.problem


def _other_than(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """Return the names that are of none of the known hosts, in its short or its full form."""
    by_short_name: dict[str, list[str]] = {}
    for name in known:
        by_short_name.setdefault(name.lower().partition(".")[0], []).append(name)
    return [
        name
        for name in names
        if not reaches(by_short_name.get(name.lower().partition(".")[0], ()), name)
    ]


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()
