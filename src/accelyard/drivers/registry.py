"""Find drivers by the names in `[agent] enabled_drivers`."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points

from accelyard.drivers.interface import Driver, DriverContext
from accelyard.model.errors import BadConfiguration, quoted

GROUP = "accelyard.drivers"
# With no driver named, only those run that can tell an accelerator from other hardware.
DEFAULT_DRIVERS = ("nvidia_gpu_driver",)


def load(name: str, context: DriverContext) -> Driver:
    try:
        return _factory(name)(context)
    except BadConfiguration:
        raise
    except Exception as error:
        raise BadConfiguration(f"The driver {name} cannot start: {error!r}") from None


@cache
def _factory(name: str) -> Callable[[DriverContext], Driver]:
    installed = {point.name.lower(): point for point in entry_points(group=GROUP)}
    if name not in installed:
        raise BadConfiguration(
            f"[agent] enabled_drivers: there is no driver {quoted(name)}. "
            f"Installed: {', '.join(sorted(installed))}."
        )
    factory: Callable[[DriverContext], Driver] = installed[name].load()
    return factory
