"""Find drivers by the names in `[agent] enabled_drivers`."""

import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from accelyard.config.files import Config
from accelyard.config.work import command_line
from accelyard.drivers.interface import Driver, DriverContext
from accelyard.drivers.plugins.external import ExternalDriver
from accelyard.model.errors import BadConfiguration, quoted

GROUP = "accelyard.drivers"
# With no driver named, only those that can tell an accelerator from other hardware are run.
_BY_DEFAULT = {
    "nvidia_gpu_driver": "nvidia:NvidiaDriver",
    "amd_gpu_driver": "amd:AmdDriver",
    "hygon_dcu_driver": "amd:HygonDriver",
    "intel_fpga_driver": "intel_fpga:IntelFpgaDriver",
    "xilinx_fpga_driver": "xilinx:XilinxDriver",
    "inspur_fpga_driver": "families:InspurFpgaDriver",
    "huawei_ascend_driver": "ascend:AscendDriver",
    "intel_gaudi_driver": "families:GaudiDriver",
}
DEFAULT_DRIVERS = tuple(_BY_DEFAULT)
BUILT_IN = {
    **_BY_DEFAULT,
    "intel_nic_driver": "nic:IntelNicDriver",
    "netronome_nic_driver": "nic:NetronomeDriver",
    "intel_qat_driver": "families:QatDriver",
    "nvme_driver": "nvme:NvmeDriver",
    "inspur_nvme_ssd_driver": "nvme:InspurSsdDriver",
    "mdev_driver": "mdev:MdevDriver",
    "pci_driver": "generic_pci:GenericPciDriver",
    "shared_driver": "shared:SharedDriver",
    "fake_driver": "fake:FakeDriver",
}


def load(name: str, context: DriverContext, config: Config, seconds: float) -> Driver:
    """Build the named driver.

    Only built-in drivers run in this process, so that another's crash cannot stop the agent.
    """
    if name in BUILT_IN:
        return factory(name)(context)
    if command := config.text(f"driver_{name}", "command"):
        argv = command_line(command, f"[driver_{name}] command")
        return ExternalDriver(argv, context, config.paths, seconds, persistent=False)
    _entry_point(name)  # This raises if there is no such driver.
    argv = [sys.executable, "-P", "-m", "accelyard.drivers.plugins.plugin_host", name]
    return ExternalDriver(argv, context, config.paths, seconds, persistent=True)


@cache
def factory(name: str) -> Callable[[DriverContext], Driver]:
    build: Callable[[DriverContext], Driver] = _entry_point(name).load()
    return build


def _entry_point(name: str) -> EntryPoint:
    if name in BUILT_IN:
        return EntryPoint(name, f"accelyard.drivers.builtin.{BUILT_IN[name]}", GROUP)
    installed = {point.name.lower(): point for point in entry_points(group=GROUP)}
    if name not in installed:
        raise BadConfiguration(
            f"[agent] enabled_drivers: there is no driver {quoted(name)}. "
            f"Installed: {', '.join(sorted({*BUILT_IN, *installed}))}."
        )
    return installed[name]
