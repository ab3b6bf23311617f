"""Parse the output of `nvidia-smi -q -x`. Any value may be absent, `N/A`, or an error."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from accelyard.drivers.activity import Activity
from accelyard.drivers.builtin.nvidia import health as nvidia_health
from accelyard.drivers.sysfs import identifier, label
from accelyard.model.errors import Invalid
from accelyard.model.hardware import MAX_PARTITIONS, Partition
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.health.observations import Observation
from accelyard.model.readings import Readings, possible

# The power draw has three paths, because the schema has changed twice.
_POWER = (
    "gpu_power_readings/instant_power_draw",
    "gpu_power_readings/power_draw",
    "power_readings/power_draw",
)
# An idle card shows a few MiB in use, and the smallest CUDA context takes more than this.
_IDLE_MIB = 64
_IDLE_PERCENT = 10
# The driver keeps more than that in a large MIG instance.
_IDLE_INSTANCE_MIB = 160
# Each field's tag and its form. An error that passed for a serial would look like another card.
_IDS = {
    "board_serial": ("serial", re.compile("(?=.*[0-9])[0-9A-Za-z]{6,64}")),
    "part_number": ("board_part_number", re.compile("[0-9A-Z]{1,16}(-[0-9A-Z]{1,16}){1,8}")),
    "firmware_version": ("vbios_version", re.compile(r"[0-9A-Fa-f]{2}(\.[0-9A-Fa-f]{2}){1,8}")),
}
_NO_NAME = re.compile("err|reset|lost|n/a|graphics device", re.IGNORECASE)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|&(?!#?\\w+;)")


class MigDevice(NamedTuple):
    """A compute instance, in its GPU instance."""

    # Its place in the card's list, which `nvidia-smi -L` gives with its UUID.
    number: int
    gpu_instance: int
    compute_instance: int
    partition: Partition
    activity: Activity


class Card(NamedTuple):
    # These are fields for its `Device`.
    details: dict[str, Any]
    readings: Readings
    activity: Activity
    # By rule.
    observations: dict[str, Observation]
    # Whether MIG mode is on now, and after the next reset. None if the card has no such mode.
    mig_modes: tuple[bool, bool] | None
    mig_devices: list[MigDevice]


def parse(output: bytes) -> dict[PciAddress, Card]:
    """Return the cards by address. Each is parsed alone, and one that cannot be is left out."""
    text = _NOT_XML.sub(" ", output.decode(errors="replace"))
    # A user chooses a process's name, and the tool may print it as it is.
    # Past the last end of one, each search for an end would read all the rest in vain.
    named, end, rest = text.rpartition("</process_name>")
    text = re.sub(r"<process_name>.*?</process_name>", "", named + end, flags=re.DOTALL) + rest
    # Most of the answer is this list, which says nothing of the card's state.
    text = re.sub(r"<supported_clocks>.*?(</supported_clocks>|(?=<gpu )|$)", "", text, flags=re.S)
    cards: dict[PciAddress, Card] = {}
    driver = re.search(r"<driver_version>\s*([0-9][0-9.]{1,30})\s*<", text.partition("<gpu ")[0])
    for part in re.split(r"(?=<gpu[ >])", text)[1:]:
        facts, start, rest = part.rpartition("</gpu>")[0].partition("<processes>")
        processes, _, rest = rest.rpartition("</processes>")
        with suppress(ElementTree.ParseError, Invalid):
            gpu = ElementTree.fromstring(f"{facts}{rest}</gpu>")
            listed = processes if start or gpu.find("processes") is not None else None
            card = cards.setdefault(_address(gpu), _card(gpu, listed))
            card.details.update({"driver_version": driver[1]} if driver else {})
    return cards


def _address(gpu: Element) -> PciAddress:
    with suppress(Invalid):
        return PciAddress.parse(gpu.findtext("pci/pci_bus_id", ""))
    return PciAddress.parse(gpu.get("id", ""))


def _card(gpu: Element, processes: str | None) -> Card:
    trouble = nvidia_health.why_unreadable(gpu)
    memory = _memory(gpu)
    # In place of a value that it cannot get, the tool prints the error.
    match = re.fullmatch("GPU-([0-9a-f-]{36})", gpu.findtext("uuid", "").strip())
    uuid = match[0] if match and identifier(match[1]) else None
    name = identifier(gpu.findtext("product_name"))
    unusable, problem = nvidia_health.why_not_whole(gpu), nvidia_health.why_no_program_runs(gpu)
    details = {
        "model_name": None if _NO_NAME.search(name or "") else name,
        "card_uuid": uuid,
        **{name: _id(gpu.findtext(tag, ""), form) for name, (tag, form) in _IDS.items()},
        "runtime_ids": (uuid,) if uuid else (),
        "unusable": unusable,
        "host_driver_problem": problem,
        "warnings": tuple(filter(None, (unusable, problem, *nvidia_health.warnings(gpu)))),
        "memory_mib": _whole(memory),
        "healthy": False if trouble else None if memory is None else True,
        "health_reason": label(trouble),
        "partitions": tuple(map(_instance, gpu.findall("mig_devices/mig_device")[:MAX_PARTITIONS])),
    }
    readings = Readings.of(
        utilization_percent=_number(gpu, "utilization/gpu_util"),
        memory_used_mib=_number(gpu, "fb_memory_usage/used"),
        memory_total_mib=memory,
        temperature_c=_number(gpu, "temperature/gpu_temp"),
        power_w=_number(gpu, *_POWER),
    )
    return Card(
        details=details,
        readings=readings,
        activity=_activity(gpu, processes, readings),
        observations={seen.rule: seen for seen in nvidia_health.observations(gpu, _address(gpu))},
        mig_modes=_mig_modes(gpu),
        mig_devices=list(_mig_devices(gpu, processes)),
    )


def _id(text: str, form: re.Pattern[str]) -> str | None:
    """Return the text if it has that form, and is not all zeros, as a vGPU's is."""
    return text if form.fullmatch(text := text.strip()) and text.strip("0.-") else None


