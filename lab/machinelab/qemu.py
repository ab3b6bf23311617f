"""What a machine is made of, and the command line that says so to QEMU."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from machinelab.root import Root

OUTSIDE = "10.0.2.100"  # Where the machine finds the ports of `Hardware.ports_out`.
KERNEL_OPTIONS = (
    *("console=ttyS0", "loglevel=4", "net.ifnames=0", "intel_iommu=on", "apparmor=0", "audit=0"),
    "panic=-1",
    # These only save time.
    *("mitigations=off", "cryptomgr.notests", "init_on_alloc=0", "systemd.show_status=error"),
    *("norandmaps", "clearcpuid=112", "selinux=0", "systemd.unit=multi-user.target"),
    # On a busy host, a stall must not be taken for a fault.
    *("no_timer_check", "tsc=reliable", "nowatchdog", "rcupdate.rcu_cpu_stall_suppress=1"),
    *("nvme_core.io_timeout=900", "nvme_core.admin_timeout=900", "systemd.service_watchdogs=0"),
)


@dataclass(frozen=True)
class Hardware:
    """The lab's own devices are at 00:1a to 00:1f, so QEMU numbers `devices` from 00:01."""

    devices: Sequence[str] = ()  # Each is a value of QEMU's -device.
    blank_disks: Mapping[str, int] = field(default_factory=dict)  # MiB, by the id for `drive=`.
    disks: Mapping[str, Path] = field(default_factory=dict)  # Raw images, which stay unchanged.
    memory_mib: int = 2048
    cpus: int = 1
    ports_in: Sequence[int] = (6666,)  # The machine's ports, to be reached from our loopback.
    ports_out: Sequence[int] = ()  # Our loopback's ports, to be reached from the machine.
    kernel_options: Sequence[str] = ()
    # Its clock runs this many times too slowly, for software that would otherwise only poll.
    slow_motion: int = 1


def command_line(hardware: Hardware, root: Root, product: Path, logs: Path) -> list[str]:
    """QEMU is to run in a folder of its own, which has the initrd and gets the sockets."""
    network = ["user", "id=net", "restrict=on", "ipv6=off"]
    network += [f"hostfwd=tcp:127.0.0.1:0-:{port}" for port in hardware.ports_in]
    relay = shlex.join([str(root.tree / "bin/busybox"), "nc", "127.0.0.1"])
    network += [f"guestfwd=tcp:{OUTSIDE}:{port}-cmd:{relay} {port}" for port in hardware.ports_out]
    images = {"root": root.disk, "product": product, **hardware.disks}
    drives = [f"id={name},file={path},snapshot=on" for name, path in images.items()]
    drives += [f"id={name},file={name}.img" for name in hardware.blank_disks]
    devices = [
        "intel-iommu,intremap=on,caching-mode=on",
        "virtio-blk-pci,drive=root,addr=1a",
        "virtio-blk-pci,drive=product,addr=1b",
        "virtio-net-pci,netdev=net,addr=1c,romfile=",
        "virtio-serial-pci,addr=1d",
        "virtserialport,chardev=agent,name=org.qemu.guest_agent.0",
        "virtserialport,chardev=journal,name=journal",
        *hardware.devices,
    ]
    options = [
        ("-accel", "tcg"),
        ("-machine", "q35,kernel-irqchip=split,sata=off,smbus=off,i8042=off"),
        # Slots are PCI Express's own, as in a server, and not ACPI's.
        ("-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"),
        ("-cpu", "Nehalem"),
        ("-smp", str(hardware.cpus)),
        ("-m", str(hardware.memory_mib)),
        ("-display", "none"),
        ("-action", "reboot=shutdown"),  # With panic=-1, a panic ends QEMU and so the test.
        ("-kernel", str(root.kernel)),
        ("-initrd", "initrd"),
        ("-append", " ".join([*KERNEL_OPTIONS, _clock_rate(hardware), *hardware.kernel_options])),
        ("-serial", f"file:{logs / 'console.log'}"),
        ("-chardev", f"file,id=journal,path={logs / 'journal.log'}"),
        ("-chardev", "socket,id=agent,path=agent,server=on,wait=off"),
        ("-qmp", "unix:monitor,server=on,wait=off"),
        ("-netdev", ",".join(network)),
        *(("-drive", f"{drive},if=none,format=raw,cache=unsafe") for drive in drives),
        *(("-device", device) for device in devices),
    ]
    return ["qemu-system-x86_64", "-nodefaults", *(word for pair in options for word in pair)]


def _clock_rate(hardware: Hardware) -> str:
    """On a busy host the kernel can measure this so badly that its clock runs 50 times too fast."""
    megahertz = re.findall(r"cpu MHz\s*: ([0-9]+)", Path("/proc/cpuinfo").read_text())[0]
    return f"tsc_early_khz={int(megahertz) * 1000 * hardware.slow_motion}"
