"""What an agent reads: FPGA images, the kernel log, and the output of vendors' tools."""

import io
import re
import struct
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from accelyard.agent.health import log_lines
from accelyard.agent.health.kernel_log import KernelLog
from accelyard.drivers.builtin import bitstreams
from accelyard.drivers.builtin.ascend import npu_smi
from accelyard.drivers.builtin.nvidia import mig, nvidia_smi, nvlink
from accelyard.drivers.tools import DriverError, ToolResult, Tools
from accelyard.model.hardware import Deployable, Device, Handle
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.health.observations import Observation
from accelyard.simulation import cards, faults, images, links
from accelyard.simulation import mig as simulated_mig
from accelyard.simulation.machine import A100, Machine
from accelyard.simulation.tools import Toolbox
from accelyard.simulation.tools.nvidia_smi import prepare
from fuzzing.target import KIB, Target, require, require_storable, text

A, B = "0000:0a:00.0", "0000:0b:00.0"
_ID = "[0-9a-f]{32}"
_FLASH = (3, 12, 13, 24)
# The answers of several runs of a tool stand in one input, with this between them.
_NEXT = b"\n~\n"
_HANDLE = Handle("PCI", PciAddress.parse(A).handle_info())
_DEPLOYABLE = Deployable(name="a", driver_name="a", resource_class="PGPU", handles=(_HANDLE,))
_PROCESS = (
    b"<processes><process_info><gpu_instance_id>1</gpu_instance_id><pid>70</pid><type>C</type>"
    b"<process_name>python</process_name><used_memory>9 MiB</used_memory></process_info>"
    b"</processes><supported_clocks><value>1 MHz</value></supported_clocks></gpu>"
)
_NPU_TABLE = f"""\
| NPU   Name      | Health        | Power(W)  Temp(C)   |
| Chip            | Bus-Id        | AICore(%)           |
| 3     910B3     | OK            | 93.6    40    0 / 0 |
| 0               | {A.upper()}  | 0    3161 / 65536   |
| NPU     Chip    | Process id    | Process name        |
| 3       0       | 70            | python              |
"""


def _gbs(data: bytes) -> None:
    header = bitstreams.parse_gbs(io.BytesIO(data))
    require(re.fullmatch(_ID * 2, header.interface + header.function), "its ids are hex")
    if data.startswith(bitstreams.SIGNED_MAGIC):
        require(header.signed and data[8:10] == b"\2\0", "no firmware and no key is accepted")
    again = bitstreams.parse_gbs(io.BytesIO(images.gbs(header.function, header.interface)))
    require(again[:2] == header[:2], "its ids are read back")


def _gbs_seeds() -> list[bytes]:
    plain = images.gbs(payload=b"made up ")
    return [plain, images.signed(plain), images.gbs(payload=images.signed(b"made up "))]


def _xclbin(data: bytes) -> None:
    header = bitstreams.parse_xclbin(io.BytesIO(data))
    ids = [header.function, *(header.interface or "").split()]
    require(all(re.fullmatch(_ID, each) for each in ids), "its ids are hex")
    require(header.platform.isprintable(), "its platform's name can be shown")
    for number in range(struct.unpack_from("<I", data, 448)[0]):
        kind, offset, size = struct.unpack_from("<I20xQQ", data, 456 + 40 * number)
        require(kind not in _FLASH, "no flash content is accepted")
        require(offset + size <= len(data), "each section lies within the file")


def _xclbin_seeds() -> list[bytes]:
    # Without its payload, more of the changes fall on its header.
    bare = bytearray(images.xclbin()[:496])
    struct.pack_into("<Q", bare, 304, len(bare))
    struct.pack_into("<Q", bare, 488, 0)
    return [bytes(bare), images.older_xclbin("a" * 32, "B" * 32)]


def _kernel_line(data: bytes) -> None:
    said = data.decode("ascii", "replace").partition("\n")[0]
    log_lines.hint(said)
    if line := log_lines.parse(said):
        Observation.counter(line.address, line.rule, 1, line.detail)  # It checks its fields.
        require(log_lines.parse(f"python[70]: {said}") is None, "a quoted fault is none")


def _kernel_records(data: bytes) -> None:
    with tempfile.TemporaryDirectory() as root:
        (file := Path(root, "dev/kmsg")).parent.mkdir()
        file.touch(0o644)
        file.write_bytes(data)
        records = list(KernelLog(Path(root)).new_records())
    priorities = re.findall(rb"(?m)^([0-9]{1,4}),", data)
    trusted = sum(int(priority) >> 3 in (0, 128) for priority in priorities)
    require(len(records) <= trusted, "no record that a user can have written is passed on")
    require_storable([record[:2] for record in records])


