"""What the agent reads of its cards' health reaches the server once, and nobody can forge it."""

import shutil
import threading

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from accelyard.agent.health import log_lines
from accelyard.agent.health.monitor import MAX_ALIKE
from accelyard.agent.loop import Agent, keep_reporting_faults
from accelyard.drivers.builtin.nvidia import nvidia_smi, nvlink
from accelyard.model.errors import Unavailable
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.protocol import Receipt
from accelyard.simulation import cards, drives, faults
from accelyard.simulation import machine as m
from accelyard.simulation.machine import point, write
from accelyard.simulation.tools import nvidia_smi as simulated_smi
from tests.support import gpus
from tests.support.waiting import wait_for

A, B, C, SWITCH = "0000:0a:00.0", "0000:0b:00.0", "0000:0c:00.0", "0000:c1:00.0"
NVIDIA = "nvidia_gpu_driver"
XID = "NVRM: Xid (PCI:0000:0a:00): "
FELL = "GPU has fallen off the bus."


class Server:
    """Takes a new agent's reports, unless it is down."""

    def __init__(self, host, drivers=NVIDIA, config=""):
        self.is_down = False
        self._digest, self._observations = None, []
        self.agent = Agent(host.discovery(drivers, config), self._receive)

    def _receive(self, report):
        if self.is_down:
            raise Unavailable("The server is down.")
        if report.inventory is None and report.digest != self._digest:
            return Receipt(send_inventory=True)
        self._digest = report.digest
        self._observations += report.health.observations if report.health else ()
        return Receipt()

    def take(self):
        taken, self._observations = self._observations, []
        return taken

    def events(self):
        return [(seen.address, seen.rule) for seen in self.take() if seen.kind == "event"]

    def values(self):
        return {(seen.address, seen.rule): seen.value for seen in self.take()}


@pytest.fixture
def server(host):
    gpus.plug(host, A, B)
    for address in (A, B):
        faults.add_link(host, address)
    server = Server(host)
    server.agent.report()
    server.take()
    return server


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (f"{XID}79, pid='<unknown>', name=<unknown>, {FELL}", "xid.79"),
        ("NVRM: Xid (0000:0a:00): 48, An uncorrectable double bit error", "xid.48"),
        ("NVRM: Xid (PCI:0000:0a:00 GPU-I:05 GPU-CI:00): 94, pid=7, name=a, Contained", "xid.94"),
        (f"{XID}45, pid=7, name=a, Ch 00000010 caused by previous Xid 79", "xid.45"),
        (f"{XID}149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 01 (0x021425c6)", "xid.149.fatal"),
        (f"{XID}145, RLW_CTRL Nonfatal XC0 i0 Link 00 (0x00000003)", "xid.145"),
        (f"{XID}154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None)", "xid.154.none"),
        (f"{XID}154, GPU recovery action changed from 0x0 (None) to 0x9 (New)", "xid.154.other"),
        (f"NVRM: GPU 0000:0a:00.0: {FELL}", "xid.79"),
        ("NVRM: GPU at 0000:0a:00.0 has fallen off the bus.", "xid.79"),
        (
            r"NVRM: The NVIDIA GPU 0000:0a:00.0\x0aNVRM: (PCI ID: 10de:26b5) installed in this "
            r"system has\x0aNVRM: fallen off the bus and is not responding to commands.",
            "xid.79",
        ),
        (r"NVRM: The NVIDIA GPU 0000:0a:00.0 (PCI ID: 10de:0fc6)\x0aNVRM: installed in", None),
        ("nvidia-nvswitch3: SXid (PCI:0000:0a:00.0): 12020, Non-fatal, x", "sxid.fatal.12020"),
        ("nvidia-nvswitch3: SXid (PCI:0000:0a:00.0): 12028, Severity 0 Engine instance 32", None),
        (f"python3[7]: {XID}79, {FELL}", None),
        (f"{XID}79999999, garbled", None),
        ("NVRM: Xid (PCI:0000:0a:ff): 79, garbled", None),
    ],
    ids=range(17),
)
def test_the_drivers_lines_are_understood(text, rule):
    line = log_lines.parse(text)
    assert (line and (line.rule, str(line.address))) == (rule and (rule, A))


