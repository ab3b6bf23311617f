"""A card that is lost, ill or odd is not offered, and never hides the state of the others."""

import json
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from accelyard.simulation import cards, faults, mediated
from accelyard.simulation import machine as m
from accelyard.simulation.machine import write
from tests.support import gpus
from tests.support.gpus import answer, gpu, log

A, B, C = "0000:0a:00.0", "0000:0b:00.0", "0000:0c:00.0"
NVIDIA, AMD = "nvidia_gpu_driver", "amd_gpu_driver"
LOST = "Unable to determine the device handle for GPU 0000:0B:00.0: Unknown Error"
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 580.1"
FAMILIES = [
    (NVIDIA, m.T4),
    (AMD, cards.MI308X),
    ("hygon_dcu_driver", cards.K100_AI),
    ("huawei_ascend_driver", cards.ASCEND_910B),
    ("intel_gaudi_driver", cards.GAUDI2),
    ("intel_qat_driver", m.QUICKASSIST),
    ("intel_nic_driver", cards.XXV710),
]


def devices_by_address(host, driver=NVIDIA, config=""):
    return {device.address: device for device in host.find(driver, config).devices}


def health(host, driver=NVIDIA):
    return [device.healthy for device in devices_by_address(host, driver).values()]


def nest(path, value):
    for tag in reversed(path.split("/")):
        value = f"<{tag}>{value}</{tag}>"
    return value


@pytest.mark.parametrize(
    ("together", "alone"),
    [
        ((LOST, 255), (LOST, 255)),
        ((log(gpu(A), gpu(C)), 0), ("No devices were found", 6)),
        ((log(gpu(A))[:-20], 15), ("GPU is lost.", 15)),
        ((log(gpu(A), gpu(B, "<oops>"), gpu(C)), 0), (log(gpu(B, "<oops>")), 0)),
    ],
    ids=["off the bus", "omitted", "cut short", "garbled"],
)
def test_a_gpu_that_the_tool_loses_is_unhealthy_and_the_rest_keep_their_readings(
    host, together, alone
):
    gpus.plug(host, A, B, C)
    answer(host, *together)
    answer(host, *alone, about=B)
    for address in (A, C):
        answer(host, log(gpu(address)), about=address)

    discovered = host.discovery(NVIDIA).discover()

    assert [device.healthy for device in discovered.inventory.drivers[0].devices] == [
        True,
        False,
        True,
    ]
    assert {at: reading.temperature_c for at, reading in discovered.readings.items()} == {
        A: 36,
        C: 36,
    }


def test_where_a_lost_gpu_spoils_every_query_only_it_is_blamed(host):
    gpus.plug(host, A, B)
    answer(host, LOST, 255)
    other, lost = devices_by_address(host).values()
    assert (lost.healthy, other.healthy) == (False, None)
    assert LOST in lost.health_reason
    assert LOST in other.host_driver_problem


@pytest.mark.parametrize(("status", "domain"), [(15, "0000"), (255, "0001")])
def test_a_gpu_is_not_blamed_for_an_error_that_names_another(host, status, domain):
    other = f"{domain}{B[4:]}" if domain != "0000" else C
    gpus.plug(host, B, other)
    answer(host, LOST, status)
    assert health(host) == [False, None]


