"""Simulate `nvidia-smi -q -x`, `nvlink -R`, `vgpu -s` and `--gpu-reset`.

MIG is in `nvidia_mig.py`.
"""

import json
import shlex
from argparse import ArgumentParser
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from accelyard.model.readings import Readings
from accelyard.simulation import links, mig, sriov
from accelyard.simulation.machine import NVSWITCH, Machine, write
from accelyard.simulation.tools import Toolbox, give_up, nvidia_mig

# What a sound card shows, by the path in the tool's answer.
_SOUND = {
    "gpu_recovery_action": "None",
    "clocks_event_reasons/clocks_event_reason_hw_thermal_slowdown": "Not Active",
    "clocks_event_reasons/clocks_event_reason_hw_power_brake_slowdown": "Not Active",
    "inforom_version/ecc_object": "7.16",
    "fabric/health/summary": "Healthy",
    "fabric/health/bandwidth": "Full",
    "ecc_errors/volatile/dram_correctable": "0",
    "ecc_errors/volatile/dram_uncorrectable": "0",
    "ecc_errors/aggregate/dram_correctable": "0",
    "ecc_errors/aggregate/dram_uncorrectable": "0",
    "ecc_errors/aggregate/sram_threshold_exceeded": "No",
    "ecc_errors/channel_repair_pending": "No",
    "ecc_errors/unrepairable_memory": "No",
    "retired_pages/pending_retirement": "No",
    "remapped_rows/remapped_row_pending": "No",
    "remapped_rows/remapped_row_failure": "No",
}
_GPU = """\
<gpu id="{place}">
  <product_name>{name}</product_name>
  <serial>{serial}</serial>
  <uuid>{uuid}</uuid>
  <vbios_version>{vbios}</vbios_version>
  <board_part_number>{part_number}</board_part_number>
  <pci><pci_bus_id>{place}</pci_bus_id></pci>
  <fb_memory_usage>
    <total>{memory} MiB</total><used>{now.memory_used_mib} MiB</used>
  </fb_memory_usage>
  <utilization><gpu_util>{load}</gpu_util></utilization>
  <temperature><gpu_temp>{now.temperature_c} C</gpu_temp></temperature>
  <gpu_power_readings>
    <instant_power_draw>{now.power_w:.2f} W</instant_power_draw>
  </gpu_power_readings>
  {health}
  {mig}
</gpu>"""
# These stay with a card through a reset.
_LASTING = ("remapped_row_failure", "unrepairable_memory", "aggregate", "inforom")
# A demo's hosts outlive an upgrade, and their cards may lack these.
_UNKNOWN = {"serial": "N/A", "vbios": "N/A", "part_number": "N/A"}
_NO_SWITCH = "0000:ff:00.0"
_IDLE = Readings(utilization_percent=0, memory_used_mib=0, temperature_c=34, power_w=41.5)


def nvidia_smi(box: Toolbox, arguments: list[str]) -> None:
    if arguments == ["nvlink", "-R"]:
        print(_links(box.root))
        return
    if arguments[:3] == ["vgpu", "-s", "-i"]:
        print(f"GPU {arguments[3].upper().zfill(16)}")
        for _, name, _ in sriov.vgpu_types(Machine(box.root), arguments[3]):
            print(f"    {name}")
        return
    if {"mig", "-mig", "-L", "--query-gpu"} & {word.partition("=")[0] for word in arguments}:
        nvidia_mig.run(box, arguments)
        return
    parser = ArgumentParser(prog="nvidia-smi")
    is_reset = "--gpu-reset" in arguments
    for names in [["--gpu-reset"]] if is_reset else [["-q", "--query"], ["-x", "--xml-format"]]:
        parser.add_argument(*names, action="store_true", required=True)
    parser.add_argument("-i", "--id", default="*")
    chosen = parser.parse_args(arguments).id
    if chosen != "*" and not (box.root / f"sys/bus/pci/devices/{chosen}/simulated").exists():
        give_up("No devices were found", 6)
    if is_reset:
        work = partial(reset, Machine(box.root), chosen)
        box.change("nvidia-smi", work, spoil=lambda: None, status=255)
    else:
        print(_answer(box, {}, chosen))


