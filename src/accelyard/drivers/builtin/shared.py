"""Accelerators that hosts reach over a network, as the configuration describes them."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, get_args
from urllib.parse import urlsplit

from msgspec.structs import replace

from accelyard.config.work import command_line
from accelyard.drivers.interface import DriverContext, Options
from accelyard.drivers.tools import DriverError, explain
from accelyard.model import names
from accelyard.model.errors import BadConfiguration, Invalid, quoted
from accelyard.model.hardware import Device, DeviceType, require_distinct
from accelyard.model.hardware.shared import shared_device

# A released card waits for the next pass of all drivers, so a dead device must not hold it up.
CONNECT_S = 1
_USUAL_PORTS = {"http": 80, "https": 443}


class _Entry(NamedTuple):
    device: Device
    # A command, or else where to connect.
    probe: list[str] | tuple[str, int]


class SharedDriver:
    def __init__(self, context: DriverContext) -> None:
        self._tools = context.tools
        listed = [name.lower() for name in context.options.words("shared", "devices") or ()]
        if not listed:
            raise BadConfiguration("shared_driver needs [shared] devices to name a device.")
        try:
            require_distinct(f"device {name}" for name in listed)
        except Invalid as error:
            raise BadConfiguration(f"[shared] devices: {error}") from None
        self._entries = [_read(context.options, name) for name in listed]

    def discover(self) -> Iterator[Device]:
        with ThreadPoolExecutor(32) as pool:
            problems = list(pool.map(self._why_unreachable, self._entries))
        for entry, problem in zip(self._entries, problems, strict=True):
            yield replace(entry.device, host_driver_problem=problem and problem[: names.MAX_NAME])

    def _why_unreachable(self, entry: _Entry) -> str | None:
        try:
            if isinstance(entry.probe, list):
                self._tools.query(*entry.probe)
            else:
                socket.create_connection(entry.probe, CONNECT_S).close()
        except (DriverError, OSError, UnicodeError) as error:
            return f"{entry.device.address} does not answer: {explain(error)}"
        return None


def _read(options: Options, name: str) -> _Entry:
    section = f"shared_{name}"

    def required(option: str) -> str:
        if not (value := options.text(section, option)):
            raise BadConfiguration(f"[{section}] {option} must be set.")
        return value

    endpoint = required("endpoint")
    device_type = (options.text(section, "type") or "FPGA").upper()
    if device_type not in get_args(DeviceType):
        raise BadConfiguration(f"[{section}] type: use one of {', '.join(get_args(DeviceType))}.")
    model = options.text(section, "model") or name
    try:
        device = shared_device(
            name,
            endpoint=endpoint,
            slots=options.number(section, "slots"),
            resource_class=required("resource_class").upper(),
            traits=[trait.upper() for trait in options.words(section, "traits") or ()],
            hosts=options.words(section, "hosts") or (),
            type=device_type,
            vendor=options.text(section, "vendor") or "unknown",
            model=model,
            model_name=model,
        )
    except Invalid as error:
        raise BadConfiguration(f"[{section}] {error}") from None
    if command := options.text(section, "probe_command"):
        argv = command_line(command, f"[{section}] probe_command")
        return _Entry(device, [word.replace("{endpoint}", endpoint) for word in argv])
    return _Entry(device, _host_and_port(section, endpoint))


def _host_and_port(section: str, endpoint: str) -> tuple[str, int]:
    try:
        url = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        host, port = url.hostname, url.port or _USUAL_PORTS.get(url.scheme)
    except ValueError:
        host = port = None
    if not (host and port):
        raise BadConfiguration(
            f"[{section}] endpoint: {quoted(endpoint)} has no host and port to connect to. "
            "Write it as in tcp://192.0.2.7:9000, or set probe_command."
        )
    return host, port
