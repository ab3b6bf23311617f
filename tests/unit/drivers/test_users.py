"""The agent knows who is using each card, under every driver."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from accelyard.model.names import new_uuid
from accelyard.simulation import cards, drives
from accelyard.simulation import machine as m
from accelyard.simulation.machine import point, write

A, B = "0000:01:00.0", "0000:02:00.0"
NVIDIA, AMD = "nvidia_gpu_driver", "amd_gpu_driver"
ALICE = "process 70 (python) of user alice has it open"
LISTED = '[nvme]\ndevice_spec = {"vendor_id": "8086"}'


def run(host, pid, *nodes, name="python", uid=1000, program=None, parent=1):
    folder = host.root / "proc" / str(pid)
    write(host.root / "etc/passwd", "root:x:0:0:::\nalice:x:1000:1000:::\nbob:x:1001:1001:::")
    write(folder / "comm", name[:15])
    write(folder / "cmdline", f"{name}\0--password\0secret")
    write(folder / "status", f"PPid:\t{parent}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}")
    (folder / "exe").symlink_to(program or f"/home/alice/{name}")
    (folder / "fd").mkdir()
    for descriptor, node in enumerate(nodes, 3):
        (folder / "fd" / str(descriptor)).symlink_to(node)
    return folder


def gpu(address, minor, *processes, used=0, load=0, more=""):
    listed = "".join(
        f"<process_info><pid>{pid}</pid><type>{kind}</type><process_name>x</process_name>"
        "<used_memory>300 MiB</used_memory></process_info>"
        for pid, kind in processes
    )
    return (
        f'<gpu id="0000{address}"><minor_number>{minor}</minor_number>{more}'
        f"<fb_memory_usage><total>15360 MiB</total><used>{used} MiB</used></fb_memory_usage>"
        f"<utilization><gpu_util>{load} %</gpu_util></utilization>"
        f"<processes>{listed}</processes></gpu>"
    )


def nvidia(host, *gpus):
    """The minors run against the addresses, as they may."""
    for address in (A, B)[: len(gpus)]:
        host.plug(address, m.T4, driver="nvidia")
    answer = f"<nvidia_smi_log>{''.join(gpus)}</nvidia_smi_log>"
    write(tool := host.root / "usr/bin/nvidia-smi", f"#!/bin/sh\necho '{answer}'")
    tool.chmod(0o755)


def users(host, driver=NVIDIA, config=""):
    return host.discovery(driver, config).run().guests


def blind(host):
    point(link := host.root / "proc/self/ns/pid", link.with_name("pid:[4026532999]"))


def test_a_program_on_a_gpu_is_named_with_its_user_and_without_its_arguments(host):
    nvidia(host, gpu(A, 1, load=99), gpu(B, 0))
    run(host, 70, "/dev/nvidiactl", "/dev/nvidia1", "socket:[5]")
    run(host, 71, "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-modeset")
    assert users(host) == {A: ALICE}


@pytest.mark.parametrize("node", ["nvidia3", "nvidia-caps/nvidia-cap417"])
def test_the_kernel_drivers_own_files_say_which_node_is_which_gpus(host, node):
    for address, minor in ((A, 0), (B, 3)):
        host.plug(address, m.A100, driver="nvidia")
        write(
            host.root / f"proc/driver/nvidia/gpus/{address}/information", f"Device Minor: {minor}"
        )
    table = "config 1\nmonitor 2\ngpu0/gi1/access 12\ngpu3/gi1/access 417"
    write(host.root / "proc/driver/nvidia-caps/mig-minors", table)
    run(host, 70, f"/dev/{node}", "/dev/nvidia-caps/nvidia-cap2")
    assert users(host) == {B: ALICE}


def test_a_node_that_cannot_be_placed_counts_for_every_card_that_it_may_be(host):
    for address in (A, B):
        host.plug(address, m.T4, driver="nvidia")
    run(host, 70, "/dev/nvidia1")
    assert users(host) == {A: ALICE, B: ALICE}


@pytest.mark.parametrize(
    ("driver", "card", "files", "node"),
    [
        (AMD, cards.MI308X, {"drm/renderD129/dev": "226:129"}, "dri/renderD129"),
        ("hygon_dcu_driver", cards.K100_AI, {"drm/card1/dev": "226:1"}, "dri/card1"),
        ("intel_gaudi_driver", cards.GAUDI2, {"accel/accel2/dev": "261:2"}, "accel/accel2"),
        ("intel_gaudi_driver", cards.GAUDI2, {"habanalabs/hl0/dev": "510:0"}, "hl0"),
        ("intel_qat_driver", m.QUICKASSIST, {"uio/uio4/dev": "243:4"}, "uio4"),
        (
            "inspur_fpga_driver",
            cards.INSPUR_FPGA,
            {"fpga_region/region0/dfl-port.0/dev": "240:0"},
            "dfl-port.0",
        ),
        (
            "huawei_ascend_driver",
            cards.ASCEND_910B,
            {"devdrv_sysfs_bdf_to_devid": "01:00.0 ---> 5\n02:00.0 ---> 0"},
            "davinci5",
        ),
    ],
)
def test_every_familys_nodes_are_known(host, driver, card, files, node):
    host.plug(A, card, driver="its-own", **files)
    host.plug(B, card, driver="its-own", **{k: v for k, v in files.items() if "devid" in k})
    run(host, 70, f"/dev/{node}")
    assert users(host, driver) == {A: ALICE}


@pytest.mark.parametrize("node", ["nvme0", "nvme0n1", "ng0n1"])
def test_a_drive_is_in_use_through_any_of_its_nodes(host, node):
    host.tools.install("nvme")
    drives.plug(host, A, **{"nvme/nvme0/dev": "241:0"})
    drives.plug(host, B, number=1)
    run(host, 70, f"/dev/{node}")
    assert users(host, "nvme_driver", LISTED) == {A: ALICE}


def test_a_real_process_is_found_by_the_number_of_a_node_with_another_name(host):
    """/dev/full, which is 1:7, stands for the card's node as a container might name it."""
    host.plug(A, cards.GAUDI2, driver="habanalabs", **{"accel/accel0/dev": "1:7"})
    host.plug(B, cards.GAUDI2, driver="habanalabs", **{"habanalabs/full/dev": "510:0"})
    with (
        Path("/dev/full").open("rb") as node,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[node.fileno()]) as process,
    ):
        (host.root / "proc").mkdir()
        (host.root / f"proc/{process.pid}").symlink_to(f"/proc/{process.pid}")
        by_address = users(host, "intel_gaudi_driver")
    assert by_address == {A: f"process {process.pid} (cat) of user {os.getuid()} has it open"}