def prepare(box: Toolbox, readings: Mapping[str, Readings]) -> None:
    """Store the tool's answers to an agent, so that it need not start Python to give them."""
    stored = f"{box.root.absolute() / mig.ANSWERS}.answer"
    cards = list(enumerate(mig.gpus(Machine(box.root))))
    states = [gpu.state for _, gpu in cards]
    answers = {"-q -x": _answer(box, readings), "nvlink -R": _links(box.root)}
    for index, gpu in cards:
        if gpu.state.enabled:
            answers["-L"] = "\n".join(nvidia_mig.listing(*card) for card in cards)
            for option, text in nvidia_mig.answers(index, gpu).items():
                answers |= {f"mig -i {gpu.address} -{option}": text} if text else {}
    for arguments, text in answers.items():
        write(Path(f"{stored} {arguments}"), text)
    if states != [gpu.state for gpu in mig.gpus(Machine(box.root))]:  # One has changed meanwhile.
        mig.forget_answers(box.root)
    tool = box.root / "usr/bin/nvidia-smi"
    shortcut = f'cat {shlex.quote(stored)}" $*" 2>/dev/null && exit\n'
    if shortcut not in (script := tool.read_text()):
        tool.write_text(script.replace("\n", f"\n{shortcut}", 1))


def signs(card: Path) -> dict[str, str]:
    """Return where the answer for the card in this folder differs from a sound card's."""
    file = card / "simulated_signs"
    return dict(json.loads(file.read_text())) if file.exists() else {}


def set_signs(machine: Machine, address: str, texts: Mapping[str, str]) -> None:
    write(machine.folder(address) / "simulated_signs", json.dumps(texts))
    mig.forget_answers(machine.root)


def reset(machine: Machine, address: str) -> None:
    """Clear what a reset of the card clears. A failed remapping, for one, stays."""
    shown = signs(machine.folder(address)).items()
    lasting = {path: text for path, text in shown if any(word in path for word in _LASTING)}
    set_signs(machine, address, lasting)
    mig.reset(machine, address)
    machine.retrain_link(address)


def switch_link(root: Path, address: str) -> tuple[str, int]:
    """Return the NVSwitch that a card is linked to, and the number of the link there."""
    products = sorted(root.glob("sys/bus/pci/devices/*/device"))
    switches = (file.parent.name for file in products if NVSWITCH.product in file.read_text())
    cards = [file.parent.name for file in sorted(root.glob("sys/bus/pci/devices/*/simulated"))]
    return next(switches, _NO_SWITCH), cards.index(address)


def _links(root: Path) -> str:
    lines, pairs = [], links.nvlinks(Machine(root))
    files = sorted(root.glob("sys/bus/pci/devices/*/simulated"))
    seen = {file.parent.name for file in files}
    for index, file in enumerate(files):
        facts, address = json.loads(file.read_text()), file.parent.name
        lines.append(f"GPU {index}: {facts['name']} (UUID: {facts['uuid']})")
        peers = {peer for pair in pairs if address in pair for peer in pair} & (seen - {address})
        switch, link = switch_link(root, address)
        ends = [(peer, 0) for peer in sorted(peers)] if switch == _NO_SWITCH else [(switch, link)]
        lines += (
            f"\t Link {own}: Remote Device {end.upper().zfill(16)}: Link {far}"
            for own, (end, far) in enumerate(ends)
        )
    return "\n".join(lines)


def _nested(texts: Mapping[str, str]) -> str:
    top = ElementTree.Element("gpu")
    for path, text in texts.items():
        element = top
        for tag in path.split("/"):
            child = element.find(tag)
            element = ElementTree.SubElement(element, tag) if child is None else child
        element.text = text
    return "".join(ElementTree.tostring(element, "unicode") for element in top)


def _answer(box: Toolbox, readings: Mapping[str, Readings], chosen: str = "*") -> str:
    machine = Machine(box.root)
    files = sorted(box.root.glob(f"sys/bus/pci/devices/{chosen}/simulated"))
    gpus = [
        _GPU.format(
            place=(address := file.parent.name).upper().zfill(16),
            now=(now := readings.get(address, _IDLE)),
            mig=nvidia_mig.xml(gpu := mig.Gpu(machine, address)),
            load="N/A" if gpu.state.enabled else f"{now.utilization_percent} %",
            health=_nested(_SOUND | signs(file.parent)),
            **_UNKNOWN | json.loads(file.read_text()),
        )
        for file in files
    ]
    return "\n".join(('<?xml version="1.0" ?>', "<nvidia_smi_log>", *gpus, "</nvidia_smi_log>"))
