"""`nvidia-smi -q -x`, for idle cards. One that is bound to another driver is not seen."""

import json
from argparse import ArgumentParser

from accelyard.simulation.tools import Toolbox

_GPU = """\
<gpu id="{place}">
  <product_name>{name}</product_name>
  <uuid>{uuid}</uuid>
  <pci><pci_bus_id>{place}</pci_bus_id></pci>
  <fb_memory_usage><total>{memory} MiB</total><used>0 MiB</used></fb_memory_usage>
  <utilization><gpu_util>0 %</gpu_util></utilization>
  <temperature><gpu_temp>34 C</gpu_temp></temperature>
  <gpu_power_readings><instant_power_draw>41.50 W</instant_power_draw></gpu_power_readings>
</gpu>"""


def nvidia_smi(box: Toolbox, arguments: list[str]) -> None:
    parser = ArgumentParser(prog="nvidia-smi")
    parser.add_argument("-q", "--query", action="store_true", required=True)
    parser.add_argument("-x", "--xml-format", action="store_true", required=True)
    parser.parse_args(arguments)
    print('<?xml version="1.0" ?>\n<nvidia_smi_log>')
    for file in sorted(box.root.glob("sys/bus/pci/devices/*/simulated")):
        print(_GPU.format(place=file.parent.name.upper().zfill(16), **json.loads(file.read_text())))
    print("</nvidia_smi_log>")