@pytest.mark.parametrize(
    ("path", "text", "rule"),
    [
        ("inforom_version/ecc_object", "Corrupted infoROM", "inforom.corrupt"),
        ("a/clocks_throttle_reason_hw_thermal_slowdown", "Active", "throttle.thermal"),
        ("ecc_errors/volatile/double_bit/total", 1, "ecc.uncorrectable"),
        ("ecc_errors/volatile/single_bit/total", 1, "ecc.correctable"),
        ("ecc_errors/volatile/sram_uncorrectable_parity", 1, "ecc.uncorrectable"),
        (
            "mig_devices/mig_device/ecc_error_count/volatile_count/sram_uncorrectable",
            1,
            "ecc.uncorrectable",
        ),
        ("ecc_errors/aggregate/double_bit/total", 1, "ecc.lifetime.uncorrectable"),
        ("ecc_errors/tpc_repair_pending", "Yes", "repair.pending"),
        ("remapped_rows/remapped_row_unc", 1, "remap.rows.uncorrectable"),
        ("retired_pages/double_bit_retirement/retired_count", 1, "retirement.pages"),
        ("retired_pages/pending_blacklist", "Yes", "retirement.pending"),
        ("clocks/sm_clock", "[GPU requires reset]", "recovery.reset"),
        ("gpu_reset_status/reset_required", "Yes", "recovery.reset"),
        ("gpu_reset_status/drain_and_reset_recommended", "Yes", "recovery.drain_and_reset"),
        ("gpu_recovery_action", "Something New", "recovery.other"),
        ("fabric/health/route_unhealthy", "True", "nvlink.unhealthy"),
    ],
)
def test_each_drivers_way_to_show_a_trouble_is_observed_and_left_to_the_server(
    host, path, text, rule
):
    gpus.plug(host, A, B)
    calm = nest("a/clocks_event_reason_hw_thermal_slowdown", "Not Active")
    answer(host, log(gpu(A, calm), gpu(B, nest(path, text))))
    assert host.troubles(NVIDIA) == {(B, rule): 1}
    assert health(host) == [True, True]


def test_a_corrupt_inforom_is_observed_where_the_tool_only_complains_of_it(host):
    gpus.plug(host, A, B)
    answer(host, log(gpu(A), gpu(B)) + "WARNING: infoROM is corrupted at gpu 0000:0B:00.0", 14)
    assert host.troubles(NVIDIA) == {(B, "inforom.corrupt"): 1}


@pytest.mark.parametrize(
    ("status", "serves"), [("Success", True), ("N/A", True), ("Insufficient Resources", False)]
)
def test_a_gpu_that_failed_to_join_its_fabric_serves_no_program(host, status, serves):
    gpus.plug(host, A)
    answer(host, log(gpu(A, nest("fabric", nest("state", "Completed") + nest("status", status)))))
    assert (devices_by_address(host)[A].host_driver_problem is None) == serves


def test_sound_gpus_cost_one_run_of_the_tool_even_if_it_complains(host):
    gpus.plug(host, A, B)
    host.plug(C, m.T4, driver="vfio-pci")
    answer(host, f"WARNING: infoROM is corrupted\n{log(gpu(A), gpu(B))}", 14)
    assert health(host) == [True, True, None]
    assert gpus.calls(host) == ["-q -x", "nvlink -R"]  # The second is not run at each pass.


@pytest.mark.parametrize("name", ["tr\udcffin", "a&b <c", "\x01", "</gpu><gpu id='0000:0B:00.0'>"])
def test_a_process_with_an_odd_name_hides_no_gpu(host, name):
    gpus.plug(host, A, B)
    process = f"<pid>7</pid><type>C</type><process_name>{name}</process_name>"
    answer(host, log(gpu(A, nest("processes/process_info", process)), gpu(B)))
    inventory = host.discovery(NVIDIA).run()
    assert [device.healthy for device in inventory.drivers[0].devices] == [True, True]
    assert list(inventory.guests) == [A]


@pytest.mark.parametrize(
    "sick",
    [
        gpu(B, nest("fan_speed", "ERR!") + nest("power_readings/power_draw", "Unknown Error")),
        gpu(B, temperature="Unknown Error"),
        gpu(B, nest("ecc_errors/volatile/dram_uncorrectable", "Unknown Error")),
        gpu(B, name="GPU is lost", uuid="GPU is lost", memory="GPU is lost"),
    ],
    ids=range(4),
)
def test_a_gpu_that_the_tool_cannot_read_is_unhealthy(host, sick):
    gpus.plug(host, A, B)
    answer(host, log(gpu(A), sick))
    sound, ill = devices_by_address(host).values()
    assert (sound.healthy, sound.warnings) == (True, ())
    assert (ill.healthy, ill.model_name) == (False, "Tesla T4")
    assert ill.health_reason


