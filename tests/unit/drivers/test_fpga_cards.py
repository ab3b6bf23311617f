"""What FPGA cards say of themselves, and which images suit them."""

import io
import uuid
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelyard.drivers import DriverError, Target
from accelyard.drivers.builtin.bitstreams import parse_xclbin
from accelyard.simulation import cards, images
from accelyard.simulation.images import older_xclbin
from accelyard.simulation.machine import Card, write

A, B = "0000:3b:00.0", "0000:af:00.0"
INTERFACE = uuid.UUID(images.INTERFACE).hex
OTHER = "1" * 32
FME = "fpga_region/region0/dfl-fme.0"
REGION = f"{FME}/dfl-fme-region.0/fpga_region/region1/compat_id"


def inspect(host, image):
    host.tools.install("xrt-smi")
    cards.alveo(host, A)
    driver, device = host.discovery("xilinx_fpga_driver").discover().devices[A]
    (file := host.root / "image").write_bytes(image)
    return driver.inspect(Target(A, device.deployables[0].handles[0], ""), file)


@pytest.mark.parametrize("in_header", ["0" * 32, OTHER])
def test_an_xclbin_suits_by_the_interface_in_its_partition_metadata(host, in_header):
    image = older_xclbin(INTERFACE.upper(), in_header=in_header)
    assert inspect(host, image) == uuid.UUID(images.NLB_400).hex


@pytest.mark.parametrize("interfaces", [[OTHER], [INTERFACE, OTHER]])
def test_an_xclbin_that_needs_an_interface_which_the_card_lacks_is_refused(host, interfaces):
    with pytest.raises(DriverError, match=f"wrong region.*{OTHER}"):
        inspect(host, older_xclbin(*interfaces, in_header=INTERFACE))


@given(st.lists(st.tuples(st.integers(496, 720), st.binary(max_size=4)), max_size=4))
def test_damaged_partition_metadata_gives_ids_or_a_reason(damage):
    data = bytearray(older_xclbin(INTERFACE))
    for offset, junk in damage:
        data[offset : offset + len(junk)] = junk
    with suppress(DriverError):
        assert len(parse_xclbin(io.BytesIO(data)).interface or OTHER) == 32


@pytest.mark.parametrize("virtual_functions", [0, 2])
def test_an_ofs_card_is_offered_but_not_for_programming(host, virtual_functions):
    files = {REGION: INTERFACE, "fpga_region/region0/dfl-port.0/id": "0"}
    host.plug(A, Card("8086", "bcce", "1200"), driver="dfl-pci", **files)
    child = Card("8086", "bccf", "1200")
    host.enable_virtual_functions(A, child, virtual_functions, driver="vfio-pci")
    cards.intel_fpga(host, B)

    devices = host.find("intel_fpga_driver").devices

    assert [device.deployables[0].programmable for device in devices] == [False, True]
    assert "no afu_id" in devices[0].warnings[0]


@pytest.mark.parametrize(("driver", "programmable"), [("", False), ("vfio-pci", True)])
def test_an_alveo_without_its_driver_is_not_for_programming(host, driver, programmable):
    host.plug(cards.alveo(host, A), cards.ALVEO_U250, driver=driver)
    (device,) = host.find("xilinx_fpga_driver").devices
    assert device.deployables[0].programmable == programmable


@pytest.mark.parametrize(
    ("file", "text", "healthy"),
    [("dev_offline", "1", False), ("ready", "0x0", False), ("dev_offline", "-22", None)],
)
def test_an_alveo_that_its_driver_calls_ill_is_unhealthy(host, file, text, healthy):
    cards.alveo(host, A, **{file: text})
    cards.alveo(host, B, ready="0x1", dev_offline="0")
    assert [device.healthy for device in host.find("xilinx_fpga_driver").devices] == [healthy, True]


@pytest.mark.parametrize(("text", "healthy"), [("0x100", False), ("\xff?", None)])
def test_an_intel_card_with_fatal_errors_is_unhealthy(host, text, healthy):
    cards.intel_fpga(host, A, **{f"{FME}/errors/catfatal_errors": text})
    cards.intel_fpga(host, B, **{f"{FME}/errors/catfatal_errors": "0x0"})
    assert [device.healthy for device in host.find("intel_fpga_driver").devices] == [healthy, True]


@pytest.mark.parametrize("text", ["f" * 32, "\xff?"])
def test_an_intel_card_whose_region_cannot_be_read_under_its_own_driver_is_withdrawn(host, text):
    cards.intel_fpga(host, A)
    cards.intel_fpga(host, B)
    write(host.folder(A) / REGION, text)

    result = host.find("intel_fpga_driver")

    assert [device.address for device in result.devices] == [B]
    assert [(skipped.address, skipped.unreadable) for skipped in result.skipped] == [(A, False)]
