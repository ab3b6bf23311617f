"""Hardware plugins. What a driver's author needs is named here; see docs/drivers.md."""

from accelyard.drivers.interface import Driver, DriverContext, Options
from accelyard.model.errors import BadConfiguration
from accelyard.model.hardware import Deployable, Device, Handle, Skipped
from accelyard.model.pci import PciAddress

__all__ = [
    "BadConfiguration",
    "Deployable",
    "Device",
    "Driver",
    "DriverContext",
    "Handle",
    "Options",
    "PciAddress",
    "Skipped",
]