def test_a_process_whose_first_thread_has_ended_still_counts(host):
    nvidia(host, gpu(A, 0))
    folder = run(host, 70)
    point(folder / "task/71/fd/3", host.root / "dev/nvidia0")
    assert users(host) == {A: ALICE}


def test_monitors_and_a_display_server_alone_do_not_count(host):
    nvidia(host, gpu(A, 0, (12, "G"), used=300))
    run(host, 10, "/dev/nvidia0", name="nvidia-persistenced", program="/bin/nvidia-persistenced")
    run(host, 11, "/dev/nvidia0", name="nvitop", program="/home/alice/env/bin/python3.12")
    run(host, 12, "/dev/nvidia0", name="Xorg", uid=0, program="/usr/lib/xorg/Xorg")
    assert users(host) == {}
    run(host, 70, "/dev/nvidia0")
    assert users(host) == {A: ALICE}


@pytest.mark.parametrize(
    ("card", "program"),
    [
        (gpu(A, 0, (70, "C")), "/usr/bin/nvtop"),
        (gpu(A, 0, (70, "G")), "/home/alice/nvtop"),
        (gpu(A, 0, load=99), "/usr/bin/python3"),
        (gpu(A, 0), "/home/alice/nvtop"),
    ],
    ids=["listed", "drawing", "busy", "idle"],
)
def test_a_monitors_name_does_not_hide_a_program(host, card, program):
    nvidia(host, card)
    run(host, 70, "/dev/nvidia0", name="nvtop", program=program)
    assert users(host) == {A: "process 70 (nvtop) of user alice has it open"}