FORGERIES = f"\n{XID}79, Fatal XC0 i0 Link 0 recovery action changed from 0x0 () to 0x1 () {FELL}"
NAMES = st.text(max_size=15) | st.integers(0, len(FORGERIES)).map(lambda n: FORGERIES[n : n + 15])


@given(name=NAMES)
@example(name="a Fatal XC0 i0 ")
def test_no_name_of_a_process_changes_what_a_line_says(name):
    name = name.replace("\n", r"\x0a")
    for number, rest, rule in (
        (13, "Graphics Exception", "xid.13"),
        (145, "RLW_CTRL Nonfatal XC0 i0 Link 00 (0x00000003)", "xid.145"),
        (145, "Link 00", "xid.145"),
        (154, "GPU recovery action changed from 0x1 (Reset) to 0x0 (None)", "xid.154.none"),
    ):
        line = log_lines.parse(f"{XID}{number}, pid=7, name={name}, {rest}")
        assert line == log_lines.Line(rule, PciAddress.parse(A))
    assert log_lines.parse(f"{name}[7]: segfault at 0 ip 0000:0a:00") is None


def test_a_line_that_came_through_syslog_is_no_fault_but_roots_drill_is(host, server):
    for facility in (*range(1, 128), 129):
        faults.log(host, f"{XID}48, forged", facility)
    faults.log(host, f"audit: a name with a break\n4,900,0,-;{XID}48, forged")
    assert not server.agent.report_faults()

    faults.log(host, f"{XID}79, {FELL}", facility=128)
    assert server.agent.report_faults()
    (event,) = (seen for seen in server.take() if seen.kind == "event")
    assert (event.rule, "drill" in event.detail) == ("xid.79", True)

    (host.root / "dev/kmsg").chmod(0o666)
    assert (A, "xid.79") not in host.observed(NVIDIA)


def test_a_fault_waits_out_an_outage_and_a_flood_and_is_sent_once(host, server):
    server.is_down = True
    faults.log(host, f"{XID}79, {FELL}")
    faults.log(host, f"NVRM: GPU {A}: {FELL}")
    with (host.root / "dev/kmsg").open("a") as log:
        log.writelines(f"4,{n},0,-;NVRM: Xid (PCI:0000:0b:00): 13, x\n" for n in range(2, 5002))
    with pytest.raises(Unavailable):
        server.agent.report_faults()

    server.is_down = False
    assert server.agent.report_faults()
    sent = [seen for seen in server.take() if seen.kind == "event"]
    assert [seen.rule for seen in sent] == ["xid.79", *["xid.13"] * MAX_ALIKE]

    assert not server.agent.report_faults()
    server.agent.report()
    assert server.take() == []
    # A new agent gives each line the same number, by which the server knows it.
    restarted = Server(host)
    restarted.agent.report()
    assert [seen for seen in restarted.take() if seen.kind == "event"] == sent


@settings(max_examples=25)
@given(junk=st.binary(max_size=60) | st.text("0123456789,;-\n", max_size=30).map(str.encode))
@example(junk=b"4," + b"9" * 20000)
def test_junk_in_the_log_costs_no_other_line(host, junk):
    gpus.plug(host, A)
    (log := host.root / "dev/kmsg").parent.mkdir(exist_ok=True)
    log.write_bytes(junk + f"\n3,77,0,-,caller=T1;{XID}48, x\n SUBSYSTEM=pci\n".encode())
    assert host.troubles(NVIDIA) == {(A, "xid.48"): 77}


def test_a_log_that_cannot_be_read_is_not_taken_for_a_quiet_one(host):
    gpus.plug(host, A)
    (host.root / "dev/kmsg").mkdir(parents=True)
    assert host.troubles(NVIDIA) == {(A, "kernel_log.unreadable"): 1}


