"""Read a newer agent's message, which may have values that this release does not know.

Each becomes what is safe to assume, and the rest of the message counts as usual. The server asks
for the whole inventory again once it has been upgraded, so nothing stays lost.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, get_args

import msgspec

from accelyard.model.errors import Invalid, quoted
from accelyard.model.hardware import DeviceType, HandleKind
from accelyard.model.health.observations import ObservationKind
from accelyard.model.lending.protocol import Step
from accelyard.model.links.topology import LinkKind, SetsForVms
from accelyard.model.protocol import Report
from accelyard.model.work import Result, Verdict

T = TypeVar("T")
Json = dict[str, Any]


def reread(body: bytes, kind: type[T]) -> T | None:
    """Read a message that was refused. Return None if unknown values were not its only fault."""
    try:
        message = msgspec.json.decode(body)
        return msgspec.convert(message, kind) if _AMEND[kind](message) else None
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        return None


def _amend_report(report: Json) -> bool:
    amended: list[bool] = []
    for inventory in _within(report, "inventory"):
        amended += map(_skip_devices, _within(inventory, "drivers"))
        amended += map(_assume_lent, _within(inventory, "lending", "cards"))
        amended.append(_drop_topology(inventory))
    amended += map(_drop_observations, _within(report, "health"))
    return any(amended)


def _skip_devices(driver: Json) -> bool:
    """Count a device of a new type as unreadable: it is neither added nor withdrawn."""
    devices, skipped = driver.get("devices"), driver.get("skipped", [])
    if not (isinstance(devices, list) and isinstance(skipped, list)):
        return False
    types = list(map(_new_type, devices))
    driver["devices"] = [device for device, new in zip(devices, types, strict=True) if not new]
    driver["skipped"] = skipped + [
        {"address": device.get("address"), "reason": _not_known("type", new), "unreadable": True}
        for device, new in zip(devices, types, strict=True)
        if new
    ]
    return any(types)


def _new_type(device: Any) -> str | None:
    for handle in _within(device, "deployables", "handles"):
        if isinstance(name := handle.get("type"), str):
            try:
                HandleKind.of(name)
            except Invalid:
                return name
    return _new(device, "type", get_args(DeviceType))


def _assume_lent(card: Json) -> bool:
    """Keep a card from everybody else at a new step, as at any step but the last."""
    if step := _new(card, "step", Step):
        card |= {"step": Step.UNPUBLISHED.value, "failure": _not_known("step", step)}
    return bool(step)


def _drop_topology(inventory: Json) -> bool:
    """Keep the topology that is stored, in place of one that is only half understood."""
    links = _within(inventory, "topology", "cards", "peers")
    has_new_link = any(_new(peers, "kind", LinkKind) for peers in links)
    if is_new := bool(has_new_link or _new(inventory.get("topology"), "sets_for_vms", SetsForVms)):
        inventory["topology"] = None
    return is_new


def _drop_observations(health: Json) -> bool:
    if not isinstance(seen := health.get("observations"), list):
        return False
    health["observations"] = [each for each in seen if not _new(each, "kind", ObservationKind)]
    return len(health["observations"]) < len(seen)


def _amend_result(result: Json) -> bool:
    """Count work whose outcome is not understood as failed."""
    verdict = _new(result, "verdict", Verdict)
    if verdict:
        failure = result.get("failure") or _not_known("verdict", verdict)
        result |= {"verdict": None, "failure": failure}
    if region := _new(result, "region", get_args(Result.__annotations__["region"])):
        failure = result.get("failure") or _not_known("outcome", region)
        result |= {"region": "unknown", "failure": failure}
    return bool(verdict or region)


_AMEND: dict[type, Callable[[Json], bool]] = {Report: _amend_report, Result: _amend_result}


def _within(value: Any, *path: str) -> list[Json]:
    """Return the objects at that path, through any lists. Whatever is malformed is left out."""
    items = value if isinstance(value, list) else [value]
    objects = [item for item in items if isinstance(item, dict)]
    if not path:
        return objects
    return [inner for outer in objects for inner in _within(outer.get(path[0]), *path[1:])]


def _new(owner: Any, field: str, known: Iterable[str]) -> str | None:
    """Return the field's text if it is none of the known values."""
    value = owner.get(field) if isinstance(owner, dict) else None
    return value if isinstance(value, str) and value not in list(known) else None


def _not_known(what: str, value: str) -> str:
    return f"the server is too old to know the {what} {quoted(value)}"
