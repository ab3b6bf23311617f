"""Turn the API's devices, holds and events into rows of a table."""

from collections import Counter
from typing import Any

from accelyard.cli.options import Format
from accelyard.cli.output import say, section, show

Item = dict[str, Any]

DEVICE = ("device", "platform", "model", "state", "held", "holders", "reason")
HOLD = ("kind", "holder", "project", "device", "model", "since", "until", "owner")
OCCUPANT = ("kind", "uuid", "project_id", "owner", "cards", "expires_at", "note")
EVENT = ("at", "user_id", "action", "subject", "detail")
PLACE = ("host", "local_id", "since", "until")
_OF_CARD = ("serial", "driver_version", "firmware_version", "agent_version")
_MORE_IN_CSV = ("uuid", "cluster", "vendor", "memory_mib", "numa_node", "traits")


def device(item: Item) -> Item:
    slots = "?" if item["slots"] is None else item["slots"]
    return item | {
        "device": f"{item['host']}:{item['local_id']}",
        "model": item["model_name"] or item["model"],
        "held": f"{item['allocated']['slots']} of {slots}",
        "holders": ", ".join(dict.fromkeys(map(_holder, item["holders"]))),
    }


def device_summary(item: Item) -> Item:
    """Return a row that names only the first holder, for a table of many devices.

    `device show`, CSV and JSON have every holder.
    """
    first, *others = dict.fromkeys(map(_holder, item["holders"])) or [""]
    return device(item) | {"holders": f"{first} and {len(others)} more" if others else first}


def hold(item: Item) -> Item:
    holder = item["instance_uuid"] or item["uuid"]
    return item | {"holder": holder, "device": f"{item['host']}:{item['local_id']}"}


def show_devices(
    devices: list[Item], output: Format, *, summarise: bool = False, versions: bool = False
) -> None:
    columns: tuple[str, ...] = ("device", "model", *_OF_CARD) if versions else DEVICE
    if output == Format.CSV:
        columns = (*DEVICE, *_MORE_IN_CSV, "card_uuid", *_OF_CARD)
    view = device_summary if summarise and output == Format.TABLE else device
    show(devices, columns, output, view=view, empty="No device matches.")


def show_free_partitions(rows: list[Item], columns: tuple[str, ...], output: Format) -> None:
    """Print, below a table of cards, the partitions that are free on them."""
    free = (
        row | {"partition": name, "free": count}
        for row in rows
        for name, count in sorted(row["free_partitions"].items())
    )
    section("Free partitions", free, (*columns, "partition", "free"), output)


def show_affected(answer: Item, output: Format) -> None:
    show_devices(answer["devices"], output)
    held = sum(1 for item in answer["devices"] if item["allocated"]["slots"])
    say(f"Still held: {held}. No holder was disturbed." if held else "No holder is affected.")


def states(answer: Item) -> str:
    """Sum up the devices that a change was about, in one cell."""
    devices = answer["devices"]
    counts = Counter(item["state"] for item in devices)
    held = sum(1 for item in devices if item["allocated"]["slots"])
    words = ", ".join(f"{count} {state}" for state, count in counts.items()) or "no device"
    return f"{words}; {held} still held" if held else words


def show_restored(answer: Item, output: Format) -> None:
    if not answer["changed"]:
        say("There was nothing to lift.")
    show_devices(answer["devices"], output)


def _holder(item: Item) -> str:
    if "namespace" in item:
        return f"{item['kind']} {item['namespace']}/{item['pod'] or item['claim']}"
    name = f"{item['kind']} {item['uuid'][:8]}"
    name = name if item["kind"] in ("claim", "loan") else f"VM {item['instance_uuid']}"
    owner = f" of {item['owner']}" if item.get("owner") else ""
    return f"{name}{owner} ({item['project_id']})"
