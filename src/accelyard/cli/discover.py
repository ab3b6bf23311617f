"""`accelyard discover`"""

import sys
from pathlib import Path

from accelyard.agent.discovery import Discovery
from accelyard.cli.options import Format
from accelyard.cli.output import show
from accelyard.config.files import Config
from accelyard.config.settings import AgentSettings
from accelyard.model.hardware import Deployable, Device, is_trait_key

_COLUMNS = ("address", "model", "resource_class", "total", "traits")


def run(config_files: list[Path], root: Path, output: Format) -> bool:
    """False if a driver failed."""
    config = Config(config_files)
    results = Discovery(AgentSettings.read(config), config, root).run().drivers
    found = [(result.name, device) for result in results for device in result.devices]
    if output == Format.JSON:
        show([_device(driver, device) for driver, device in found], _COLUMNS, output)
    elif found or output == Format.CSV:
        rows = [_device(*pair) | _deployable(one) for pair in found for one in pair[1].deployables]
        show(rows, _COLUMNS, output)
    for result in results:
        for skipped in result.skipped:
            _say(f"{result.name} passed over {skipped.address}: {skipped.reason}.")
        if result.error:
            _say(f"error: {result.name} failed: {result.error}")
    if not found:
        ran = ", ".join(result.name for result in results) or "none"
        _say(f"No device to offer. Drivers run: {ran}. Name others in [agent] enabled_drivers.")
    return not any(result.error for result in results)


def _say(line: str) -> None:
    print(line, file=sys.stderr)


def _device(driver: str, device: Device) -> dict[str, object]:
    facts = ("address", "type", "vendor", "product_id", "model", "serial")
    return {
        **{name: getattr(device, name) for name in facts},
        "driver": driver,
        "deployables": [_deployable(deployable) for deployable in device.deployables],
    }


def _deployable(deployable: Deployable) -> dict[str, object]:
    return {
        "name": deployable.name,
        "resource_class": deployable.resource_class,
        "traits": [value for key, value in deployable.attributes.items() if is_trait_key(key)],
        "total": len(deployable.handles),
        "handles": [{"type": handle.type, "info": handle.info} for handle in deployable.handles],
    }