@pytest.mark.parametrize(
    "history",
    [
        nest("remapped_rows/remapped_row_failure", "Insufficient Permissions"),
        nest("gpu_recovery_action", "Not Supported"),
        nest("gpu_recovery_action", "Function Not Found"),
        nest("fabric/health/route_unhealthy", "False"),
        nest("supported_clocks/supported_mem_clock", "5001 MHz</value>"),
    ],
    ids=range(5),
)
def test_what_cannot_be_asked_is_no_illness(host, history):
    gpus.plug(host, A)
    answer(host, log(gpu(A, history)))
    assert (health(host), host.troubles(NVIDIA)) == ([True], {})
    assert (A, "remap.failed") not in host.observed(NVIDIA)


@pytest.mark.parametrize("mode", ["current_mig", "pending_mig"])
def test_a_gpu_in_mig_mode_is_not_offered_as_a_whole_one(host, mode):
    gpus.plug(host, A, B)
    path = f"mig_mode/{mode}"
    answer(host, log(gpu(A, nest(path, "Disabled")), gpu(B, nest(path, "Enabled"))))
    whole, cut = devices_by_address(host).values()
    assert (whole.warnings, {"MIG" in warning for warning in cut.warnings}) == ((), {True})
    assert (whole.unusable, cut.unusable, cut.healthy) == (None, cut.warnings[0], True)


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        (MISMATCH, 18, "Driver/library version mismatch"),
        ("NVIDIA-SMI has failed because it couldn't communicate", 9, "couldn't communicate"),
        ("Failed to initialize NVML: Unknown Error", 255, "Unknown Error"),
        (log(gpu(A, nest("compute_mode", "Prohibited"))), 0, "Prohibited"),
        (log(gpu(A, nest("fabric/state", "In Progress"))), 0, "fabric manager"),
    ],
    ids=range(5),
)
def test_a_gpu_that_the_host_driver_cannot_serve_says_why(host, text, status, cause):
    gpus.plug(host, A)
    host.plug(B, m.T4, driver="vfio-pci")
    answer(host, text, status)
    unserved, for_guests = devices_by_address(host).values()
    assert cause in "".join(unserved.warnings)
    assert cause in unserved.host_driver_problem
    assert (unserved.healthy is False, for_guests.host_driver_problem) == (False, None)


def test_vgpus_share_their_cards_illness_and_not_its_mig_mode(host):
    gpus.plug(host, A, card=m.A100)
    (port,) = cards.split(host, A, m.A100, 1, driver="nvidia")
    mediated.add_type(host, port, "nvidia-699", "GRID A100D-1-10C", 1)
    config = "[gpu_devices]\nenabled_vgpu_types = nvidia-699\n[vgpu_nvidia-699]\n"
    config += f"device_addresses = {port}"
    mig = nest("mig_mode/current_mig", "Enabled")
    answer(host, log(gpu(A, mig + nest("gpu_recovery_action", "Reset"))))
    faults.log(host, "the first record has the number 0")
    faults.log(host, "NVRM: Xid (PCI:0000:0a:00): 119, pid=1, name=a, Timeout")
    assert host.troubles(NVIDIA, config).keys() >= {(port, "recovery.reset"), (port, "xid.119")}
    answer(host, log(gpu(A, mig + nest("serial", "1650000000001"))))
    vgpu = devices_by_address(host, config=config)[port]
    assert (vgpu.healthy, vgpu.unusable, vgpu.card_uuid) == (True, None, None)
    assert vgpu.board_serial == "1650000000001"


