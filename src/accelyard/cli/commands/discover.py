"""`accelyard discover`"""

from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from accelyard.agent.discovery import Discovery, DiscoveryResult
from accelyard.agent.health.monitor import Monitor
from accelyard.cli.options import Format
from accelyard.cli.output import say, show
from accelyard.config.mistakes import read_config
from accelyard.config.settings import AgentSettings, state_folder
from accelyard.model.hardware import MAX_WARNINGS, Deployable, Device, HandleKind, is_trait_key
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.health.default_rules import DEFAULT_RULES
from accelyard.model.health.faults import reason_of
from accelyard.model.health.observations import ObservationKind
from accelyard.model.health.rules import RuleAction, Rules
from accelyard.model.names import MAX_NAME

_COLUMNS = ("address", "model", "resource_class", "total", "traits")
_TABLE = (
    "address",
    "model_name",
    "resource_class",
    "total",
    "numa_node",
    "kernel_driver",
    "memory_mib",
    "traits",
)


def run(config_files: list[Path], state_dir: Path | None, root: Path, output: Format) -> bool:
    """Print this host's devices, and return False if a driver failed."""
    config = read_config(config_files)
    is_named = state_dir or config.text("DEFAULT", "state_path")
    folder = state_folder(config, state_dir) if is_named else None
    settings = AgentSettings.read(config)
    discovered = Discovery(settings, config, root.absolute(), state_dir=folder).discover()
    judged = _judged(discovered, root.absolute())
    results = [
        replace(result, devices=tuple(judged[device.address] for device in result.devices))
        for result in discovered.inventory.drivers
    ]
    devices = [
        _device(result.name, device, discovered) for result in results for device in result.devices
    ]
    if output == Format.JSON:
        show(devices, _COLUMNS, output)
    elif output == Format.CSV:
        show(
            [device | deployable for device in devices for deployable in device["deployables"]],
            _COLUMNS,
            output,
        )
    elif devices:
        rows = [
            device | deployable | _handle_address(deployable)
            for device in devices
            for deployable in device["deployables"]
        ]
        show(rows, _TABLE, output)
    for result in results:
        for device in result.devices:
            unhealthy = (
                [f"it is not healthy: {device.health_reason}"] if device.healthy is False else []
            )
            for warning in (*unhealthy, *device.warnings):
                say(f"warning: {device.address}: {warning}.")
        for skipped in result.skipped:
            kind = "conflict: " if skipped in result.conflicts else ""
            say(f"{kind}{result.name} passed over {skipped.address}: {skipped.reason}.")
        if result.error:
            say(f"error: {result.name} failed: {result.error}")
    for name, guest in (discovered.inventory.guests or {}).items():
        say(f"{name} is offered to nobody else while {guest}.")
    if not devices:
        ran = ", ".join(result.name for result in results) or "none"
        say(f"No device to offer. Drivers run: {ran}. Name others in [agent] enabled_drivers.")
    return not any(result.error for result in results)


def _judged(discovered: DiscoveryResult, root: Path) -> dict[str, Device]:
    """Return the devices by address, with what a server's default rules would make of them."""
    monitor, rules = Monitor(root), Rules(DEFAULT_RULES)
    monitor.update(discovered)
    health = monitor.health(even_if_unchanged=True)
    devices = {address: device for address, (_, device) in discovered.devices.items()}
    for seen in health.observations if health else ():
        rule, device = rules.covering(seen.rule), devices.get(seen.address)
        is_now = seen.kind == ObservationKind.EVENT or (
            seen.kind != ObservationKind.LIFETIME and seen.value >= rule.threshold
        )
        if not (device and is_now):
            continue
        reason = reason_of(rule, seen.rule, seen.detail)
        if rule.action == RuleAction.WITHDRAW and device.healthy is not False:
            device = replace(device, healthy=False, health_reason=reason[:MAX_NAME])
        elif rule.action != RuleAction.IGNORE and reason != device.health_reason:
            warnings = tuple(dict.fromkeys((*device.warnings, reason)))
            device = replace(device, warnings=warnings[:MAX_WARNINGS])
        devices[seen.address] = device
    return devices


def _device(driver: str, device: Device, discovered: DiscoveryResult) -> dict[str, Any]:
    facts = msgspec.to_builtins(device)
    return {
        **{name: value for name, value in facts.items() if not name.endswith("board_info")},
        "driver": driver,
        "telemetry": msgspec.to_builtins(discovered.readings.get(device.address, {})),
        "deployables": [_deployable(deployable) for deployable in device.deployables],
    }


def _deployable(deployable: Deployable) -> dict[str, object]:
    plain = ("name", "resource_class", "total", "programmable", "function_id", "cleaning")
    return {
        **{name: getattr(deployable, name) for name in plain},
        "traits": [value for key, value in deployable.attributes.items() if is_trait_key(key)],
        "handles": [{"type": handle.type, "info": handle.info} for handle in deployable.handles],
    }


def _handle_address(deployable: dict[str, Any]) -> dict[str, str]:
    """Return the address that a guest would get, such as a port's, rather than its card's."""
    handle = deployable["handles"][0]
    return (
        {"address": str(PciAddress.from_handle_info(handle["info"]))}
        if handle["type"] == HandleKind.PCI
        else {}
    )
