"""Read the signs of trouble in a card's part of `nvidia-smi -q -x`. They vary with the driver."""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from accelyard.drivers.sysfs import label
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.health.observations import Observation

_NO_FAULT = re.compile(
    r"|n/a|no|none|0|false|disabled|not supported|function not found|insufficient permissions"
    r"|(?>.*deprecated).*",
    re.IGNORECASE,
)
_YES, _NO = ("yes", "true", "active"), ("no", "false", "not active")
# For each rule, the paths that may show it.
_FLAGS = {
    "remap.pending": ("remapped_rows/remapped_row_pending",),
    "remap.failed": ("remapped_rows/remapped_row_failure",),
    "retirement.pending": ("retired_pages/pending_retirement", "retired_pages/pending_blacklist"),
    "repair.pending": ("ecc_errors/channel_repair_pending", "ecc_errors/tpc_repair_pending"),
    "repair.failed": ("ecc_errors/unrepairable_memory",),
    "ecc.sram_threshold": ("ecc_errors/aggregate/sram_threshold_exceeded",),
    "throttle.thermal": (
        "*/clocks_event_reason_hw_thermal_slowdown",
        "*/clocks_throttle_reason_hw_thermal_slowdown",
    ),
    "throttle.power_brake": (
        "*/clocks_event_reason_hw_power_brake_slowdown",
        "*/clocks_throttle_reason_hw_power_brake_slowdown",
    ),
}
_LIFETIME_COUNTS = {
    "remap.rows.uncorrectable": "remapped_rows/remapped_row_unc",
    "remap.rows.correctable": "remapped_rows/remapped_row_corr",
    "retirement.pages": "retired_pages/*/retired_count",
}
# For each kind of memory error, what older drivers call it.
_ECC = {"uncorrectable": "double_bit", "correctable": "single_bit"}
_RECOVERY = ("reset", "reboot", "drain_p2p", "drain_and_reset")
# The tool prints an error in place of a value. These two mean the same wherever they stand.
_LOST = re.compile("gpu is lost", re.IGNORECASE)
_NEEDS_RESET = re.compile("requires reset", re.IGNORECASE)
_ERROR = re.compile("unknown error|err!", re.IGNORECASE)
_VITAL = (
    "product_name",
    "uuid",
    "performance_state",
    "fb_memory_usage/total",
    "fb_memory_usage/used",
    "utilization/gpu_util",
    "temperature/gpu_temp",
)
_SENSORS = ("fan_speed", "power_draw", "instant_power_draw")


def why_unreadable(gpu: Element) -> str | None:
    """Say if the tool has lost the card, or cannot read what any working card shows."""
    if lost := next(filter(_LOST.search, gpu.itertext()), None):
        return f"nvidia-smi says: {lost.strip(' []')}"
    unread = [path for path in _VITAL if _ERROR.search(_text(gpu, path))]
    if _ERROR.search(_all_text(gpu, "ecc_errors/volatile")):
        unread.append("ecc_errors")
    sensors = _failed_sensors(gpu)
    if unread or ("fan_speed" in sensors and len(sensors) > 1):
        return f"nvidia-smi gives an error for its {', '.join((*unread, *sensors))}"
    return None


def warnings(gpu: Element) -> Iterator[str]:
    yield from (f"nvidia-smi cannot read its {sensor}" for sensor in _failed_sensors(gpu))


def observations(gpu: Element, address: PciAddress) -> Iterator[Observation]:
    """Yield the states and counts that the tool shows. One that it gives as `N/A` is unknown."""
    for rule, holds in (*_states(gpu), *_recovery(gpu)):
        if holds is not None:
            yield Observation.state(address, rule, holds)
    for kind in _ECC:
        # Volatile counts end with a reset. Under MIG, each instance has its own.
        counts = [_ecc(gpu, "ecc_errors/volatile", kind)]
        counts.append(_ecc(gpu, "mig_devices/mig_device/ecc_error_count/volatile_count", kind))
        if known := [count for count in counts if count is not None]:
            yield Observation.counter(address, f"ecc.{kind}", max(known))
        if (total := _ecc(gpu, "ecc_errors/aggregate", kind)) is not None:
            yield Observation.lifetime(address, f"ecc.lifetime.{kind}", total)
    for rule, path in _LIFETIME_COUNTS.items():
        if (total := _sum(gpu.findall(path))) is not None:
            yield Observation.lifetime(address, rule, total)


