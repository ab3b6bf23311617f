"""The public interface for drivers. See docs/how-to/write-a-driver.md."""

from accelyard.drivers.interface import (
    Cleaner,
    Driver,
    DriverContext,
    Observer,
    Options,
    Programmer,
    Resetter,
    Reshaper,
    Target,
    Telemetry,
)
from accelyard.drivers.pci_core import Family, PciDriver
from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import CannotReset, DriverError, Job
from accelyard.model.errors import BadConfiguration
from accelyard.model.hardware import Deployable, Device, Handle, Partition, Skipped
from accelyard.model.hardware.layouts import CardLayouts, Layout, Mode
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.hardware.shared import shared_device
from accelyard.model.health.observations import Observation
from accelyard.model.readings import Readings

__all__ = [
    "BadConfiguration",
    "CannotReset",
    "CardLayouts",
    "Cleaner",
    "Deployable",
    "Device",
    "Driver",
    "DriverContext",
    "DriverError",
    "Family",
    "Handle",
    "Job",
    "Layout",
    "Mode",
    "Observation",
    "Observer",
    "Options",
    "Partition",
    "PciAddress",
    "PciDriver",
    "PciFunction",
    "Programmer",
    "Readings",
    "Resetter",
    "Reshaper",
    "Skipped",
    "Target",
    "Telemetry",
    "shared_device",
]
