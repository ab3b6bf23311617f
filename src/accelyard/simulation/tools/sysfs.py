"""The tools that write to sysfs. In a made-up tree they must also do what the kernel then would."""

import errno
import os
import sys
from functools import partial
from pathlib import Path

from accelyard.simulation import compute_partitions, kernel_drivers, sriov
from accelyard.simulation.machine import Machine, write
from accelyard.simulation.tools import Toolbox, give_up


def tee(box: Toolbox, arguments: list[str]) -> None:
    (file,), machine, text = map(Path, arguments), Machine(box.root), sys.stdin.read().strip()
    address = file.parent.name
    try:
        match file.name:
            case "sriov_numvfs":
                change = partial(sriov.set_count, machine, address)
                # A kernel driver may make fewer than it is asked for.
                box.change("tee", partial(change, int(text)), partial(change, int(text) // 2))
            case "current_compute_partition":
                set_mode = partial(compute_partitions.set_mode, machine, address, text)
                box.change("tee", set_mode, lambda: None)
            case "driver_override":
                write(file, text or "(null)")
            case "unbind":
                box.change("tee", partial(kernel_drivers.unbind, machine, text), lambda: None)
            case "bind":
                bind = partial(kernel_drivers.bind, machine, text, file.parent.name)
                box.change("tee", bind, lambda: None)
            case "drivers_probe":
                box.change("tee", partial(kernel_drivers.probe, machine, text), lambda: None)
            case _:
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        give_up(f"tee: {file}: {error.strerror}")
    print(text)


def sriov_manage(box: Toolbox, arguments: list[str]) -> None:
    (option, address), machine = arguments, Machine(box.root)
    most = int((machine.folder(address) / "sriov_totalvfs").read_text())
    print(f"{'Enabling' if option == '-e' else 'Disabling'} VFs on {address}")
    change = partial(sriov.set_count, machine, address, most if option == "-e" else 0)
    box.change("sriov-manage", change, lambda: None)
