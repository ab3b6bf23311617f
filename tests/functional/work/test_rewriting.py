"""A write is made only where it can be checked, and for another project it is really made."""

import shutil
import uuid

from accelyard.agent.link import HttpLink
from accelyard.simulation.images import INTERFACE, NLB_400, gbs, older_xclbin, xclbin
from tests.support.fpga import OLD, ask_to_program, program, shown, upload
from tests.support.hardware import address


def boot_with(cloud, host, image, project):
    user = cloud.user("member", project, via_nova=True)
    group = {"resources:FPGA": "1", "accel:bitstream_id": upload(cloud.admin, image)}
    cloud.add_profile(project, group)
    arq = cloud.boot(host, profile=project, by=user)
    host.work()
    state = cloud.state(arq["uuid"])
    cloud.release(arq, by=user)
    return state


def test_an_xclbin_from_older_tools_is_written(cloud, fpga_host):
    host = fpga_host(cloud, xilinx=True)
    work = program(cloud, host, older_xclbin(uuid.UUID(INTERFACE).hex))
    assert (work["reason"], shown(host.machine)) == (None, NLB_400)


def test_a_card_that_shows_no_function_is_neither_written_nor_fenced(cloud, fpga_host):
    host = fpga_host(cloud)
    next(host.machine.root.rglob("afu_id")).unlink()
    host.report()
    assert not ask_to_program(cloud, host, gbs(OLD)).ok
    assert cloud.device(host)["state"] == "available"


def test_the_id_of_another_projects_image_does_not_spare_the_write(cloud, fpga_host):
    host = fpga_host(cloud)
    boot_with(cloud, host, gbs(OLD, payload=b"private"), "alpha")
    shutil.rmtree(next(host.folder.rglob("journal")))

    assert boot_with(cloud, host, gbs(OLD, payload=b"a look-alike"), "beta") == "Bound"
    assert len(host.tools.changes()) == 2


def test_an_alveo_is_refused_to_a_look_alike_that_its_driver_would_not_write(cloud, fpga_host):
    host = fpga_host(cloud, xilinx=True)
    assert boot_with(cloud, host, xclbin(OLD), "alpha") == "Bound"
    assert boot_with(cloud, host, xclbin(OLD) + b"look-alike", "beta") == "BindFailed"


def test_a_write_that_a_guest_forestalls_does_not_name_the_guest(cloud, fpga_host):
    host, ask, guest = fpga_host(cloud), HttpLink.progress, str(uuid.uuid4())

    def open_meanwhile(attempt, progress):
        if progress.begin_for_s:
            host.machine.start_guest(guest, address(1))
        return ask(host.link, attempt, progress)

    host.link.progress = open_meanwhile
    assert program(cloud, host, gbs(OLD))["reason"].endswith("to begin: something opened it")
