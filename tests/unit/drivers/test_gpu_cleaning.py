"""A GPU is cleaned between holders where its driver leaves something, and only there."""

import os

import pytest

from accelyard.drivers import DriverError, Job, Target
from accelyard.simulation import cards
from accelyard.simulation import machine as m
from accelyard.simulation.machine import write
from tests.support import gpus

A, B = "0000:0a:00.0", "0000:0b:00.0"
NVIDIA, AMD = "nvidia_gpu_driver", "amd_gpu_driver"


def cleanings(host, driver):
    return [bool(device.deployables[0].cleaning) for device in host.find(driver).devices]


def cleaner(host, name):
    discovery = host.discovery(name)
    driver, device = discovery.discover().devices[A]
    target = Target(A, device.deployables[0].handles[0], "")
    return lambda: driver.clean(target, Job(discovery.context.tools, 60))


def test_an_nvidia_gpu_is_reset_only_if_its_driver_was_told_not_to_scrub(host):
    gpus.plug(host, A)
    host.plug(B, m.T4, driver="vfio-pci")
    gpus.answer(host, gpus.log(gpus.gpu(A)))
    params = host.root / "proc/driver/nvidia/params"
    write(params, 'RegistryDwords: "RMDisableScrubOnFree=0x0"')
    assert cleanings(host, NVIDIA) == [False, False]

    write(params, 'RegistryDwords: "RMOther=0;RMDisableScrubOnFree=1"')
    assert cleanings(host, NVIDIA) == [True, False]
    (clean := cleaner(host, NVIDIA))()
    assert gpus.calls(host)[-1] == f"--gpu-reset -i {A}"
    gpus.answer(host, "In use by another client", 255)
    with pytest.raises(DriverError, match="another client"):
        clean()


def test_an_amd_gpu_has_the_cleaner_shader_run_on_the_released_partition(host):
    cards.kfd_card(host, A, cards.MI308X, 192, partitions=4)
    cards.kfd_card(host, B, cards.MI308X, 192)
    os.mkfifo(shader := host.folder(A) / "run_cleaner_shader")  # It keeps every write.
    assert cleanings(host, AMD) == [True, False]
    written = os.open(shader, os.O_RDWR | os.O_NONBLOCK)
    try:
        cleaner(host, AMD)()
        assert os.read(written, 64) == b"0"
    finally:
        os.close(written)


@pytest.mark.parametrize("files", [{}, {"reset": "", "reset_method": ""}])
def test_a_gpu_that_vfio_cannot_reset_has_a_warning(host, files):
    host.plug(A, m.T4, remove="", reset="", reset_method="flr bus")
    host.plug(B, m.T4, remove="", **files)
    fine, unreset = host.find(NVIDIA).devices
    assert (fine.warnings, "cannot reset" in "".join(unreset.warnings)) == ((), True)
