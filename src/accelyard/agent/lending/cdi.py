"""Tell the container runtime, through CDI files, what a container needs to use a lent card."""

import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, assert_never

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from accelyard.agent import device_nodes
from accelyard.agent.device_nodes import Node
from accelyard.agent.lending.ledger import Edits, Entry
from accelyard.config.secret_files import write_secret
from accelyard.drivers import DriverContext, DriverError
from accelyard.drivers.builtin import ascend
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.hardware import Device, Handle, HandleKind, device_address
from accelyard.model.lending.protocol import DRIVER

_KIND = f"{DRIVER}/card"
# The first in which a name may start with a digit, as a claim's UID may.
_VERSION = "0.5.0"
# The nodes that all the cards of a kernel driver share. They give no card by themselves.
_CONTROL_NODES = {
    "nvidia": ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"),
    "amdgpu": ("kfd",),
    "hydcu": ("kfd", "mkfd"),
}
_ASCEND_CONTROL_NODES = ("davinci_manager", "devmm_svm", "hisi_hdc")


class _VendorsDevice(Struct, rename="camel"):
    name: str
    container_edits: dict[str, Any]


class _VendorsFile(Struct, rename="camel"):
    cdi_version: str
    devices: list[_VendorsDevice]
    container_edits: dict[str, Any] = field(default_factory=dict)


def edits_for(host: DriverContext, device: Device, handle: Handle) -> Edits:
    """Return what reaches this handle and no other, as the card is bound now."""
    match kind := handle.kind:
        case HandleKind.PCI | HandleKind.CUSTOM:
            address = handle.pci_address or device_address.as_pci(device.address)
        case HandleKind.TEST_PCI:  # It has no node, and CDI allows no device without edits.
            return Edits(_VERSION, {"env": [f"ACCELYARD_TEST_DEVICE={device.address}"]}, {})
        case HandleKind.MDEV | HandleKind.SHARED:
            address = None
        case _:
            assert_never(kind)
    function = host.pci.function(address) if address else None
    if function is None or not (kind == HandleKind.PCI or handle.partition_id):
        raise DriverError("only a PCI function or a partition can be given to a pod")
    if function.kernel_driver == "nvidia" and host.tools.find("nvidia-ctk"):
        return _from_nvidias_toolkit(host, handle.runtime_ids(list(device.runtime_ids)) or [])
    nodes = _nodes(host.root, function, handle)
    control = (name for name in _control_nodes(function) if (host.root / "dev" / name).exists())
    common = [{"path": f"/dev/{name}"} for name in control]
    return Edits(
        version=_VERSION,
        of_card={"deviceNodes": [_device_node(node) for node in nodes]},
        common={"deviceNodes": common} if common else {},
    )


def for_this_boot(edits: Edits, folder: Path, boot_id: str) -> Edits:
    """Make a file that outlasts the boot start no container: its numbers may be another card's.

    The kubelet may start a pod again before the agent is up to rewrite the file.
    """
    if folder.is_relative_to("/run") or folder.is_relative_to("/var/run"):
        return edits
    script = (
        f'read -r id < /proc/sys/kernel/random/boot_id; [ "$id" = {shlex.quote(boot_id)} ] || '
        f"{{ echo '{DRIVER} has yet to set the card up after the boot.' >&2; exit 1; }}"
    )
    hook = {"hookName": "createRuntime", "path": "/bin/sh", "args": ["sh", "-c", script]}
    return replace(edits, common=edits.common | {"hooks": [hook, *edits.common.get("hooks", ())]})


def device_id(claim_uid: str, entry: Entry) -> str:
    return f"{_KIND}={_name(claim_uid, entry)}"


def exists(folder: Path, claim_uid: str, entry: Entry) -> bool:
    return _file(folder, _name(claim_uid, entry)).exists()