@pytest.mark.parametrize(("driver", "card"), FAMILIES)
def test_a_card_whose_configuration_space_is_all_ones_is_unreachable(host, driver, card):
    (host.plug(A, card) / "config").write_bytes(b"\xff" * 4 + bytes(60))  # As a VF's is.
    (host.plug(B, card, driver="vfio-pci") / "config").write_bytes(b"\xff" * 64)
    assert host.troubles(driver) == {(B, "pci.unreachable"): 1}


def test_an_amd_gpus_garbled_ras_file_costs_only_its_own_reading(host):
    files = {
        "ras/umc_err_count": "ue: 0\nce: 7",
        "ras/xgmi_wafl_err_count": "ue: 12\nce: ?",
        "ras/gfx_err_count": "\0",
        "ras/gpu_vram_bad_pages": "0x0000000f : 0x00001000 : F\n0x000",
    }
    cards.kfd_card(host, A, cards.MI308X, 192, **files)
    assert {rule: value for (_, rule), value in host.observed(AMD).items()} == {
        "ras.ue.umc": 0,
        "ras.ce.umc": 7,
        "ras.ue.xgmi_wafl": 12,
        "ras.bad_page.failed": 1,
    }


def test_an_amd_gpu_that_the_compute_topology_lacks_serves_no_program(host):
    cards.kfd_card(host, A, cards.MI308X, 192, partitions=4)
    host.plug(B, cards.MI308X, driver="amdgpu")
    cut, absent = devices_by_address(host, AMD).values()
    assert len(cut.deployables) == 4
    assert (cut.host_driver_problem, "lacks" in absent.host_driver_problem) == (None, True)


def test_an_amd_gpu_that_is_left_out_beside_its_like_is_unhealthy_until_it_is_back(host):
    cards.kfd_card(host, A, cards.MI308X, 192)
    host.plug(B, cards.MI308X, driver="amdgpu")
    host.plug(C, m.Card("1002", "515e", "0300"), driver="amdgpu")  # It never could compute.
    assert health(host, AMD) == [True, False, None]
    host.unplug(B)
    cards.kfd_card(host, B, cards.MI308X, 192)
    assert health(host, AMD) == [True, True, None]


@pytest.mark.parametrize(("driver", "card"), FAMILIES)
def test_a_card_that_failed_to_wake_is_unhealthy(host, driver, card):
    for address, status in ((A, "suspended"), (B, "error")):
        host.plug(address, card, **{"power/runtime_status": status})
    assert health(host, driver) == [None, False]


def test_a_hygon_card_that_calls_itself_a_display_controller_is_found(host):
    host.plug(A, m.Card("1d94", "55b7", "0380"))
    host.plug(B, m.Card("1d94", "1456", "1080"))  # A part of the processor.
    assert [
        device.model_name for device in devices_by_address(host, "hygon_dcu_driver").values()
    ] == ["Z100L"]


def test_one_cards_error_in_rocm_smi_does_not_cost_the_others_their_details(host):
    for address in (A, B):
        host.plug(address, cards.MI308X, driver="amdgpu")
    good = {"PCI Bus": A.upper(), "VRAM Total Memory (B)": str(32 << 30), "GPU use (%)": 3}
    said = json.dumps({"card0": good, "card1": {"PCI Bus": "N/A"}})
    write(tool := host.root / "usr/bin/rocm-smi", f"#!/bin/sh\necho 'ERROR: GPU[1] {said}'; exit 2")
    tool.chmod(0o755)
    sound, lost = devices_by_address(host, AMD).values()
    assert (sound.memory_mib, sound.host_driver_problem) == (32768, None)
    assert lost.host_driver_problem


def test_impossible_sizes_and_marks_are_unknown(host):
    gpus.plug(host, A)
    zeros = "GPU-00000000-0000-0000-0000-000000000000"
    answer(host, log(gpu(A, memory="999999999 MiB", uuid=zeros)))
    host.plug(B, cards.MI308X, mem_info_vram_total=str(2**64 - 1), unique_id="f" * 16)
    for device in (devices_by_address(host)[A], devices_by_address(host, AMD)[B]):
        assert (device.memory_mib, device.card_uuid) == (None, None)