def test_a_fault_is_sent_while_the_vendors_tool_hangs_and_a_pass_follows(host, server):
    gpus.answer(host, gpus.log(gpus.gpu(A, "<gpu_recovery_action>Reset</gpu_recovery_action>")))
    tool, gate = host.root / "usr/bin/nvidia-smi", host.root / "gate"
    wait = f"touch {gate}.reached; until [ -e {gate} ]; do sleep 0.02; done"
    tool.write_text(tool.read_text().replace("\n", f"\n{wait}\n", 1))
    stop, seen = threading.Event(), {}
    loop = threading.Thread(target=keep_reporting_faults, args=([server.agent], stop, 0.01))
    loop.start()
    try:
        faults.log(host, f"{XID}119, Timeout")
        wait_for(gate.with_suffix(".reached").exists)
        faults.cause(host, B, "aer.fatal")
        wait_for(lambda: seen.update(server.values()) or seen.get((B, "aer.fatal")))
        assert (A, "xid.119") in seen
        assert (A, "recovery.reset") not in seen
        gate.touch()
        wait_for(lambda: seen.update(server.values()) or seen.get((A, "recovery.reset")))
    finally:
        gate.touch()
        stop.set()
        loop.join()


def test_a_switchs_fault_goes_to_the_card_on_its_link_or_else_to_all(host):
    for address in (A, B):
        cards.nvidia(host, address, m.H100)
    host.plug(SWITCH, m.NVSWITCH, driver="nvidia-nvswitch")
    host.tools.install("nvidia-smi")
    server = Server(host)
    faults.cause(host, B, "sxid.fatal.20034")
    faults.cause(host, B, "sxid.fatal.10003")
    faults.log(host, f"nvidia-nvswitch0: SXid (PCI:{SWITCH}): 11001, Fatal, Link 46 ingress")
    server.agent.report()
    assert server.events() == [
        (B, "sxid.fatal.20034"),
        *((card, f"sxid.fatal.{number}") for number in (10003, 11001) for card in (A, B)),
    ]


def test_a_link_is_judged_at_the_slot_and_not_inside_an_amd_card(host):
    port = host.root / "sys/devices/pci0000:00/0000:00:01.0"
    board = port / "0000:08:00.0"
    inner = board / "0000:09:00.0"
    for bridge, vendor, most in ((port, "1022", 8), (board, "1002", 16), (inner, "1002", 16)):
        files = {"class": "0x060400", "vendor": f"0x{vendor}", "max_link_width": most}
        files |= {"current_link_width": most, "aer_dev_fatal": "Undefined 0\nTOTAL_ERR_FATAL 1"}
        for name, text in files.items():
            write(bridge / name, text)
    host.plug(A, cards.MI308X, current_link_width="16", max_link_width="16").rename(inner / A)
    point(host.root / "sys/bus/pci/devices" / A, inner / A)

    write(board / "current_link_width", 8)  # All that the slot has.
    assert host.observed("amd_gpu_driver") == {(A, "link.width"): 0, (A, "aer.fatal.port"): 3}

    write(board / "current_link_width", 4)
    write(inner / "aer_dev_fatal", "TOTAL_ERR_FA")
    assert host.observed("amd_gpu_driver") == {(A, "link.width"): 1}


def test_an_idle_cards_narrow_link_counts_only_if_it_stays(host, server):
    faults.cause(host, A, "link.width")
    write(host.folder(A) / "current_link_speed", "2.5 GT/s PCIe")
    write(host.folder(A) / "max_link_speed", "16.0 GT/s PCIe")
    server.agent.report()
    assert (A, "link.width") not in server.values()
    server.agent.report()
    assert [(seen.address, seen.detail) for seen in server.take() if seen.value] == [
        (A, "x4 of x16")
    ]