def write(folder: Path, entries: Sequence[Entry]) -> None:
    """Write a file for each prepared card, so that a container gets only those that it names."""
    for entry in entries:
        assert entry.offer and entry.claim
        edits, name = entry.offer.edits, _name(entry.claim.uid, entry)
        content = {
            "cdiVersion": edits.version,
            "kind": _KIND,
            "devices": [{"name": name, "containerEdits": edits.of_card}],
            "containerEdits": edits.common,
        }
        file, text = _file(folder, name), msgspec.json.encode(content, order="sorted")
        if not (file.exists() and file.read_bytes().strip() == text):
            folder.mkdir(parents=True, exist_ok=True)
            write_secret(file, text.decode())


def keep_only(folder: Path, entries: Iterable[Entry]) -> None:
    """Delete our files, but for those of the claims that these entries are prepared for."""
    kept = {_file(folder, _name(entry.claim.uid, entry)) for entry in entries if entry.claim}
    for path in set(folder.glob(_file(folder, "*").name)) - kept:
        path.unlink(missing_ok=True)


def _name(claim_uid: str, entry: Entry) -> str:
    """Runtimes cache what they have read, so no name is used for a second claim."""
    return f"{claim_uid}-{entry.name}"


def _file(folder: Path, name: str) -> Path:
    return folder / f"{DRIVER}-card_{name}.json"


def _from_nvidias_toolkit(host: DriverContext, uuids: list[str]) -> Edits:
    """Ask anew each time, since the card's node may have changed with its driver."""
    answer = host.tools.query(
        "nvidia-ctk", "cdi", "generate", "--format=json", "--device-name-strategy=uuid"
    )
    try:
        described = msgspec.json.decode(answer, type=_VendorsFile)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DriverError(f"nvidia-ctk's answer cannot be read: {error}") from None
    for device in described.devices:
        if [device.name] == uuids:
            version = max(_VERSION, described.cdi_version, key=_version_numbers)
            return Edits(version, device.container_edits, described.container_edits)
    raise DriverError("nvidia-ctk does not list it")


def _version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", version)]


def _nodes(root: Path, function: PciFunction, handle: Handle) -> list[Node]:
    address = str(function.address)
    if function.is_on_vfio:
        return [node for node in device_nodes.of_vfio(root, function.path) if node.number]
    nodes = device_nodes.of_host_drivers(root, [function], {}).get(address, [])
    of_nvidia = [node for node in nodes if re.fullmatch("nvidia[0-9]+", node.name)]
    # A card whose number is unknown is listed with every node that it could have.
    if len(of_nvidia) > 1 or (_is_ascend(function) and not ascend.chip_numbers(function)):
        raise DriverError("its device node cannot be told from other cards'")
    if part := handle.partition_id:
        own = device_nodes.of_partitions(root, [function], {address: [handle]}, {}).get(part)
        # A MIG instance is reached through its card's node too, which alone gives no access.
        nodes = [*of_nvidia, *own] if own else []
    else:
        nodes = [node for node in nodes if not node.name.startswith("nvidia-caps/")]
    if not nodes:
        raise DriverError(f"it has no device node under {function.kernel_driver}")
    return list(dict.fromkeys(nodes))


def _control_nodes(function: PciFunction) -> tuple[str, ...]:
    if function.is_on_vfio:
        return ("vfio/vfio",)
    if _is_ascend(function):
        return _ASCEND_CONTROL_NODES
    return _CONTROL_NODES.get(function.kernel_driver or "", ())


def _is_ascend(function: PciFunction) -> bool:
    return (function.vendor, function.pci_class) == ("19e5", "1200")


def _device_node(node: Node) -> dict[str, object]:
    """With its number given, the runtime can make a node that the host has yet to make."""
    described: dict[str, object] = {"path": f"/dev/{node.name}"}
    if number := node.number:
        kind = "b" if number.is_block else "c"
        described |= {"type": kind, "major": number.major, "minor": number.minor}
    return described