def _activity(gpu: Element, processes: str | None, now: Readings) -> Activity:
    listed, explained = _listed((processes or "").split("<process_info>")[1:])
    # Without persistence mode, the tool's own start-up shows as load on an idle card.
    wakes_it = gpu.findtext("persistence_mode") == "Disabled" and now.memory_used_mib is not None
    works = (now.utilization_percent or 0) >= _IDLE_PERCENT and not (listed or wakes_it)
    return Activity(
        processes=listed if _has_list(processes) else None,
        busy=works or (now.memory_used_mib or 0) - explained > _IDLE_MIB,
        minor=_whole(_number(gpu, "minor_number")),
    )


def _listed(entries: Iterable[str]) -> tuple[dict[int, bool], int]:
    """Return whether each of these processes computes, and how many MiB they have between them."""
    listed, explained = {}, 0
    for entry in entries:
        if pid := re.search(r"<pid>\s*([0-9]{1,9})", entry):
            listed[int(pid[1])] = not re.search(r"<type>\s*G\s*<", entry)
            memory = re.search(r"<used_memory>\s*([0-9]{1,9})", entry)
            explained += int(memory[1]) if memory else 0
    return listed, explained


def _has_list(processes: str | None) -> bool:
    """Return False if, in place of a list that it may not show, the tool has printed why."""
    if processes is None:
        return False
    return processes.strip() in ("", "None") or bool(re.search(r"<pid>\s*[0-9]", processes))


def _mig_modes(gpu: Element) -> tuple[bool, bool] | None:
    now, pending = (gpu.findtext(f"mig_mode/{at}_mig", "").strip() for at in ("current", "pending"))
    return (now == "Enabled", pending == "Enabled") if now in ("Enabled", "Disabled") else None


def _mig_devices(gpu: Element, processes: str | None) -> Iterator[MigDevice]:
    entries = (processes or "").split("<process_info>")[1:]
    places = [re.search(r"<gpu_instance_id>\s*([0-9]{1,9})", entry) for entry in entries]
    for mig in gpu.findall("mig_devices/mig_device")[:MAX_PARTITIONS]:
        tags = ("index", "gpu_instance_id", "compute_instance_id")
        index, instance, compute = (_whole(_number(mig, tag)) for tag in tags)
        if index is None or instance is None or compute is None:
            continue
        # A process whose instance is not given may be on any of them.
        listed, explained = _listed(
            entry
            for entry, place in zip(entries, places, strict=True)
            if not place or int(place[1]) == instance
        )
        unexplained = (_number(mig, "fb_memory_usage/used") or 0) - explained
        yield MigDevice(
            number=index,
            gpu_instance=instance,
            compute_instance=compute,
            partition=_instance(mig),
            activity=Activity(
                processes=listed if _has_list(processes) else None,
                busy=unexplained > _IDLE_INSTANCE_MIB,
            ),
        )


def _instance(mig: Element) -> Partition:
    ids = (_whole(_number(mig, name)) for name in ("gpu_instance_id", "compute_instance_id"))
    return Partition(
        id="MIG {}.{}".format(*ids),
        memory_mib=_whole(_memory(mig)),
        compute_units=_whole(_number(mig, "device_attributes/shared/multiprocessor_count")),
    )


def _memory(element: Element) -> float | None:
    return possible("memory_total_mib", _number(element, "fb_memory_usage/total"))


def _number(element: Element, *paths: str) -> float | None:
    """Return the number at the first path that has one, ignoring its unit, as in `15360 MiB`."""
    for path in paths:
        if match := re.match(r"\s*([0-9]{1,9}(\.[0-9]+)?)( |$)", element.findtext(path, "")):
            return float(match[1])
    return None


def _whole(number: float | None) -> int | None:
    return None if number is None else int(number)