@pytest.mark.parametrize(("node", "shown"), [(1, 1), (2, None), (255, None), (2**32 - 1, None)])
def test_a_numa_node_that_the_host_does_not_have_is_unknown(host, node, shown):
    (host.root / "sys/devices/system/node/node1").mkdir(parents=True)
    host.plug(A, m.T4, numa_node=str(node))
    assert devices_by_address(host)[A].numa_node == shown


ODD_FILES = """
    vendor device class numa_node serial_number unique_id product_name mem_info_vram_total
    mem_info_vram_used gpu_busy_percent hwmon/hwmon1/temp1_input ras/umc_err_count status module_id
    qat/state config sriov_numvfs subsystem_device devdrv_sysfs_bdf_to_devid drm/card0/dev
    aer_dev_fatal aer_dev_correctable current_link_width max_link_width ras/gpu_vram_bad_pages
"""
ODD_BYTES = st.binary(max_size=24) | st.sampled_from(
    [b"9" * 20, b"9" * 5000, b"-1", b"nan", b"0xffff", b"\xff\xfe", b"\0", "²".encode()]
)


@pytest.mark.parametrize(("driver", "card"), FAMILIES)
@settings(max_examples=20)
@example(files={"vendor": b"junk"})
@example(files={"device": b"9" * 5000})
@given(files=st.dictionaries(st.sampled_from(ODD_FILES.split()), ODD_BYTES, min_size=1))
def test_whatever_one_cards_files_hold_its_neighbour_is_reported_as_before(
    host, driver, card, files
):
    host.unplug(B)
    host.plug(A, card)
    before = devices_by_address(host, driver)[A]
    folder = host.plug(B, card, driver="its-own")
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    assert devices_by_address(host, driver)[A] == before
    assert not [key for key in host.troubles(driver) if key[0] == A]


def test_a_plugins_one_invalid_device_is_passed_over(host):
    def device(address, **more):
        info = {"domain": "0000", "bus": address[5:7], "device": "00", "function": "0"}
        deployable = {"name": f"c1_{address}", "driver_name": "acme", "resource_class": "FPGA"}
        deployable["handles"] = [{"type": "PCI", "info": info}]
        ids = {"type": "FPGA", "vendor": "1abc", "product_id": "0001", "model": "One"}
        return {"address": address, **ids, "deployables": [deployable], **more}

    results = {
        "discover": {"devices": [device(A), device(B, numa_node=-1)]},
        "readings": {A: {"power_w": 30}, B: {"power_w": "ERR!"}},
        "observations": [
            {"address": A, "rule": "acme.fan", "kind": "state", "value": 1},
            {"address": A, "rule": "Not a rule", "kind": "state", "value": 1},
            {"address": A, "rule": "xid.79", "kind": "event", "value": 10**9},
            {"address": C, "rule": "acme.fan", "kind": "state", "value": 1},
        ],
    }
    script = (
        "import json; asked = json.loads(input()); "
        f"print(json.dumps({{'jsonrpc': '2.0', 'id': asked['id'], "
        f"'result': {results!r}.get(asked['method'])}}))"
    )
    write(file := host.root / "acme.py", script)

    discovered = host.discovery(
        "acme", f"[driver_acme]\ncommand = {sys.executable} {file}"
    ).discover()

    (result,) = discovered.inventory.drivers
    assert [device.address for device in result.devices] == [A]
    assert [(skipped.address, "numa_node" in skipped.reason) for skipped in result.skipped] == [
        (B, True)
    ]
    assert discovered.readings[A].power_w == 30
    assert [(seen.address, seen.rule) for seen in discovered.observations] == [(A, "acme.fan")]