def test_where_the_driver_has_no_list_only_the_hosts_own_copy_is_a_monitor(host):
    host.plug(A, cards.GAUDI2, driver="habanalabs", **{"accel/accel0/dev": "261:0"})
    # No test may write to /usr, so this path leads back out of it.
    write(program := host.root / "usr/bin/hl-smi", "")
    run(host, 70, "/dev/accel/accel0", name="hl-smi", program=f"/usr/..{program}")
    assert list(users(host, "intel_gaudi_driver")) == [A]  # The host has no such file.

    (host.root / "proc/1").mkdir()
    (host.root / "proc/1/root").symlink_to("/")
    assert users(host, "intel_gaudi_driver") == {}


def test_a_program_that_opens_every_gpu_to_count_them_uses_only_its_own(host):
    nvidia(host, gpu(A, 0), gpu(B, 1, (70, "C"), used=300, load=99))
    for pid in (69, 70, 71):  # Its launcher and its workers too.
        run(host, pid, "/dev/nvidia0", "/dev/nvidia1")
    assert users(host) == {B: ALICE}


def amd(host):
    for address in (A, B):
        cards.kfd_card(host, address, cards.MI308X, 192, partitions=2)
    for number in range(1, 5):
        node = host.root / f"sys/class/kfd/kfd/topology/nodes/{number}"
        write(node / "gpu_id", 100 + number)
        facts = (node / "properties").read_text()
        write(node / "properties", f"{facts}drm_render_minor {127 + number}")
    (folder := host.root / "sys/class/kfd/kfd/proc").mkdir()
    return folder


@pytest.mark.parametrize(("file", "text"), [("queues/0/gpuid", 104), ("vram_104", 4096)])
def test_kfd_says_which_amd_card_a_program_uses(host, file, text):
    process = amd(host) / "70"
    write(process / "vram_101", 0)
    write(process / file, text)
    run(host, 70, "/dev/kfd", *(f"/dev/dri/renderD{minor}" for minor in range(128, 132)))
    assert users(host, AMD) == {B: ALICE, f"{B}/DPX/1": ALICE}


def test_a_program_that_draws_on_one_amd_card_is_found_without_kfd(host):
    amd(host)
    folder = run(host, 70, "/dev/dri/renderD129", "/dev/dri/renderD130")
    write(folder / "fdinfo/3", "drm-driver:\tamdgpu\ndrm-engine-gfx:\t81234 ns")
    write(folder / "fdinfo/4", "drm-driver:\tamdgpu\ndrm-engine-gfx:\t0 ns")
    assert users(host, AMD) == {A: ALICE, f"{A}/DPX/1": ALICE}


def test_the_agent_and_its_tools_do_not_count_even_after_its_restart(host, tmp_path):
    nvidia(host, gpu(A, 0))
    run(host, 1, name="systemd", uid=0, parent=0)
    run(host, 20, "/dev/nvidia0", name="accelyard", uid=0)
    run(host, 21, name="sh", uid=0, parent=20)
    run(host, 22, "/dev/nvidia0", name="scrub", uid=0, parent=21)
    (host.root / "proc/self").symlink_to("20")
    with (tmp_path / "lock-region").open("w") as lock:
        orphan = run(host, 9, lock.name, "/dev/nvidia0", name="scrub", uid=0)
        (orphan / "fdinfo").mkdir()
        (orphan / "fdinfo/3").symlink_to(f"/proc/self/fdinfo/{lock.fileno()}")
        assert users(host) == {A: "process 9 (scrub) of user root has it open"}
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert users(host) == {}