def _kernel_line_seeds() -> list[bytes]:
    broken = (
        rf"NVRM: The NVIDIA GPU {A}\x0aNVRM: (PCI ID: 10de:26b5) installed in this system has"
        r"\x0aNVRM: fallen off the bus and is not responding to commands."
    )
    others = [
        broken,
        "NVRM: Xid (PCI:0000:0a:00 GPU-I:05 GPU-CI:00): 94, pid=7, name=a, Contained",
        f"amdgpu {A}: amdgpu: 1 uncorrectable hardware errors detected in umc block",
        "nvme nvme0: controller is down; will reset",
    ]
    logged = [line.partition(b";")[2] for line in _simulated()["kmsg"].splitlines()]
    return [*logged, *map(str.encode, others)]


def _nvidia_xml(data: bytes) -> None:
    for card in nvidia_smi.parse(data).values():
        # A value that `Device` refused would cost the host all its cards.
        fields = card.details.copy()
        fields.update(vendor="10de", product_id="20b2", model="A100")
        device = Device(address=A, type="GPU", deployables=(_DEPLOYABLE,), **fields)
        require_storable((device, card.readings, card.observations))


def _nvidia_xml_seeds() -> list[bytes]:
    answer = _simulated()["-q -x"]
    head, *gpus = re.split(b"(?=<gpu )", answer)
    version = b"<driver_version>570.133.20</driver_version>"
    return [head + version + gpu.replace(b"</gpu>", _PROCESS) for gpu in gpus]


class _Printed(Tools):
    """Stands in for nvidia-smi, and gives these answers in turn."""

    def __init__(self, data: bytes) -> None:
        self._answers = iter(data.split(_NEXT))

    def execute(
        self, argv: object, seconds: float, keep_open: Sequence[int] = (), source: int = 0
    ) -> ToolResult:
        return ToolResult(status=0, output=next(self._answers, b""), errors="")


def _mig_tables(data: bytes) -> None:
    tools = _Printed(data)
    state = mig.read(tools, A)
    require_storable((state.card, list(state.ids.values()), list(mig.uuids(tools))))


def _mig_seeds() -> list[bytes]:
    asked = [*(f"mig -i {A} -{option}" for option in ("lgip", "lgipp", "lgi")), "-L"]
    return [_NEXT.join([b"Enabled, Enabled", *(_simulated()[words] for words in asked)])]


def _nvlink(data: bytes) -> None:
    known = {"GPU-a": PciAddress.parse(A), "GPU-b": PciAddress.parse(B)}
    ends = nvlink.remotes(data, known)
    require(ends.keys() <= set(known.values()), "only a known card has links")
    for (far, _), card in nvlink.parse(data, known).items():
        require(far in ends[card], "both readings agree")


def _nvlink_seeds() -> list[str]:
    names = iter("ab")
    answer = re.sub(r"GPU-[0-9a-f-]{36}", lambda _: f"GPU-{next(names)}", _text_of("nvlink -R"))
    return [f"{answer}\t Link 1: Remote Device FFFFFFFF:FF:FF.0: Link 7\n"]


def _npu_table(data: bytes) -> None:
    found = npu_smi.parse(data)
    require(not (found and npu_smi.lists_no_address(data)), "a table with a card is not empty")
    for card in found.values():
        require(card.health, "a card has a chip")
        require_storable(sorted(card.processes or ()))


def _text_of(arguments: str) -> str:
    return text(_simulated()[arguments])


@cache
def _simulated() -> dict[str, bytes]:
    """What the simulated nvidia-smi prints, by its arguments, and the log after some faults."""
    with tempfile.TemporaryDirectory() as folder:
        machine, box = Machine(Path(folder)), Toolbox(Path(folder))
        for address in (A, B):
            cards.nvidia(machine, address, A100)
        links.nvlink(machine, A, B)
        simulated_mig.cut(machine, A, "3g.40gb")
        for rule in _faults():
            faults.cause(machine, B, rule)
        box.install("nvidia-smi")
        prepare(box, {})
        stored = machine.root / f"{simulated_mig.ANSWERS}.answer"
        files = stored.parent.glob(f"{stored.name} *")
        answers = {file.name.partition(" ")[2]: file.read_bytes() for file in files}
        return answers | {"kmsg": (machine.root / "dev/kmsg").read_bytes()}


def _faults() -> Iterator[str]:
    yield from (f"xid.{rest}" for rest in ("48", "79", "149.fatal", "154.reset"))
    yield from ("sxid.fatal.11001", "aer.fatal.inaccessible")


TARGETS = (
    Target("gbs", _gbs, _gbs_seeds, DriverError),
    Target("xclbin", _xclbin, _xclbin_seeds, DriverError),
    Target("kernel-lines", _kernel_line, _kernel_line_seeds, None, 8 * KIB),
    Target("kernel-records", _kernel_records, lambda: [_simulated()["kmsg"]], None),
    Target(
        "nvidia-xml",
        _nvidia_xml,
        _nvidia_xml_seeds,
        None,
        words=("N/A", "GPU is lost", "Unknown Error", "GPU requires reset", "&#133;", "&#0;"),
    ),
    Target("mig-tables", _mig_tables, _mig_seeds, DriverError),
    Target("nvlink", _nvlink, _nvlink_seeds, None),
    Target("npu-table", _npu_table, lambda: [_NPU_TABLE], None),
)