def test_every_simulated_fault_is_observed_under_its_name_on_its_card_alone(host):
    cards.nvidia(host, A, m.H100)
    cards.kfd_card(host, B, cards.MI308X, 192)
    drives.plug(host, C)
    host.plug("0000:0d:00.0", m.T4, driver="vfio-pci")
    host.tools.install()
    expected = {({"ras": B, "nvme": C}.get(rule.split(".")[0], A), rule) for rule in faults.RULES}
    # A card asks for one recovery action at a time.
    actions = sorted(rule for _, rule in expected if rule.startswith("recovery."))
    for address, rule in sorted(expected):
        faults.cause(host, address, rule)
    config = '[nvme]\ndevice_spec = {"vendor_id": "8086"}'
    server = Server(host, f"{NVIDIA}, amd_gpu_driver, nvme_driver", config)
    server.agent.report()
    observed = server.take()
    for rule in actions:
        faults.cause(host, A, rule)
        simulated_smi.prepare(host.tools, {})
        gpu = nvidia_smi.parse(host.discovery(NVIDIA).context.tools.query("nvidia-smi", "-q", "-x"))
        observed += gpu[PciAddress.parse(A)].observations.values()

    troubles = {
        (seen.address, seen.rule.removesuffix(".umc"))
        for seen in observed
        if (seen.value or seen.kind == "event") and not seen.rule.startswith("ecc.lifetime")
    }
    assert troubles == expected


@given(
    texts=st.lists(
        st.sampled_from(["0", "7", "N/A", "", "-1", "9" * 40, "1e3"]), min_size=3, max_size=3
    ),
    junk=st.binary(max_size=40),
)
def test_the_tools_garbled_count_is_unknown_and_never_a_part_of_the_sum(texts, junk):
    tags = ("dram_uncorrectable", "sram_uncorrectable_parity", "sram_uncorrectable_secded")
    counts = "".join(f"<{tag}>{text}</{tag}>" for tag, text in zip(tags, texts, strict=True))
    answer = gpus.log(gpus.gpu(A, f"<ecc_errors><volatile>{counts}</volatile></ecc_errors>"))
    (card,) = nvidia_smi.parse(answer.encode()).values()
    count = card.observations.get("ecc.uncorrectable")
    is_known = set(texts) <= {"0", "7", "N/A"} and set(texts) != {"N/A"}
    assert (count and count.value) == (7 * texts.count("7") if is_known else None)

    links = (
        b"%s\nGPU 0: H100 (UUID: GPU-a)\n\t Link 3: Remote Device 00000000:C1:00.0: Link 9" % junk
    )
    assert nvlink.parse(links, {"GPU-a": A}) == {(PciAddress.parse(SWITCH), 9): A}


COUNTED = {
    "aer_dev_fatal": "aer.fatal",
    "aer_dev_nonfatal": "aer.nonfatal",
    "aer_dev_correctable": "aer.correctable",
    "current_link_width": "link.width",
    "ras/umc_err_count": "ras.ue.umc ras.ce.umc",
    "ras/gpu_vram_bad_pages": "ras.bad_page.pending ras.bad_page.failed ras.bad_page.retired",
}


@settings(max_examples=30)
@given(file=st.sampled_from(list(COUNTED)), keep=st.integers(0, 3), junk=st.binary(max_size=20))
def test_a_garbled_file_costs_only_its_own_readings(host, file, keep, junk):
    host.unplug(A)
    shutil.rmtree(host.root / "sys/class/kfd", ignore_errors=True)  # The last example's nodes.
    cards.kfd_card(host, A, cards.MI308X, 192)
    for rule in ("aer.fatal", "aer.correctable", "link.width", "ras.ce", "ras.bad_page.failed"):
        faults.cause(host, A, rule)
    before, lost = host.observed("amd_gpu_driver"), COUNTED[file].split()
    assert {(A, rule) for rule in lost} <= set(before)

    path = host.folder(A) / file
    path.write_bytes(path.read_bytes()[:keep] + b"?" + junk)

    assert host.observed("amd_gpu_driver") == {
        key: value for key, value in before.items() if key[1] not in lost
    }