def _states(gpu: Element) -> Iterator[tuple[str, bool | None]]:
    for rule, paths in _FLAGS.items():
        yield rule, _says(gpu, paths, _YES, _NO)
    fabric = ("fabric/health/summary", "fabric/health/route_unhealthy")
    yield "nvlink.unhealthy", _says(gpu, fabric, ("unhealthy", *_YES), ("healthy", *_NO))
    yield "nvlink.degraded", _says(gpu, ["fabric/health/bandwidth"], ["degraded"], ["full"])
    yield "inforom.corrupt", "corrupt" in _all_text(gpu, "inforom_version").lower()


def _recovery(gpu: Element) -> Iterator[tuple[str, bool]]:
    """Yield each recovery action, and whether the driver asks for it in any of its ways."""
    text = _text(gpu, "gpu_recovery_action")
    words = re.sub("^(gpu|node) | required$", "", text.lower()).replace(" ", "_")
    asked = {words} if words in _RECOVERY else set()
    if _ERROR.search(text) or _LOST.search(text):
        return
    if any(map(_NEEDS_RESET.search, gpu.itertext())):
        asked.add("reset")
    elif not asked and not _NO_FAULT.fullmatch(text):
        asked.add("other")
    for action, tag in (
        ("reset", "reset_required"),
        ("drain_and_reset", "drain_and_reset_recommended"),
    ):
        if _text(gpu, f"gpu_reset_status/{tag}").lower() in _YES:
            asked.add(action)
    yield from ((f"recovery.{action}", action in asked) for action in (*_RECOVERY, "other"))


def _says(gpu: Element, paths: Iterable[str], yes: Iterable[str], no: Iterable[str]) -> bool | None:
    texts = {_text(gpu, path).lower() for path in paths}
    return True if texts.intersection(yes) else False if texts.intersection(no) else None


def _ecc(gpu: Element, path: str, kind: str) -> int | None:
    newer = [count for count in gpu.findall(f"{path}/*") if kind in count.tag.split("_")]
    return _sum(newer or gpu.findall(f"{path}/{_ECC[kind]}/total"))


def _sum(counts: list[Element]) -> int | None:
    """Add up the counts that the card has. A part of the sum would later pass for a rise."""
    texts = [text for count in counts if (text := (count.text or "").strip()) != "N/A"]
    is_whole = texts and all(re.fullmatch("[0-9]{1,16}", text) for text in texts)
    return sum(map(int, texts)) if is_whole else None


def _failed_sensors(gpu: Element) -> list[str]:
    return [name for name in _SENSORS if any(_ERROR.search(e.text or "") for e in gpu.iter(name))]


def why_not_whole(gpu: Element) -> str | None:
    """Say if MIG mode keeps the card from being used whole.

    In that mode a program gets one MIG instance at most, and an A100 keeps the mode inside a guest
    too.
    """
    modes = (_text(gpu, f"mig_mode/{when}_mig").lower() for when in ("current", "pending"))
    if "enabled" in modes or gpu.find("mig_devices/mig_device") is not None:
        return "it is set to MIG mode, so it cannot be used whole: turn that off to offer it"
    return None


def why_no_program_runs(gpu: Element) -> str | None:
    if _text(gpu, "compute_mode").lower() == "prohibited":
        return "the compute mode is Prohibited"
    if _text(gpu, "fabric/state").lower() in ("not started", "in progress"):
        return "NVIDIA's fabric manager has not set up the NVLink fabric"
    status = _text(gpu, "fabric/status")
    is_final = _text(gpu, "fabric/state").lower() == "completed"
    if is_final and "success" not in status.lower() and not _NO_FAULT.fullmatch(status):
        return f"joining the NVLink fabric failed: {label(status[:100])}"
    return None


def _all_text(gpu: Element, path: str) -> str:
    return " ".join(text for element in gpu.findall(path) for text in element.itertext())


def _text(gpu: Element, path: str) -> str:
    return gpu.findtext(path, "").strip().strip("[]")