def test_the_report_stands_still_while_the_same_users_remain(host):
    nvidia(host, gpu(A, 0))
    run(host, 70, "/dev/nvidia0")
    run(host, 100, "/dev/nvidia0", name="train", uid=1001)
    before = (discovery := host.discovery(NVIDIA)).run()
    run(host, 1000, "/dev/nvidia0", name="worker")
    assert discovery.run().digest() == before.digest()
    assert before.guests == {
        A: "process 70 (python) of user alice and process 100 (train) of user bob have it open"
    }


def test_many_users_with_long_names_fit_in_a_report(host):
    nvidia(host, gpu(A, 0))
    for n in range(5):
        run(host, 4_000_000 + n, "/dev/nvidia0", name="\x1b" + "p" * 20, uid=n)
    write(host.root / "etc/passwd", "\n".join(f"{'u' * 99}:x:{n}:0:::" for n in range(5)))
    assert users(host)[A].count("process") == 3


def test_a_guest_is_named_with_its_unix_user_and_its_uuid_is_given_apart(host):
    host.plug(A, m.T4)
    host.start_guest(instance := new_uuid(), A)
    result = host.discovery(NVIDIA).run()
    assert result.guests[A].startswith(f"the guest {instance}, process ")
    assert result.guests[A].endswith(" (qemu-system-x86) of user libvirt-qemu, has it open")
    assert result.guest_uuids == {A: instance}


def test_a_guest_keeps_its_card_while_the_kernel_waits_to_unbind_it(host):
    os.mkfifo(host.plug(A, m.T4) / "sriov_numvfs")  # A read of it would wait too.
    host.start_guest(instance := new_uuid(), A)
    host.unbind_under_guest(A)
    assert host.discovery(NVIDIA).run().guest_uuids == {A: instance}


def test_between_passes_a_newcomer_counts_at_once_and_one_that_ended_does_not(host):
    nvidia(host, gpu(A, 0, (70, "C")), gpu(B, 1))
    folder = run(host, 70, "/dev/nvidia0", "/dev/nvidia1")
    discovery = host.discovery(NVIDIA)
    assert discovery.run().guests == discovery.users() == {A: ALICE}
    shutil.rmtree(folder)
    assert discovery.users() == {}
    run(host, 80, "/dev/nvidia0", "/dev/nvidia1")
    assert list(discovery.users()) == [A, B]


@pytest.mark.parametrize(
    "busy", [gpu(A, 0, (70, "C")), gpu(A, 0, used=9000), gpu(A, 0, load=99)], ids=range(3)
)
def test_an_agent_that_cannot_see_processes_goes_by_nvidias_tool(host, busy):
    cold = "<persistence_mode>Disabled</persistence_mode>"
    nvidia(host, busy, gpu(B, 1, used=4, load=30, more=cold))
    blind(host)
    assert list(users(host)) == [A]


def test_an_agent_that_cannot_see_processes_goes_by_kfd_and_by_memory(host):
    write(amd(host) / "70/queues/0/gpuid", 101)
    write(host.folder(B) / "mem_info_vram_used", 284 << 20)
    blind(host)
    assert list(users(host, AMD)) == [A, f"{A}/DPX/0"]
    write(host.folder(B) / "mem_info_vram_used", 9 << 30)
    assert list(users(host, AMD)) == [A, B, f"{A}/DPX/0", f"{B}/DPX/0", f"{B}/DPX/1"]


def test_an_agent_that_has_nothing_to_go_by_does_not_call_a_card_free(host):
    host.plug(A, cards.GAUDI2, driver="habanalabs", **{"accel/accel0/dev": "261:0"})
    write(count := host.root / "sys/bus/pci/drivers/habanalabs/module/refcnt", 1)
    run(host, 20, name="accelyard")
    (host.root / "proc/self").symlink_to("20")  # And no process 1, as under `hidepid`.
    assert "only an agent that runs as root" in users(host, "intel_gaudi_driver")[A]
    write(count, 0)
    assert users(host, "intel_gaudi_driver") == {}
